import type { Duplex } from "node:stream";
import { OvsdbError } from "./errors.js";
import { excerpt, isList, isObject, type JsonObject } from "../../util/json.js";
import { Keepalive } from "./keepalive.js";
import { RpcPeer } from "./rpc.js";

const DATABASE = "Open_vSwitch";

/** An operation of RFC 7047, section 5.2. */
export interface Operation extends JsonObject {
  readonly op: string;
}

/** The transaction was rolled back, and nothing was written. */
export class TransactionFailed extends OvsdbError {
  constructor(
    /** The kind of error in RFC 7047's words, such as `constraint violation`. */
    readonly kind: string,
    readonly details: string,
  ) {
    super(`ovsdb-server refused a transaction: ${kind}: ${excerpt(details)}`);
  }
}

export interface ClientListener {
  /** The rows at the time of `monitor`, and then each change. May throw `OvsdbError`, which closes the connection. */
  onTables(tables: unknown, isSnapshot: boolean): void;
  /** A lock that was waited for has been granted, or one that was held has been stolen. */
  onLock(name: string, held: boolean): void;
  onClose(reason: OvsdbError): void;
}

/** One connection to ovsdb-server. It closes itself when the server has been silent for `timeoutMs`. */
export class OvsdbClient {
  private readonly peer: RpcPeer;

  constructor(
    stream: Duplex,
    timeoutMs: number,
    private readonly listener: ClientListener,
  ) {
    const keepalive = new Keepalive(
      timeoutMs,
      () => this.peer.probe(),
      () => this.peer.close(new OvsdbError(`no answer for ${timeoutMs / 1000} s`)),
    );
    stream.on("data", () => keepalive.heard());
    this.peer = new RpcPeer(stream, {
      onNotification: (method, params) => {
        if (method === "update2") listener.onTables(params[1], false);
        else if (method === "locked" || method === "stolen") listener.onLock(String(params[0]), method === "locked");
      },
      onClose: (reason) => {
        keepalive.stop();
        listener.onClose(reason);
      },
    });
  }

  /** Uses `monitor_cond`, whose updates are differences: `monitor` repeats all of a bridge's ports for each new one. */
  monitor(columns: Readonly<Record<string, readonly string[]>>): Promise<void> {
    const requests = Object.fromEntries(Object.entries(columns).map(([table, names]) => [table, [{ columns: names }]]));
    return this.peer.call("monitor_cond", [DATABASE, null, requests], (tables) => this.listener.onTables(tables, true));
  }

  /** One result for each operation. The server sends the monitor's update before this reply. */
  async transact(operations: readonly Operation[]): Promise<JsonObject[]> {
    const reply = await this.peer.call("transact", [DATABASE, ...operations], (result) => result);
    const results = isList(reply) ? reply.filter(isObject) : [];
    const failure = results.find((result) => result.error !== undefined);
    if (failure) {
      throw new TransactionFailed(String(failure.error), typeof failure.details === "string" ? failure.details : "");
    }
    if (results.length !== operations.length) throw new OvsdbError(`a transaction was answered with ${excerpt(reply)}`);
    return results;
  }

  /** False if somebody else holds it. The request then stays in the queue until `unlock`. */
  lock(name: string): Promise<boolean> {
    return this.peer.call("lock", [name], (result) => isObject(result) && result.locked === true);
  }

  unlock(name: string): Promise<void> {
    return this.peer.call("unlock", [name], () => undefined);
  }

  close(): void {
    this.peer.close();
  }
}
