// A NIC's own forwarding table, through iproute2.
import * as z from "zod";
import type { Machine } from "../../dataplane/machine.js";
import { parseMac, type Mac } from "../../model/values.js";
import { parseJson } from "../../util/json.js";
import { ProgramError } from "../../util/program.js";

const listing = z.array(z.object({ mac: z.string(), flags: z.array(z.string()).default([]) }));

export interface NicChanges {
  readonly add: readonly Mac[];
  readonly remove: readonly Mac[];
}

export async function readNic(machine: Machine, device: string): Promise<Set<Mac>> {
  const entries = listing.safeParse(parseJson(await machine.run(["bridge", "-json", "fdb", "show", "dev", device])));
  if (!entries.success) throw new ProgramError("cannot read what bridge has printed");
  return new Set(entries.data.flatMap(({ mac, flags }) => (flags.includes("self") ? (parseMac(mac) ?? []) : [])));
}

/** Removals go first, since a NIC has room for few entries. One refusal does not stop the rest. */
export async function writeNic(machine: Machine, device: string, { add, remove }: NicChanges): Promise<void> {
  const lines = [...remove.map((mac) => `del ${mac}`), ...add.map((mac) => `add ${mac}`)];
  if (lines.length === 0) return;
  await machine.run(["bridge", "-force", "-batch", "-"], lines.map((line) => `fdb ${line} dev ${device}\n`).join(""));
}
