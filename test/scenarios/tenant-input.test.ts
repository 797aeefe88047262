// Whatever the API stores is read as Neutron reads it, and no amount of it hurts another port.
import { expect } from "chai";
import fc from "fast-check";
import type { PortConfig } from "../../src/model/host.js";
import type { Rule } from "../../src/model/objects.js";
import { hostCidr, parseCidr, parseMac, type Ip } from "../../src/model/values.js";
import { flowText } from "../../src/ovs/openflow/flow.js";
import { Ofctl } from "../../src/ovs/openflow/ofctl.js";
import { Vswitchd } from "../../src/ovs/openflow/vswitchd.js";
import type { PortStatus } from "../../src/control/shapes.js";
import * as lab from "../lab/index.js";
import { Crowd, times } from "../unit/support/crowd.js";
import { recordingLog } from "../unit/support/settings.js";
import { Station } from "./filter/bench.js";

const NETADDR = `
import ipaddress, json, sys, netaddr
def mac(text):
    return str(netaddr.EUI(text, dialect=netaddr.mac_unix_expanded)) if netaddr.valid_mac(text) else None
def cidr(text):
    try:
        net = netaddr.IPNetwork(text)
    except Exception:
        return None
    address = ipaddress.IPv4Address(net.first) if net.version == 4 else ":".join("%x" % word for word in net.network.words)
    return "%s/%d" % (address, net.prefixlen)
print(json.dumps([globals()[sys.argv[1]](text) for text in json.loads(sys.argv[2])]))`;

/** What Neutron's own library takes each text for, in holdfast's spelling. */
async function meanings(kind: "mac" | "cidr", texts: readonly string[]): Promise<(string | undefined)[]> {
  const read = JSON.parse(await lab.run(["python3", "-c", NETADDR, kind, JSON.stringify(texts)])) as (string | null)[];
  return read.map((text) => (text === null ? undefined : kind === "mac" ? text : parseCidr(text)));
}

const of = fc.constantFrom;
const joined = (...parts: fc.Arbitrary<string>[]) => fc.tuple(...parts).map((texts) => texts.join(""));
const hex = (minLength: number, maxLength: number) => fc.string({ unit: of(..."0019aFfe"), minLength, maxLength });
const MACS = fc
  .tuple(of([6, 1, 2], [3, 1, 4], [2, 4, 6], [1, 10, 13], [4, 2, 3]), of(":", "-", "."))
  .chain(([[words, least, most], mark]) =>
    fc.array(hex(least, most), { minLength: words, maxLength: words }).map((all) => all.join(mark)),
  );
const NUMBERS = joined(
  of("", "", "+", "-", " "),
  of("", "", "0", "000", "0_"),
  of("0", "8", "24", "32", "64", "128", "129", "٦٤", "１６", "1_6"),
);
const IPV4 = fc
  .array(fc.oneof(of("10", "0", "255", "256"), NUMBERS), { minLength: 1, maxLength: 4 })
  .map((all) => all.join("."));
const IPV6 = joined(of("::", "::ffff:", "FD00::", "fd00:0:0:0:0:0:", "0000:0::0:"), of("", "1", "a:00b", "1.2.3.4"));
const MASKS = of(
  "255.255.0.0",
  "0.0.0.255",
  "0.0.0.0",
  "255.255.255.255",
  "255.0.255.0",
  "ffff:ff00::",
  "::ff",
  "::",
  "::0.0.255.255",
);
const CIDRS = joined(fc.oneof(IPV4, IPV6), fc.oneof(of(""), joined(of("/"), fc.oneof(NUMBERS, MASKS))));

