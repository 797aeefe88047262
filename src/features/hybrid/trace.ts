// What `ports` and `trace` say of a guest that is plugged through a Linux bridge.
import type { Tracer } from "../../agent/tracer.js";
import type { Machine } from "../../dataplane/machine.js";
import type { Uuid } from "../../model/values.js";
import { orFailure } from "../../util/errors.js";
import { readRulesets } from "./iptables.js";
import { deviceName, hybridPortsIn } from "./ports.js";
import { chainInForce } from "./rules.js";
import { storedZone } from "./zones.js";

export function hybridTracer(machine: Machine, isUnready: (portId: Uuid) => boolean): Tracer {
  return {
    describe({ vif: { portId }, stage }, view) {
      const qvo = portId && hybridPortsIn(view).get(portId);
      if (!qvo) return {};
      const waits = stage === "installing" && isUnready(portId);
      return {
        linuxBridge: deviceName("qbr", portId),
        conntrackZone: storedZone(qvo) ?? null,
        ...(waits && { reason: "waiting for its flows, and then for iptables to let its packets pass" }),
      };
    },

    async obstacleOf({ sender, receiver, view }) {
      const ids = [sender, receiver]
        .flatMap((end) => end?.vif.portId ?? [])
        .filter((id) => hybridPortsIn(view).has(id));
      if (ids[0] === undefined) return undefined;
      // Read now, since a chain may have come back since the last audit.
      const rulesets = await orFailure(readRulesets(machine));
      if (rulesets instanceof Error) {
        // Neutron's openvswitch driver sets this when it has removed the chains.
        const cleaned = [...view.bridges.values()].some(({ otherConfig }) => otherConfig.iptables_cleaned === "true");
        return cleaned
          ? undefined
          : `it crosses ${deviceName("qbr", ids[0])}, where iptables may filter it (${rulesets.message})`;
      }
      const [chain] = ids.flatMap((id) => rulesets.flatMap(({ tables }) => chainInForce(tables, id) ?? []));
      return chain && `the Python agent's iptables chains, such as ${chain}, still filter it`;
    },
  };
}
