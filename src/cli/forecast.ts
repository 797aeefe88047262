// What a start would come to, for `plan` and `check`. It runs only the parts of the agent that read.
import { findCutOffs, type CutOff } from "../agent/cut-off.js";
import { UNALLOCATED } from "../agent/features/distributed-routing.js";
import { PortLimits } from "../agent/features/port-limits.js";
import type { Inheritance } from "../agent/inheritance.js";
import { Peers } from "../agent/peers.js";
import { Planner } from "../agent/planner.js";
import type { Plug } from "../agent/readiness.js";
import type { Settings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import type { Answer, Cloud } from "../model/cloud.js";
import type { Host } from "../model/host.js";
import type { SwitchView } from "../model/switch.js";
import type { Trunk } from "../model/trunk.js";
import type { Uuid } from "../model/values.js";
import { portIdsOf, vifsOn } from "../model/vif.js";
import type { NeutronApi } from "../neutron/api.js";
import { getDvrMacList } from "../neutron/dvr.js";
import { Mirror } from "../neutron/mirror.js";
import { withServer } from "../neutron/probe.js";
import { pullTrunks } from "../neutron/trunks.js";
import { connectSwitch, type Switch } from "../dataplane/switch.js";
import { compileHost, ownersBehind } from "../pipeline/compile.js";
import { Desired } from "../pipeline/desired.js";
import { distributedRoutingParts, type DvrMacs } from "../pipeline/distributed-routing.js";
import type { Owner } from "../pipeline/part.js";
import { trunkBridgesOf } from "../pipeline/trunks.js";
import { Exit, Failure } from "../status/protocol.js";
import { pause } from "../util/backoff.js";
import { planQos } from "./plan-qos.js";
import { planTrunks } from "./plan-trunks.js";
import { type RowPlan } from "./render/plan.js";

const PULL_TIMEOUT_MS = 120_000;

export interface ServerSide {
  readonly cloud: Cloud;
  /** Absent without distributed routing. */
  readonly dvrMacs: DvrMacs | undefined;
  /** By parent port. */
  readonly trunks: ReadonlyMap<Uuid, Answer<Trunk>>;
}

/** The agent would ask for a MAC of its own, which makes the server allocate one. */
async function readDvrMacs(api: NeutronApi, host: string): Promise<DvrMacs> {
  const list = await api.call(getDvrMacList, {});
  const own = list.find((entry) => entry.host === host)?.mac ?? UNALLOCATED;
  return { own, others: list.map(({ mac }) => mac).filter((mac) => mac !== own) };
}

export interface Reach {
  readonly sw: Switch;
  readonly withServer: typeof withServer;
}

function pull(
  reach: Reach,
  settings: Settings,
  log: Log,
  ids: ReadonlySet<Uuid>,
  parentIds: readonly Uuid[],
): Promise<ServerSide> {
  const { firewall, host, qos, distributedRouting } = settings;
  const securityGroups = firewall.driver === "openvswitch" && firewall.enabled;
  return reach.withServer(settings, log, async (api) => {
    const mirror = new Mirror(host, api, log, { qos, securityGroups });
    const over = new AbortController();
    mirror.want(ids);
    await Promise.race([mirror.resync(), pause(PULL_TIMEOUT_MS, over.signal)]);
    over.abort();
    mirror.stop();
    if (!mirror.fresh)
      throw new Failure(Exit.no, `The server has not described this host's ports within ${PULL_TIMEOUT_MS / 1000} s.`);
    const dvrMacs = distributedRouting ? await readDvrMacs(api, host) : undefined;
    return { cloud: mirror.cloud, dvrMacs, trunks: await pullTrunks(api, parentIds) };
  });
}

export interface Forecast {
  readonly server: ServerSide;
  readonly host: Host;
  readonly plugs: readonly Plug[];
  readonly desired: Desired;
  /** The writes of the trunks and of QoS. */
  readonly featureRows: readonly RowPlan[];
  /** A start holds while there is one. */
  readonly cutOffs: readonly CutOff[];
}

export async function forecast(
  settings: Settings,
  log: Log,
  view: SwitchView,
  inheritance: Inheritance,
  reach: Reach = { sw: connectSwitch(settings, log), withServer },
): Promise<Forecast> {
  const integration = view.bridges.get(settings.bridges.integration);
  const trunkBridges = settings.trunks ? trunkBridgesOf(view) : [];
  const parentIds = trunkBridges.flatMap(({ guest }) => guest?.portId ?? []);
  const server = await pull(reach, settings, log, portIdsOf(vifsOn(integration)), parentIds);
  const { cloud, dvrMacs } = server;
  const trunks =
    settings.trunks && integration
      ? planTrunks(view, integration, trunkBridges, server.trunks, cloud, settings.host)
      : undefined;
  const limits = settings.qos ? new PortLimits(server) : undefined;
  const features = [trunks?.departures, limits].filter((feature) => feature !== undefined);

  const [planner, peers] = [new Planner({ settings, log }, features), new Peers(settings.tunnels)];
  planner.see(view);
  planner.inherit(inheritance);
  peers.inherit(inheritance.remotes, view, settings.bridges.tunnel);
  planner.decide(view, cloud);
  const networks = planner.networks(view, inheritance.localVlans);
  const host = { settings, view, cloud: planner.cloud, networks, ...peers.plan(networks) };
  const meters = limits && integration && (await reach.sw.meters.dump());
  const qos = meters && planQos(host, limits.limits, meters);
  const desired = new Desired();
  const routing = dvrMacs ? distributedRoutingParts(host, dvrMacs) : [];
  desired.update([...compileHost(host), ...routing, ...(qos?.parts ?? [])]);
  const ownersAside = ({ wiring, network }: Plug): Owner[] =>
    wiring && network ? ownersBehind(host, network, wiring).filter((name) => desired.setAside.has(name)) : [];
  for (const plug of planner.plugs) {
    const [owner] = ownersAside(plug);
    if (owner)
      plug.obstacle = { kind: "set-aside", reason: `${owner} is set aside: ${desired.setAside.get(owner) ?? ""}` };
  }

  return {
    server,
    host,
    plugs: planner.plugs,
    desired,
    featureRows: [...(trunks?.rows ?? []), ...(qos?.rows ?? [])],
    cutOffs: findCutOffs(planner.plugs, settings, inheritance, ownersAside),
  };
}
