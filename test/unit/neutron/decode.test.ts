import { expect } from "chai";
import fc from "fast-check";
import { lastGood } from "../../../src/model/resources.js";
import type { Ip } from "../../../src/model/values.js";
import { NeutronApi } from "../../../src/neutron/api.js";
import { BadReply } from "../../../src/neutron/rpc.js";
import { dvrMacUpdate } from "../../../src/features/dvr/rpc.js";
import { decodeNetwork } from "../../../src/neutron/decode/network.js";
import { decodeNotifications } from "../../../src/features/tunnels/decode.js";
import { decodeMembership, decodePort, groupIdsOf, isBoundFor } from "../../../src/neutron/decode/port.js";
import { fieldsOf, readPrimitive } from "../../../src/neutron/decode/primitive.js";
import { decodeQosPolicy } from "../../../src/neutron/decode/qos.js";
import { decodeAddressGroup, decodeRule } from "../../../src/neutron/decode/security.js";
import { FakeServer } from "../support/fake-server.js";
import * as make from "../support/objects.js";
import { HOST, LOCAL_IP } from "../support/settings.js";
import { Objects } from "../../../src/neutron/versions.js";

const ID = make.uuid(1);
const MAC = "fa:16:3e:00:00:01";
const FLOOD = ["00:00:00:00:00:00", "0.0.0.0"];
const portWith = (spec: Partial<make.PortSpec>) => decodePort(make.dataOf(make.port({ id: ID, host: HOST, ...spec })));
const ruleWith = (fields: make.Fields) => decodeRule(make.dataOf(make.rule(ID, ID, fields)));
const notices = (method: string, args: unknown, via: "fanout" | "host" = "fanout") =>
  decodeNotifications({ topic: "", via, method, args }, LOCAL_IP as Ip);
const fdb = (ports: make.Fields, type = "vxlan") => ({
  fdb_entries: { [ID]: { network_type: type, segment_id: 7, ports } },
});

describe("decoding a port", () => {
  it("takes each host's highest level, whatever the order", () => {
    const levels = [
      make.bindingLevel("a", { type: "vlan", physnet: "p", id: 5 }, 1),
      make.bindingLevel("a", { type: "fabric" }, 0),
      make.bindingLevel("b", { type: "fabric" }),
      make.withFields(make.bindingLevel("c"), { segment: null }),
    ];
    expect([...lastGood(portWith({ fields: { binding_levels: levels } }))!.segments]).to.have.deep.members([
      ["a", { type: "vlan", physnet: "p", segmentationId: 5 }],
      ["b", { type: "other", name: "fabric" }],
    ]);
  });

  it("gives the same value whatever the order of its lists", () => {
    const [groups, ips] = [
      [make.uuid(2), ID],
      ["10.0.0.2", "FD00::0:1"],
    ];
    expect(portWith({ groups, ips })).to.deep.equal(portWith({ groups: groups.toReversed(), ips: ips.toReversed() }));
  });

  it("takes a missing security row for port security", () => {
    expect(lastGood(portWith({ fields: { security: null } }))?.portSecurity).to.equal(true);
  });

  it("keeps a version that is not a string as its JSON text", () => {
    const versionOf = (version: unknown) =>
      lastGood(portWith({ profile: { "iface-id-ver": version } }))?.bindings[0]?.version;
    expect(["a", "", 7, null, undefined].map(versionOf)).to.deep.equal(["a", "", "7", "null", undefined]);
  });

  it("leaves out the one address or pair that it cannot read", () => {
    const pairs = [MAC, "nonsense"].map((mac) => ({ mac, cidr: "10.9.9.9" }));
    expect(portWith({ ips: ["10.0.0.1", "10.0.0.256"], pairs })).to.deep.equal({
      ...portWith({ ips: ["10.0.0.1"], pairs: pairs.slice(0, 1) }),
      leftOut: [
        { what: "a fixed IP", reason: 'ip_address: "10.0.0.256" is not an IP address' },
        { what: "an address pair", reason: 'mac_address: "nonsense" is not a MAC address' },
      ],
    });
  });

  it("reads a profile with Python's NaN and Infinity", () => {
    const profile = '{"a": NaN, "b": [-Infinity], "iface-id-ver": "\\" NaN"}';
    const port = portWith({ fields: { bindings: [make.withFields(make.binding(HOST), { profile })] } });
    expect(lastGood(port)?.bindings[0]?.version).to.equal('" NaN');
  });

  const faults: [string, Partial<make.PortSpec>][] = [
    ["security_group_ids", { fields: { security_group_ids: undefined } }],
    ["binding_levels.0.segment", { segment: { type: "vlan", physnet: "p", id: 4095 } }],
    ["binding_levels.0.segment", { segment: { type: "vxlan" } }],
    ["bindings.0.profile", { fields: { bindings: [make.withFields(make.binding(HOST), { profile: "{" })] } }],
  ];
  for (const [field, spec] of faults) {
    it(`names a bad ${field}`, () => expect(portWith(spec)).to.have.property("reason").that.includes(`${field}: `));
  }
});

