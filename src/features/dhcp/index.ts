// The dhcp extension: each host answers its own guests, so the cloud needs no DHCP agent.
import { findExtensionLoss, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { TracedLeg, Tracer } from "../../agent/tracer.js";
import { lacking, type Blocker } from "../../model/decision.js";
import { hasDevice, type Host, type PortConfig } from "../../model/host.js";
import { lastGood, type LeftOut } from "../../model/resources.js";
import { remembered } from "../../model/same.js";
import type { SwitchView } from "../../model/switch.js";
import type { Uuid } from "../../model/values.js";
import { RECHECK_MS } from "../../neutron/cache/resource-cache.js";
import type { Push } from "../../neutron/decode/push.js";
import { Objects } from "../../neutron/versions.js";
import { dhcpMatch, FAMILIES, flowsFor, type Flow } from "../../ovs/openflow/flow.js";
import type { PacketIn, PacketOut } from "../../ovs/openflow/packets.js";
import type { Contribution } from "../../pipeline/contribution.js";
import { flowSet, portOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { Listener, meterIdOf, sendTo } from "../../pipeline/packet-in.js";
import { Int } from "../../pipeline/tables.js";
import { oldestOf, type Overdue } from "../../util/backlog.js";
import { logLeftOut } from "../../neutron/cache/answers.js";
import { answerFrame } from "./answer.js";
import { encodeLeases } from "./lease.js";
import { Lookups } from "./lookups.js";
import { leasesOf, type Client } from "./offers.js";
import { OPTIONS, resolveDhcp, type DhcpSettings } from "./options.js";
import { networkFields, SUBNET, subnetFields, type NetworkFields, type Subnet } from "./subnets.js";

/** Of one port. A client sends a few requests, and then waits for seconds. */
const METER = { unit: "pktps", rate: 10, burst: 20 } as const;
const PRIORITY = 200;

function isServed({ deviceOwner }: PortConfig): boolean {
  return deviceOwner.startsWith("compute:") || deviceOwner === "trunk:subport";
}

/** Broadcasts and unicast renewals alike. What comes from another MAC, such as a nested guest's, goes on its way. */
function compileRequests(bridge: string, { ofport, mac }: PortConfig, userdata: (string | undefined)[]): Flow[] {
  const flow = flowsFor(bridge, "have the agent answer the port's DHCP requests");
  return FAMILIES.flatMap((family, i) => {
    const [match, leases] = [{ in_port: ofport, dl_src: mac, ...dhcpMatch(family, "client") }, userdata[i]];
    if (leases === undefined) return [];
    const copy = sendTo(Listener.dhcp, { meter: ofport, userdata: Buffer.from(leases, "hex") });
    return flow(Int.forward, PRIORITY, match, [copy]);
  });
}

const serviceOf = remembered((port: PortConfig, bridge: string, settings: DhcpSettings, client: Client) => {
  const leftOut: LeftOut[] = [];
  const userdata = FAMILIES.map((family) => {
    const leases = family === 4 || settings.ipv6 ? leasesOf(client, family, settings, leftOut) : undefined;
    return leases && encodeLeases(leases).toString("hex");
  });
  const flows = flowSet(portOwner(port, "/dhcp"), compileRequests, bridge, port, userdata);
  return { flows: userdata.some(Boolean) ? flows : undefined, leftOut };
});

function explain(bridge: string, { steps }: TracedLeg): ReturnType<Required<Tracer>["explain"]> {
  const isOurs = steps.some((it) => it.bridge === bridge && it.table === Int.forward.id && it.priority === PRIORITY);
  return isOurs
    ? { outputs: [{ kind: "agent", bridge, interface: "dhcp", portId: null, peer: null, vlan: null }] }
    : {};
}

class Dhcp implements Manager {
  readonly recheckMs = RECHECK_MS;
  readonly tracer: Tracer = { explain: (leg) => explain(this.context.settings.bridges.integration, leg) };
  private readonly subnets: Lookups<Subnet>;
  private readonly networks: Lookups<NetworkFields>;
  private leftOut = new Map<Uuid, readonly LeftOut[]>();

  constructor(private readonly context: Context) {
    const subnets = context.readTask("get subnets", (api, retries) => this.subnets.pull(api, retries));
    const networks = context.readTask("get the networks' MTUs", (api, retries) => this.networks.pull(api, retries));
    this.subnets = new Lookups(SUBNET, subnetFields, { pull: () => subnets.wake(), pass: context.wake });
    this.networks = new Lookups(Objects.Network, networkFields, { pull: () => networks.wake(), pass: context.wake });
  }

  observe(_view: SwitchView, ports: readonly PortConfig[]): void {
    const served = ports.filter(isServed);
    this.subnets.want(new Set(served.flatMap(({ fixedIps }) => fixedIps.map(({ subnetId }) => subnetId))));
    this.networks.want(new Set(served.map(({ networkId }) => networkId)));
  }

  /** A guest asks as soon as it runs, so its port is not wired before there is an answer. */
  check(port: PortConfig): Blocker | undefined {
    if (!isServed(port)) return undefined;
    const subnet = port.fixedIps.find(({ subnetId }) => !this.subnets.answers.has(subnetId));
    if (subnet) return lacking(`subnet ${subnet.subnetId}`, undefined);
    return this.networks.answers.has(port.networkId) ? undefined : lacking(`network ${port.networkId}`, undefined);
  }

  compile({ networks, resources, settings }: Host): Contribution {
    const { dhcp } = this.context.settings;
    const [flows, meters, before] = [new Array<FlowSet>(), new Map<number, typeof METER>(), this.leftOut];
    this.leftOut = new Map();
    for (const port of networks.flatMap(({ ports }) => ports.filter((each) => hasDevice(each) && isServed(each)))) {
      const leftOut: LeftOut[] = [];
      const addresses = port.fixedIps.flatMap(({ ip, subnetId }) => {
        const answer = this.subnets.answers.get(subnetId);
        const subnet = lastGood(answer);
        if (answer?.kind === "unreadable") leftOut.push({ what: `DHCP for subnet ${subnetId}`, reason: answer.reason });
        return subnet?.enabled ? { ip, subnet } : [];
      });
      const mtu = lastGood(this.networks.answers.get(port.networkId))?.mtu;
      const extra = lastGood(resources.ports.get(port.portId))?.dhcpOptions ?? [];
      const service = serviceOf(port, settings.bridges.integration, dhcp as DhcpSettings, { addresses, mtu, extra });
      leftOut.push(...service.leftOut);
      logLeftOut(this.context.log, `port ${port.portId}`, before.get(port.portId), leftOut);
      if (leftOut.length > 0) this.leftOut.set(port.portId, leftOut);
      if (!service.flows) continue;
      flows.push(service.flows);
      meters.set(meterIdOf(Listener.dhcp, port.ofport), METER);
    }
    return { flows, meters };
  }

  onPacketIn({ frame, userdata, inPort }: PacketIn): PacketOut | undefined {
    const answer = answerFrame(frame, userdata);
    return answer && { ofport: inPort, frame: answer };
  }

  onPush(push: Push): void {
    for (const lookups of [this.subnets, this.networks]) lookups.push(push);
  }

  invalidate(): void {
    for (const lookups of [this.subnets, this.networks]) lookups.invalidate();
  }

  syncing(): string | undefined {
    return this.oldestDue()?.what;
  }

  oldestDue(): Overdue | undefined {
    return oldestOf([this.subnets.oldestDue, this.networks.oldestDue]);
  }
}

const IN_PYTHON_AGENT = {
  extension: "dhcp",
  tables: [77],
  actions: /controller/i,
  effect: "this host answers its guests' DHCP requests now, and a start ends that",
};

export const dhcp: Feature = {
  extension: "dhcp",
  options: OPTIONS,
  configure: (values) => ({ dhcp: resolveDhcp(values) }),
  enabled: (settings) => settings.dhcp !== undefined,
  resources: () => [SUBNET],
  listener: Listener.dhcp,
  findLoss: (settings, found) => (settings.dhcp ? undefined : findExtensionLoss(found, IN_PYTHON_AGENT)),
  create: (context) => new Dhcp(context),
};
