// The calls of the trunk service. Without that plugin nobody answers on its topic, and no trunk exists to ask about.
import * as z from "zod";
import type { Answer } from "../../model/resources.js";
import type { Uuid } from "../../model/values.js";
import type { NeutronReader } from "../../neutron/api.js";
import type { RpcMethod } from "../../neutron/rpc.js";
import { check, list, sortedBy, uuid, versioned } from "../../neutron/decode/check.js";
import { fieldsOf, uuidOf } from "../../neutron/decode/primitive.js";
import type { Push } from "../../neutron/decode/push.js";
import type { ObjectType } from "../../neutron/versions.js";

export const TRUNK: ObjectType = { name: "Trunk", version: "1.1" };
/** The server pushes all of a trunk's subports together. */
export const SUBPORT: ObjectType = { name: "SubPort", version: "1.0", mostPerPush: 4094 };

const SERVICE = { topic: "trunk", namespace: "trunk", version: "1.0", reply: z.unknown() } as const;

/** Binds each port to the host of its trunk's parent. The trunk turns BUILD, or ERROR at the first that fails. */
export const updateSubportBindings: RpcMethod<{ subports: { trunk_id: Uuid; port_id: Uuid }[] }, unknown> = {
  ...SERVICE,
  name: "update_subport_bindings",
  slow: true,
};

export const updateTrunkStatus: RpcMethod<{ trunk_id: Uuid; status: "ACTIVE" | "DEGRADED" }, unknown> = {
  ...SERVICE,
  name: "update_trunk_status",
};

/** `vlan` is the tag that the guest puts on this port's frames. */
const subPort = z
  .object({ port_id: uuid, segmentation_type: z.literal("vlan"), segmentation_id: z.int().min(1).max(4094) })
  .transform((fields) => ({ portId: fields.port_id, vlan: fields.segmentation_id }));

const trunk = z
  .object({ id: uuid, port_id: uuid, status: z.string(), sub_ports: list(versioned(subPort)) })
  .transform(({ id, port_id: parentId, status, sub_ports: subPorts }) => ({
    id,
    parentId,
    status,
    subPorts: sortedBy(subPorts, ({ portId }) => portId),
  }));

export type Trunk = z.infer<typeof trunk>;

/** Has an answer for each parent port. */
export async function pullTrunks(api: NeutronReader, parentIds: readonly Uuid[]): Promise<Map<Uuid, Answer<Trunk>>> {
  const answers = new Map<Uuid, Answer<Trunk>>(parentIds.map((id) => [id, { kind: "absent" }]));
  for (const { fields } of await api.pullObjects(TRUNK, { port_id: parentIds })) {
    const parentId = uuidOf(fields.port_id);
    // A trunk that names no parent could be any of those that seem absent.
    if (parentId === undefined) return new Map(parentIds.map((id) => [id, check(trunk, fields)]));
    answers.set(parentId, check(trunk, fields));
  }
  return answers;
}

/** The trunks that a push concerns. It carries no revision to order it by, so it is only a reason to pull. */
export function trunksIn({ type, objects }: Push): Uuid[] {
  if (type !== "Trunk" && type !== "SubPort") return [];
  return objects.flatMap((raw) => uuidOf(fieldsOf(raw)?.[type === "Trunk" ? "id" : "trunk_id"]) ?? []);
}
