import { ConfigError, findConfigErrors, refuseOldSwitch, TooOld } from "../agent/preflight.js";
import type { Sources } from "../config/load.js";
import { Exit, Failure } from "../control/protocol.js";
import type { Plan } from "../control/shapes.js";
import { makePlan } from "../diagnostics/plan.js";
import { withServer } from "../neutron/probe.js";
import { readSwitch } from "../ovs/ovsdb/ovsdb.js";
import { Retryable } from "../util/errors.js";
import { thisHost } from "./host.js";
import type { ThisHost } from "../agent/reconciler.js";
import { renderPlan } from "./render/plan.js";
import { commandLog, isDebugging, settingsFrom } from "./settings.js";
import { show, type Format } from "./terminal.js";

async function planFor(host: ThisHost): Promise<Plan> {
  const { settings, log, sw, machine } = host;
  const view = await readSwitch(settings.ovsdb);
  await refuseOldSwitch(sw.vswitchd);
  const [error] = findConfigErrors(settings, view, machine);
  if (error) throw error;
  return withServer(settings, log, (api) => makePlan(host, view, api));
}

export async function plan(sources: Sources, options: Format & { flows?: boolean }): Promise<number> {
  const made = await planFor(thisHost(settingsFrom(sources), commandLog(isDebugging(sources)))).catch(
    (error: unknown) => {
      if (error instanceof ConfigError)
        throw new Failure(Exit.mistake, `${error.option}: ${error.message}. ${error.fix}.`);
      if (!(error instanceof Retryable || error instanceof TooOld)) throw error;
      throw new Failure(Exit.no, `Cannot plan: ${error.message}. "holdfast check" says more.`);
    },
  );
  show(options, made, (whole) => renderPlan(whole, options));
  return made.hold === null ? Exit.good : Exit.no;
}
