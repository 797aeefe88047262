// What a start would change. It runs only the parts of the agent that read, and none of its features, which write.
import { UNALLOCATED } from "../agent/features/distributed-routing.js";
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
import type { Cloud } from "../model/cloud.js";
import type { Host } from "../model/host.js";
import type { Uuid } from "../model/values.js";
import { liveTag, portIdsOf } from "../model/vif.js";
import type { NeutronApi } from "../neutron/api.js";
import { getDvrMacList } from "../neutron/dvr.js";
import { Mirror } from "../neutron/mirror.js";
import { withServer } from "../neutron/probe.js";
import { LEARNED_COOKIE } from "../openflow/actions.js";
import { flowText } from "../openflow/flow.js";
import { Ofctl } from "../openflow/ofctl.js";
import { readSwitch } from "../ovsdb/ovsdb.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { compileHost, ownersBehind } from "../pipeline/compile.js";
import { Desired } from "../pipeline/desired.js";
import { distributedRoutingParts, type DvrMacs } from "../pipeline/distributed-routing.js";
import { Exit, Failure } from "../status/protocol.js";
import { pause } from "../util/backoff.js";
import { plannedRows } from "./plan-rows.js";
import { renderPlan, type BridgePlan, type Plan, type PortPlan } from "./render/plan.js";
import { commandLog, isDebugging, settingsFrom } from "./settings.js";
import { show, type Format } from "./terminal.js";

const PULL_TIMEOUT_MS = 120_000;

interface ServerSide {
  readonly cloud: Cloud;
  /** Absent without distributed routing. */
  readonly dvrMacs: DvrMacs | undefined;
}

/** The agent would ask for a MAC of its own, which makes the server allocate one. */
async function readDvrMacs(api: NeutronApi, host: string): Promise<DvrMacs> {
  const list = await api.call(getDvrMacList, {});
  const own = list.find((entry) => entry.host === host)?.mac ?? UNALLOCATED;
  return { own, others: list.map(({ mac }) => mac).filter((mac) => mac !== own) };
}

function pull(settings: Settings, log: Log, ids: ReadonlySet<Uuid>): Promise<ServerSide> {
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
    return { cloud: mirror.cloud, dvrMacs: distributedRouting ? await readDvrMacs(api, host) : undefined };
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
  const remove = extra.filter(({ cookie, hardTimeout }) => cookie !== LEARNED_COOKIE && !hardTimeout);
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
  { view }: Host,
  { damagedEntries }: Inheritance,
  dvrMacs: DvrMacs | undefined,
): string[] {
  const { tunnels, qos } = settings;
  const notes: [boolean, string][] = [
    [
      findPythonAgent(settings, thisMachine) !== undefined,
      "The Python agent is running. Starting holdfast.service stops it.",
    ],
    [tunnels !== undefined, "Tunnel entries are shown as kept: only a running agent can ask the server for them."],
    [damagedEntries > 0, `${damagedEntries} tunnel entries lead to no tunnel port.`],
    [
      bridgeNames(settings).some((name) => !view.bridges.has(name)),
      "Flows that name a port which is yet to be made are not counted.",
    ],
    [dvrMacs?.own === UNALLOCATED, `The server has no DVR MAC for this host yet. ${UNALLOCATED} stands for it.`],
    [qos, "What QoS policies add is not worked out. Their flows show as removed, but a start installs them."],
    [[...view.bridges.keys()].some((name) => name.startsWith("tbr-")), "Changes to trunk bridges are not worked out."],
  ];
  return notes.flatMap(([applies, note]) => (applies ? note : []));
}

async function makePlan(settings: Settings, log: Log): Promise<Plan> {
  const ofctl = new Ofctl(settings.ovsRunDirectory, log);
  const view = await readSwitch(settings.ovsdb);
  const [mistake] = findMistakes(settings, view, thisMachine);
  if (mistake) throw new Failure(Exit.mistake, `${mistake.option}: ${mistake.message}. ${mistake.mend}.`);

  const [planner, peers] = [new Planner({ settings, log }, []), new Peers(settings.tunnels)];
  planner.see(view);
  const inheritance = await readInheritance({ settings, ofctl }, view);
  planner.inherit(inheritance);
  peers.inherit(inheritance.remotes, view, settings.bridges.tunnel);
  const { cloud, dvrMacs } = await pull(settings, log, portIdsOf(planner.plugs.map(({ vif }) => vif)));
  planner.decide(view, cloud);
  const networks = planner.networks(view, inheritance.localVlans);
  const host = { settings, view, cloud: planner.cloud, networks, ...peers.plan(networks) };
  const desired = new Desired();
  desired.update([...compileHost(host), ...(dvrMacs ? distributedRoutingParts(host, dvrMacs) : [])]);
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
  return {
    found: inheritance.pipeline,
    hold: stuck ? `${describePlug(stuck)} would be cut off: ${stuck.obstacle?.reason ?? ""}` : null,
    bridges,
    ports: planner.plugs.map(planPort),
    rows: plannedRows(host),
    notes: notesOn(settings, host, inheritance, dvrMacs),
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
