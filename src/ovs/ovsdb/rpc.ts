import type { Duplex } from "node:stream";
import { OvsdbError, RpcRefused } from "./errors.js";
import { excerpt, isList, type JsonObject } from "../../util/json.js";
import { JsonSplitter } from "./splitter.js";

export interface RpcListener {
  /** May throw `OvsdbError`, which closes the connection. */
  onNotification?(method: string, params: readonly unknown[]): void;
  onClose?(reason: OvsdbError): void;
}

interface PendingCall {
  accept(result: unknown): void;
  reject(error: OvsdbError): void;
}

/** One JSON-RPC 1.0 conversation, as ovsdb-server and unixctl hold it. Closing it rejects every pending call. */
export class RpcPeer {
  private readonly splitter = new JsonSplitter();
  private readonly pending = new Map<unknown, PendingCall>();
  private nextId = 0;
  private closedBy: OvsdbError | undefined;

  /** The stream may still be connecting. */
  constructor(
    private readonly stream: Duplex,
    private readonly listener: RpcListener = {},
  ) {
    stream.on("data", (chunk: Buffer) => this.receive(chunk));
    stream.on("error", (error) => this.close(new OvsdbError(error.message.trim())));
    stream.on("close", () => this.close(new OvsdbError("the peer closed the connection")));
  }

  /**
   * `read` checks the result. It runs before any later message is looked at, which code after an `await` does not.
   * If it throws `OvsdbError`, the connection is closed.
   */
  call<T>(method: string, params: readonly unknown[], read: (result: unknown) => T): Promise<T> {
    if (this.closedBy) return Promise.reject(this.closedBy);
    return new Promise((resolve, reject) => {
      const id = this.nextId++;
      this.pending.set(id, { accept: (result) => resolve(read(result)), reject });
      this.send({ id, method, params });
    });
  }

  /** Asks for a sign of life. The answer is not waited for. */
  probe(): void {
    this.send({ id: "echo", method: "echo", params: [] });
  }

  close(reason = new OvsdbError("the connection was closed")): void {
    if (this.closedBy) return;
    this.closedBy = reason;
    this.stream.destroy();
    for (const call of this.pending.values()) call.reject(reason);
    this.pending.clear();
    this.listener.onClose?.(reason);
  }

  private send(message: JsonObject): void {
    if (!this.closedBy) this.stream.write(JSON.stringify(message));
  }

  private receive(chunk: Buffer): void {
    try {
      for (const message of this.splitter.push(chunk)) if (!this.closedBy) this.dispatch(message);
    } catch (error) {
      if (!(error instanceof OvsdbError)) throw error;
      this.close(error);
    }
  }

  private dispatch({ id = null, method, params, result, error = null }: JsonObject): void {
    if (method === undefined) {
      const call = this.pending.get(id);
      if (error === null) call?.accept(result);
      else call?.reject(new RpcRefused(typeof error === "string" ? error.trim() : excerpt(error)));
      this.pending.delete(id);
    } else if (typeof method !== "string" || !isList(params)) {
      throw new OvsdbError("the peer sent a malformed request");
    } else if (id === null) {
      this.listener.onNotification?.(method, params);
    } else if (method === "echo") {
      this.send({ id, result: params, error: null });
    } else {
      this.send({ id, result: null, error: "unknown method" });
    }
  }
}
