// Keeps iptables out of the guests' way, once the switch filters their packets.
import type { Context } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import { same } from "../../model/same.js";
import { orFailure } from "../../util/errors.js";
import { ProgramError } from "../../util/program.js";
import { readRulesets, removeSets, restore, type Ruleset } from "./iptables.js";
import { bypassScript, hasOldChains, removalScript, trackingScript, type Tracking } from "./rules.js";

/** iptables tells nobody of a change, such as the reload of a host firewall. */
const AUDIT_MS = 15_000;
const SETS_IN_USE_MS = 1000;

export class Keeper {
  /** As last read. */
  rulesets: readonly Ruleset[] | undefined;
  /** What iptables is known to have. Absent until the guests' packets pass it. */
  written: Tracking | undefined;
  /** Why the last attempt failed. */
  failure: string | undefined;
  /** Under the openvswitch driver the agent runs without the right to read iptables, and then leaves it alone. */
  unavailable = false;
  /** What a dry run would have done. */
  readonly notes = new Set<string>();
  private wanted: Tracking | undefined;
  private readWanted = false;
  private auditAt = 0;
  private readonly task: ServerTask;

  /** `keepChains` is true under the hybrid driver, to which the host can still be handed back. */
  constructor(
    private readonly context: Context,
    private readonly keepChains: boolean,
  ) {
    this.task = context.hostTask("update iptables", () => this.run());
  }

  get due(): boolean {
    return !this.unavailable && this.wanted !== undefined && (this.auditAt === 0 || this.written !== this.wanted);
  }

  /** Returns whether the first reading is over. */
  read(): boolean {
    if (!this.readWanted) this.task.wake();
    this.readWanted = true;
    return this.rulesets !== undefined || this.unavailable;
  }

  /** Call it only when the switch filters these ports. */
  want(tracking: Tracking): void {
    if (!same(this.wanted, tracking)) this.wanted = tracking;
    if (this.due) this.task.wake();
  }

  invalidate(): void {
    this.auditAt = 0;
  }

  private async run(): Promise<void> {
    const { log, wake } = this.context;
    const failure = await orFailure(this.step().then(() => undefined));
    if (failure instanceof ProgramError && failure.kind !== "failed" && !this.keepChains && !this.rulesets) {
      log.warn(`Guests here are plugged through Linux bridges, but holdfast cannot see iptables: ${failure.message}`);
      this.unavailable = true;
      wake();
      return;
    }
    if (failure?.message !== this.failure) wake();
    this.failure = failure?.message;
    if (!failure) return;
    this.auditAt = 0;
    throw failure;
  }

  private async step(): Promise<void> {
    const { machine, flowsInForce, wake } = this.context;
    if (this.unavailable) return;
    if (this.readWanted && !this.rulesets) {
      this.rulesets = await readRulesets(machine);
      wake();
    }
    const { wanted, due } = this;
    if (!wanted || !flowsInForce()) return;
    const changed = wanted !== this.written;
    if (performance.now() >= this.auditAt || (changed && !this.keepChains)) await this.audit(wanted);
    else if (changed) for (const { program } of this.rulesets ?? []) await this.write(program, trackingScript(wanted));
    this.written = wanted;
    if (due) wake();
    if (this.keepChains || wanted.size > 0 || this.auditAt < performance.now() + SETS_IN_USE_MS)
      this.task.wake(this.auditAt - performance.now());
  }

  private async audit(wanted: Tracking): Promise<void> {
    const { machine, revalidated, log, dryRun } = this.context;
    this.auditAt = performance.now() + AUDIT_MS;
    this.rulesets = await readRulesets(machine);
    const scripts = this.rulesets.flatMap(({ program, tables }) => {
      const script = this.keepChains ? bypassScript(tables, wanted) : removalScript(tables, wanted.size > 0);
      return script === "" ? [] : { program, script, hadChains: hasOldChains(tables) };
    });
    // Until then the datapath may still forward by the Python agent's flows, which leave the filtering to iptables.
    if (scripts.length > 0) await revalidated();
    for (const { program, script, hadChains } of scripts) {
      await this.write(program, script);
      const what = `the rules of ${program}`;
      if (dryRun)
        this.notes.add(`Once the switch has confirmed its flows, a start ${this.deed(hadChains)} in ${program}.`);
      else if (wanted === this.written)
        log.warn(`Repaired ${what}, which somebody else had changed`, { event: "repaired", what });
      else log.info(`The switch filters the guests, so holdfast ${this.deed(hadChains)} in ${program}`);
    }
    if (!this.keepChains && !dryRun && (await removeSets(machine)) && scripts.length > 0)
      this.auditAt = performance.now() + SETS_IN_USE_MS;
  }

  private deed(hadChains: boolean): string {
    if (!hadChains) return "updates its rules for the guests' Linux bridges";
    return `${this.keepChains ? "bypasses" : "removes"} the Python agent's chains`;
  }

  private async write(program: string, script: string): Promise<void> {
    if (!this.context.dryRun) await restore(this.context.machine, program, script);
  }
}
