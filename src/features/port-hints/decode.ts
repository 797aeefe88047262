import * as z from "zod";
import { parseDict } from "../../neutron/decode/port.js";
import { fieldsOf, type Primitive } from "../../neutron/decode/primitive.js";

export const TX_STEERING = "tx-steering";

const steering = z.enum(["thread", "hash"]);
const hints = z.object({ openvswitch: z.object({ other_config: z.object({ [TX_STEERING]: steering }) }) });

export type Steering = z.infer<typeof steering>;

/** From Neutron 23 on, every port has the field. */
export function knowsHints({ fields }: Primitive): boolean {
  return "hints" in fields;
}

/** As under the Python agent, any other value counts as none. */
export function steeringOf({ fields }: Primitive): Steering | null {
  const text = fieldsOf(fields.hints)?.hints;
  const parsed = hints.safeParse(typeof text === "string" ? parseDict(text) : undefined);
  return parsed.data?.openvswitch.other_config[TX_STEERING] ?? null;
}
