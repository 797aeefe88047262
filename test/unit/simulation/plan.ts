// `holdfast plan` on a simulated host.
import { makePlan } from "../../../src/diagnostics/plan.js";
import { FEATURES } from "../../../src/features/index.js";
import type { Plan } from "../../../src/control/shapes.js";
import type { FakeTimers } from "../support/fake-timers.js";
import { recordingLog } from "../support/settings.js";
import { MACHINE } from "./process.js";
import type { Site } from "./site.js";

export async function planOf({ settings, sw, server, weather }: Site, clock: FakeTimers): Promise<Plan> {
  const machine = { ...MACHINE, ...weather.machine };
  const host = { settings, log: recordingLog(), machine, sw: sw.connect(), features: FEATURES };
  const plan = makePlan(host, sw.view, server.api(settings.host));
  let ended = false;
  void Promise.allSettled([plan]).then(() => (ended = true));
  while (!ended) await clock.advance(1000);
  return plan;
}
