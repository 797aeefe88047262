// The link and the resource cache against the real server, with no switch.
import { isDeepStrictEqual } from "node:util";
import { expect } from "chai";
import { z } from "zod";
import { lastGood } from "../../src/model/resources.js";
import type { Notification } from "../../src/features/tunnels/fdb.js";
import type { Ip, Uuid } from "../../src/model/values.js";
import { decodeNotifications } from "../../src/features/tunnels/decode.js";
import { qos } from "../../src/features/qos/index.js";
import { tunnels } from "../../src/features/tunnels/index.js";
import { L2POPULATION_TOPIC, syncTunnels } from "../../src/features/tunnels/rpc.js";
import { ServerLink } from "../../src/neutron/link.js";
import { withServer } from "../../src/neutron/probe.js";
import { PLUGIN_TOPIC } from "../../src/neutron/rpc.js";
import { Retryable } from "../../src/util/errors.js";
import { ALL_TYPES } from "../unit/neutron/rig.js";
import { ResourceCache } from "../../src/neutron/cache/resource-cache.js";
import { AmqpProxy, pushOf, type Fields, type Network, useCloud, waitFor } from "../lab/index.js";
import { HOST, LOCAL_IP, recordingLog, settingsWith } from "../unit/support/settings.js";
import { Objects } from "../../src/neutron/versions.js";

const PEER_IP = "198.51.100.2" as Ip;
const idOf = ({ id }: { id: string }) => id as Uuid;