describe("a tenant's input", () => {
  const cloud = lab.useCloud();

  describe("through the API", () => {
    let here: lab.Host;
    let network: lab.Network;
    let group: lab.Resource;
    let odd: lab.Guest;
    let peer: lab.Guest;
    const statusOf = async ({ id }: { id: string }) =>
      (JSON.parse((await here.holdfast("ports", id, "--json")).stdout) as { ports: PortStatus[] }).ports[0]!;

    before(async () => {
      let there: lab.Host;
      [here, there, network, group] = await Promise.all([
        cloud.host({ config: { agent: { extensions: "qos" } } }),
        cloud.host(),
        cloud.network("vxlan"),
        cloud.group(),
      ]);
      await cloud.rule(group, { ...lab.OPEN_RULES[0], remote_group_id: group.id.toUpperCase() });
      odd = await here.guest(network, { groups: [group] });
      const port = await cloud.create<lab.Port>("ports", there.portFields(network, [group]));
      // An update stores a MAC as it is spelled, and l2population passes that on.
      await cloud.update("ports", port, { "binding:host_id": "" });
      await cloud.update("ports", port, { mac_address: "fa163e-00009", "binding:host_id": there.name });
      peer = await lab.Guest.boot(there, { ...port, mac_address: "fa:16:3e:00:00:09" });
      await peer.plug();
    });

    it("reads MACs and networks as netaddr does", async () => {
      for (const [kind, texts, parse] of [
        ["mac", MACS, parseMac],
        ["cidr", CIDRS, parseCidr],
      ] as const) {
        const sample = [...new Set(fc.sample(texts, { seed: 1, numRuns: 3000 }))];
        const expected = await meanings(kind, sample);
        expect(expected.filter(Boolean)).to.have.length.above(300);
        // Later releases of netaddr refuse some networks that earlier ones have stored.
        expect(sample.filter((text, i) => expected[i] !== undefined && parse(text) !== expected[i])).to.deep.equal([]);
      }
    });

    it("reaches a member of its group whose MAC is oddly spelled, on another host", async () => {
      await lab.waitAnswers(odd, peer);
      await lab.waitFor("its tunnel entry", () => here.countFlows("br-tun", "table=20,dl_dst=fa:16:3e:00:00:09"));
    });

    it("wires the pairs, rules and limits that the API stores, and restarts with them", async () => {
      const macs = [
        "fa163e-000001",
        "a163e000001",
        "a:b:c",
        "FA16.3E00.2",
        "fa163e:00003",
        "2-0-0-0-0-4",
        "020000000005",
      ];
      const cidrs = [
        "10.9.9.9",
        "fd00::/0064",
        "fd01::/+6_4",
        "fd02::/٦٤",
        "fd03::1/ffff::",
        "::1.2.3.4",
        "::ffff:1.2.3.4/::ff",
      ];
      const pairs = macs.map((mac_address, i) => ({ mac_address, ip_address: cidrs[i] }));
      const policy = await cloud.create("qos/policies", { name: "extreme" });
      const most = 2 ** 31 - 1;
      for (const direction of ["ingress", "egress"]) {
        const add = (kind: string, fields: lab.Fields) =>
          cloud.request("POST", `qos/policies/${policy.id}/${kind}_rules`, {
            [`${kind}_rule`]: { direction, ...fields },
          });
        await add("bandwidth_limit", { max_kbps: most, max_burst_kbps: most });
        await add("packet_rate_limit", { max_kpps: most, max_burst_kpps: most });
      }
      await odd.update({ allowed_address_pairs: pairs, qos_policy_id: policy.id, device_owner: "compute:\n,x" });
      await here.restartAgent({ signal: "SIGKILL" });
      await lab.waitInSync(here);
      const [readMacs, readCidrs] = await Promise.all([meanings("mac", macs), meanings("cidr", cidrs)]);
      const status = await statusOf(odd);
      expect(status.addressPairs).to.have.deep.members(readMacs.map((mac, i) => ({ mac, cidr: readCidrs[i] })));
      expect(status).to.deep.include({ state: "up", leftOut: [] });
      expect(await lab.statusOf(here)).to.deep.include({ setAside: [], repairs: 0 });
      await lab.waitAnswers(peer, odd);
    });

    it("shuts that port", async () => {
      await odd.update({ security_groups: [] });
      await lab.waitBlocked(peer, odd);
      await odd.update({ security_groups: [group.id] });
      await lab.waitAnswers(peer, odd);
      await odd.update({ admin_state_up: false });
      await lab.waitBlocked(peer, odd);
    });

    it("names a row that it cannot use, in `ports` and once in the log, and restarts with it", async () => {
      const bad = await cloud.rule(group, { protocol: "icmp", port_range_min: 8 });
      // Today's API refuses this, but an old database may have it.
      await cloud.database.sql(`UPDATE securitygrouprules SET port_range_min = 300 WHERE id = '${bad.id}'`);
      await odd.update({ admin_state_up: true });
      await here.restartAgent();
      await lab.waitInSync(here);
      await lab.waitAnswers(peer, odd);
      const part = {
        what: `security group ${group.id}: rule ${bad.id}`,
        reason: "an ICMP type or code is at most 255",
      };
      expect((await statusOf(odd)).leftOut).to.deep.equal([part]);
      expect((await here.holdfast("ports")).stdout).to.include(part.what);
      await here.waitLog(new RegExp(`Left out of ${part.what}`));
    });
  });

  describe("at the limits of the switch", () => {
    let ovs: lab.Switch;
    let stations: Station[];
    const udp = (port: number) => ({ protocol: 17, min: port, max: port });

    before(async () => {
      ovs = await lab.Switch.start();
      await ovs.vsctl("add-br br-int -- set Bridge br-int datapath_type=netdev fail_mode=secure");
      stations = [await Station.boot(ovs, 1, "br-int", "tag=1"), await Station.boot(ovs, 2, "br-int", "tag=1")];
    });

    async function install(crowd: Crowd, groups: readonly PortConfig["groupIds"][]): Promise<PortConfig[]> {
      const configs: PortConfig[] = [];
      for (const [i, { name, mac, ip }] of stations.entries())
        configs.push(crowd.wire(await ovs.ofport(name), { mac, ips: [ip], groups: groups[i] }));
      const desired = crowd.compile(configs);
      expect(desired.quarantined).to.be.empty;
      const flows = desired
        .bridge("br-int")
        .flows()
        .map((flow) => flowText(flow, 1n));
      const ofctl = new Ofctl(ovs.runDir, recordingLog());
      await ofctl.bundle("br-int", ["delete cookie=1/-1", ...flows.map((flow) => `add ${flow}`)]);
      expect(await ofctl.diff("br-int", flows)).to.deep.equal({ missing: [], extra: [] });
      await new Vswitchd(ovs.runDir).revalidated();
      return configs;
    }

    const shapes: [groups: number, remotes: number][] = [
      [1, 2500],
      [3, 700],
      [700, 2],
      [2000, 0],
    ];
    for (const [groups, remotes] of shapes) {
      it(`passes packets between two ports that each have ${groups} groups of ${remotes} remote groups`, async () => {
        const crowd = new Crowd();
        const members = stations.map(({ ip }) => ({ cidr: hostCidr(ip as Ip) }));
        const named = times(groups * remotes, () => crowd.remote(members));
        // Each remote group has the other end, and none of its rules fits: the most look-ups that a packet can cost.
        const side = (direction: Rule["direction"]) =>
          times(groups, (n) =>
            crowd.group([
              ...named.slice(n * remotes, (n + 1) * remotes).map((remote) => ({ direction, remote, ...udp(9) })),
              ...(n === Math.min(groups, 1000) - 1 ? [{ direction, ...udp(lab.OPEN_PORT) }] : []),
            ]),
          );
        const configs = await install(crowd, [side("egress"), side("ingress")]);
        expect(configs.map(({ leftOut }) => leftOut?.length)).to.deep.equal([1, 1]);
        await lab.waitAnswers(stations[0]!, stations[1]!);
        const [from, to] = stations as [Station, Station];
        const packet = `in_port=${from.name},udp,dl_src=${from.mac},dl_dst=${to.mac},nw_src=${from.ip},nw_dst=${to.ip},udp_dst=${lab.CLOSED_PORT}`;
        const trace = await ovs.trace("br-int", packet, "trk,new");
        expect(trace).not.to.match(/too many resubmits|translation failed/i);
        expect(trace.split("\n").at(-1)).to.equal("Datapath actions: drop");
      });
    }

    it("lets the last remote group of a port's share in, and not the next", async () => {
      const crowd = new Crowd();
      const [from, to] = stations as [Station, Station];
      const [nobody, sender] = [() => crowd.remote([]), () => crowd.remote([{ cidr: hostCidr(from.ip as Ip) }])];
      const last = [lab.OPEN_PORT, lab.CLOSED_PORT].map((port) => ({ remote: sender(), ...udp(port) }));
      const idle = (count: number) => times(count, () => ({ remote: nobody() }));
      await install(crowd, [
        [crowd.group([{ direction: "egress" }])],
        [crowd.group(idle(900)), crowd.group([...idle(97), ...last])],
      ]);
      await lab.waitAnswers(from, to);
      await lab.waitBlocked(from, to, { port: lab.CLOSED_PORT });
    });

    it("takes a rule for every protocol and ICMP type", async () => {
      const crowd = new Crowd();
      const rules = ([4, 6] as const).flatMap((family) => [
        ...times(256, (protocol) => ({ family, protocol })),
        ...times(256, (min) => ({ family, protocol: family === 4 ? 1 : 58, min, max: 255 - min })),
        ...[6, 17, 33, 132, 136].map((protocol) => ({ family, protocol, min: 1, max: 65534 })),
      ]);
      await install(crowd, [[crowd.group([{ direction: "egress" }])], [crowd.group(rules)]]);
      await lab.waitAnswers(stations[0]!, stations[1]!, { port: lab.CLOSED_PORT });
    });
  });
});
