// Reads and writes the host's iptables rules, and removes the Python agent's ipsets.
import type { Machine } from "../../dataplane/machine.js";
import type { Family } from "../../model/values.js";
import { ProgramError } from "../../util/program.js";
import { concernsNeutron, type Tables } from "./rules.js";

/** The rules of one IP version in one back end. */
export interface Ruleset {
  /** Such as `iptables` or `ip6tables-legacy`. */
  readonly program: string;
  readonly family: Family;
  readonly tables: Tables;
}

const LOCK_SECONDS = "10";

function parseTables(saved: string): Tables {
  const tables = new Map<string, Map<string, string[]>>();
  let chains = new Map<string, string[]>();
  for (const line of saved.split("\n")) {
    const [, kind, name = "", rule = ""] = /^(\*|:|-A )(\S+) ?(.*)/.exec(line) ?? [];
    if (kind === "*") tables.set(name, (chains = new Map<string, string[]>()));
    else if (kind === ":") chains.set(name, []);
    else chains.get(name)?.push(rule);
  }
  return tables;
}

/** Rejects unless a failure only means that this optional program has nothing to show. */
function unlessAbsent(error: unknown): undefined {
  if (error instanceof ProgramError && error.kind !== "failed") return undefined;
  throw error;
}

function readBackEnd(machine: Machine, suffix: string): Promise<Ruleset[]> {
  const read = async (family: Family): Promise<Ruleset> => {
    const program = (family === 4 ? "iptables" : "ip6tables") + suffix;
    return { program, family, tables: parseTables(await machine.run([`${program}-save`])) };
  };
  return Promise.all([read(4), ...(machine.hasIpv6() ? [read(6)] : [])]);
}

/**
 * The back ends that hold Neutron's chains, or else the host's default. The kernel applies both, and a Python agent in
 * a container may have used the one that the host does not.
 */
export async function readRulesets(machine: Machine): Promise<Ruleset[]> {
  const [usual, version] = await Promise.all([readBackEnd(machine, ""), machine.run(["iptables", "--version"])]);
  const other = await readBackEnd(machine, version.includes("nf_tables") ? "-legacy" : "-nft").catch(unlessAbsent);
  const inUse = [usual, other ?? []].filter((rulesets) => rulesets.some(({ tables }) => concernsNeutron(tables)));
  return inUse.length > 0 ? inUse.flat() : usual;
}

/** Each table of the script changes in one step, in the script's order. */
export async function restore(machine: Machine, program: string, script: string): Promise<void> {
  await machine.run([`${program}-restore`, "--noflush", "--wait", LOCK_SECONDS], script);
}

/** The kernel frees a set a moment after its last rule has gone. Returns whether any is still in use. */
export async function removeSets(machine: Machine): Promise<boolean> {
  const listing = (await machine.run(["ipset", "list", "-terse"]).catch(unlessAbsent)) ?? "";
  const sets = [...listing.matchAll(/^Name: (NIPv[46][0-9a-f-]+)$[^]*?^References: (\d+)$/gm)];
  const script = sets.flatMap(([, name = "", references]) => (references === "0" ? `destroy ${name}\n` : []));
  if (script.length > 0) await machine.run(["ipset", "restore"], script.join(""));
  return script.length < sets.length;
}
