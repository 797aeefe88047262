// All that is said on one session: probe, listen, report, and then keep an eye on the server.
import type { Settings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import { CallTimeout, LinkLost, type Message, type Session, type Subscription } from "../messaging/session.js";
import { pause } from "../util/backoff.js";
import { createApi, type NeutronApi } from "./api.js";
import { Calls } from "./calls.js";
import { awaitServer, probe, SILENT } from "./probe.js";
import { type AgentState, buildReport, reportState } from "./report.js";
import { isRpcFailure, orFailure, PLUGIN_TOPIC, type Send } from "./rpc.js";
import { VersionCheck } from "./version-check.js";
import { BRIDGING_SLACK_MS, type ObjectType, VERSION_CACHE_MS } from "./versions.js";

export interface Speaker {
  readonly types: readonly ObjectType[];
  readonly subscriptions: readonly Subscription[];
  readonly agentState: () => AgentState | undefined;
  readonly isStarting: () => boolean;
  readonly onMessage: (message: Message) => void;
  readonly onWaiting: (reason?: string) => void;
  readonly onReady: () => void;
}

const TICK_MS = 1000;
/** Seconds without any reply, while calls are waiting, until we probe and until the server counts as gone. */
const PROBE_AFTER = 2;
const GONE_AFTER = 6;
/** Seconds between probes when there are no heartbeats to show that the server has gone. */
const IDLE_PROBE = 30;
/** Asking whether the server has restarted costs it a report, and it may just be busy. */
const ASK_RESTART_EVERY_MS = 30_000;

export class Conversation {
  private readonly calls: Calls;
  private readonly versions: VersionCheck;
  private readonly api: NeutronApi;
  /** A spell of work. It is aborted, with the reason, when the server stops answering. */
  private spell = new AbortController();
  private versionWait?: AbortController;
  /** The later versions will still be heard when the server's caches have taken in a report that is made now. */
  private bridged = true;
  private askRestartAfter = 0;

  constructor(
    private readonly session: Session,
    private readonly settings: Settings,
    private readonly log: Log,
    private readonly speaker: Speaker,
  ) {
    this.calls = new Calls(session);
    this.versions = new VersionCheck(speaker.types);
    this.api = createApi(settings.host, this.send);
  }

  readonly send: Send = async (request, options) => {
    const reply = await this.calls.send(request, options);
    this.versions.observe(request, reply);
    return reply;
  };

  /** Resolves, to the reason, once the session is of no more use or `stop` is aborted. */
  async hold(stop: AbortSignal): Promise<Error> {
    const over = new AbortController();
    const onStop = (): void => over.abort(new LinkLost("the agent is stopping"));
    const ended = new Promise<Error>((resolve) => {
      over.signal.addEventListener("abort", () => {
        this.spell.abort();
        this.versionWait?.abort();
        resolve(over.signal.reason as Error);
      });
    });
    stop.addEventListener("abort", onStop);
    if (stop.aborted) onStop();
    void this.session.lost.then((error) => over.abort(error));
    void orFailure(this.talk(over.signal)).then((failure) => over.abort(failure));
    const reason = await ended;
    stop.removeEventListener("abort", onStop);
    return reason;
  }

  private async talk(over: AbortSignal): Promise<void> {
    const isOver = (): boolean => over.aborted;
    const wait = (reason?: string): void => {
      if (!isOver()) this.speaker.onWaiting(reason);
    };
    wait();
    await awaitServer(this.api.call, over, wait);
    if (isOver()) return;
    await this.session.listen(this.speaker.subscriptions, this.speaker.onMessage, PLUGIN_TOPIC);
    void pause(BRIDGING_SLACK_MS, over).then(() => (this.bridged = false));
    while (!isOver()) {
      const spell = (this.spell = new AbortController());
      void this.calls.writeOff(over);
      void this.watch(spell);
      void this.heartbeat(spell);
      await new Promise((resolve) => spell.signal.addEventListener("abort", resolve));
      this.versionWait?.abort();
      if (isOver()) return;
      wait(String(spell.signal.reason));
      // A server that answers probes and fails all else must not be asked in a tight loop.
      if (spell.signal.reason !== SILENT) await pause(TICK_MS, over);
      await awaitServer(this.api.call, over, wait);
    }
  }

  /** Ends the spell when calls are waiting and nothing has been answered for some seconds, not even a probe. */
  private async watch(spell: AbortController): Promise<void> {
    let replies = this.calls.replies;
    let unanswered = 0;
    let idle = 0;
    for (;;) {
      await pause(TICK_MS, spell.signal);
      if (spell.signal.aborted) return;
      const heard = replies !== this.calls.replies;
      replies = this.calls.replies;
      idle = heard ? 0 : idle + 1;
      unanswered = heard || !this.calls.waiting ? 0 : unanswered + 1;
      if (unanswered >= GONE_AFTER) spell.abort(SILENT);
      else if (unanswered === PROBE_AFTER || idle === IDLE_PROBE + PROBE_AFTER) {
        void this.inquire(spell);
      }
    }
  }

  /**
   * A server that restarts quickly answers the probe late, and never the calls that it died with. It gives itself away
   * by dropping a report that is dated before the silence.
   */
  private async inquire(spell: AbortController): Promise<void> {
    const [asked, stillWaiting] = [Date.now(), this.calls.stillWaiting()];
    const reason = await probe(this.api.call, GONE_AFTER * TICK_MS);
    if (reason !== undefined && reason !== SILENT) spell.abort(reason);
    if (reason !== undefined || Date.now() - asked < TICK_MS / 4 || !stillWaiting()) return;
    const state = this.speaker.agentState();
    if (state === undefined || spell.signal.aborted || asked < this.askRestartAfter) return;
    this.askRestartAfter = asked + ASK_RESTART_EVERY_MS;
    const report = buildReport(this.settings, state, { starting: false, at: asked - (PROBE_AFTER + 1) * TICK_MS });
    const status = await orFailure(this.api.call(reportState, report));
    if (status === null) spell.abort("neutron-server has restarted");
    else if (status === "new" || status === "revived") spell.abort("neutron-server had lost track of this agent");
  }

  /** The first report makes the link ready: l2population needs our tunnel address before it hears of any port. */
  private async heartbeat(spell: AbortController): Promise<void> {
    const intervalMs = this.settings.reportIntervalSeconds * 1000;
    const isOver = (): boolean => spell.signal.aborted;
    let ready = false;
    let withVersions = true;

    const report = async (state: AgentState): Promise<void> => {
      const types = withVersions ? this.speaker.types : undefined;
      const args = buildReport(this.settings, state, { starting: this.speaker.isStarting(), types });
      const status = await orFailure(this.api.call(reportState, args));
      if (isOver()) return;
      if (status === null) {
        spell.abort("neutron-server drops our reports as older than itself: check this host's clock");
      } else if (isRpcFailure(status)) {
        spell.abort(status instanceof CallTimeout ? SILENT : `report_state failed: ${status.message}`);
      } else if (status === "new" && types === undefined) {
        // Somebody has deleted the agent's row, and our versions with it.
        [ready, withVersions] = [false, true];
        await report(state);
      } else if (!ready || status === "revived") {
        if (ready) this.log.warn("neutron-server had taken this agent for dead");
        void this.checkVersions(this.bridged);
        [ready, withVersions] = [true, false];
        this.speaker.onReady();
      }
    };

    while (!isOver()) {
      const state = this.speaker.agentState();
      if (state === undefined) {
        if (!(ready as boolean)) this.speaker.onWaiting("Open vSwitch does not answer, so no report is sent");
        await pause(TICK_MS / 4, spell.signal);
      } else {
        // Not awaited: a slow reply must not make the next heartbeat late.
        void report(state);
        if (intervalMs === 0) return;
        await pause(intervalMs, spell.signal);
      }
    }
  }

  private async checkVersions(heardLater: boolean): Promise<void> {
    this.versionWait?.abort();
    const { signal } = (this.versionWait = new AbortController());
    const isOver = (): boolean => signal.aborted;
    await pause(VERSION_CACHE_MS, signal);
    if (isOver() || !(await this.versions.mayHaveMissedPushes(this.api, heardLater)) || isOver()) return;
    this.log.info("neutron-server took a minute to publish our object versions, so pushes may have been missed");
    this.speaker.onReady();
  }
}
