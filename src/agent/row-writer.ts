// Writes to OVSDB on behalf of owners: ports, bridges, tunnel peers and trunks. A write that is refused sets aside its
// owner alone, and the others' writes go ahead.
import type { RowChange, SwitchView } from "../model/switch.js";
import { Key } from "../model/vif.js";
import { TransactionFailed } from "../ovsdb/client.js";
import type { Owner } from "../pipeline/part.js";
import { Backoff } from "../util/backoff.js";
import type { World } from "./world.js";

/** The switch changed under a write, which was therefore not made. The pass begins again. */
export class Overtaken extends Error {}

/** One owner's changes, which are made together or not at all. */
export interface Write<Change = RowChange> {
  readonly owner: Owner;
  readonly changes: readonly (Change | undefined)[];
}

/** Makes one transaction. False means that the database is no longer as the changes suppose. */
type Commit<Change> = (changes: readonly Change[]) => Promise<boolean>;

interface Failure {
  readonly owner: Owner;
  /** Absent while it may have been a race. */
  readonly reason?: string;
  /** It is tried again as soon as this name is free. */
  readonly takenName?: string;
}

/** The bridge that has a port or an interface of this name. All of them share one space of names. */
function holderOf(name: string, view: SwitchView | undefined): string | undefined {
  return [...(view?.bridges.values() ?? [])].find(
    ({ ports }) =>
      ports.has(name) || [...ports.values()].some((port) => port.interfaces.some((it) => it.name === name)),
  )?.name;
}

function newNames(changes: readonly (RowChange | undefined)[]): string[] {
  return changes.flatMap((change) => (change?.kind === "add-port" || change?.kind === "add-bridge" ? change.name : []));
}

/** A mark's time differs at each try, though it is the same write. */
function textOf(write: Write<unknown>): string {
  return JSON.stringify(write, (key, value: unknown) =>
    key === Key.installedAt ? undefined : value instanceof Map ? [...value] : value,
  );
}

function rowOwner({ bridges }: SwitchView, change: RowChange): Owner {
  if (change.kind === "add-manager") return `manager/${change.target}`;
  if (change.kind === "add-bridge") return `bridge/${change.name}`;
  if (change.kind === "add-port") return `interface/${change.name}`;
  if (change.kind === "put-qos") return `qos/${change.spec.externalIds.id ?? ""}`;
  if ("qos" in change || "queue" in change) return `qos/${"qos" in change ? change.qos : change.queue}`;
  const uuid = "port" in change ? change.port : "interface" in change ? change.interface : undefined;
  for (const bridge of bridges.values()) {
    if (uuid === undefined && "bridge" in change && bridge.uuid === change.bridge) return `bridge/${bridge.name}`;
    for (const port of uuid === undefined ? [] : bridge.ports.values())
      if (port.uuid === uuid || port.interfaces.some((it) => it.uuid === uuid)) return `interface/${port.name}`;
  }
  return "a row that is gone";
}

/** For changes that do not depend on each other. Each is owned by the bridge or the interface that it writes. */
export function writesByRow(view: SwitchView, changes: readonly RowChange[]): Write[] {
  return changes.map((change) => ({ owner: rowOwner(view, change), changes: [change] }));
}

export class RowWriter {
  /** By step of the pass, and then by the text of the write. */
  private readonly failures = new Map<string, Map<string, Failure>>();
  private readonly retrying = new Set<string>();
  private readonly backoff = new Backoff(2000, 30_000);
  private retryAt: number | undefined;

  constructor(private readonly ovsdb: Pick<World["ovsdb"], "apply" | "view">) {}

  /** The owners whose writes are refused, and why. */
  get setAside(): Map<Owner, string> {
    const all = [...this.failures.values()].flatMap((step) => [...step.values()]);
    return new Map(all.flatMap(({ owner, reason }) => (reason === undefined ? [] : [[owner, reason]])));
  }

  get retryDue(): boolean {
    return this.retryAt !== undefined && performance.now() >= this.retryAt;
  }

  /** Has the next pass try each refused write again. The refusal stands until that succeeds. */
  retry(): void {
    this.retryAt = undefined;
    for (const step of this.failures.keys()) this.retrying.add(step);
  }

  /**
   * `step` names the caller, who gives all of its writes that are due. With `wait`, it returns once ovs-vswitchd has
   * acted on them. Resolves to the owners whose writes are refused.
   */
  write(step: string, writes: readonly Write[], wait = false): Promise<ReadonlySet<Owner>> {
    return this.writeWith(step, writes, (changes) => this.ovsdb.apply(changes, { wait }), newNames);
  }

  /** The same, for changes that `commit` knows how to make. */
  async writeWith<Change>(
    step: string,
    writes: readonly Write<Change>[],
    commit: Commit<Change>,
    namesOf: (changes: readonly (Change | undefined)[]) => string[] = () => [],
  ): Promise<ReadonlySet<Owner>> {
    const before = this.failures.get(step);
    const retrying = this.retrying.delete(step);
    const failures = new Map<string, Failure>();
    const due = writes.filter((write) => {
      if (write.changes.every((change) => change === undefined)) return false;
      const known = before?.get(textOf(write));
      if (known === undefined || !this.stands(known, retrying)) return true;
      failures.set(textOf(write), known);
      return false;
    });

    const attempt = async (some: readonly Write<Change>[]): Promise<void> => {
      const outcome = await commit(some.flatMap(({ changes }) => changes.filter((it) => it !== undefined))).catch(
        (error: unknown) => {
          if (error instanceof TransactionFailed) return error;
          throw error;
        },
      );
      if (outcome === true) return;
      if (some.length > 1) {
        await attempt(some.slice(0, some.length >> 1));
        return attempt(some.slice(some.length >> 1));
      }
      const [write] = some as [Write<Change>];
      const text = textOf(write);
      // A race changes what the next pass asks for. So a write that fails twice has not lost a race.
      failures.set(
        text,
        before?.has(text) ? this.explain(write.owner, namesOf(write.changes), outcome) : { owner: write.owner },
      );
    };
    if (due.length > 0) await attempt(due);

    if (failures.size > 0) this.failures.set(step, failures);
    else this.failures.delete(step);
    if (this.failures.size === 0) this.backoff.reset();
    if (failures.size > 0) this.retryAt ??= performance.now() + this.backoff.nextMs();
    if ([...failures.values()].some(({ reason }) => reason === undefined)) throw new Overtaken();
    return new Set(Array.from(failures.values(), ({ owner }) => owner));
  }

  private stands({ reason, takenName }: Failure, retrying: boolean): boolean {
    if (reason === undefined || retrying) return false;
    return takenName === undefined || holderOf(takenName, this.ovsdb.view) !== undefined;
  }

  private explain(owner: Owner, names: readonly string[], outcome: false | TransactionFailed): Failure {
    for (const takenName of names) {
      const bridge = holderOf(takenName, this.ovsdb.view);
      if (bridge !== undefined) return { owner, takenName, reason: `the name ${takenName} is taken on ${bridge}` };
    }
    return { owner, reason: outcome ? outcome.message : "ovsdb-server keeps finding its rows changed" };
  }
}