describe("the link to neutron-server, and the resource cache", () => {
  const cloud = useCloud();
  let here: Awaited<ReturnType<typeof join>>;
  let peer: typeof here;
  let network: Network;

  async function join(host: string, localIp: string) {
    const proxy = await AmqpProxy.start(cloud.broker);
    const settings = settingsWith(
      `[DEFAULT]\nhost = ${host}\ntransport_url = ${proxy.transportUrl}\n[ovs]\nlocal_ip = ${localIp}\n[agent]\nextensions = qos`,
    );
    const log = recordingLog();
    const configurations = { ...tunnels.agentState!(settings), extensions: [qos.extension] };
    const link = new ServerLink(settings, log, () => ({
      devices: 0,
      datapathTypes: ["system"],
      ifaceTypes: [],
      configurations,
    }));
    const cache = new ResourceCache(host, link.api, log, ALL_TYPES);
    const notices: Notification[] = [];
    link.on("push", (push) => cache.push(push));
    for (const type of ALL_TYPES) link.subscribeToObjects(type);
    link.subscribe({ topic: L2POPULATION_TOPIC, host }, (message) => {
      notices.push(...(decodeNotifications(message, localIp as Ip) as Notification[]));
    });
    link.on("ready", () => void cache.resync());
    link.start();
    await waitFor(`${host} to be ready`, () => cache.fresh);
    return { proxy, settings, log, link, cache, notices, ...cache.resources };
  }

  const bound = (host: string, fields: Fields = {}, on = network) =>
    cloud.port(on, { "binding:host_id": host, device_owner: "compute:nova", ...fields });

  async function plug(...ports: { id: string }[]) {
    here.cache.want(new Set(ports.map(idOf)));
    await waitFor("the closure", () => here.cache.complete);
  }

  async function becomes(read: () => unknown, expected: unknown) {
    await waitFor("the resource cache", () => isDeepStrictEqual(read(), expected), { seconds: 30 }).catch(() => {});
    expect(read()).to.deep.equal(expected);
  }

  const membersOf = (group: { id: string }) =>
    lastGood(here.members.get(idOf(group)))
      ?.map(({ cidr }) => cidr)
      .sort();
  const portsOfRules = (group: { id: string }) =>
    lastGood(here.groups.get(idOf(group)))
      ?.rules.flatMap(({ min }) => min ?? [])
      .sort();
  const cidrOf = (port: { fixed_ips: { ip_address: string }[] }) => `${port.fixed_ips[0]!.ip_address}/32`;
  const tcp = (port: number, more: Fields = {}) => ({
    protocol: "tcp",
    port_range_min: port,
    port_range_max: port,
    ...more,
  });

  before(async () => {
    [here, peer] = await Promise.all([join(HOST, LOCAL_IP), join("compute2", PEER_IP)]);
    network = await cloud.network("vxlan");
  });

  afterEach("every real object and notice was readable", () => {
    expect(here.log.lines.filter((line) => /cannot read|ignored/.test(line))).to.deep.equal([]);
  });

  after(async () => {
    for (const each of [here, peer]) {
      each?.cache.stop();
      await each?.link.stop();
    }
  });

  it("registers an agent that ports bind to, and reads them as the API wrote them", async () => {
    const [agent] = await cloud.list("agents", `host=${HOST}`);
    expect(agent).to.include({ alive: true, agent_type: "Open vSwitch agent" });
    expect(agent!.configurations).to.include({ tunneling_ip: LOCAL_IP, l2_population: true });

    const port = await bound(HOST, {
      "binding:profile": { "iface-id-ver": "7", migrating_to: "compute2" },
      allowed_address_pairs: [{ ip_address: "10.9.9.9/24", mac_address: "FA:16:3E:00:00:01" }],
    });
    const read = async () => lastGood((await here.link.api.pullPorts([idOf(port)])).get(idOf(port)));
    const { revision, ...pulled } = (await read())!;
    expect(revision).to.be.at.least(1);
    expect(pulled).to.deep.equal({
      id: port.id,
      networkId: network.id,
      mac: port.mac_address,
      adminUp: true,
      status: "DOWN",
      deviceOwner: "compute:nova",
      projectId: port.project_id,
      fixedIps: [{ subnetId: network.subnets[0]!.id, ip: port.fixed_ips[0]!.ip_address }],
      addressPairs: [{ mac: "fa:16:3e:00:00:01", cidr: "10.9.9.0/24" }],
      portSecurity: true,
      groupIds: [],
      bindings: [
        { host: HOST, active: true, vifType: "ovs", vnicType: "normal", migratingTo: "compute2", version: "7" },
      ],
      distributedBindings: [],
      segments: new Map([[HOST, { type: "vxlan", segmentationId: network.segment }]]),
    });
    // Both hosts have it from pushes alone: it is bound to one, and migrating to the other.
    for (const each of [here, peer]) await becomes(() => lastGood(each.ports.get(idOf(port))), await read());
  });

  it("follows rules, remote groups and address groups", async () => {
    const [remote, addresses] = [await cloud.group(), await cloud.addressGroup(["192.0.2.0/25"])];
    const first = await cloud.port(network, { security_groups: [remote.id] });
    const group = await cloud.group([tcp(1, { remote_group_id: remote.id })]);
    const port = await bound(HOST, { security_groups: [group.id] });
    await plug(port);
    expect(membersOf(remote)).to.deep.equal([cidrOf(first)]);

    const rule = await cloud.rule(group, tcp(2, { remote_address_group_id: addresses.id }));
    await becomes(() => membersOf(addresses), ["192.0.2.0/25"]);
    await cloud.request("PUT", `address-groups/${addresses.id}/add_addresses`, { addresses: ["2001:db8::1"] });
    await becomes(() => membersOf(addresses), ["192.0.2.0/25", "2001:db8::1/128"]);
    await cloud.delete("security-group-rules", rule);
    await becomes(() => portsOfRules(group), [1]);

    const second = await cloud.port(network, { security_groups: [remote.id] });
    await cloud.update("ports", first, { security_groups: [] });
    await becomes(() => membersOf(remote), [cidrOf(second)]);
    await cloud.delete("ports", second);
    await becomes(() => membersOf(remote), []);
    await cloud.delete("security-groups", remote);
    await becomes(() => portsOfRules(group), []);
  });

  it("follows a network's QoS policy", async () => {
    const limited = await cloud.network("vlan");
    const policy = await cloud.create("qos/policies", { name: "lab" });
    await plug(await bound(HOST, {}, limited));
    await cloud.update("networks", limited, { qos_policy_id: policy.id });
    const rules = () => lastGood(here.qosPolicies.get(idOf(policy)))?.rules;
    await becomes(rules, []);
    const add = (kind: string, rule: Fields) =>
      cloud.request("POST", `qos/policies/${policy.id}/${kind}s`, { [kind]: rule });
    await add("bandwidth_limit_rule", { max_kbps: 1000, max_burst_kbps: 80 });
    await add("dscp_marking_rule", { dscp_mark: 26 });
    await becomes(rules, [
      { kind: "bandwidth-limit", direction: "egress", kbps: 1000, burstKb: 80 },
      { kind: "dscp", mark: 26 },
    ]);
  });

  it("follows a network's new segmentation id", async () => {
    const vlan = await cloud.network("vlan");
    const port = await bound(HOST, {}, vlan);
    await plug(port);
    await cloud.update("networks", vlan, { "provider:segmentation_id": 77 });
    const segment = () => lastGood(here.ports.get(idOf(port)))?.segments.get(HOST);
    await becomes(segment, { type: "vlan", physnet: "physnet1", segmentationId: 77 });
  });

  it("reports ports, and has l2population's table once the queue is flushed", async () => {
    const overlay = await cloud.network("vxlan");
    const [mine, theirs] = [await bound(HOST, {}, overlay), await bound("compute2", {}, overlay)];
    await syncTunnels(peer.link.api, "compute2", "vxlan", PEER_IP);
    const endpoints = await syncTunnels(here.link.api, HOST, "vxlan", LOCAL_IP as Ip);
    expect(endpoints).to.deep.equal([{ ip_address: PEER_IP, host: "compute2" }]);
    await peer.link.api.updateDevices({ up: [idOf(theirs)], down: [], refreshTunnels: false });
    const reply = await here.link.api.updateDevices({ up: [idOf(mine)], down: [], refreshTunnels: true });
    expect(reply.failed).to.deep.equal([]);
    await here.link.flush(L2POPULATION_TOPIC);
    const fdb = {
      networkId: overlay.id,
      type: "vxlan",
      segmentationId: overlay.segment,
      peers: [
        { peer: PEER_IP, floods: true, entries: [{ mac: theirs.mac_address, ip: theirs.fixed_ips[0]!.ip_address }] },
      ],
    };
    expect(here.notices).to.deep.include({ kind: "fdb-table", ...fdb });
    expect(await here.link.api.portsOnHost()).to.deep.equal([mine.id]);
    const ports = await here.link.api.pullNetworkPorts(idOf(overlay), new Map());
    expect(ports.map(({ id }) => id)).to.have.members([mine.id, theirs.id]);
    const [current, outdated] = [ports[0]!, { ...ports[1]!, revision: 0 }];
    const known = new Map([current, outdated].map((value) => [value.id, { kind: "found", value } as const]));
    const again = await here.link.api.pullNetworkPorts(idOf(overlay), known);
    expect(again).to.have.deep.members(ports).and.include(current);

    await peer.link.api.updateDevices({ up: [], down: [idOf(theirs)], refreshTunnels: false });
    await becomes(() => here.notices.find(({ kind }) => kind === "fdb-remove"), { kind: "fdb-remove", ...fdb });
  });

  it("lists ports without their child objects", async () => {
    const group = await cloud.group();
    const port = await cloud.port(network, { security_groups: [group.id] });
    const [listed] = await here.link.api.listObjects(Objects.Port, { security_group_ids: [group.id] });
    expect(listed).to.include({ id: port.id, revision: port.revision_number });
    expect(listed!.fields).to.deep.include({ security_group_ids: [group.id] });
    expect(listed!.fields).not.to.have.any.keys("bindings", "fixed_ips");
  });

  it("notices what was deleted while it was cut off from the broker", async () => {
    const group = await cloud.group([tcp(1, { remote_group_id: "self" })]);
    const rule = await cloud.rule(group, tcp(2));
    const fields = { security_groups: [group.id] };
    const [stays, goes, member] = [
      await bound(HOST, fields),
      await bound(HOST, fields),
      await cloud.port(network, fields),
    ];
    await plug(stays, goes);
    await becomes(() => membersOf(group)?.length, 3);

    here.proxy.cut();
    await waitFor("the link to notice", () => here.link.state.kind === "connecting");
    await cloud.delete("security-group-rules", rule);
    for (const port of [goes, member]) await cloud.delete("ports", port);
    expect(portsOfRules(group)).to.deep.equal([1, 2]);
    here.proxy.mend();

    await waitFor("the resync", () => here.link.state.kind === "ready" && here.cache.fresh);
    expect(portsOfRules(group)).to.deep.equal([1]);
    expect(membersOf(group)).to.deep.equal([cidrOf(stays)]);
    expect(here.ports.get(idOf(goes))).to.deep.equal({ kind: "absent" });
  });

  it("serves a command beside the agent, and names a remote error", async () => {
    expect(await withServer(here.settings, here.log, async (_api, broker) => broker)).to.include(`${here.proxy.port}`);
    const unknown = { topic: PLUGIN_TOPIC, name: "no_such_method", version: "1.0", reply: z.null() };
    const failure = await withServer(here.settings, here.log, (api) => api.call(unknown, {})).catch((error) => error);
    expect(failure).to.be.instanceOf(Retryable);
    expect(failure.message).to.match(/^(NoSuchMethod|UnsupportedVersion)/);
    expect(here.link.state.kind).to.equal("ready");
  });

  it("says so when the server stops answering, and goes on when it is back", async () => {
    // The push of its creation could arrive after the stop, and describe the port in the server's place.
    const pushes = here.proxy.hold(pushOf("Port"));
    const port = await cloud.port(network);
    cloud.server.service.signalAll("SIGSTOP");
    try {
      here.cache.want(new Set([idOf(port)]));
      await waitFor("the link to notice", () => here.link.state.kind === "probing");
      expect(here.link.state.reason).to.equal("neutron-server does not answer");
      expect(here.cache.complete).to.equal(false);
    } finally {
      cloud.server.service.signalAll("SIGCONT");
    }
    await waitFor("the port", () => here.link.state.kind === "ready" && here.cache.fresh && here.cache.complete);
    expect(lastGood(here.ports.get(idOf(port)))?.mac).to.equal(port.mac_address);
    pushes.release();
  });
});
