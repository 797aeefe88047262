import { expect } from "chai";
import fc from "fast-check";
import { linkLocal, parseCidr, parseIp, parseMac, parseUuid } from "../../../src/model/values.js";

describe("checked values", () => {
  it("gives each MAC one spelling", () => {
    for (const text of ["FA-16-3E-0A-0B-0C", "fa:16:3e:a:b:c", "fa16.3e0a.0b0c", "FA163E0A0B0C"]) {
      expect(parseMac(text)).to.equal("fa:16:3e:0a:0b:0c");
    }
  });

  it("gives each address and network one spelling", () => {
    expect(parseIp("2001:0DB8:0:0:0:0:0:1")).to.equal("2001:db8::1");
    expect(["10.1.2.3/16", "10.1.2.3", "2001:db8::1/32", "1.2.3.4/0"].map(parseCidr)).to.deep.equal([
      "10.1.0.0/16",
      "10.1.2.3/32",
      "2001:db8::/32",
      "0.0.0.0/0",
    ]);
    expect(parseCidr("2001:db8:0:1:1:1:1:1/128")).to.equal(parseCidr("2001:db8:0:1:1:1:1:1"));
  });

  it("refuses what is ambiguous or has more in it", () => {
    for (const text of [
      "010.0.0.1",
      "10.1",
      "10.0.0.1\n",
      "fe80::1%eth0",
      "10.0.0.0/33",
      "10.0.0.0/8/8",
      "10.0.0.0/",
      "",
    ]) {
      expect(parseCidr(text), JSON.stringify(text)).to.be.undefined;
    }
  });

  it("lets nothing through that could add a field, an action or a line to a flow", () => {
    const sample = fc.constantFrom(
      "fa:16:3e:00:00:01",
      "10.0.0.1",
      "10.0.0.0/8",
      "fd00::1",
      "::ffff:1.2.3.4",
      "00000000-0000-4000-8000-000000000001",
    );
    const noise = fc.string({ unit: fc.constantFrom(...",= \n()0:./-%a"), maxLength: 3 });
    const property = fc.property(sample, fc.nat(40), noise, (text, at, extra) => {
      for (const parse of [parseMac, parseIp, parseCidr, parseUuid]) {
        expect(parse(text.slice(0, at) + extra + text.slice(at)) ?? "").to.match(/^[0-9a-f:./-]*$/);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 3000 });
  });

  it("derives the link-local address from a MAC", () => {
    expect(linkLocal(parseMac("fa:16:3e:01:02:03")!)).to.equal("fe80::f816:3eff:fe01:203");
  });
});
