import { Channel, type ChannelListener } from "./channel.js";
import { SwitchError } from "./errors.js";

export interface Dialling extends ChannelListener {
  readonly timeoutMs: number;
  readonly retryMs: number;
  /** Called with each new channel. If it rejects, that channel is closed. */
  onOpen(channel: Channel): Promise<unknown>;
}

/** A channel to a bridge that is opened again whenever it closes. */
export class Redial {
  /** Absent between two attempts. */
  channel: Channel | undefined;
  running = false;
  private retry: NodeJS.Timeout | undefined;

  constructor(
    private readonly runDirectory: string,
    private readonly bridge: string,
    private readonly dialling: Dialling,
  ) {}

  start(): void {
    if (this.running) return;
    this.running = true;
    this.connect();
  }

  /** Rejects whatever is pending. */
  stop(): void {
    this.running = false;
    clearTimeout(this.retry);
    this.channel?.close();
  }

  private connect(): void {
    const { dialling } = this;
    const channel = Channel.open(this.runDirectory, this.bridge, dialling.timeoutMs, {
      onMessage: (message) => dialling.onMessage?.(message),
      onClose: (reason) => {
        this.channel = undefined;
        if (this.running) this.retry = setTimeout(() => this.connect(), dialling.retryMs);
        dialling.onClose?.(reason);
      },
    });
    this.channel = channel;
    dialling.onOpen(channel).catch((error: unknown) => {
      if (!(error instanceof SwitchError)) throw error;
      channel.close(error.message);
    });
  }
}
