// Checks before a start that the host has the bridges, addresses and versions that the configuration needs.
import type { OptionName } from "../config/options.js";
import type { Settings } from "../config/settings.js";
import type { FoundSwitch } from "../dataplane/adoption.js";
import type { Machine } from "../dataplane/machine.js";
import type { Switch } from "../dataplane/switch.js";
import type { SwitchView } from "../model/switch.js";
import { liveTag, vifsOn } from "../model/vif.js";
import { patchesOf } from "../pipeline/patches.js";
import { AgentConflict, orFailure } from "../util/errors.js";
import type { Feature, Loss, Needs } from "./feature.js";

/** A setting that does not fit this host. */
export class ConfigError extends Error {
  constructor(
    readonly option: OptionName,
    message: string,
    readonly fix: string,
    /** On a switch without flows, what is missing may only be late. */
    readonly mayBeLate: boolean,
  ) {
    super(message);
  }
}

/** Open vSwitch or the server is older than holdfast can work with. */
export class TooOld extends Error {}

/** Older switches lack the flow monitor of OpenFlow 1.3. */
const OLDEST_SWITCH = 3;

/** `answer` is that of `ovs-appctl version`. The version in OVSDB is absent or stale where ovs-ctl is not used. */
export function findOldSwitch(answer: string): TooOld | undefined {
  const [, version, major] = /\(Open vSwitch\) ((\d+)\S*)/.exec(answer) ?? [];
  if (version === undefined || Number(major) >= OLDEST_SWITCH) return undefined;
  return new TooOld(`Open vSwitch ${version} is too old: holdfast needs ${OLDEST_SWITCH}.0 or later`);
}

/** Returns whether the switch has answered. One that does not is not refused. */
export async function refuseOldSwitch(vswitchd: Switch["vswitchd"]): Promise<boolean> {
  const answer = await orFailure(vswitchd.call("version"));
  const tooOld = typeof answer === "string" && findOldSwitch(answer);
  if (tooOld) throw tooOld;
  return typeof answer === "string";
}

export function needsOf(features: readonly Feature[], settings: Settings, machine: Machine): Needs[] {
  return features.flatMap((feature) => (feature.enabled(settings) && feature.needs?.(settings, machine)) || []);
}

function findLack({ capabilities, blame }: Needs, machine: Machine): Loss | undefined {
  const missing = capabilities.filter((name) => !machine.hasCapability(name));
  if (!blame || missing.length === 0) return undefined;
  return {
    option: blame.option,
    message: `${blame.subject} needs ${missing.join(", ")}, which holdfast does not have`,
    fix: `Run "holdfast take-over" again, or change the unit or the container as ${blame.page} says`,
    outOfSync: true,
  };
}

export async function findLosses(
  features: readonly Feature[],
  settings: Settings,
  found: FoundSwitch,
  machine: Machine,
): Promise<Loss[]> {
  const losses = await Promise.all([
    ...features.map(async (feature) => feature.examine?.(settings, found, machine)),
    ...(found.pipeline === "none" ? [] : features).map(async (feature) => feature.findLoss?.(settings, found)),
  ]);
  const lacks = needsOf(features, settings, machine).map((needs) => findLack(needs, machine));
  return [...lacks, ...losses.flat()].filter((loss) => loss !== undefined);
}

/** A renamed br-int or br-tun shows by its patch ports, which are still on the bridge that carries the guests. */
function findRenamed(settings: Settings, view: SwitchView): ConfigError[] {
  const { integration, tunnel, patchFromTunnel } = settings.bridges;
  const holderOf = (patch: string): string | undefined =>
    [...view.bridges.values()].find(({ ports }) => ports.get(patch)?.interfaces[0]?.type === "patch")?.name;
  const inner = patchesOf(settings).flatMap((patch) => holderOf(patch.inner) ?? []);
  const inUse = inner.find((name) => name !== integration) ?? integration;
  const guest = vifsOn(view.bridges.get(inUse)).find(({ row }) => liveTag(row) !== undefined);
  const renamed = (option: OptionName, from: string | undefined, to: string): ConfigError[] => {
    if (guest === undefined || from === undefined || from === to) return [];
    const message = `this host uses ${from}, and a start on ${to} would cut off its ports, such as ${guest.portId ?? guest.row.name}`;
    return [
      new ConfigError(option, message, `Set it to ${from}, or empty the host and delete that bridge first`, false),
    ];
  };
  return [
    ...renamed("[ovs] integration_bridge", inUse, integration),
    ...renamed("[ovs] tunnel_bridge", settings.tunnels && holderOf(patchFromTunnel), tunnel),
  ];
}

/** The first reason not to start on this switch. */
export function findRefusal(
  settings: Settings,
  machine: Machine,
  { view, pipeline }: FoundSwitch,
  losses: readonly Loss[],
): ConfigError | undefined {
  const [error] = pipeline === "none" ? findRenamed(settings, view) : findConfigErrors(settings, view, machine);
  const loss = losses.find(({ refused }) => refused);
  return error ?? (loss && new ConfigError(loss.option, loss.message, loss.fix, false));
}

export function findConfigErrors(settings: Settings, view: SwitchView, machine: Machine): ConfigError[] {
  const { bridges, tunnels } = settings;
  const errors = findRenamed(settings, view);
  if (tunnels && !machine.hasAddress(tunnels.localIp)) {
    const fix = "Set it to the address that this host's tunnels end at";
    errors.push(new ConfigError("[ovs] local_ip", `${tunnels.localIp} is not an address of this host`, fix, true));
  }
  for (const [physnet, bridge] of bridges.mappings) {
    if (view.bridges.has(bridge)) continue;
    const fix = `Make it with "ovs-vsctl add-br ${bridge}", or correct the mapping`;
    errors.push(
      new ConfigError("[ovs] bridge_mappings", `the bridge ${bridge} of ${physnet} does not exist`, fix, true),
    );
  }
  const found = view.bridges.get(bridges.integration)?.datapathType;
  if (found !== undefined && (found || "system") !== bridges.datapathType) {
    const message = `${bridges.integration} is on the ${found || "system"} datapath, and moving it would cut off its guests`;
    const fix = `Set it to ${found || "system"}, or empty the host and delete the bridge first`;
    errors.push(new ConfigError("[ovs] datapath_type", message, fix, false));
  }
  return errors;
}

/** The Python agent shows by its OpenFlow listener. A list of processes would miss one in a container. */
export function isPythonAgentRunning({ bridges }: Settings, machine: Machine): boolean {
  return machine.listensOn(bridges.controller.port);
}

export function refusePythonAgent(settings: Settings, machine: Machine): void {
  const sign = `port ${settings.bridges.controller.port} (of_listen_port) has a listener`;
  if (isPythonAgentRunning(settings, machine))
    throw new AgentConflict(`neutron-openvswitch-agent is running on this host: ${sign}. Stop it first.`);
}
