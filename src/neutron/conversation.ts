// One session with the server: probe it, subscribe, send `report_state`, and then watch that it keeps answering.
import { once } from "node:events";
import type { Settings } from "../config/settings.js";
import type { Log } from "../util/log.js";
import { CallTimeout, LinkLost, type Message, type Session, type Subscription } from "../messaging/session.js";
import { pause } from "../util/backoff.js";
import { orFailure, Retryable } from "../util/errors.js";
import { NeutronApi } from "./api.js";
import { Calls } from "./calls.js";
import { awaitServer, probe, PROBE_EVERY_MS, SILENT, refuseOldServer } from "./probe.js";
import type { ReportClock } from "./report-clock.js";
import { type AgentState, buildReport, reportState } from "./report.js";
import { PLUGIN_TOPIC, type Send } from "./rpc.js";
import { VersionCheck } from "./version-check.js";
import { BRIDGING_SLACK_MS, type ObjectType, VERSION_CACHE_MS } from "./versions.js";

export interface ConversationHooks {
  readonly types: readonly ObjectType[];
  readonly subscriptions: readonly Subscription[];
  readonly clock: ReportClock;
  /** Aborted once the agent has read the switch, and found no reason not to run. */
  readonly started: AbortSignal;
  readonly agentState: () => AgentState | undefined;
  readonly isStarting: () => boolean;
  readonly onMessage: (message: Message) => void;
  readonly onTooLarge: () => void;
  readonly onWaiting: (reason?: string) => void;
  /** `missed`: pushes may have been. A server that was only slow has sent them all. */
  readonly onReady: (missed: boolean) => void;
}

const TICK_MS = 1000;
/** Seconds from a probe, without any reply, until the server counts as gone. */
const GONE_AFTER = 4;
const RAREST_PROBE_MS = 15_000;
/** One may be stuck behind a long call. More would only pile up. */
const HEARTBEATS_OUT = 2;
/** Seconds between probes when there are no heartbeats to show that the server has gone. */
const IDLE_PROBE = 32;
/** Asking whether the server has restarted costs it a report, and it may just be busy. */
const ASK_RESTART_EVERY_MS = 30_000;
/** How far this host's clock may be ahead of the server's. */
const CLOCK_SKEW_MS = 60_000;

/** The longer the server has been at a call, the less often it is asked whether it is there. */
function probeEveryMs(waitedMs = 0): number {
  return Math.min(Math.max(waitedMs / 4, PROBE_EVERY_MS), RAREST_PROBE_MS);
}

export class Conversation {
  hasListened = false;
  private readonly calls: Calls;
  private readonly versions: VersionCheck;
  private readonly api: NeutronApi;
  /** Lasts while the server answers. It is aborted, with the reason, when the server stops answering. */
  private period = new AbortController();
  private readonly over = new AbortController();
  /** The server has taken a report since it began to answer. */
  private ready = false;
  /** Pushes may have been missed since everything was last pulled. */
  private missed = true;
  private versionWait?: AbortController;
  /** The later versions will still be heard when the server's caches have taken in a report that is made now. */
  private bridged = true;
  private askRestartAfter = 0;

  constructor(
    private readonly session: Session,
    private readonly settings: Settings,
    private readonly log: Log,
    private readonly hooks: ConversationHooks,
  ) {
    this.calls = new Calls(session, settings.messaging);
    this.versions = new VersionCheck(hooks.types);
    this.api = new NeutronApi(settings.host, this.send);
  }

  readonly send: Send = async (request, options) => {
    const reply = await this.calls.send(request, options);
    this.versions.observe(request, reply);
    return reply;
  };

  /** Resolves, to the reason, once the session is of no more use or `stop` is aborted. */
  async hold(stop: AbortSignal): Promise<Error> {
    const { over } = this;
    const onStop = (): void => over.abort(new LinkLost("the agent is stopping"));
    const ended = once(over.signal, "abort");
    over.signal.addEventListener("abort", () => {
      this.period.abort();
      this.versionWait?.abort();
    });
    stop.addEventListener("abort", onStop);
    if (stop.aborted) onStop();
    void this.session.lost.then((error) => over.abort(error));
    void orFailure(this.talk(over.signal)).then((failure) => over.abort(failure));
    await ended;
    stop.removeEventListener("abort", onStop);
    return over.signal.reason as Error;
  }

