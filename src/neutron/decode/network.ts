import * as z from "zod";
import type { LeftOut } from "../../model/resources.js";
import type { Network, Segment, TunnelType } from "../../model/objects.js";
import type { Uuid } from "../../model/values.js";
import { compact, type Decoded, list, optional, sortedBy, usable, uuid, versioned, decode } from "./check.js";
import type { Fields } from "./primitive.js";

export const LARGEST_TUNNEL_ID: Readonly<Record<TunnelType, number>> = {
  vxlan: 2 ** 24 - 1,
  geneve: 2 ** 24 - 1,
  gre: 2 ** 32 - 1,
};

export const segment: z.ZodType<Segment> = versioned(
  z.object({ network_type: z.string(), physical_network: optional(z.string()), segmentation_id: optional(z.int()) }),
).transform(({ network_type: type, physical_network: physnet, segmentation_id: id = -1 }, context): Segment => {
  switch (type) {
    case "local":
      return { type };
    case "flat":
      if (physnet !== undefined) return { type, physnet };
      break;
    case "vlan":
      if (physnet !== undefined && id >= 1 && id <= 4094) return { type, physnet, segmentationId: id };
      break;
    case "vxlan":
    case "geneve":
    case "gre":
      if (id >= 0 && id <= LARGEST_TUNNEL_ID[type]) return { type, segmentationId: id };
      break;
    default:
      return { type: "other", name: type };
  }
  context.addIssue(`a ${type} segment lacks its physical network or a valid segmentation id`);
  return z.NEVER;
});

const policyId = optional(uuid);

export function policyIdOf(field: unknown, leftOut: LeftOut[]): Uuid | undefined {
  return usable("its QoS policy", policyId, [field], leftOut)[0];
}

const network = z.object({
  id: uuid,
  revision_number: z.int(),
  qos_policy_id: z.unknown().optional(),
  segments: list(segment),
});

export function decodeNetwork(fields: Fields): Decoded<Network> {
  return decode(network, fields, ({ id, revision_number: revision, qos_policy_id: policy, segments }, leftOut) => {
    const qosPolicyId = policyIdOf(policy, leftOut);
    return compact({ id, revision, qosPolicyId, segments: sortedBy(segments, (it) => JSON.stringify(it)) });
  });
}
