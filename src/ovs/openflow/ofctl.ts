import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { execa } from "execa";
import split from "split2";
import { codeOf } from "../../util/errors.js";
import type { Log } from "../../util/log.js";
import { spawnSafely } from "../../util/spawn.js";
import { Channel, managementSocket } from "./channel.js";
import { parseFlow, parseFlowMod, placeOf, rankOf, type DumpedFlow } from "./dump.js";
import { FlowRejected, SwitchError } from "./errors.js";
import { checkLines, feed, whileWeLive } from "./flow-input.js";
import { monitorRequest, readFlowEvents, type Message } from "./messages.js";

export interface FlowDiff {
  /** The desired flows that the bridge lacks or has with other contents, as the caller wrote them. */
  readonly missing: string[];
  /** The bridge's flows that are not desired, or not with these contents. */
  readonly extra: DumpedFlow[];
}

export interface DiffOptions {
  readonly ignoreCookies?: boolean;
  /** For a few flows on a full bridge. `extra` may then lack flows whose table and priority no desired flow has. */
  readonly few?: boolean;
  /** The keys of flows to leave out. It is read after the bridge, so the caller may add to it until then. */
  readonly changing?: ReadonlySet<string>;
}

interface Streams {
  readonly input?: readonly string[];
  readonly onLine?: (line: string) => void;
}

const TIMEOUT_MS = 30_000;
/** ovs-ofctl numbers its messages in order, and its hello comes first. */
const FIRST_FLOW_XID = 2;
/** It differs from run to run, and tells an operator nothing. */
const OWN_PATH = /\/proc\/\d+\/fd\/\d+/g;

/** Reads and writes the flows of bridges. Each retryable failure is a `SwitchError`. */
export class Ofctl {
  constructor(
    private readonly runDirectory: string,
    private readonly log: Log,
    private readonly timeoutMs = TIMEOUT_MS,
  ) {}

  /**
   * Commits `add`, `delete` and `delete_strict` lines, all or none. After `FlowRejected` it is none. After another
   * `SwitchError` it may be either, and whoever reads the bridge afterwards sees the final outcome.
   */
  async bundle(bridge: string, lines: readonly string[]): Promise<void> {
    if (lines.length === 0) return;
    await whileWeLive(this.runDirectory, (directory) =>
      this.run(bridge, ["--bundle", "add-flows", target(directory, bridge), "-"], { input: lines }),
    );
  }

  /** `filter` is a match as `dump-flows` takes it, such as `table=20` or `cookie=0x1/-1`. */
  async dump(bridge: string, filter?: string): Promise<DumpedFlow[]> {
    const flows: DumpedFlow[] = [];
    await this.eachFlow(bridge, filter, (flow) => flows.push(flow));
    return flows;
  }

  /** The number of flows with each cookie. A monitor's initial list gives that with no process, text or actions. */
  async countByCookie(bridge: string): Promise<ReadonlyMap<bigint, number>> {
    const counts = new Map<bigint, number>();
    const channel = Channel.open(this.runDirectory, bridge, this.timeoutMs);
    const count = (part: Message): void => {
      for (const { cookie } of readFlowEvents(part)) counts.set(cookie, (counts.get(cookie) ?? 0) + 1);
    };
    await channel.request(monitorRequest("initial"), count).finally(() => channel.close());
    return counts;
  }

  /**
   * Compares in the switch's normal form. `parse-flows` gives that, by encoding each flow and decoding it again.
   * `diff-flows` does not, and so finds `load` unequal to the `set_field` that the switch made of it.
   */
  async diff(bridge: string, desired: readonly string[], options: DiffOptions = {}): Promise<FlowDiff> {
    const contentsOf = (flow: DumpedFlow): string =>
      [options.ignoreCookies ? "" : flow.cookie, flow.idleTimeout, flow.hardTimeout, flow.actions].join();

    const wanted = new Map<string, { contents: string; text: string }>();
    await this.normalize(bridge, desired, (flow, index) =>
      wanted.set(placeOf(flow), { contents: contentsOf(flow), text: desired[index] ?? "" }),
    );

    const extra: DumpedFlow[] = [];
    const compare = (flow: DumpedFlow): void => {
      const place = placeOf(flow);
      if (wanted.get(place)?.contents === contentsOf(flow)) wanted.delete(place);
      else extra.push(flow);
    };
    await this.eachFlow(bridge, undefined, compare, options.few ? new Set(desired.map(rankOf)) : undefined);

    const changing = Array.from(options.changing ?? [], (key) => `${key},actions=drop`);
    const ignored = new Set<string>();
    if (changing.length > 0) await this.normalize(bridge, changing, (flow) => ignored.add(placeOf(flow)));
    for (const place of ignored) wanted.delete(place);
    return {
      missing: Array.from(wanted.values(), ({ text }) => text),
      extra: ignored.size > 0 ? extra.filter((flow) => !ignored.has(placeOf(flow))) : extra,
    };
  }