  /** Has everything pulled again, now or as soon as the link is ready. */
  invalidate(): void {
    if (this.ready) this.hooks.onReady(true);
    else this.missed = true;
  }

  private async talk(over: AbortSignal): Promise<void> {
    const isOver = (): boolean => over.aborted;
    const wait = (reason?: string): void => {
      this.ready = false;
      if (!isOver()) this.hooks.onWaiting(reason);
    };
    const serverAnswers = (): Promise<void> =>
      awaitServer(this.api.call, over, wait, () => probeEveryMs(this.calls.waits[0]));
    wait();
    await serverAnswers();
    if (!isOver()) await refuseOldServer(this.api.call);
    const { started } = this.hooks;
    if (!started.aborted && !isOver()) await Promise.race([once(started, "abort"), once(over, "abort")]);
    if (isOver()) return;
    await this.session.listen(this.hooks.subscriptions, this.hooks.onMessage, PLUGIN_TOPIC, this.hooks.onTooLarge);
    this.hasListened = true;
    void pause(BRIDGING_SLACK_MS, over).then(() => (this.bridged = false));
    while (!isOver()) {
      const period = (this.period = new AbortController());
      void this.watch(period);
      void this.heartbeat(period);
      await once(period.signal, "abort");
      if (isOver()) return;
      wait(String(period.signal.reason));
      if (period.signal.reason !== SILENT) {
        this.missed = true;
        // A server that answers probes and fails all else must not be asked in a tight loop.
        await pause(TICK_MS, over);
      }
      await serverAnswers();
    }
  }

  /** Counts the server as gone when calls wait and nothing, not even two probes, is answered for some seconds. */
  private async watch(period: AbortController): Promise<void> {
    let replies = this.calls.replies;
    let unanswered = 0;
    let idle = 0;
    let probeAt = 0;
    for (;;) {
      await pause(TICK_MS, period.signal);
      if (period.signal.aborted) return;
      const heard = replies !== this.calls.replies;
      replies = this.calls.replies;
      idle = heard ? 0 : idle + 1;
      unanswered = heard || !this.calls.waiting ? 0 : unanswered + 1;
      if (unanswered <= 1) probeAt = Math.round(probeEveryMs(this.calls.waits.at(-1)) / TICK_MS);
      if (unanswered >= probeAt + GONE_AFTER) period.abort(SILENT);
      // The broker deals probes out in turn, so the second misses a worker that is busy with one long call.
      else if (unanswered === probeAt || unanswered === probeAt + GONE_AFTER / 2 || idle === IDLE_PROBE) {
        void this.inquire(period);
      }
    }
  }

  /** A server that restarts quickly answers the probe late, and never the calls that it died with. */
  private async inquire(period: AbortController): Promise<void> {
    const [asked, stillWaiting] = [performance.now(), this.calls.stillWaiting()];
    const reason = await probe(this.api.call, (GONE_AFTER + 2) * TICK_MS);
    if (reason !== undefined && reason !== SILENT) period.abort(reason);
    if (reason !== undefined || performance.now() - asked < TICK_MS / 4 || !stillWaiting()) return;
    const state = this.hooks.agentState();
    if (state === undefined || period.signal.aborted || asked < this.askRestartAfter) return;
    this.askRestartAfter = asked + ASK_RESTART_EVERY_MS;
    await this.report(period, state, { backdated: true });
  }

