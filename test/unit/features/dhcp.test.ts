import { expect } from "chai";
import { answerFrame } from "../../../src/features/dhcp/answer.js";
import { encodeExtraOption } from "../../../src/features/dhcp/extra-options.js";
import { encodeLeases } from "../../../src/features/dhcp/lease.js";
import { decodeV4, decodeV6, encodeV6, uint, type Option } from "../../../src/features/dhcp/tlv.js";
import { readDatagram } from "../../../src/features/dhcp/udp.js";
import type { LeftOut } from "../../../src/model/resources.js";
import { bytesOfIp, frameOf, leasesWith, messageV4 } from "./dhcp-client.js";

const [DISCOVER, REQUEST, RELEASE, INFORM] = [1, 3, 7, 8];
const [CONFIRM, RENEW] = [4, 5];

function askV4(message: Buffer, leases = leasesWith(4)) {
  const { payload, to } = readDatagram(answerFrame(frameOf(4, message), encodeLeases(leases))!)!;
  const options = decodeV4(payload.subarray(240))!;
  const quad = (at: number) => payload.subarray(at, at + 4).join(".");
  return { type: options.get(53)![0], given: quad(16), next: quad(20), to: to.ip.join("."), options };
}

function askV6(type: number, address: string, more: Option[] = []): Map<number, Buffer> {
  const iaNa = Buffer.concat([uint(4, 9, 0, 0), encodeV6([[5, Buffer.concat([bytesOfIp(address)], 24)]])]);
  const message = Buffer.concat([uint(1, type, 1, 2, 3), encodeV6([[1, uint(2, 3, 1, 7)], [3, iaNa], ...more])]);
  const { payload } = readDatagram(answerFrame(frameOf(6, message), encodeLeases(leasesWith(6)))!)!;
  return new Map(decodeV6(payload.subarray(4)));
}

describe("the dhcp extension", () => {
  it("offers the first address, lets a guest keep another of its port's, and refuses any other", () => {
    expect(askV4(messageV4(DISCOVER))).to.include({ type: 2, given: "10.0.0.5", to: "255.255.255.255" });
    expect(askV4(messageV4(REQUEST, [], "10.0.1.5"))).to.include({ type: 5, given: "10.0.1.5", to: "10.0.1.5" });
    const refusal = askV4(messageV4(REQUEST, [], "10.0.0.6"));
    expect(refusal).to.include({ type: 6, given: "0.0.0.0", to: "255.255.255.255" });
    expect([...refusal.options.keys()]).to.deep.equal([53, 54]);
  });

  it("names no router in a subnet without a gateway, and has the metadata address as its identifier", () => {
    const { options } = askV4(messageV4(REQUEST, [[50, bytesOfIp("10.0.1.5")]]));
    expect(options.get(54)).to.deep.equal(bytesOfIp("169.254.169.254"));
    expect([options.has(3), options.has(121)]).to.deep.equal([false, false]);
  });

  it("informs without a lease, and does not answer a release", () => {
    const { given, options } = askV4(messageV4(INFORM, [], "10.0.0.5"));
    expect([given, options.has(51), options.has(3)]).to.deep.equal(["0.0.0.0", false, true]);
    expect(answerFrame(frameOf(4, messageV4(RELEASE)), encodeLeases(leasesWith(4)))).to.equal(undefined);
  });

  it("withdraws an IPv6 address that the port has lost, under the identifier that the guest knows", () => {
    const known = uint(2, 1, 1, 0x3000, 0x1234, 0xfa16, 0x3e00, 0);
    const reply = askV6(RENEW, "fd00::6", [[2, known]]);
    expect(reply.get(2)).to.deep.equal(known);
    expect(decodeV6(reply.get(3)!.subarray(12))).to.deep.equal([
      [5, Buffer.concat([bytesOfIp("fd00::5"), uint(4, 86400, 86400)])],
      [5, Buffer.concat([bytesOfIp("fd00::6"), uint(4, 0, 0)])],
    ]);
    expect([askV6(CONFIRM, "fd00::5").get(13), askV6(CONFIRM, "fd00::6").get(13)]).to.deep.equal([
      uint(2, 0),
      uint(2, 4),
    ]);
  });

  it("reads extra options in dnsmasq's notation", () => {
    const hexOf = (name: string, value: string, family: 4 | 6 = 4) => {
      const option = encodeExtraOption(name, value, family);
      return typeof option === "string" ? "left out" : `${option[0]}=${option[1].toString("hex")}`;
    };
    expect([
      hexOf("classless-static-route", "10.1.0.0/16,10.0.0.1, 0.0.0.0/0,10.0.0.2"),
      hexOf("option:mtu", "1400"),
      hexOf("66", "10.0.0.1"),
      hexOf("224", "10.0.0.1,10.0.0.2"),
      hexOf("43", "01:2:ff"),
      hexOf("dns-server", "[fd00::53]", 6),
      hexOf("54", "10.0.0.9"),
      hexOf("tag:ipxe,67", "boot"),
    ]).to.deep.equal([
      "121=100a010a000001000a000002",
      "26=0578",
      "66=31302e302e302e31",
      "224=0a0000010a000002",
      "43=0102ff",
      "23=fd000000000000000000000000000053",
      "left out",
      "left out",
    ]);
  });

  it("removes an option whose value is empty, and leaves out those that do not fit the MTU", () => {
    const long = [224, 225, 226, 227, 228, 229].map((code) => [String(code), "x".repeat(250)]);
    const pairs = [["router", ""], ["server-ip-address", "10.0.0.9"], ...long];
    const extra = pairs.map(([name = "", value = ""]) => ({ name, value, family: 4 as const }));
    const leftOut: LeftOut[] = [];
    const { options, next } = askV4(messageV4(DISCOVER), leasesWith(4, { extra }, leftOut));
    expect([next, options.has(3), options.has(227), options.has(228)]).to.deep.equal(["10.0.0.9", false, true, false]);
    expect(leftOut[0]).to.deep.equal({ what: 'the DHCP option "228"', reason: "the answer has no room for it" });
  });
});
