// What a start would change. It runs only the parts of the agent that read.
import { UNALLOCATED } from "../agent/features/distributed-routing.js";
import { PortLimits } from "../agent/features/port-limits.js";
import { readInheritance, type Inheritance } from "../agent/inheritance.js";
import { thisMachine } from "../agent/machine.js";
import { Peers } from "../agent/peers.js";
import { describePlug, Planner } from "../agent/planner.js";
import { findMistakes, findPythonAgent } from "../agent/preflight.js";
import type { Plug } from "../agent/readiness.js";
import { isForeseen } from "../agent/world.js";
import type { Sources } from "../config/load.js";
import type { Settings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import type { Answer, Cloud } from "../model/cloud.js";
import type { Host } from "../model/host.js";
import type { Trunk } from "../model/trunk.js";
import type { Uuid } from "../model/values.js";
import { liveTag, portIdsOf, vifsOn } from "../model/vif.js";
import type { NeutronApi } from "../neutron/api.js";
import { getDvrMacList } from "../neutron/dvr.js";
import { Mirror } from "../neutron/mirror.js";
import { withServer } from "../neutron/probe.js";
import { pullTrunks } from "../neutron/trunks.js";
import { isLearned } from "../openflow/actions.js";
import { flowText } from "../openflow/flow.js";
import { Meters } from "../openflow/meters.js";
import { Ofctl } from "../openflow/ofctl.js";
import { readSwitch } from "../ovsdb/ovsdb.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { compileHost, ownersBehind } from "../pipeline/compile.js";
import { Desired } from "../pipeline/desired.js";
import { distributedRoutingParts, type DvrMacs } from "../pipeline/distributed-routing.js";
import { trunkBridgesOf } from "../pipeline/trunks.js";
import { Exit, Failure } from "../status/protocol.js";
import { pause } from "../util/backoff.js";
import { planQos } from "./plan-qos.js";
import { plannedRows } from "./plan-rows.js";
import { planTrunks } from "./plan-trunks.js";
import { renderPlan, type BridgePlan, type Plan, type PortPlan, type RowPlan } from "./render/plan.js";
import { commandLog, isDebugging, settingsFrom } from "./settings.js";
import { show, type Format } from "./terminal.js";

const PULL_TIMEOUT_MS = 120_000;

interface ServerSide {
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

function pull(settings: Settings, log: Log, ids: ReadonlySet<Uuid>, parentIds: readonly Uuid[]): Promise<ServerSide> {
  const { firewall, host, qos, distributedRouting } = settings;
  const securityGroups = firewall.driver === "openvswitch" && firewall.enabled;
  return withServer(settings, log, async (api) => {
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

async function planBridge(
  ofctl: Pick<Ofctl, "diff">,
  { view }: Host,
  name: string,
  desired: Desired,
): Promise<BridgePlan> {
  const bare = (text: string): string => text.replace(/^cookie=\w+, ?/, "");
  const wanted = desired
    .bridge(name)
    .flows()
    .map((flow) => flowText(flow, 0n));
  const { missing, extra } = view.bridges.has(name)
    ? await ofctl.diff(name, wanted, { ignoreCookies: true })
    : { missing: wanted, extra: [] };
  const remove = extra.filter(({ cookie, hardTimeout }) => !isLearned(cookie) && !hardTimeout);
  return {
    name,
    kept: wanted.length - missing.length,
    add: missing.map(bare),
    remove: remove.map(({ text }) => bare(text)),
  };
}

function planPort({ vif, inherited, network, obstacle }: Plug): PortPlan {
  const [before, after] = [liveTag(vif.row) ?? null, obstacle ? null : (network?.localVlan ?? null)];
  const wiredAction = !inherited ? "wire" : before === after ? "keep" : "retag";
  return {
    id: vif.portId ?? vif.claim,
    interface: vif.row.name,
    action: after !== null ? wiredAction : !inherited ? "leave" : obstacle?.kind === "refused" ? "unwire" : "hold",
    localVlan: { before, after },
    reason: obstacle?.reason ?? null,
  };
}

function notesOn(
  settings: Settings,
  rows: readonly RowPlan[],
  { damagedEntries }: Inheritance,
  { dvrMacs, trunks }: ServerSide,
): string[] {
  const { tunnels } = settings;
  const notes: [boolean, string][] = [
    [
      findPythonAgent(settings, thisMachine) !== undefined,
      "The Python agent is running. Starting holdfast.service stops it.",
    ],
    [tunnels !== undefined, "Tunnel entries are shown as kept: only a running agent can ask the server for them."],
    [damagedEntries > 0, `${damagedEntries} tunnel entries lead to no tunnel port.`],
    [
      rows.some(({ action, kind }) => action === "add" && (kind === "bridge" || kind === "port")),
      "The flows and limits of a port that is yet to be made are not counted.",
    ],
    [dvrMacs?.own === UNALLOCATED, `The server has no DVR MAC for this host yet. ${UNALLOCATED} stands for it.`],
    [[...trunks.values()].some(({ kind }) => kind === "unreadable"), "A trunk that cannot be read is left as it is."],
  ];
  return notes.flatMap(([applies, note]) => (applies ? note : []));
}

async function makePlan(settings: Settings, log: Log): Promise<Plan> {
  const ofctl = new Ofctl(settings.ovsRunDirectory, log);
  const view = await readSwitch(settings.ovsdb);
  const [mistake] = findMistakes(settings, view, thisMachine);
  if (mistake) throw new Failure(Exit.mistake, `${mistake.option}: ${mistake.message}. ${mistake.mend}.`);

  const integration = view.bridges.get(settings.bridges.integration);
  const trunkBridges = settings.trunks ? trunkBridgesOf(view) : [];
  const parentIds = trunkBridges.flatMap(({ guest }) => guest?.portId ?? []);
  const inheritance = await readInheritance({ settings, ofctl }, view);
  const server = await pull(settings, log, portIdsOf(vifsOn(integration)), parentIds);
  const { cloud, dvrMacs } = server;
  const trunks =
    settings.trunks && integration ? planTrunks(view, integration, trunkBridges, server.trunks, cloud) : undefined;
  const limits = settings.qos ? new PortLimits(server) : undefined;
  const features = [trunks?.departures, limits].filter((feature) => feature !== undefined);

  const [planner, peers] = [new Planner({ settings, log }, features), new Peers(settings.tunnels)];
  planner.see(view);
  planner.inherit(inheritance);
  peers.inherit(inheritance.remotes, view, settings.bridges.tunnel);
  planner.decide(view, cloud);
  const networks = planner.networks(view, inheritance.localVlans);
  const host = { settings, view, cloud: planner.cloud, networks, ...peers.plan(networks) };
  const meters = limits && integration && (await new Meters(settings.ovsRunDirectory, integration.name).dump());
  const qos = meters && planQos(host, limits.limits, meters);
  const desired = new Desired();
  const routing = dvrMacs ? distributedRoutingParts(host, dvrMacs) : [];
  desired.update([...compileHost(host), ...routing, ...(qos?.parts ?? [])]);
  for (const plug of planner.plugs) {
    const owner =
      plug.wiring &&
      plug.network &&
      ownersBehind(host, plug.network, plug.wiring).find((name) => desired.setAside.has(name));
    if (owner)
      plug.obstacle = { kind: "set-aside", reason: `${owner} is set aside: ${desired.setAside.get(owner) ?? ""}` };
  }

  const bridges = [];
  for (const name of bridgeNames(settings).reverse()) bridges.push(await planBridge(ofctl, host, name, desired));
  const stuck =
    inheritance.pipeline === "none" ? undefined : planner.plugs.find((plug) => planPort(plug).action === "hold");
  const rows = [...plannedRows(host), ...(trunks?.rows ?? []), ...(qos?.rows ?? [])];
  return {
    found: inheritance.pipeline,
    hold: stuck ? `${describePlug(stuck)} would be cut off: ${stuck.obstacle?.reason ?? ""}` : null,
    bridges,
    ports: planner.plugs.map(planPort),
    rows,
    notes: notesOn(settings, rows, inheritance, server),
  };
}

export async function plan(sources: Sources, options: Format & { flows?: boolean }): Promise<number> {
  const warnings = new Set<string>();
  const log = commandLog(isDebugging(sources), (message) => void warnings.add(message));
  const made = await makePlan(settingsFrom(sources), log).catch((error: unknown) => {
    throw isForeseen(error)
      ? new Failure(Exit.no, `Cannot plan: ${error.message}. "holdfast check" says more.`)
      : error;
  });
  show(options, { ...made, notes: [...made.notes, ...warnings] }, (whole) => renderPlan(whole, options));
  return made.hold === null ? Exit.good : Exit.no;
}
