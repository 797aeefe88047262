// `holdfast plan` on a simulated host.
import { makePlan } from "../../../src/cli/plan.js";
import type { Plan } from "../../../src/cli/render/plan.js";
import type { FakeTimers } from "../support/fake-timers.js";
import { recordingLog } from "../support/settings.js";
import { MACHINE } from "./process.js";
import type { Site } from "./site.js";

export async function planOf({ settings, sw, server }: Site, clock: FakeTimers): Promise<Plan> {
  const plan = makePlan(settings, recordingLog(), sw.view, MACHINE, {
    sw: sw.connect(),
    withServer: (_settings, _log, work) => work(server.api(settings.host), "broker"),
  });
  await Promise.all([plan, clock.advance(5000)]);
  return plan;
}
