// What a start would change.
import { UNALLOCATED } from "../agent/features/distributed-routing.js";
import { readInheritance, type Inheritance } from "../agent/inheritance.js";
import { thisMachine } from "../agent/machine.js";
import { keepsManager, managerChanges } from "../agent/manager.js";
import { findMistakes, findPythonAgent, findRefusal, refuseOldSwitch, TooOld } from "../agent/preflight.js";
import type { Plug } from "../agent/readiness.js";
import { isForeseen, type Machine } from "../agent/world.js";
import type { Sources } from "../config/load.js";
import type { Settings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import type { Host } from "../model/host.js";
import { liveTag } from "../model/vif.js";
import { isLearned } from "../openflow/actions.js";
import { flowText } from "../openflow/flow.js";
import type { Ofctl } from "../openflow/ofctl.js";
import { connectSwitch } from "../dataplane/switch.js";
import type { SwitchView } from "../model/switch.js";
import { withServer } from "../neutron/probe.js";
import { readSwitch } from "../ovsdb/ovsdb.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { Desired } from "../pipeline/desired.js";
import { Exit, Failure } from "../status/protocol.js";
import { forecast, type Reach, type ServerSide } from "./forecast.js";
import { describeChanges, plannedRows } from "./plan-rows.js";
import { renderPlan, type BridgePlan, type Plan, type PortPlan, type RowPlan } from "./render/plan.js";
import { commandLog, isDebugging, settingsFrom } from "./settings.js";
import { show, type Format } from "./terminal.js";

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
  { damagedEntries, losses }: Inheritance,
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
  return [
    ...losses.map(({ option, message, mend }) => `${option}: ${message}. ${mend}.`),
    ...notes.flatMap(([applies, note]) => (applies ? note : [])),
  ];
}

export async function makePlan(
  settings: Settings,
  log: Log,
  view: SwitchView,
  machine: Machine,
  reach: Reach,
): Promise<Plan> {
  const { ofctl, vswitchd } = reach.sw;
  await refuseOldSwitch(vswitchd);
  const inheritance = await readInheritance({ settings, ofctl }, view);
  const mistake = findMistakes(settings, view, machine)[0] ?? findRefusal(settings, view, machine, inheritance);
  if (mistake) throw new Failure(Exit.mistake, `${mistake.option}: ${mistake.message}. ${mistake.mend}.`);
  const { server, host, plugs, desired, featureRows, cutOffs } = await forecast(
    settings,
    log,
    view,
    inheritance,
    reach,
  );

  const bridges = [];
  for (const name of bridgeNames(settings).reverse()) bridges.push(await planBridge(ofctl, host, name, desired));
  const manager = keepsManager(settings, view, machine) ? managerChanges(settings, view) : [];
  const rows = [...describeChanges(view, manager), ...plannedRows(host), ...featureRows];
  return {
    found: inheritance.pipeline,
    hold: cutOffs[0]?.reason ?? null,
    bridges,
    ports: plugs.map(planPort),
    rows,
    notes: notesOn(settings, rows, inheritance, server),
  };
}

export async function plan(sources: Sources, options: Format & { flows?: boolean }): Promise<number> {
  const warnings = new Set<string>();
  const log = commandLog(isDebugging(sources), (message) => void warnings.add(message));
  const settings = settingsFrom(sources);
  const reach = { sw: connectSwitch(settings, log), withServer };
  const made = await readSwitch(settings.ovsdb)
    .then((view) => makePlan(settings, log, view, thisMachine, reach))
    .catch((error: unknown) => {
      throw isForeseen(error) || error instanceof TooOld
        ? new Failure(Exit.no, `Cannot plan: ${error.message}. "holdfast check" says more.`)
        : error;
    });
  show(options, { ...made, notes: [...made.notes, ...warnings] }, (whole) => renderPlan(whole, options));
  return made.hold === null ? Exit.good : Exit.no;
}
