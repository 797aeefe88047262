// Why a host is out of sync although nothing around the agent is missing.
import type { Owner } from "../pipeline/part.js";
import type { Overdue } from "../util/backlog.js";
import type { Bridge } from "./bridge.js";
import { describePlug } from "./planner.js";
import { isEffective, type Plug } from "./readiness.js";

export const PROBLEM_KINDS = ["overridden", "set-aside", "overdue"] as const;

export interface Problem {
  readonly kind: (typeof PROBLEM_KINDS)[number];
  readonly reason: string;
}

/** Far longer than any one step takes on a full host. */
export const OVERDUE_MS = 20_000;
const MOST_OF_A_KIND = 5;

export function isOverdue(due: Overdue | undefined): due is Overdue {
  return due !== undefined && performance.now() - due.since >= OVERDUE_MS;
}

/** Follows the ports whose packets do not meet the flows of what the server says. */
export class LaggingPorts {
  private lagging = new Map<Plug, number>();

  /** After each pass, with every plug that is not settled. */
  see(plugs: readonly Plug[]): void {
    const now = performance.now();
    // One that cannot be wired and never was is where it should be.
    const behind = plugs.filter((plug) => (plug.obstacle ? plug.confirmed !== undefined : !isEffective(plug)));
    this.lagging = new Map(behind.map((plug) => [plug, this.lagging.get(plug) ?? now]));
  }

  /** Those that keep their last good flows. */
  get setAside(): Problem[] {
    return [...this.lagging.keys()].flatMap((plug) =>
      plug.obstacle?.kind === "set-aside"
        ? { kind: "set-aside", reason: `${describePlug(plug)} keeps its last flows: ${plug.obstacle.reason}` }
        : [],
    );
  }

  get oldestDue(): Overdue | undefined {
    let oldest: [Plug, number] | undefined;
    for (const entry of this.lagging) {
      const [plug, since] = entry;
      if (plug.obstacle?.kind !== "set-aside" && !isEffective(plug) && since < (oldest?.[1] ?? Infinity))
        oldest = entry;
    }
    return oldest && { what: `wiring ${describePlug(oldest[0]).replace(/^P/, "p")}`, since: oldest[1] };
  }
}

export function findProblems(
  bridges: Iterable<Bridge>,
  setAside: ReadonlyMap<Owner, string>,
  ports: LaggingPorts,
  work: readonly (Overdue | undefined)[],
): Problem[] {
  const overridden = [...bridges].flatMap(({ name, bypass, overriding }) =>
    bypass ? bypass.reason : overriding.map((flow) => `a foreign flow overrides holdfast's on ${name}: ${flow}`),
  );
  const owners = Array.from(setAside, ([owner, reason]) => `${owner} is set aside: ${reason}`);
  const overdue = [...work, ports.oldestDue].filter(isOverdue);
  const kinds: Problem[][] = [
    overridden.map((reason) => ({ kind: "overridden", reason })),
    [...owners.map((reason): Problem => ({ kind: "set-aside", reason })), ...ports.setAside],
    overdue.map(({ what }) => ({ kind: "overdue", reason: `overdue for more than ${OVERDUE_MS / 1000} s: ${what}` })),
  ];
  return kinds.flatMap((problems) => problems.slice(0, MOST_OF_A_KIND));
}
