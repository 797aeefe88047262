// What a start would change: the difference between the switch and a dry run's copy of it.
import { dryRun, type DryRun } from "../agent/dry-run.js";
import { isPythonAgentRunning } from "../agent/preflight.js";
import type { ThisHost } from "../agent/reconciler.js";
import type { BridgeSnapshot } from "../agent/snapshot.js";
import type { BridgePlan, Plan, PortPlan } from "../control/shapes.js";
import type { Switch } from "../dataplane/switch.js";
import type { SwitchView } from "../model/switch.js";
import { liveTag, vifsOn, type Vif } from "../model/vif.js";
import type { NeutronReader } from "../neutron/api.js";
import { isLearned } from "../ovs/openflow/actions.js";
import type { DumpedFlow } from "../ovs/openflow/dump.js";
import type { PortState } from "../ports/state.js";
import type { Log } from "../util/log.js";
import { describeChanges } from "./plan-rows.js";

const isLasting = ({ cookie, hardTimeout }: DumpedFlow): boolean => !isLearned(cookie) && !hardTimeout;

/** Both agents draw their cookies at random, from 63 bits or more. A person gives none, or a short one. */
const SHORT_COOKIE = 2n ** 40n;

/** The Python agent uses many cookies. holdfast uses one, which has more of the bridge's flows than any other. */
async function handAddedAmong(
  flows: readonly DumpedFlow[],
  ofctl: Switch["ofctl"],
  bridge: string,
  run: DryRun,
): Promise<DumpedFlow[]> {
  const counts = run.snapshot.found === "holdfast" ? [...(await ofctl.countByCookie(bridge))] : [];
  const [own] = counts.filter(([cookie]) => cookie >= SHORT_COOKIE && !isLearned(cookie)).sort((a, b) => b[1] - a[1]);
  const cameWithBridge = ({ priority, actions }: DumpedFlow): boolean => priority === 0 && actions === "NORMAL";
  return flows.filter((flow) => (own ? flow.cookie !== own[0] : flow.cookie < SHORT_COOKIE) && !cameWithBridge(flow));
}

async function planBridge(
  { ofctl }: Switch,
  view: SwitchView,
  run: DryRun,
  bridge: BridgeSnapshot,
): Promise<BridgePlan> {
  const { name, swapped } = bridge;
  const bare = (text: string): string => text.replace(/^cookie=\w+, ?/, "");
  const wanted = run.memory.flowsOn(name).flatMap((flow) => (isLasting(flow) ? flow.text : []));
  if (!swapped) return { name, kept: wanted.length, add: [], remove: [], handAdded: [] };
  const { missing, extra } = view.bridges.has(name)
    ? await ofctl.diff(name, wanted, { ignoreCookies: true })
    : { missing: wanted, extra: [] };
  const removed = extra.filter(isLasting);
  const byHand = removed.length > 0 ? await handAddedAmong(removed, ofctl, name, run) : [];
  const [remove = [], handAdded = []] = [removed, byHand].map((flows) => flows.map(({ text }) => bare(text)).sort());
  return { name, kept: wanted.length - missing.length, add: missing.map(bare).sort(), remove, handAdded };
}

/** `vif` is the interface as it is now, and `end` its state after the run, unless the run has removed it. */
function planPort(vif: Vif, end: PortState | undefined, hold: DryRun["hold"]): PortPlan {
  const blocker = end ? end.blocker : { kind: "refused", reason: "a start removes its interface" };
  const before = liveTag(vif.row) ?? null;
  const running = before !== null && vif.interface.ofport !== undefined;
  const after = blocker ? null : hold ? before : (end?.mapping?.localVlan ?? null);
  const wiredAction = !running ? "wire" : before === after ? "keep" : "retag";
  return {
    id: vif.portId ?? vif.claim,
    interface: vif.row.name,
    action: after !== null ? wiredAction : !running ? "leave" : blocker?.kind === "refused" ? "unwire" : "hold",
    localVlan: { before, after },
    reason: blocker?.reason ?? (after === null ? "the start would hold" : null),
  };
}

function planPorts(view: SwitchView, { snapshot, hold }: DryRun): PortPlan[] {
  const ends = new Map(snapshot.ports.map((port) => [port.vif.row.name, port]));
  const vifs = vifsOn(view.bridges.get(snapshot.settings.bridges.integration));
  const names = new Set(vifs.map(({ row }) => row.name));
  const added = snapshot.ports.filter(({ vif, mapping }) => mapping && !names.has(vif.row.name));
  return [
    ...vifs.map((vif) => planPort(vif, ends.get(vif.row.name), hold)),
    ...added.map((port) => planPort({ ...port.vif, row: { ...port.vif.row, tag: undefined } }, port, hold)),
  ];
}

export async function makePlan(real: ThisHost, view: SwitchView, reader: NeutronReader): Promise<Plan> {
  const warnings = new Set<string>();
  const warn: Log["warn"] = (message, event) => {
    real.log.debug(message);
    // The plan says these in its own words.
    if (!["phase", "port-blocked", "repaired", "bridge-lost"].includes(event?.event ?? "")) warnings.add(message);
  };
  const run = await dryRun({ ...real, log: { ...real.log, warn, error: warn } }, view, reader);
  const bridges = [];
  for (const bridge of run.snapshot.bridges) bridges.push(await planBridge(real.sw, view, run, bridge));
  const rows = describeChanges(run.changes);
  const notes = [...warnings, ...run.notes];
  if (isPythonAgentRunning(real.settings, real.machine))
    notes.push("The Python agent is running. A take-over stops it, and so does starting holdfast.service.");
  if (rows.some(({ action, kind }) => action === "add" && kind === "port"))
    notes.push(
      "The ofports of the ports that are yet to be made are invented, so their flows may differ in those numbers.",
    );
  return {
    found: run.snapshot.found ?? "none",
    hold: run.hold?.reason ?? null,
    bridges,
    ports: planPorts(view, run),
    rows,
    notes,
  };
}