describe("decoding a rule", () => {
  it("resolves protocols, with icmp as ICMPv6 in an IPv6 rule", () => {
    const protocolOf = (protocol: unknown, ethertype = "IPv4") => lastGood(ruleWith({ protocol, ethertype }))!.protocol;
    expect([null, "tcp", "VRRP", "0", "47", "icmp"].map((it) => protocolOf(it))).to.deep.equal([
      undefined,
      6,
      112,
      0,
      47,
      1,
    ]);
    expect(["icmp", "icmpv6", "ipv6-icmp", "1"].map((it) => protocolOf(it, "IPv6"))).to.deep.equal([58, 58, 58, 1]);
  });

  it("clears a prefix's host bits, and takes /0 for anywhere", () => {
    const remoteOf = (prefix: string) => lastGood(ruleWith({ remote_ip_prefix: prefix }))?.remote;
    expect(remoteOf("10.1.2.3/16")).to.deep.equal({ kind: "prefix", cidr: "10.1.0.0/16" });
    expect(remoteOf("0.0.0.0/0")).to.deep.equal({ kind: "any" });
  });

  it("never takes a bad limit for no limit", () => {
    const limits = ["protocol", "port_range_min", "port_range_max", "remote_ip_prefix", "remote_group_id"];
    for (const field of [...limits, "remote_address_group_id"]) {
      for (const value of ["", "constructor", "256", -1, "fd00::/64"]) {
        expect(ruleWith({ [field]: value }).kind, `${field} = ${value}`).to.equal("unreadable");
      }
    }
  });
});

describe("decoding an address group", () => {
  const decode = (addresses: string[], before?: Parameters<typeof decodeAddressGroup>[1]) =>
    decodeAddressGroup(make.dataOf(make.addressGroup(ID, addresses)), before);

  it("keeps the objects of the addresses that stay, so that their flows are not compiled again", () => {
    const before = lastGood(decode(["10.0.0.2/32", "fd00::/64"]))!;
    const after = lastGood(decode(["10.0.0.1/32", "fd00::/64", "nonsense"], before))!;
    expect(after.map(({ cidr }) => cidr)).to.deep.equal(["10.0.0.1/32", "fd00::/64"]);
    expect(after[1]).to.equal(before[1]);
  });

  it("leaves out the addresses beyond 100,000", () => {
    const decoded = decode(Array.from({ length: 100_002 }, (_, n) => `10.${n >> 16}.${(n >> 8) & 255}.${n & 255}/32`));
    expect(lastGood(decoded)).to.have.length(100_000);
    expect(decoded)
      .to.have.nested.property("leftOut[0].what")
      .that.matches(/^2 addresses/);
  });
});

const POLICY = make.qosPolicy(ID, {
  QosPacketRateLimitRule: { direction: "ingress", max_kpps: 5, max_burst_kpps: null },
  QosMinimumBandwidthRule: { direction: "egress", min_kbps: 9 },
  QosMinimumPacketRateRule: { direction: "any", min_kpps: 1 },
});

describe("decoding a QoS policy", () => {
  it("leaves out the rule that asks nothing of the switch", () => {
    expect(lastGood(decodeQosPolicy(make.dataOf(POLICY)))?.rules).to.deep.equal([
      { kind: "minimum-bandwidth", direction: "egress", kbps: 9 },
      { kind: "packet-rate-limit", direction: "ingress", kpps: 5, burstK: 0 },
    ]);
  });
});

