// What the configuration promises of the host, checked against the host.
import type { OptionName } from "../config/options.js";
import type { Settings } from "../config/settings.js";
import type { SwitchView } from "../model/switch.js";
import type { Machine } from "./world.js";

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

/** Another agent has this host. */
export class Rival extends Error {}

export function findMistakes({ bridges, tunnels }: Settings, view: SwitchView, machine: Machine): Mistake[] {
  const mistakes: Mistake[] = [];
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
