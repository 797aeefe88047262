// What a unit must allow so that holdfast may change iptables. systemd/hybrid.conf says the same for holdfast.service.
import type { Feature, Grants } from "../../agent/feature.js";
import { orFailure } from "../../util/errors.js";

/** The legacy back end keeps its lock and its list of tables for root, and the sandbox would not let it make the lock. */
const IPTABLES: Grants = {
  capabilities: ["CAP_DAC_OVERRIDE", "CAP_NET_ADMIN", "CAP_NET_RAW"],
  service: [["ExecStartPre", "+touch /run/xtables.lock"]],
};
/** The Python agent may have used either back end. */
const SAVERS = ["iptables-save", "iptables-legacy-save", "iptables-nft-save"];

export const hybridNeeds: Pick<Feature, "needs" | "inheritedNeeds"> = {
  needs: ({ firewall }) => (firewall.driver === "iptables_hybrid" ? IPTABLES : undefined),
  async inheritedNeeds(machine) {
    const saved = await Promise.all(SAVERS.map((name) => orFailure(machine.run([name]))));
    return saved.some((rules) => typeof rules === "string" && /^:neutron-openvswi-/m.test(rules))
      ? IPTABLES
      : undefined;
  },
};
