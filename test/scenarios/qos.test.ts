import { expect } from "chai";
import { isListenerMeter } from "../../src/pipeline/packet-in.js";
import { planOn, traceOn } from "../lab/commands.js";
import { expectLimited, flood, FLOOD_RULES, type Load, waitUnlimited } from "../lab/flood.js";
import * as lab from "../lab/index.js";
import { addQosRule, BOTH_WAYS, BULK, BULK_ALLOWED, LIMIT, qosPolicy, type QosRule } from "../lab/qos.js";
import { findRows } from "../lab/rows.js";
import { TrunkGuest } from "../lab/trunk.js";

const SMALL: Load = { bytes: 64, perSecond: 4000 };
const SMALL_ALLOWED = { perSecond: 1000, burst: 1000 };
const packetRate = (direction: string): QosRule => ["packet_rate_limit", { max_kpps: 1, max_burst_kpps: 1, direction }];
const dscp = (mark: number): QosRule => ["dscp_marking", { dscp_mark: mark }];
const MINIMUM: QosRule = ["minimum_bandwidth", { min_kbps: 300 }];

describe("QoS", () => {
  const cloud = lab.useCloud();
  let here: lab.Host;
  let network: lab.Network;
  let groups: lab.Resource[];
  let peer: lab.Guest;

  const bootWith = async (policy?: lab.Resource, options: lab.GuestOptions = {}) => {
    const guest = await here.guest(network, { groups, fields: { qos_policy_id: policy?.id }, ...options });
    if (options.plug ?? true) await lab.waitConnected([[peer, guest]]);
    return guest;
  };
  const meters = async () =>
    ((await here.ofctl("dump-meters br-int")).match(/meter=\d+[^]*?rate=\d+( burst_size=\d+)?/g) ?? []).filter(
      (meter) => !isListenerMeter(parseInt(meter.slice("meter=".length))),
    );
  const qosRows = () =>
    Promise.all([
      findRows(here, "QoS", "_uuid,type,queues,other_config,external_ids"),
      findRows(here, "Queue", "_uuid,other_config,external_ids"),
      findRows(here, "Interface", "name,ingress_policing_rate,ingress_policing_burst", "ingress_policing_rate>0"),
    ]);

  /** The DSCP of a datagram from the guest, as it arrives. */
  async function markOf(guest: lab.Machine, family: 4 | 6): Promise<number> {
    const capture = await lab.Capture.start(peer);
    await lab.waitAnswers(guest, family === 4 ? peer.ip : peer.ip6);
    const { payload } = (await capture.stop()).findLast(
      ({ source, ethertype, payload }) =>
        source === guest.mac && ethertype === (family === 4 ? 0x0800 : 0x86dd) && payload[family === 4 ? 9 : 6] === 17,
    )!;
    return family === 4 ? payload[1]! >> 2 : (payload.readUInt16BE(0) >> 6) & 0x3f;
  }
  const waitMark = (guest: lab.Machine, mark: number) =>
    here.agent.until(`DSCP ${mark}`, async () => (await markOf(guest, 4)) === mark);

  /** Takes the guests away, and waits until nothing of their policies is left. */
  async function clear(...guests: { unplug(): Promise<void> }[]): Promise<void> {
    for (const guest of guests) await guest.unplug();
    await here.agent.until(
      "rows and meters to go",
      async () => [...(await qosRows()).flat(), ...(await meters())].length === 0,
    );
  }

  before(async () => {
    const config = {
      agent: { extensions: "qos" },
      ovs: {
        resource_provider_bandwidths: "br-provider:10000:20000",
        resource_provider_packet_processing_without_direction: ":300",
        resource_provider_default_hypervisor: "hypervisor",
      },
    };
    let there;
    [here, there, network, ...groups] = await Promise.all([
      cloud.host({ config, proxy: true }),
      cloud.host(),
      cloud.network("vlan", { ipv6: true }),
      cloud.group([...lab.OPEN_RULES, ...FLOOD_RULES, { ...lab.OPEN_RULES[0], ethertype: "IPv6" }]),
    ]);
    peer = await there.guest(network, { groups });
  });

  afterEach("unplug the guests that are left", async () => {
    const devices = (await findRows(here, "Port", "name")).map(({ name }) => String(name));
    for (const device of devices) if (device.startsWith("tap")) await here.vsctl(`del-port ${device}`);
  });

  it("does not wire a port before its policy is known, and limits it from its first packet", async () => {
    const trap = here.proxy.hold(lab.replyTo("bulk_pull", { resource_type: "QosPolicy" }));
    const guest = await bootWith(await qosPolicy(cloud, ...BOTH_WAYS), { plug: false });
    await guest.plug();
    await trap.waitCaught();
    const neighbour = await bootWith();
    expect([await guest.status(), await guest.externalId("holdfast-installed")]).to.deep.equal(["DOWN", undefined]);
    const wire = async () => {
      trap.release();
      await guest.waitStatus("ACTIVE");
    };
    expectLimited(await flood(guest, peer, BULK, wire), BULK_ALLOWED);
    await clear(guest, neighbour);
  });

  it("keeps bandwidth limits both ways through a restart, which writes none of them, and lifts them with the policy", async () => {
    const guest = await bootWith(await qosPolicy(cloud, ...BOTH_WAYS));
    const before = [await qosRows(), await meters()];
    const restart = () => here.restartAgent({ signal: "SIGKILL" });
    expectLimited(await flood(guest, peer, BULK, restart), BULK_ALLOWED);
    expectLimited(await flood(peer, guest, BULK, restart), BULK_ALLOWED);
    expect([await qosRows(), await meters()]).to.deep.equal(before);

    await guest.update({ qos_policy_id: null });
    await clear();
    await Promise.all([waitUnlimited(guest, peer, BULK, BULK_ALLOWED), waitUnlimited(peer, guest, BULK, BULK_ALLOWED)]);
  });

  it("follows a guest that is plugged again, on the same ofport or another, and shows in trace and plan", async () => {
    const guest = await bootWith(await qosPolicy(cloud, ...BOTH_WAYS, dscp(26)));
    for (const ofport of [await guest.ofport(), 900]) {
      const columns = [`ofport_request=${ofport}`];
      await here.vsctl(`del-port ${guest.device}`, ...lab.plugClause(guest.port, { columns }));
      await here.vsctl(`wait-until Interface ${guest.device} ofport=${ofport} external_ids:holdfast-installed=true`);
      expect(await markOf(guest, 4)).to.equal(26);
      const passages = await Promise.all([flood(guest, peer, BULK), flood(peer, guest, BULK)]);
      for (const passage of passages) expectLimited(passage, BULK_ALLOWED);
    }
    const [trace, plan] = await Promise.all([traceOn(here, guest.id, "--to", peer.ip), planOn(here)]);
    expect(trace.qos).to.deep.equal([
      { portId: guest.id, direction: "egress", dscp: 26, maxKbps: LIMIT.max_kbps, maxPps: null },
    ]);
    expect(trace.outputs.find((output) => output.interface === "eth1")).to.include({ vlan: network.segment });
    expect(plan.changes).to.deep.equal([]);

    await here.agent.stop();
    const [before, [meter]] = [await here.flows("br-int"), await meters()];
    await guest.update({ qos_policy_id: (await qosPolicy(cloud, ["bandwidth_limit", { max_kbps: 900 }])).id });
    const { changes } = await planOn(here);
    here.startAgent();
    await lab.waitInSync(here);
    expect(changes.filter((change) => !change.startsWith("- "))).to.deep.equal([
      `change port ${guest.device} ingress_policing_rate=900 ingress_policing_burst=720`,
      `remove qos ${guest.device}`,
      `change meter ${/\d+/.exec(meter!)![0]} kbps rate=900`,
    ]);
    const removed = changes.filter((change) => change.startsWith("- "));
    expect(removed).to.have.length(before.length - (await here.flows("br-int")).length).and.not.be.empty;
    expect((await meters()).join()).to.match(/rate=900$/);
    await clear(guest);
  });

  it("limits packet rates both ways, also after the switch has restarted or somebody has tampered with the meters", async () => {
    const guest = await bootWith(await qosPolicy(cloud, packetRate("egress"), packetRate("ingress")));
    const [before, flows] = [await meters(), await here.flows("br-int")];
    const restored = async () => (await here.flows("br-int")).filter((flow) => flow.includes("meter:")).length === 2;
    expect(flows.filter((flow) => flow.includes("meter:"))).to.have.length(2);
    await here.ofctl(`mod-meter br-int ${/meter=\d+/.exec(before[0]!)![0]},pktps,band=type=drop,rate=900000`);
    await here.waitLog(/Repaired 1 meters on br-int/);
    expect(await meters()).to.have.members(before);
    await here.ofctl("del-meters br-int");
    await here.agent.until("the meters to be repaired", restored);
    await here.waitLog(/Repaired 2 flows on br-int/);
    expect(here.agent.log()).to.not.include("INVALID_METER");
    expectLimited(await flood(guest, peer, SMALL), SMALL_ALLOWED);

    await here.vswitchd.kill();
    await here.startVswitchd();
    await here.agent.until("the meters to be made again", restored);
    await lab.waitConnected([[peer, guest]]);
    expectLimited(await flood(peer, guest, SMALL), SMALL_ALLOWED);
    expect(await meters()).to.have.members(before);
    await clear(guest);
  });

  it("marks IPv4 and IPv6 by the network's policy, unless the port has its own, and follows changes", async () => {
    const guest = await bootWith();
    const [ofNetwork, ofPort] = [await qosPolicy(cloud, dscp(26)), await qosPolicy(cloud)];
    expect(await markOf(guest, 4)).to.equal(0);
    await cloud.update("networks", network, { qos_policy_id: ofNetwork.id });
    try {
      await waitMark(guest, 26);
      expect(await markOf(guest, 6)).to.equal(26);
      await guest.update({ qos_policy_id: ofPort.id });
      await waitMark(guest, 0);
      const rule = await addQosRule(cloud, ofPort, dscp(10));
      await waitMark(guest, 10);
      await cloud.update(`qos/policies/${ofPort.id}/dscp_marking_rules`, rule, { dscp_mark: 46 });
      await waitMark(guest, 46);
      await guest.update({ qos_policy_id: null });
      await waitMark(guest, 26);
    } finally {
      await cloud.update("networks", network, { qos_policy_id: null });
    }
    await waitMark(guest, 0);
  });

  it("gives a port with a minimum bandwidth its own queue on the NIC", async () => {
    const guest = await bootWith(await qosPolicy(cloud, MINIMUM));
    const queue = `1:${((await guest.ofport()) + 1).toString(16)}`;
    expect(await here.run("tc class show dev eth1")).to.match(new RegExp(`class htb ${queue} .*rate 300Kbit`));
    const packet = `in_port=${await guest.ofport()},udp,dl_src=${guest.mac},dl_dst=${peer.mac},nw_src=${guest.ip},nw_dst=${peer.ip}`;
    const trace = await here.trace("br-int", packet, "trk,new");
    const priority = `0x${(await guest.ofport()).toString(16)}`;
    expect(trace.match(/set\(skb_priority\(\w+/g)).to.deep.equal([`set(skb_priority(${priority}`]);
    expect(trace.split("\n").at(-1), "the way out").to.include(`push_vlan(vid=${network.segment}`);
    await clear(guest);
  });

  it("limits a trunk's subport, which has no device, by meters", async () => {
    const guest = await TrunkGuest.boot(here, network, groups);
    const policy = await qosPolicy(cloud, ...BOTH_WAYS);
    const sub = await guest.addSubPort(network, 100, { security_groups: [groups[0]!.id], qos_policy_id: policy.id });
    await guest.plug();
    await lab.waitConnected([[peer, sub]]);
    const passages = await Promise.all([flood(sub, peer, BULK), flood(peer, sub, BULK)]);
    for (const passage of passages) expectLimited(passage, BULK_ALLOWED);
    await clear(guest);
  });

  it("hands limits to the Python agent, and adopts that agent's rows and meters without lifting any", async () => {
    const inward: QosRule = ["bandwidth_limit", { ...LIMIT, direction: "ingress" }];
    // Neutron 21 ignores a burst. Without one, the switch allows a second's worth.
    const packets: QosRule = ["packet_rate_limit", { max_kpps: 1 }];
    const outward: QosRule = ["bandwidth_limit", { max_kbps: 50_000 }];
    const guest = await bootWith(await qosPolicy(cloud, inward, outward, packets, dscp(26), MINIMUM));
    const packetMeters = async () => (await meters()).filter((meter) => meter.includes("pktps"));
    const shapes = async () => {
      const [, queues, policing] = await qosRows();
      return [queues.map((row) => JSON.stringify([row.other_config, row.external_ids])).sort(), policing];
    };
    const ours = [await shapes(), await packetMeters()];
    const reported = async () => {
      const configurations = (await here.waitRegistered()).configurations as lab.Fields;
      return Object.fromEntries(
        Object.entries(configurations).filter(([key]) => /^resource_provider|^extensions/.test(key)),
      );
    };
    const forPlacement = await reported();
    expect(forPlacement).to.deep.include({
      extensions: ["qos"],
      resource_provider_bandwidths: { "br-provider": { egress: 10000, ingress: 20000 } },
      resource_provider_hypervisors: { "br-provider": "hypervisor" },
      resource_provider_packet_processing_without_direction: { [here.name]: { any: 300 } },
    });

    // The Python agent writes the meter again, which fills its bucket once more.
    const refilled = { ...SMALL_ALLOWED, burst: 2 * SMALL_ALLOWED.burst };
    expectLimited(await flood(guest, peer, SMALL, () => here.restartAgent({ agent: "python" })), refilled);
    expect([await shapes(), await packetMeters()]).to.deep.equal(ours);
    // Later releases name the tunnels' hypervisor even where no bandwidth needs it.
    const hypervisors = { "br-provider": "hypervisor", ...(lab.RELEASE !== "zed" && { rp_tunnelled: "hypervisor" }) };
    expect(await reported()).to.deep.include({ ...forPlacement, resource_provider_hypervisors: hypervisors });
    expect(await markOf(guest, 4)).to.equal(26);

    const theirs = await qosRows();
    const takeOver = async () => {
      expectLimited(await flood(guest, peer, SMALL, () => here.restartAgent({ agent: "holdfast" })), SMALL_ALLOWED);
    };
    expectLimited(await flood(peer, guest, BULK, takeOver), BULK_ALLOWED);
    // The Python agent leaves a minimum's old QoS row behind at each start.
    const kept = await qosRows();
    expect(theirs[0]).to.include.deep.members(kept[0]);
    expect([kept[0].length, kept[1], kept[2], await packetMeters()]).to.deep.equal([2, theirs[1], theirs[2], ours[1]]);
    await waitMark(guest, 26);
    await clear(guest);
  });
});
