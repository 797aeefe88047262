// What the configuration promises of the host, checked against the host.
import type { OptionName } from "../config/options.js";
import type { Settings } from "../config/settings.js";
import type { SwitchView } from "../model/switch.js";
import { liveTag, vifsOn } from "../model/vif.js";
import { patchesOf } from "../pipeline/patches.js";
import type { Inheritance } from "./inheritance.js";
import { isForeseen, type Machine, type World } from "./world.js";

/** A setting that does not fit this host. */
export class Mistake extends Error {
  constructor(
    readonly option: OptionName,
    message: string,
    readonly mend: string,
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

/** A switch that does not answer is not refused. */
export async function refuseOldSwitch(vswitchd: World["vswitchd"]): Promise<void> {
  const answer = await vswitchd.call("version").catch((error: unknown) => {
    if (isForeseen(error)) return "";
    throw error;
  });
  const tooOld = findOldSwitch(answer);
  if (tooOld) throw tooOld;
}

/** Another agent has this host. */
export class Rival extends Error {}

/** A renamed br-int or br-tun shows by its patch ports, which are still on the bridge that carries the guests. */
function findRenamed(settings: Settings, view: SwitchView): Mistake[] {
  const { integration, tunnel, patchFromTunnel } = settings.bridges;
  const holderOf = (patch: string): string | undefined =>
    [...view.bridges.values()].find(({ ports }) => ports.get(patch)?.interfaces[0]?.type === "patch")?.name;
  const inner = patchesOf(settings).flatMap((patch) => holderOf(patch.inner) ?? []);
  const inUse = inner.find((name) => name !== integration) ?? integration;
  const guest = vifsOn(view.bridges.get(inUse)).find(({ row }) => liveTag(row) !== undefined);
  const renamed = (option: OptionName, from: string | undefined, to: string): Mistake[] => {
    if (guest === undefined || from === undefined || from === to) return [];
    const message = `this host uses ${from}, and a start on ${to} would cut off its ports, such as ${guest.portId ?? guest.row.name}`;
    return [new Mistake(option, message, `Set it to ${from}, or empty the host and delete that bridge first`, false)];
  };
  return [
    ...renamed("[ovs] integration_bridge", inUse, integration),
    ...renamed("[ovs] tunnel_bridge", settings.tunnels && holderOf(patchFromTunnel), tunnel),
  ];
}

/** The first reason not to start on this switch. */
export function findRefusal(
  settings: Settings,
  view: SwitchView,
  machine: Machine,
  { pipeline, losses }: Inheritance,
): Mistake | undefined {
  const [mistake] = pipeline === "none" ? findRenamed(settings, view) : findMistakes(settings, view, machine);
  const loss = losses.find(({ refused }) => refused);
  return mistake ?? (loss && new Mistake(loss.option, loss.message, loss.mend, false));
}

export function findMistakes(settings: Settings, view: SwitchView, machine: Machine): Mistake[] {
  const { bridges, tunnels } = settings;
  const mistakes = findRenamed(settings, view);
  if (tunnels && !machine.hasAddress(tunnels.localIp)) {
    const mend = "Set it to the address that this host's tunnels end at";
    mistakes.push(new Mistake("[ovs] local_ip", `${tunnels.localIp} is not an address of this host`, mend, true));
  }
  for (const [physnet, bridge] of bridges.mappings) {
    if (view.bridges.has(bridge)) continue;
    const mend = `Make it with "ovs-vsctl add-br ${bridge}", or correct the mapping`;
    mistakes.push(
      new Mistake("[ovs] bridge_mappings", `the bridge ${bridge} of ${physnet} does not exist`, mend, true),
    );
  }
  const found = view.bridges.get(bridges.integration)?.datapathType;
  if (found !== undefined && (found || "system") !== bridges.datapathType) {
    const message = `${bridges.integration} is on the ${found || "system"} datapath, and moving it would cut off its guests`;
    const mend = `Set it to ${found || "system"}, or empty the host and delete the bridge first`;
    mistakes.push(new Mistake("[ovs] datapath_type", message, mend, false));
  }
  return mistakes;
}

/** The Python agent shows by its OpenFlow listener. A list of processes would miss one in a container. */
export function findPythonAgent({ bridges: { controller } }: Settings, machine: Machine): Rival | undefined {
  if (!machine.listensOn(controller.port)) return undefined;
  return new Rival(
    `neutron-openvswitch-agent is running on this host: port ${controller.port} (of_listen_port) has a listener. Stop it first.`,
  );
}
