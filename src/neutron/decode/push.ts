import * as z from "zod";
import { type Decoded, decode } from "./check.js";

/** Objects of one type that the server has announced to every agent. */
export interface Push {
  /** `Port`, `SecurityGroupRule`, and so on. */
  readonly type: string;
  readonly event: "created" | "updated" | "deleted";
  /** Unchecked primitives: most concern other hosts, and are not worth decoding. */
  readonly objects: readonly unknown[];
}

const args = z.object({ event_type: z.enum(["created", "updated", "deleted"]), resource_list: z.array(z.unknown()) });

export function decodePush(type: string, input: unknown): Decoded<Push> {
  return decode(args, input, (fields) => ({ type, event: fields.event_type, objects: fields.resource_list }));
}