  /** The first report makes the link ready: l2population needs our tunnel address before it hears of any port. */
  private async heartbeat(period: AbortController): Promise<void> {
    const intervalMs = this.settings.reportIntervalSeconds * 1000;
    let out = 0;
    while (!period.signal.aborted) {
      const state = this.hooks.agentState();
      if (state === undefined && !this.ready)
        this.hooks.onWaiting("Open vSwitch does not answer, so no report is sent");
      if (state === undefined || out === HEARTBEATS_OUT) {
        await pause(TICK_MS / 4, period.signal);
        continue;
      }
      out++;
      // Not awaited: a slow reply must not make the next heartbeat late.
      void this.report(period, state, { backdated: !this.ready }).then(() => out--);
      if (intervalMs === 0) return;
      await pause(intervalMs, period.signal);
    }
  }

  /** A server that has restarted ignores a report with an old timestamp, so a `backdated` one detects a restart. */
  private async report(period: AbortController, state: AgentState, { backdated = false } = {}): Promise<void> {
    const { clock } = this.hooks;
    const { earliest } = clock;
    const types = this.missed ? this.hooks.types : undefined;
    const at = backdated && earliest !== undefined ? earliest : clock.now();
    const starting = at !== earliest && this.hooks.isStarting();
    const args = buildReport(this.settings, state, { starting, types, at });
    const status = await orFailure(this.api.call(reportState, args));
    if (status === "new" || status === "revived") this.missed = true;
    if (period.signal.aborted) return;
    if (status instanceof Retryable) {
      period.abort(status instanceof CallTimeout ? SILENT : `report_state failed: ${status.message}`);
    } else if (status === null) {
      if (this.dropped(period, state, at, earliest)) await this.report(period, state);
    } else {
      clock.accepted(at);
      if (status === "revived" && this.ready) this.log.warn("neutron-server had marked this agent as dead");
      // Somebody has deleted the agent's row, and our versions with it.
      if (status === "new" && types === undefined) await this.report(period, state);
      else this.taken();
    }
  }

  /** Finds out why a report was dropped. Returns whether to send another at once. */
  private dropped(period: AbortController, state: AgentState, at: number, earliest: number | undefined): boolean {
    const { clock } = this.hooks;
    if (at !== earliest && clock.undoStep()) {
      const seconds = Math.round(clock.aheadMs / 1000);
      this.log.warn(
        `This host's clock has stepped back, and neutron-server ignores state reports dated before its own start. They are now dated ${seconds} s ahead`,
      );
      return true;
    }
    if (earliest === undefined) {
      clock.lead();
      period.abort(
        "neutron-server ignores state reports dated before its own start, so ours are now dated ahead: check this host's clock",
      );
      return false;
    }
    // If `earliest` has changed, another report has already detected this restart.
    if (clock.earliest !== earliest) return false;
    clock.earliest = undefined;
    this.missed = true;
    void this.calls.writeOff(this.over.signal, (ageMs) => this.startedWithin(ageMs, state, earliest));
    if (this.ready) period.abort("neutron-server has restarted");
    return !this.ready;
  }

  /** It is known to have started after `earliest`, but that restart may be weeks old. */
  private async startedWithin(ms: number, state: AgentState, earliest: number): Promise<boolean> {
    const at = this.hooks.clock.now() - ms - CLOCK_SKEW_MS;
    if (at <= earliest) return true;
    const report = buildReport(this.settings, state, { starting: false, at });
    return (await orFailure(this.api.call(reportState, report))) === null;
  }

  private taken(): void {
    const { ready, missed } = this;
    [this.ready, this.missed] = [true, false];
    if (missed) void this.checkVersions(this.bridged);
    if (missed || !ready) this.hooks.onReady(missed);
  }

  private async checkVersions(heardLater: boolean): Promise<void> {
    this.versionWait?.abort();
    const { signal } = (this.versionWait = new AbortController());
    const isOver = (): boolean => signal.aborted;
    await pause(VERSION_CACHE_MS, signal);
    if (isOver() || !(await this.versions.mayHaveMissedPushes(this.api, heardLater)) || isOver()) return;
    this.log.info("neutron-server took a minute to publish our object versions, so pushes may have been missed");
    this.invalidate();
  }
}
