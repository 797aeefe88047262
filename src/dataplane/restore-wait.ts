// Carries running conversations across a restart of ovs-vswitchd. A daemon that starts with `flow-restore-wait` set
// leaves the kernel's cached flows alone, but sets up no new one. So the wait ends as soon as the flows are back.
import type { SwitchChange, SwitchView } from "../model/switch.js";
import { SwitchError } from "../ovs/openflow/errors.js";
import { awaitsFlows } from "../ovs/openflow/vswitchd.js";
import {
  completeProtocols,
  END_WAIT,
  hasLeftovers,
  SET_WAIT,
  toFormerTypes,
  toServices,
  waitOwner,
} from "../pipeline/restore-rows.js";
import { pause } from "../util/backoff.js";
import { orFailure } from "../util/errors.js";
import type { Bridge } from "./bridge.js";
import type { Switch, SwitchContext } from "./switch.js";

const LOOK_AGAIN_MS = 100;
/** As long as the distributions' units give the daemon to start. */
const START_MS = 300_000;
const INSTALL_MS = 60_000;
/** For whoever else has set the key to restore the flows that holdfast does not have. */
const OTHERS_TURN_MS = 10_000;
const APPLIED_MS = 2000;

type Daemon = "forwarding" | "waiting" | "away";

export interface WaitEvents {
  /** `step` is due. */
  lookAtWait(afterMs?: number): void;
  /** The daemon waits no longer. */
  waitEnded(): void;
}

/** Undoes all that `RestoreWait` writes, for when no agent is going to. */
export async function abandonWait(
  ovsdb: Pick<Switch["ovsdb"], "apply" | "view">,
  { anybodys = false } = {},
): Promise<void> {
  const owner = ovsdb.view && waitOwner(ovsdb.view);
  if (owner === "holdfast" || (owner && anybodys)) {
    // The daemon must see the end of the wait before the rows' former types. It may not be running.
    await Promise.race([orFailure(ovsdb.apply([END_WAIT], { wait: true })), pause(APPLIED_MS)]);
    await ovsdb.apply([END_WAIT]);
  }
  if (ovsdb.view) await ovsdb.apply(toFormerTypes(ovsdb.view));
}

export class RestoreWait {
  /** This run's restarts of the daemon: those that had the flows back before the wait ended, and the others. */
  readonly restarts = { covered: 0, uncovered: 0 };
  /** As last seen. Nobody looks while the key is not set. */
  private daemon: Daemon = "forwarding";
  private since = 0;
  private holders = 0;
  /** Whether this wait was begun by somebody else. */
  private claimed = false;
  private stopped = false;

  constructor(
    private readonly context: SwitchContext,
    private readonly bridges: ReadonlyMap<string, Bridge>,
    private readonly integration: Bridge,
    private readonly events: WaitEvents,
  ) {
    integration.watch.on("up", () => {
      if (integration.swapped && !this.owner) this.restarts.uncovered++;
    });
  }

  get waiting(): boolean {
    return this.daemon === "waiting";
  }

  /** Whether the key is set, and stays so. */
  get held(): boolean {
    return this.holders > 0 && this.owner === "holdfast";
  }

  private get owner(): ReturnType<typeof waitOwner> {
    const { view } = this.context.sw.ovsdb;
    return view && waitOwner(view);
  }

  /** Whether the rows are as they are between restarts. */
  get atRest(): boolean {
    const { view } = this.context.sw.ovsdb;
    return !this.waiting && !this.owner && !(view && hasLeftovers(view));
  }

  /** Keeps the key set, for each restart that may come, until the signal is aborted. */
  hold(until: AbortSignal): void {
    if (until.aborted) return;
    this.holders++;
    this.events.lookAtWait();
    until.addEventListener("abort", () => {
      this.holders--;
      if (!this.waiting) this.since = performance.now();
      this.events.lookAtWait();
    });
  }

  /** Asks the daemon, unless it cannot be waiting. */
  async isWaiting(): Promise<boolean> {
    if (!this.owner && !this.waiting) return false;
    return (
      this.see(awaitsFlows(await this.context.sw.vswitchd.call("upcall/show")) ? "waiting" : "forwarding") === "waiting"
    );
  }

