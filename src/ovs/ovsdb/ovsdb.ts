import { EventEmitter, once } from "node:events";
import type { OvsdbSettings } from "../../config/settings.js";
import type { Log } from "../../util/log.js";
import type { SwitchChange, SwitchView } from "../../model/switch.js";
import { Backoff, pause } from "../../util/backoff.js";
import { RowCache } from "./cache.js";
import { compileChanges, isConflict } from "./changes.js";
import { OvsdbClient, type Operation } from "./client.js";
import { dial } from "./dial.js";
import { OvsdbError } from "./errors.js";
import { isList, isObject, type JsonObject } from "../../util/json.js";
import { Locks } from "./locks.js";

export interface OvsdbState {
  readonly connected: boolean;
  /** Why not. */
  readonly reason?: string;
}

export interface OvsdbEvents {
  change: [view: SwitchView];
  state: [state: OvsdbState];
  /** Another client has taken a lock that `lock` had granted. */
  "lock-lost": [name: string];
}

const BUMP_CONFIG: readonly Operation[] = [
  { op: "mutate", table: "Open_vSwitch", where: [], mutations: [["next_cfg", "+=", 1]] },
  { op: "select", table: "Open_vSwitch", where: [], columns: ["next_cfg"] },
];

/** The switch's database: a view that follows it through every outage, and guarded writes. */
export class Ovsdb extends EventEmitter<OvsdbEvents> {
  state: OvsdbState = { connected: false, reason: "not connected yet" };
  private client: OvsdbClient | undefined;
  private running: AbortController | undefined;
  private readonly cache = new RowCache();
  private readonly locks: Locks;
  private readonly timeoutMs: number;
  /** Each is called after every update, and at the stop. */
  private readonly waiters = new Set<() => void>();

  constructor(
    private readonly settings: OvsdbSettings,
    private readonly log: Pick<Log, "debug">,
  ) {
    super();
    this.timeoutMs = settings.timeoutSeconds * 1000;
    this.locks = new Locks(this.timeoutMs, (name) => this.emit("lock-lost", name));
  }

  /** Undefined before the first snapshot. During an outage it is the last that was known. */
  get view(): SwitchView | undefined {
    return this.cache.view;
  }

  start(): void {
    if (this.running) return;
    this.running = new AbortController();
    void this.stayConnected(this.running.signal);
  }

  /** Rejects whatever is pending, and emits nothing more. */
  stop(): void {
    this.running?.abort();
    this.running = undefined;
    this.state = { connected: false, reason: "stopped" };
    this.client?.close();
    for (const check of this.waiters) check();
  }

  /**
   * Makes the changes in one transaction, and resolves once `view` shows them. With `wait`, only once ovs-vswitchd has
   * applied them too. False means that nothing was written: a guard failed, a row is gone or a name is taken.
   * After an `OvsdbError` the changes may or may not have been made.
   */
  async apply(changes: readonly SwitchChange[], { wait = false }: { wait?: boolean } = {}): Promise<boolean> {
    if (changes.length === 0 && !wait) return true;
    let results;
    try {
      results = await this.transact([...compileChanges(changes), ...(wait ? BUMP_CONFIG : [])]);
    } catch (error) {
      if (isConflict(error)) return false;
      throw error;
    }
    if (wait) await this.applied(nextConfigOf(results.at(-1)));
    return true;
  }

  /** One result for each operation. If any of them fails, it rejects with `TransactionFailed`. */
  async transact(operations: readonly Operation[]): Promise<JsonObject[]> {
    return this.connection().transact(operations);
  }

  /** Resolves once `view` shows every write that was made before the call. */
  async catchUp(): Promise<void> {
    await this.transact([]);
  }

  /** False if another client holds the lock. The name may have letters, digits and underscores. */
  async lock(name: string): Promise<boolean> {
    return this.locks.take(this.connection(), name);
  }

  private connection(): OvsdbClient {
    if (this.client && this.state.connected) return this.client;
    throw new OvsdbError(`no connection to ovsdb-server (${this.state.reason ?? "closed"})`);
  }

