import net from "node:net";
import path from "node:path";
import type { Duplex } from "node:stream";
import { Keepalive } from "../ovsdb/keepalive.js";
import { SwitchError } from "./errors.js";
import { BARRIER, ECHO, HEADER_LENGTH, HELLO, Type, encode, hasMoreParts, readError } from "./messages.js";
import type { Message } from "./messages.js";

export interface ChannelListener {
  /** A message that answers no request. May throw `SwitchError`, which closes the channel. */
  onMessage?(message: Message): void;
  onClose?(reason: SwitchError): void;
}

interface PendingRequest {
  onPart(part: Message): void;
  resolve(): void;
  reject(error: SwitchError): void;
}

export function managementSocket(runDirectory: string, bridge: string): string {
  return path.resolve(runDirectory, `${bridge}.mgmt`);
}

/**
 * One OpenFlow connection. It can be used at once, while it is still connecting. It closes itself when the switch has
 * been silent for `timeoutMs`, and closing rejects every pending request.
 */
export class Channel {
  private readonly pending = new Map<number, PendingRequest>();
  private readonly keepalive: Keepalive;
  private unread: Buffer = Buffer.alloc(0);
  private lastXid = 0;
  private closedBy: SwitchError | undefined;

  static open(runDirectory: string, bridge: string, timeoutMs: number, listener?: ChannelListener): Channel {
    return new Channel(net.connect({ path: managementSocket(runDirectory, bridge) }), bridge, timeoutMs, listener);
  }

  constructor(
    private readonly stream: Duplex,
    private readonly bridge: string,
    timeoutMs: number,
    private readonly listener: ChannelListener = {},
  ) {
    this.keepalive = new Keepalive(
      timeoutMs,
      () => this.send(ECHO),
      () => this.close(`ovs-vswitchd has not answered for ${timeoutMs / 1000} s`),
    );
    stream.on("data", (chunk: Buffer) => this.receive(chunk));
    stream.on("error", (error) => this.close(error.message));
    stream.on("close", () => this.close("ovs-vswitchd closed the connection"));
    this.send(HELLO);
  }

  /** Resolves after the last part of the reply. */
  request(message: Message, onPart: (part: Message) => void = () => undefined): Promise<void> {
    return this.expect(this.send(message), onPart);
  }

  /** For a message that has no reply. A barrier with the same xid follows, so either it or an error answers. */
  command(message: Message): Promise<void> {
    return this.expect(this.send(BARRIER, this.send(message)), () => undefined);
  }

  close(reason = "the connection was closed"): void {
    if (this.closedBy) return;
    this.closedBy = new SwitchError(`${this.bridge}: ${reason}`);
    this.keepalive.stop();
    this.stream.destroy();
    for (const request of this.pending.values()) request.reject(this.closedBy);
    this.pending.clear();
    this.listener.onClose?.(this.closedBy);
  }

  private expect(xid: number, onPart: (part: Message) => void): Promise<void> {
    if (this.closedBy) return Promise.reject(this.closedBy);
    return new Promise((resolve, reject) => this.pending.set(xid, { onPart, resolve, reject }));
  }

  /** Never uses the xid 0 of its own accord, which marks what the switch sends unasked. */
  private send(message: Message, xid = (this.lastXid = (this.lastXid % 0xffffffff) + 1)): number {
    if (!this.closedBy) this.stream.write(encode(message, xid));
    return xid;
  }

  private receive(chunk: Buffer): void {
    this.keepalive.heard();
    this.unread = this.unread.length === 0 ? chunk : Buffer.concat([this.unread, chunk]);
    try {
      while (!this.closedBy && this.unread.length >= HEADER_LENGTH) {
        const bytes = this.unread;
        const length = bytes.readUInt16BE(2);
        if (length < HEADER_LENGTH) throw new SwitchError("the peer does not speak OpenFlow");
        if (length > bytes.length) return;
        this.unread = bytes.subarray(length);
        this.dispatch({ type: bytes.readUInt8(1), body: bytes.subarray(HEADER_LENGTH, length) }, bytes.readUInt32BE(4));
      }
    } catch (error) {
      if (!(error instanceof SwitchError)) throw error;
      this.close(error.message);
    }
  }

  private dispatch(message: Message, xid: number): void {
    // The switch numbers these two itself, so their xids may equal one of ours.
    if (message.type === Type.hello) return;
    if (message.type === Type.echoRequest) return void this.send({ type: Type.echoReply, body: message.body }, xid);

    const request = this.pending.get(xid);
    if (message.type === Type.error) {
      const error = readError(message);
      if (message.body.readUInt16BE(0) === 0) throw new SwitchError("OpenFlow13 is not among the bridge's protocols");
      // OVS garbles the xid of some errors. Whoever waits for that answer must not wait for ever.
      if (!request) throw error;
      request.reject(error);
    } else if (request) {
      request.onPart(message);
      if (hasMoreParts(message)) return;
      request.resolve();
    } else {
      this.listener.onMessage?.(message);
    }
    this.pending.delete(xid);
  }
}
