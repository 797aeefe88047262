// The agent's standing connection to neutron-server. It never gives up, and says why it is not ready.
import { EventEmitter } from "node:events";
import type { Settings } from "../config/settings.js";
import type { Log } from "../util/log.js";
import { LinkLost, type Message, openSession, type Session, type Subscription } from "../messaging/session.js";
import { Backoff, pause } from "../util/backoff.js";
import { NeutronApi, type NeutronReader } from "./api.js";
import { Conversation } from "./conversation.js";
import { messageOf, orFailure, Retryable } from "../util/errors.js";
import { decodePush, type Push } from "./decode/push.js";
import { ServerTooOld } from "./probe.js";
import { ReportClock } from "./report-clock.js";
import type { AgentState } from "./report.js";
import { NOTIFIER } from "./rpc.js";
import { pushSubscriptions, type ObjectType, Objects } from "./versions.js";
import { same } from "../model/same.js";

export interface LinkState {
  readonly kind: "connecting" | "probing" | "ready";
  readonly reason?: string;
  readonly broker?: string;
}

export interface LinkEvents {
  state: [LinkState];
  /** Pushes may have been missed, so pull again. After a server that was only slow, there is just a `state`. */
  ready: [];
  /** The link goes on trying, and reports nothing. */
  refused: [ServerTooOld];
  push: [Push];
}

/** neutron-server as the agent uses it. */
export interface Server extends EventEmitter<LinkEvents> {
  readonly state: LinkState;
  readonly reader: NeutronReader;
  /** Absent in a dry run, which must change nothing on the server. */
  readonly api?: NeutronApi;
  /** Call this and `subscribeToObjects` before `connect`. */
  subscribe(subscription: Subscription, handle: (message: Message) => void): void;
  /** Objects of this type then arrive as `push` events. */
  subscribeToObjects(type: ObjectType): void;
  /** Reaches the broker and probes the server. Nothing is heard or reported before `start`. */
  connect(): void;
  start(): void;
  stop(): Promise<void>;
  /** The host is wired, so reports no longer say that the agent is starting. */
  synced(): void;
  /** Resolves once each message that the server has sent to this host on the topic has been handled. */
  flush(topic: string): Promise<void>;
}

/** The server pushes most types one object at a time. Each may cost as much as the host has rules. */
const MOST_OBJECTS = 100;
const PULL_FOR_SKIPPED_MS = 60_000;

export class ServerLink extends EventEmitter<LinkEvents> implements Server {
  /** Its calls fail at once while there is no session. */
  readonly api: NeutronApi;
  readonly reader: NeutronReader;
  state: LinkState = { kind: "connecting" };

  private readonly types: ObjectType[] = [];
  private readonly routes = new Map<string, { subscription: Subscription; handle: (message: Message) => void }>();
  private readonly clock = new ReportClock();
  private readonly started = new AbortController();
  private readonly stopping = new AbortController();
  private readonly backoff = new Backoff(250, 2000);
  /** What has been logged since the link was last ready. */
  private readonly logged = new Set<string>();
  private current?: { session: Session; conversation: Conversation };
  private running?: Promise<void>;
  private closed?: Promise<void>;
  private starting = true;
  private turn = 0;
  /** From a connection until its session has listened. */
  private settingUp = false;
  /** How many messages have been skipped since everything was last pulled for that reason. */
  private skipped = 0;
  private pullingForSkipped = false;

  constructor(
    private readonly settings: Settings,
    private readonly log: Log,
    /** Undefined while the switch is dead. */
    private readonly agentState: () => AgentState | undefined,
    private readonly open: typeof openSession = openSession,
  ) {
    super();
    this.api = this.reader = new NeutronApi(
      settings.host,
      (request, options) => this.current?.conversation.send(request, options) ?? this.noSession(),
    );
    for (const type of [Objects.Port, Objects.Network]) this.subscribeToObjects(type);
  }

  subscribe(subscription: Subscription, handle: (message: Message) => void): void {
    if (this.running) throw new Error("subscribe before the link is started");
    this.routes.set(subscription.topic, { subscription, handle });
  }

  subscribeToObjects(type: ObjectType): void {
    if (!this.types.includes(type)) this.types.push(type);
    for (const subscription of pushSubscriptions(type)) {
      this.subscribe(subscription, (message) => this.onPush(type, message));
    }
  }

