// What the agent does with each request on its socket.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { ObservedAgent, SwitchReader } from "../agent/snapshot.js";
import { pause } from "../util/backoff.js";
import { orFailure, Retryable } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { VERSION } from "../util/version.js";
import { listFlows } from "./flows.js";
import { Pace } from "../control/pace.js";
import { shared } from "../util/shared.js";
import { findPorts, portStatusOf, portWaitOf } from "./ports.js";
import { Exit, Failure } from "../control/protocol.js";
import { type Request, request } from "../control/requests.js";
import type { PortStatus, Status, SwitchRestart } from "../control/shapes.js";
import { statusOf } from "./status.js";
import type { Handler } from "../control/socket.js";
import { trace } from "./trace.js";
import type { Directory } from "../neutron/directory.js";
import type { Recorder } from "./recorder.js";
import { tunnelPeersOf } from "./troubles.js";
import { listUnplugged } from "./unplugged.js";

/** A status costs a look at every port, and a busy agent changes many times a second. */
const STATUS_EVERY_MS = 50;
/** Between two resyncs on request: at least the first, and until the earlier has ended, up to the second. */
const RESYNC_GAP_MS = 1000;
const LONGEST_RESYNC_GAP_MS = 60_000;

interface Sources {
  readonly recorder: Pick<Recorder, "troubles" | "refreshTroubles" | "drops">;
  readonly directory: Directory;
  readonly changedFiles: () => readonly string[];
}

type Send = (answer: unknown) => void;

class Answers {
  /** One for each kind, so that a flood of one kind does not keep the others waiting. */
  private readonly paces = {
    status: new Pace(),
    ports: new Pace(),
    flows: new Pace(),
    trace: new Pace(),
    troubles: new Pace(),
    drops: new Pace(),
    unplugged: new Pace(),
    statusWatch: new Pace(),
    portWatch: new Pace(),
  };
  /** The watches that wait for the agent's next change. */
  private readonly sleepers = new Set<() => void>();
  /** `wait-port` is asked just after its caller has written to OVSDB, and must not answer from the rows before that. */
  private readonly catchUp = shared(() => orFailure(this.sw.ovsdb.catchUp()));
  private readonly resync = shared(
    () => this.beginResync(),
    () => this.outwaitResync(),
  );
  private readonly run = randomUUID();
  private resyncedAt = -Infinity;

  constructor(
    private readonly agent: ObservedAgent,
    private readonly sw: SwitchReader,
    private readonly log: Log,
    private readonly sources: Sources,
  ) {
    agent.on("change", () => {
      for (const wake of this.sleepers) wake();
    });
  }

  async answer(asked: Request, send: Send, hungUp: AbortSignal): Promise<void> {
    const { agent, sw, paces } = this;
    const { recorder, directory, changedFiles } = this.sources;
    const status = (): Status => statusOf(agent.snapshot(), recorder.troubles, changedFiles());
    if (asked.ask.endsWith("status") || asked.ask === "trace")
      await paces.troubles.run(recorder.refreshTroubles, hungUp);
    const watchStatus = (): Promise<void> => this.watch(paces.statusWatch, status, STATUS_EVERY_MS, send, hungUp);
    switch (asked.ask) {
      case "status":
        return paces.status.run(() => send(status()), hungUp);
      case "ports":
        return paces.ports.run(() => send(this.ports(asked.port)), hungUp);
      case "flows":
        return paces.flows.run(async () => send(await listFlows(agent.snapshot(), sw, asked.port)), hungUp);
      case "trace":
        return paces.trace.run(
          async () => send(await trace(agent.snapshot(), sw, asked, { directory, troubles: recorder.troubles })),
          hungUp,
        );
      case "drops":
        return paces.drops.run(async () => {
          await recorder.drops?.refresh();
          send(recorder.drops?.record.report(asked, asked.ports) ?? []);
        }, hungUp);
      case "unplugged":
        return paces.unplugged.run(async () => send(await listUnplugged(() => agent.snapshot(), directory)), hungUp);
      case "tunnels":
        return paces.ports.run(() => {
          const snapshot = agent.snapshot();
          send({ localIp: snapshot.settings.tunnels?.localIp ?? null, peers: tunnelPeersOf(snapshot) });
        }, hungUp);
      case "resync": {
        // Its turn may be long in coming. "In sync" is not said before then, since the client would take it for the end.
        const told = paces.statusWatch.run(() => agent.phase.name === "syncing" && send(status()), hungUp);
        await Promise.race([Promise.all([told, this.resync()]), once(hungUp, "abort")]);
        return watchStatus();
      }
      case "watch-status":
        return watchStatus();
      case "hold-switch":
      case "watch-switch": {
        if (asked.ask === "hold-switch") agent.holdSwitch(hungUp);
        const { ovsdb } = agent.snapshot().settings;
        const look = (): SwitchRestart => ({ ...agent.switchRestart, run: this.run, ovsdb });
        return this.watch(paces.statusWatch, look, STATUS_EVERY_MS, send, hungUp);
      }
      case "watch-port":
        await Promise.race([this.catchUp(), once(hungUp, "abort")]);
        return this.watch(
          paces.portWatch,
          () => portWaitOf(agent.snapshot(), asked.port, asked.version),
          0,
          send,
          hungUp,
        );
    }
  }

  private ports(name: string | undefined): PortStatus[] {
    const snapshot = this.agent.snapshot();
    const ports = name === undefined ? snapshot.ports : findPorts(snapshot, name);
    return ports.map((port) => portStatusOf(snapshot, port)).sort((a, b) => a.id.localeCompare(b.id));
  }

  /** Each resync costs the server a pull of everything. */
  private async outwaitResync(): Promise<void> {
    for (;;) {
      const gapMs = this.agent.phase.name === "syncing" ? LONGEST_RESYNC_GAP_MS : RESYNC_GAP_MS;
      if (performance.now() - this.resyncedAt >= gapMs) return;
      await pause(STATUS_EVERY_MS);
    }
  }

  private beginResync(): void {
    const { phase } = this.agent;
    if (phase.name === "holding")
      throw new Failure(Exit.no, `The agent is holding, and will sync by itself when it can: ${phase.reason}.`);
    this.resyncedAt = performance.now();
    this.log.info("Syncing again, on request");
    this.agent.resync();
  }

  /** Sends what `look` sees, now and whenever it differs. */
  private async watch(pace: Pace, look: () => unknown, everyMs: number, send: Send, over: AbortSignal): Promise<void> {
    let sent = "";
    let changed = Promise.resolve();
    let resume = (): void => undefined;
    const wake = (): void => {
      this.sleepers.delete(wake);
      resume();
    };
    const tell = (): void => {
      const answer = look();
      const text = JSON.stringify(answer);
      if (text !== sent) send(answer);
      sent = text;
      changed = new Promise((resolve) => (resume = resolve));
      this.sleepers.add(wake);
    };
    over.addEventListener("abort", wake);
    while (!over.aborted) {
      await pace.run(tell, over);
      await changed;
      await pause(everyMs);
    }
  }
}

export function answersOf(agent: ObservedAgent, sw: SwitchReader, log: Log, sources: Sources): Handler {
  const answers = new Answers(agent, sw, log, sources);
  return async (raw, send, hungUp) => {
    const asked = request.safeParse(raw).data;
    if (!asked) throw new Failure(Exit.mistake, `The running agent, holdfast ${VERSION}, does not know this request.`);
    try {
      await answers.answer(asked, send, hungUp);
    } catch (error) {
      throw error instanceof Retryable ? new Failure(Exit.no, `Cannot ask the switch: ${error.message}.`) : error;
    }
  };
}