  private applied(config: number): Promise<void> {
    return new Promise((resolve, reject) => {
      const finish = (problem?: string): void => {
        clearTimeout(timer);
        this.waiters.delete(check);
        if (problem === undefined) resolve();
        else reject(new OvsdbError(`ovs-vswitchd has not applied a change ${problem}`));
      };
      const check = (): void => {
        if (this.cache.appliedConfig >= config) finish();
        else if (!this.running) finish("before the stop");
      };
      const timer = setTimeout(finish, this.timeoutMs, `within ${this.settings.timeoutSeconds} s`);
      this.waiters.add(check);
      check();
    });
  }

  private async stayConnected(signal: AbortSignal): Promise<void> {
    const backoff = new Backoff(20, 250);
    const stopped = (): boolean => signal.aborted;
    while (!stopped()) {
      const failures = [];
      for (const target of this.settings.connections) {
        const reason = await this.follow(target);
        if (stopped()) return;
        failures.push(`${target}: ${reason.message}`);
        if (this.state.connected) {
          backoff.reset();
          failures.splice(0, failures.length - 1);
          break;
        }
      }
      this.setState({ connected: false, reason: failures.join("; ") });
      await pause(backoff.nextMs(), signal);
    }
  }

  /** Connects, and follows the database until the connection ends. Resolves with the reason for that. */
  private async follow(target: string): Promise<OvsdbError> {
    let onClose!: (reason: OvsdbError) => void;
    const closed = new Promise<OvsdbError>((resolve) => (onClose = resolve));
    let client: OvsdbClient | undefined;
    try {
      client = this.client = new OvsdbClient(dial(target, this.settings.tls), this.timeoutMs, {
        onTables: (tables, isSnapshot) => this.takeTables(target, tables, isSnapshot),
        onLock: (name, granted) => client && this.locks.notice(client, name, granted),
        onClose,
      });
      await Promise.all([this.locks.retake(client), client.monitor(this.cache.columns)]);
      return await closed;
    } catch (error) {
      if (error instanceof OvsdbError) return error;
      throw error;
    } finally {
      client?.close();
      this.locks.disconnected();
    }
  }

  private takeTables(target: string, tables: unknown, isSnapshot: boolean): void {
    const before = this.cache.view;
    const view = this.cache.take(tables, isSnapshot);
    if (isSnapshot) {
      this.log.debug(`Connected to ovsdb-server at ${target}`);
      this.setState({ connected: true });
    }
    if (view !== before) this.emit("change", view);
    for (const check of this.waiters) check();
  }

  private setState(state: OvsdbState): void {
    if (state.connected === this.state.connected && state.reason === this.state.reason) return;
    if (state.reason !== undefined) this.log.debug(`No connection to ovsdb-server: ${state.reason}`);
    this.state = state;
    this.emit("state", state);
  }
}

function nextConfigOf(result: JsonObject | undefined): number {
  const row = isList(result?.rows) ? result.rows[0] : undefined;
  if (isObject(row) && typeof row.next_cfg === "number") return row.next_cfg;
  throw new OvsdbError("the database has no Open_vSwitch row: run `ovs-vsctl init`");
}

/** Lends `use` a connection to the first of the servers that answers. */
export async function withOvsdb<T>(
  settings: OvsdbSettings,
  use: (ovsdb: Ovsdb & { view: SwitchView }) => T | Promise<T>,
): Promise<T> {
  const ovsdb = new Ovsdb(settings, { debug: () => undefined });
  ovsdb.start();
  try {
    const [{ reason }] = (await once(ovsdb, "state")) as [OvsdbState];
    if (ovsdb.view) return await use(ovsdb as Ovsdb & { view: SwitchView });
    throw new OvsdbError(`no connection to ovsdb-server (${reason ?? "closed"})`);
  } finally {
    ovsdb.stop();
  }
}

export function readSwitch(settings: OvsdbSettings): Promise<SwitchView> {
  return withOvsdb(settings, ({ view }) => view);
}
