// A feature without the agent around it.
import type { Context, Feature, Manager } from "../../../src/agent/feature.js";
import { firewall } from "../../../src/features/firewall/index.js";
import type { Host } from "../../../src/model/host.js";
import { compileHost } from "../../../src/pipeline/compile.js";
import type { FlowSet } from "../../../src/pipeline/flow-set.js";
import { recordingLog, settingsWith } from "./settings.js";

const idleTask = () => ({ wake() {}, failure: undefined });

export function managerOf(feature: Feature, context: Partial<Context> = {}): Manager {
  const usual = { settings: settingsWith(), log: recordingLog(), wake() {}, readTask: idleTask, reportTask: idleTask };
  return feature.create({ ...usual, ...context } as Context);
}

/** The flows that every host has, and the firewall's. */
export function compileWithFirewall(host: Host): FlowSet[] {
  const manager = managerOf(firewall);
  return [...compileHost(host, [manager.compilePort!]), ...manager.compile!(host, []).flows!];
}