  /** Runs beside the reconcile pass, because a pass that holds or keeps failing must not keep the daemon waiting. */
  async step(): Promise<void> {
    const { state, view } = this.context.sw.ovsdb;
    if (!state.connected || !view) return;
    const owner = waitOwner(view);
    const hasFlows = this.integration.swapped;
    // A daemon that is starting answers only when ovs-ctl is about to remove the key, so this does not ask it.
    if (owner === "other" && hasFlows && (this.waiting || !this.integration.watch.connected)) {
      this.claimed = true;
      return this.write([SET_WAIT, ...toServices(view, this.bridges.keys())]);
    }
    const daemon = await this.look();
    // Each change of the key wakes this again.
    if (owner !== this.owner) return;
    const wanted = this.holders > 0 && hasFlows;
    if (daemon === "forwarding" || (daemon === "away" && !owner)) {
      const key = wanted === (owner === "holdfast") ? [] : [wanted ? SET_WAIT : END_WAIT];
      return this.write([...key, ...toFormerTypes(view)]);
    }
    this.events.lookAtWait(LOOK_AGAIN_MS);
    if (!owner) return;
    const services = toServices(view, this.bridges.keys());
    const failure = this.reasonToGiveUp(owner, wanted);
    const protocols = daemon === "waiting" && failure === undefined ? completeProtocols(view, this.bridges.keys()) : [];
    // Those bridges hang up, which must have been seen before they count as restored.
    if (protocols.length > 0) return this.write([...protocols, ...services], { wait: true });
    if (failure === undefined && !(daemon === "waiting" && (await this.isRestored(view)))) return this.write(services);
    await this.write([END_WAIT, ...services]);
    this.restarts[failure === undefined ? "covered" : "uncovered"]++;
    const { log } = this.context;
    if (failure === undefined) log.info("Removed flow-restore-wait: the flows are back");
    else log.warn(`Removed flow-restore-wait: ${failure}`);
  }

  /** For an agent that is ending. */
  async stop(): Promise<void> {
    const { ovsdb } = this.context.sw;
    this.stopped = true;
    if (ovsdb.state.connected && !this.atRest)
      await Promise.race([orFailure(abandonWait(ovsdb)), pause(2 * APPLIED_MS)]);
  }

  private async look(): Promise<Daemon> {
    if (this.atRest) return this.see("forwarding");
    const report = await orFailure(this.context.sw.vswitchd.call("upcall/show"));
    return this.see(report instanceof Error ? "away" : awaitsFlows(report) ? "waiting" : "forwarding");
  }

  private see(daemon: Daemon): Daemon {
    const before = this.daemon;
    this.daemon = daemon;
    if (daemon === before) return daemon;
    this.since = performance.now();
    if (daemon === "forwarding") this.claimed = false;
    if (before === "waiting") this.events.waitEnded();
    return daemon;
  }

  private reasonToGiveUp(owner: "holdfast" | "other", wanted: boolean): string | undefined {
    const elapsedMs = performance.now() - this.since;
    if (this.daemon === "away")
      return elapsedMs >= START_MS && !wanted && owner === "holdfast" ? "ovs-vswitchd has not started" : undefined;
    if (this.integration.swapped)
      return elapsedMs >= INSTALL_MS ? `the flows are not back after ${INSTALL_MS / 1000} s` : undefined;
    // The way to the server may lead through this switch.
    return owner === "holdfast" || elapsedMs >= OTHERS_TURN_MS ? "the agent has no flows to restore yet" : undefined;
  }

  private async isRestored(view: SwitchView): Promise<boolean> {
    if (this.claimed && performance.now() - this.since < OTHERS_TURN_MS) {
      // ovs-ctl restores the flows of other people's bridges too, each in one bundle.
      for (const { name, failMode } of view.bridges.values()) {
        if (this.bridges.has(name) || failMode !== "secure") continue;
        const counts = await orFailure(this.context.sw.ofctl.countByCookie(name));
        if (counts instanceof Error || counts.size === 0) return false;
      }
    }
    return [...this.bridges.values()].every(({ name, known }) => known || !view.bridges.has(name));
  }

  private async write(changes: readonly SwitchChange[], { wait = false } = {}): Promise<void> {
    if (this.stopped || changes.length === 0) return;
    if (!(await this.context.sw.ovsdb.apply(changes, { wait })))
      throw new SwitchError("a bridge or its Controller row has gone");
  }
}
