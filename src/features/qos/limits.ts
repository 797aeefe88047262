// What a QoS policy asks of one port. Directions are the guest's: egress is what it sends.
import { lastGood, type Resources } from "../../model/resources.js";
import type { Rate } from "../../model/meter.js";
import type { Direction, Port, QosPolicy } from "../../model/objects.js";
import { remembered } from "../../model/same.js";
import type { Uuid } from "../../model/values.js";
import { lacking, type Blocker } from "../../model/decision.js";

export interface Limits {
  /** In kbit/s and kbit. */
  readonly kbps: Partial<Record<Direction, Rate>>;
  /** In packets a second and packets. */
  readonly pktps: Partial<Record<Direction, Rate>>;
  readonly minimumKbps?: number;
  readonly dscp?: number;
}

/** To Neutron, a rate of 0 is no limit. A minimum for ingress only guides Placement, so the switch ignores it. */
export const limitsOfPolicy = remembered((policy: QosPolicy): Limits => {
  const limits: { -readonly [Key in keyof Limits]: Limits[Key] } = { kbps: {}, pktps: {} };
  for (const rule of policy.rules) {
    if (rule.kind === "dscp") limits.dscp = rule.mark;
    else if (rule.kind === "bandwidth-limit" && rule.kbps > 0)
      limits.kbps[rule.direction] = { rate: rule.kbps, burst: rule.burstKb };
    else if (rule.kind === "packet-rate-limit" && rule.kpps > 0)
      limits.pktps[rule.direction] = { rate: rule.kpps * 1000, burst: rule.burstK * 1000 };
    else if (rule.kind === "minimum-bandwidth" && rule.kbps > 0 && rule.direction === "egress")
      limits.minimumKbps = rule.kbps;
  }
  return limits;
});

/** Of Neutron's own ports, only those that lead a router to an external network. */
function followsNetworkPolicy({ deviceOwner }: Port): boolean {
  return (
    /^network:(router_gateway|floatingip_agent_gateway)/.test(deviceOwner) || !/^(network|neutron):/.test(deviceOwner)
  );
}

/** The port's own policy wins over its network's. A blocker means that it is not known which limits it has. */
export function limitsOf(portId: Uuid, resources: Resources): Limits | Blocker | undefined {
  const answer = resources.ports.get(portId);
  const port = lastGood(answer);
  if (port === undefined) return lacking("the port", answer);
  let { qosPolicyId } = port;
  if (qosPolicyId === undefined && followsNetworkPolicy(port)) {
    const network = resources.networks.get(port.networkId);
    if (!lastGood(network)) return lacking(`network ${port.networkId}`, network);
    qosPolicyId = lastGood(network)?.qosPolicyId;
  }
  if (qosPolicyId === undefined) return undefined;
  const policy = lastGood(resources.qosPolicies.get(qosPolicyId));
  return policy ? limitsOfPolicy(policy) : lacking(`QoS policy ${qosPolicyId}`, resources.qosPolicies.get(qosPolicyId));
}
