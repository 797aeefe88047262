// Every write to OVSDB goes through here. A write that is refused quarantines its own owner, and the others go ahead.
import { type RowChange, type SwitchView, findPortRow } from "../model/switch.js";
import { Key } from "../model/vif.js";
import { TransactionFailed } from "../ovs/ovsdb/client.js";
import type { Write } from "../pipeline/contribution.js";
import { Backoff } from "../util/backoff.js";
import type { Switch } from "./switch.js";

/** The rows changed under a write, which was therefore not made. The pass begins again. */
export class TransactionConflict extends Error {}

interface Failure {
  readonly owner: string;
  /** Absent while the failure may have been a race. */
  readonly reason?: string;
  /** The write is tried again as soon as this name is free. */
  readonly takenName?: string;
}

function changesOf(writes: readonly Write[]): RowChange[] {
  return writes.flatMap(({ changes }) => changes.filter((change) => change !== undefined));
}

/** Identifies a write from one try to the next, so it leaves out the time stamp in a port's mark. */
function textOf(write: Write): string {
  return JSON.stringify([write.owner, write.changes], (key, value: unknown) =>
    key === Key.installedAt ? undefined : value instanceof Map ? [...value] : value,
  );
}

export class RowWriter {
  /** By step of the pass, and then by the text of the write. */
  private readonly failures = new Map<string, Map<string, Failure>>();
  private readonly retrying = new Set<string>();
  private readonly backoff = new Backoff(2000, 30_000);
  private retryAt: number | undefined;

  constructor(
    private readonly ovsdb: Pick<Switch["ovsdb"], "apply" | "view">,
    private readonly repaired: (what: string) => void,
  ) {}

  get view(): SwitchView {
    const { view } = this.ovsdb;
    if (view === undefined) throw new Error("OVSDB has not been read yet");
    return view;
  }

  /** The owners whose writes are refused, and why. */
  get quarantined(): Map<string, string> {
    const all = [...this.failures.values()].flatMap((step) => [...step.values()]);
    return new Map(all.flatMap(({ owner, reason }) => (reason === undefined ? [] : [[owner, reason]])));
  }

  get retryDue(): boolean {
    return this.retryAt !== undefined && performance.now() >= this.retryAt;
  }

  /** Makes the next pass try each refused write again. Its owner stays quarantined until that succeeds. */
  retry(): void {
    this.retryAt = undefined;
    for (const step of this.failures.keys()) this.retrying.add(step);
  }

  /**
   * `step` names the caller, who passes all of its writes that are due. With `wait`, this returns only once
   * ovs-vswitchd has applied them. It resolves to the owners whose writes are refused.
   */
  async write(step: string, writes: readonly Write[], { wait = false } = {}): Promise<ReadonlySet<string>> {
    const before = this.failures.get(step);
    const retrying = this.retrying.delete(step);
    const failures = new Map<string, Failure>();
    const repairs = new Set<string | undefined>();
    const due = writes.filter((write) => {
      if (write.changes.every((change) => change === undefined)) return false;
      const known = before?.get(textOf(write));
      if (known === undefined || !this.stands(known, retrying)) return true;
      failures.set(textOf(write), known);
      return false;
    });

    // A transaction that fails is halved, until each write at fault is alone.
    const attempt = async (some: readonly Write[]): Promise<void> => {
      const outcome = await this.ovsdb.apply(changesOf(some), { wait }).catch((error: unknown) => {
        if (error instanceof TransactionFailed) return error;
        throw error;
      });
      if (outcome === true) for (const write of some) repairs.add(write.repairs);
      else if (some.length > 1) {
        await attempt(some.slice(0, some.length >> 1));
        await attempt(some.slice(some.length >> 1));
      } else {
        const [write] = some as [Write];
        // A race changes what the next pass asks for. So a write that fails twice has not lost a race.
        failures.set(textOf(write), before?.has(textOf(write)) ? this.explain(write, outcome) : { owner: write.owner });
      }
    };
    if (due.length > 0) await attempt(due);

    for (const what of repairs) if (what !== undefined) this.repaired(what);
    if (failures.size > 0) this.failures.set(step, failures);
    else this.failures.delete(step);
    if (this.failures.size === 0) this.backoff.reset();
    if (failures.size > 0) this.retryAt ??= performance.now() + this.backoff.nextMs();
    if ([...failures.values()].some(({ reason }) => reason === undefined)) throw new TransactionConflict();
    return new Set(Array.from(failures.values(), ({ owner }) => owner));
  }

  private stands({ reason, takenName }: Failure, retrying: boolean): boolean {
    if (reason === undefined || retrying) return false;
    return takenName === undefined || findPortRow(this.view.bridges, takenName) !== undefined;
  }

  private explain(write: Write, outcome: false | TransactionFailed): Failure {
    const { owner } = write;
    for (const takenName of changesOf([write]).flatMap((change) => ("name" in change ? change.name : []))) {
      const bridge = findPortRow(this.view.bridges, takenName)?.bridge.name;
      if (bridge !== undefined) return { owner, takenName, reason: `the name ${takenName} is taken on ${bridge}` };
    }
    return {
      owner,
      reason: outcome ? outcome.message : "ovsdb-server keeps refusing the write, because its rows have changed",
    };
  }
}
