import { EventEmitter } from "node:events";
import type { Log } from "../../util/log.js";
import type { Channel } from "./channel.js";
import { SwitchError } from "./errors.js";
import { BARRIER, INTERNAL_TABLE, countRequest, flushZoneRequest, monitorRequest } from "./messages.js";
import { readCount, readFlowEvents, readPause, type FlowEvent, type Message } from "./messages.js";
import { Redial } from "./redial.js";

export interface WatchEvents {
  /** Each change from now on is reported. Anything may have happened before. */
  up: [];
  down: [reason: string];
  flow: [event: FlowEvent];
}

const RETRY_MS = 50;
/** ovs-vswitchd answers nothing while it adds a few thousand ports. */
const TIMEOUT_MS = 20_000;

/**
 * Reports every change to a bridge's flows, by anybody, and whether the bridge is there at all.
 *
 * | What is done                                                      | Events                                   |
 * |-------------------------------------------------------------------|------------------------------------------|
 * | `add`: new, over an identical flow, or with other cookie, actions | one `added`, with the new cookie         |
 * | `modify` that changes something                                   | one `modified` for each flow             |
 * | `delete`, `delete_strict`, expiry                                 | one `deleted` for each flow, if any      |
 * | A bundle that is refused                                          | none                                     |
 * | A flush, by a change of `fail_mode` or of the controllers         | one `deleted` for each flow              |
 * | Deleting the bridge                                               | the same, and then `down`                |
 * | `learn`: new, changed, refreshed                                  | one `added`, some `modified`, none       |
 *
 * So a flow that is overwritten under another cookie goes without any event that bears its own. `count` shows it.
 *
 * With 128 KiB of events unread, the switch pauses the monitor, but never within a bundle. On resuming, it reports the
 * net effect of what was done meanwhile, and nothing of a flow that was overwritten and then deleted. Events are exact
 * for a writer who calls `barrier` between bundles.
 */
export class FlowWatch extends EventEmitter<WatchEvents> {
  connected = false;
  private readonly redial: Redial;
  /** Present while the monitor is paused: those who wait for the end of that. */
  private paused: (() => void)[] | undefined;

  constructor(
    runDirectory: string,
    private readonly bridge: string,
    private readonly log: Log,
    timeoutMs = TIMEOUT_MS,
  ) {
    super();
    this.redial = new Redial(runDirectory, bridge, {
      timeoutMs,
      retryMs: RETRY_MS,
      onOpen: (channel) => channel.request(monitorRequest("changes"), () => this.opened()),
      onMessage: (message) => this.take(message),
      onClose: (reason) => this.closed(reason),
    });
  }

  start(): void {
    this.redial.start();
  }

  /** Rejects whatever is pending, and emits nothing more. */
  stop(): void {
    this.redial.stop();
  }

  /** Resolves once the events of all changes committed before the call have been emitted. */
  async barrier(): Promise<void> {
    const channel = this.connection();
    await channel.request(BARRIER);
    if (!this.paused) return;
    await new Promise<void>((resolve) => this.paused?.push(resolve));
    if (channel !== this.redial.channel) throw new SwitchError(`${this.bridge}: the connection was lost`);
  }

  /** The number of flows on the bridge, or of those with this cookie. */
  async count(cookie?: bigint): Promise<number> {
    const ask = async (table?: number): Promise<number> => {
      let count = 0;
      await this.connection().request(countRequest(cookie, table), (reply) => (count = readCount(reply)));
      return count;
    };
    return (await ask()) - (cookie === 0n ? await ask(INTERNAL_TABLE) : 0);
  }

  /** Forgets the connections of a conntrack zone. */
  async flushZone(zone: number): Promise<void> {
    await this.connection().command(flushZoneRequest(zone));
  }

  private connection(): Channel {
    if (this.redial.channel && this.connected) return this.redial.channel;
    throw new SwitchError(`${this.bridge}: no connection to ovs-vswitchd`);
  }

  private opened(): void {
    this.connected = true;
    this.log.debug(`Watching the flows of ${this.bridge}`);
    this.emit("up");
  }

  private take(message: Message): void {
    for (const event of readFlowEvents(message)) if (this.redial.running) this.emit("flow", event);
    const paused = readPause(message);
    if (paused === true) this.paused ??= [];
    else if (paused === false) this.endPause();
  }

  private endPause(): void {
    for (const resolve of this.paused ?? []) resolve();
    this.paused = undefined;
  }

  private closed(reason: SwitchError): void {
    const wasUp = this.connected;
    this.connected = false;
    this.endPause();
    if (wasUp && this.redial.running) this.emit("down", reason.message);
  }
}