  connect(): void {
    this.running ??= this.run();
  }

  start(): void {
    this.connect();
    this.started.abort();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.running;
    await this.closed;
  }

  synced(): void {
    this.starting = false;
  }

  flush(topic: string): Promise<void> {
    return this.current?.session.echo(topic, this.settings.host) ?? this.noSession();
  }

  private get stopped(): boolean {
    return this.stopping.signal.aborted;
  }

  private noSession(): Promise<never> {
    return Promise.reject(new LinkLost("not connected to the broker"));
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping;
    while (!this.stopped) {
      const onConnected = (): void => void (this.settingUp = true);
      const options = { signal, turn: this.turn, lastSetUpFailed: this.settingUp, onConnected };
      const failure = await orFailure(this.open(this.settings.messaging, this.log, options)).then(
        (session) => (session instanceof Retryable ? session : this.use(session)),
        (error: unknown) => {
          if (!signal.aborted) throw error;
        },
      );
      if (signal.aborted) return;
      if (failure instanceof ServerTooOld) this.emit("refused", failure);
      this.setState({ kind: "connecting", reason: failure?.message });
      await pause(this.backoff.nextMs(), signal);
    }
  }

  /** Resolves to the reason why the session ended. */
  private async use(session: Session): Promise<Error> {
    const { broker } = session;
    const conversation = new Conversation(session, this.settings, this.log, {
      types: this.types,
      subscriptions: [
        ...Array.from(this.routes.values(), (route) => route.subscription),
        // Health checks call the Python agent here, with or without tunnels.
        { topic: `${NOTIFIER}-tunnel-update`, host: this.settings.host, hostOnly: true },
      ],
      clock: this.clock,
      started: this.started.signal,
      agentState: this.agentState,
      isStarting: () => this.starting,
      onMessage: (message) => this.onMessage(message),
      onTooLarge: () => void this.pullForSkipped(),
      onWaiting: (reason) => this.setState({ kind: "probing", reason, broker }),
      onReady: (missed) => {
        this.backoff.reset();
        this.setState({ kind: "ready", broker });
        if (missed) this.emit("ready");
      },
    });
    this.current = { session, conversation };
    try {
      return await conversation.hold(this.stopping.signal);
    } finally {
      this.current = undefined;
      if (conversation.hasListened) this.turn++;
      this.settingUp = !conversation.hasListened;
      // Closing a dead session can take a while, and must not delay the next.
      this.closed = session.close();
    }
  }

  private setState(state: LinkState): void {
    if (same(state, this.state)) return;
    const { reason, broker } = state;
    this.state = state;
    if (state.kind === "ready") {
      this.logged.clear();
      this.log.info(`neutron-server answers through the broker at ${broker ?? "?"}`, {
        event: "server",
        answers: true,
      });
    } else if (reason !== undefined && !this.logged.has(reason)) {
      if (this.logged.size >= 100) this.logged.clear();
      this.logged.add(reason);
      this.log.warn(`waiting for the server: ${reason}`, { event: "server", answers: false, reason });
    }
    this.emit("state", state);
  }

  private onMessage(message: Message): void {
    try {
      this.routes.get(message.topic)?.handle(message);
    } catch (error) {
      this.skip(message, messageOf(error));
    }
  }

  private skip({ topic }: Message, reason: string): void {
    this.log.warn(`skipped a message on ${topic}, and will pull everything instead: ${reason}`);
    void this.pullForSkipped();
  }

  /** Pulls everything, for a message that may have been news. Many such messages must not swamp the server. */
  private async pullForSkipped(): Promise<void> {
    this.skipped++;
    if (this.pullingForSkipped) return;
    this.pullingForSkipped = true;
    while (this.skipped > 0 && !this.stopped) {
      this.skipped = 0;
      this.current?.conversation.invalidate();
      await pause(PULL_FOR_SKIPPED_MS, this.stopping.signal);
    }
    this.pullingForSkipped = false;
  }

  private onPush(type: ObjectType, message: Message): void {
    const push = decodePush(type.name, message.args);
    if (push.kind !== "found") this.log.warn(`ignored a message on ${message.topic}: ${push.reason}`);
    else if (push.value.objects.length > (type.mostPerPush ?? MOST_OBJECTS)) {
      this.skip(message, "it has too many objects");
    } else this.emit("push", push.value);
  }
}
