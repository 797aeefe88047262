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

  it("reads the spellings that Neutron stores as netaddr does", () => {
    const macs = {
      "fa163e-000001": "fa:16:3e:00:00:01",
      a163e000001: "0a:16:3e:00:00:01",
      "a:b:c": "00:0a:00:0b:00:0c",
    };
    for (const [text, mac] of Object.entries(macs)) expect(parseMac(text)).to.equal(mac);
    const cidrs = {
      "fd00::/0064": "fd00::/64",
      "fd00::/+6_4": "fd00::/64",
      "fd00::/٦٤": "fd00::/64",
      "fd00::1/-0": "::/0",
      "fd00::1/ffff::": "fd00::/16",
      "fd00::1/::ff": "fd00::/120",
      "::1.2.3.4": "::102:304/128",
      "010.0.0.1/255.0.0.0": "10.0.0.0/8",
      "10.1": "10.1.0.0/32",
    };
    for (const [text, cidr] of Object.entries(cidrs)) expect(parseCidr(text), text).to.equal(cidr);
    expect(parseUuid("0000000A-0000-4000-8000-00000000000７")).to.equal("0000000a-0000-4000-8000-000000000007");
  });

  it("refuses what netaddr refuses", () => {
    for (const text of [
      "10.0.0.256",
      "10.0.0.0/255.0.255.0",
      "10.0.0.0/-8",
      "fd00::/255.0.0.0",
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