describe("decoding a notice", () => {
  it("tells a whole table from an addition, and leaves this host out", () => {
    const own = fdb({ [LOCAL_IP]: [FLOOD] });
    const network = { networkId: ID, type: "vxlan", segmentationId: 7 };
    expect(notices("add_fdb_entries", own)).to.deep.equal([]);
    expect(notices("add_fdb_entries", own, "host")).to.deep.equal([{ kind: "fdb-table", ...network, peers: [] }]);
    expect(notices("add_fdb_entries", fdb({ "192.0.2.2": [FLOOD, [MAC.toUpperCase(), "10.0.0.1"]] }))).to.deep.equal([
      {
        kind: "fdb-add",
        ...network,
        peers: [{ peer: "192.0.2.2", floods: true, entries: [{ mac: MAC, ip: "10.0.0.1" }] }],
      },
    ]);
    expect(notices("add_fdb_entries", fdb({ "192.0.2.2": [FLOOD] }, "vlan"))).to.deep.equal([]);
  });

  it("leaves out one entry or peer that it cannot read, and not the message", () => {
    const good = { "192.0.2.2": [FLOOD, [MAC, "10.0.0.1"]] };
    const mixed = { "192.0.2.2": [["nonsense", "10.0.0.2"], ...good["192.0.2.2"]], nowhere: [FLOOD] };
    expect(notices("add_fdb_entries", fdb(mixed))).to.deep.equal(notices("add_fdb_entries", fdb(good)));
  });

  it("reads a change of address with one side missing", () => {
    const args = { fdb_entries: { chg_ip: { [ID]: { "192.0.2.2": { after: [[MAC, "10.0.0.1"]] } } } } };
    expect(notices("update_fdb_entries", args)).to.deep.equal([
      { kind: "fdb-change", networkId: ID, peer: "192.0.2.2", before: [], after: [{ mac: MAC, ip: "10.0.0.1" }] },
    ]);
  });

  it("respells the distributed routers' MACs", () => {
    const args = { dvr_macs: [{ host: "a", mac_address: "FA-16-3E-00-00-01" }] };
    expect(dvrMacUpdate.parse(args).dvr_macs).to.deep.equal([{ host: "a", mac: MAC }]);
  });
});

describe("the API", () => {
  it("never sends an empty filter, which would fetch the whole cloud", async () => {
    const server = new FakeServer();
    expect(await server.api(HOST).listObjects(Objects.Port, { security_group_ids: [] })).to.deep.equal([]);
    expect(server.requests).to.deep.equal([]);
  });

  it("takes no reply of the wrong shape for an absent port", async () => {
    for (const reply of [null, {}, [null], [make.versioned("Port", {})]]) {
      const api = new NeutronApi(HOST, async () => reply);
      expect(await api.pullPorts([ID]).catch((error) => error)).to.be.instanceOf(BadReply);
    }
  });
});

describe("the decoders, fed damaged input", () => {
  const pairs = [{ mac: MAC, cidr: "10.0.0.0/8" }];
  const port = make.port({ id: ID, host: HOST, groups: [ID], pairs, profile: { migrating_to: "b" } });
  const fields = (decode: (fields: make.Fields) => unknown) => (raw: unknown) => {
    readPrimitive(raw);
    return decode(fieldsOf(raw) ?? {});
  };
  const subjects: [string, unknown, (input: unknown) => unknown][] = [
    ["port", port, fields((it) => [decodePort(it), decodeMembership(it), groupIdsOf(it), isBoundFor("b", it)])],
    ["rule", make.rule(ID, ID, { protocol: "tcp", remote_ip_prefix: "10.0.0.0/8" }), fields(decodeRule)],
    ["network", make.network(ID), fields(decodeNetwork)],
    ["address group", make.addressGroup(ID, ["::/0"]), fields(decodeAddressGroup)],
    ["QoS policy", POLICY, fields(decodeQosPolicy)],
    ["fdb", fdb({ "192.0.2.2": [FLOOD, [MAC, "fd00::1"]] }), (args) => notices("add_fdb_entries", args)],
  ];
  const POISON = ",actions=NORMAL\nadd ";
  /** These stay text: no flow is made from them. */
  const FREE_TEXT = ["projectId", "status", "deviceOwner", "host", "vifType", "vnicType", "name", "physnet", "reason"];

  function paths(value: unknown): string[][] {
    if (typeof value !== "object" || value === null) return [];
    return Object.entries(value).flatMap(([key, child]) => [[key], ...paths(child).map((path) => [key, ...path])]);
  }

  for (const [name, sound, decode] of subjects) {
    it(`never throw, and let no text into a checked value: ${name}`, () => {
      const damage = fc.oneof(
        fc.jsonValue({ maxDepth: 2 }).map((value) => () => value),
        fc.constantFrom<(old: unknown) => unknown>(
          () => undefined,
          (old) => `${JSON.stringify(old).replaceAll('"', "")}${POISON}`,
          (old) => [old, old],
          (old) => ({ [POISON]: old }),
        ),
      );
      const property = fc.property(fc.constantFrom(...paths(sound)), damage, (path, change) => {
        const copy = structuredClone(sound) as make.Fields;
        const parent = path.slice(0, -1).reduce((node, key) => node[key] as make.Fields, copy);
        parent[path.at(-1)!] = change(parent[path.at(-1)!]);
        const decoded = decode(copy);
        JSON.stringify(decoded, (key, value) => {
          const isReason = ["reason", "what", ""].includes(key);
          if (typeof value === "string" && isReason) expect(value).to.match(/^[ -~]+$/);
          else if (typeof value === "string" && !FREE_TEXT.includes(key)) expect(value).to.match(/^[\w:./-]+$/);
          return value;
        });
      });
      fc.assert(property, { numRuns: 500, seed: 1 });
    });
  }
});