  /** Each flow as a dump would print it. The switch is not asked. */
  async normalize(
    bridge: string,
    flows: readonly string[],
    take: (flow: DumpedFlow, index: number) => void,
  ): Promise<void> {
    let count = 0;
    const read = (line: string): void => {
      const flow = parseFlowMod(line);
      if (flow) take(flow, count++);
    };
    await this.run(bridge, ["parse-flows", "-"], { input: flows, onLine: read });
    if (count !== flows.length) throw new SwitchError(`ovs-ofctl normalized ${count} of ${flows.length} flows`);
  }

  private async eachFlow(
    bridge: string,
    filter: string | undefined,
    take: (flow: DumpedFlow) => void,
    ranks?: ReadonlySet<string>,
  ): Promise<void> {
    const command = ["--no-stats", "--", "dump-flows", target(this.runDirectory, bridge), ...(filter ? [filter] : [])];
    let [unread, first] = [0, ""];
    const onLine = (line: string): void => {
      if (ranks && !ranks.has(rankOf(line))) return;
      const flow = parseFlow(line);
      if (flow) take(flow);
      else if (unread++ === 0) first = JSON.stringify(line.slice(0, 200));
    };
    await this.run(bridge, command, { onLine });
    if (unread > 0) this.log.warn(`${bridge}: skipped ${unread} unreadable lines of a flow dump, such as ${first}`);
  }

  /**
   * An orphan must not commit after our successor has read the switch, so the kernel kills the child when we die.
   * If we die before setpriv has asked for that, the child cannot reach the bridge (see `whileWeLive`).
   */
  private async run(bridge: string, command: readonly string[], { input, onLine }: Streams): Promise<void> {
    if (input) await checkLines(input);
    const child = spawnSafely(
      () =>
        execa("setpriv", ["--pdeathsig", "KILL", "ovs-ofctl", "-O", "OpenFlow13", "--no-names", ...command], {
          // Our own working directory may have been deleted.
          cwd: "/",
          env: { OVS_RUNDIR: this.runDirectory },
          stdin: input ? "pipe" : "ignore",
          stdout: onLine ? "pipe" : "ignore",
          buffer: { stdout: false },
          timeout: this.timeoutMs,
          killSignal: "SIGKILL",
          cleanup: false,
          reject: false,
        }),
      (reason) => new SwitchError(`${bridge}: cannot start ovs-ofctl: ${reason}`),
    );
    const kill = (): void => void child.kill("SIGKILL");
    // Without a pid it did not start, and its result says why.
    const fed = input && child.stdin && child.pid !== undefined ? feed(child.stdin, input, kill) : undefined;
    const read = onLine && child.stdout ? eachLine(child.stdout, onLine) : undefined;
    const [{ failed, timedOut, stderr, shortMessage = "failed" }] = await Promise.all([child, fed, read]).catch(
      (error: unknown) => {
        kill();
        throw error;
      },
    );
    if (timedOut) throw new SwitchError(`${bridge}: ovs-ofctl did not finish within ${this.timeoutMs / 1000} s`);
    if (failed)
      throw explainFailure(
        bridge,
        (stderr || shortMessage).replace(OWN_PATH, () => this.runDirectory),
      );
    // For one, it says so when it has dropped a field that lacks its prerequisite, which makes the match wider.
    if (stderr) this.log.warn(`${bridge}: ovs-ofctl says: ${oneLine(stderr)}`);
  }
}

function target(directory: string, bridge: string): string {
  return `unix:${managementSocket(directory, bridge)}`;
}

/** Rejects with what `onLine` throws, which out of a stream's listener would end the process. */
async function eachLine(output: Readable, onLine: (line: string) => void): Promise<void> {
  // Node.js would read megabytes of a dump before it turned to anything else.
  output.on("data", () => {
    output.pause();
    setImmediate(() => output.resume());
  });
  await pipeline(output, split((line: string) => onLine(line)).resume()).catch((error: unknown) => {
    // The child has been killed, and its result says why.
    if (codeOf(error) !== "ERR_STREAM_PREMATURE_CLOSE") throw error;
  });
}

function oneLine(text: string): string {
  return text.slice(0, 500).replace(/\s+/g, " ").trim();
}

function explainFailure(bridge: string, stderr: string): SwitchError {
  const [, lineNumber, problem = ""] = /^ovs-ofctl: -:(\d+): (.*)/m.exec(stderr) ?? [];
  if (lineNumber) return new FlowRejected(`${bridge}: bad flow: ${oneLine(problem)}`, Number(lineNumber) - 1);

  const [, error, xid] = /^Error (\w+) for: OFPT_FLOW_MOD .*?\(xid=(0x[0-9a-f]+)\)/m.exec(stderr) ?? [];
  if (error) return new FlowRejected(`${bridge}: the switch refused a flow: ${error}`, Number(xid) - FIRST_FLOW_XID);

  const refused = /none of the usable flow formats|OFPBFC_MSG_/.test(stderr);
  const message = `${bridge}: ${oneLine(/^ovs-ofctl: .*/m.exec(stderr)?.[0] ?? stderr)}`;
  return refused ? new FlowRejected(message) : new SwitchError(message);
}
