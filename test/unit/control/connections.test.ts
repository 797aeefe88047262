import { EventEmitter, once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "chai";
import type { ObservedAgent, Phase, SwitchReader } from "../../../src/agent/snapshot.js";
import { answersOf } from "../../../src/diagnostics/answers.js";
import { Client } from "../../../src/control/client.js";
import { serveHttp } from "../../../src/service/http.js";
import { socketIn } from "../../../src/control/protocol.js";
import type { Status } from "../../../src/control/shapes.js";
import { StatusSocket, type Handler } from "../../../src/control/socket.js";
import { pause } from "../../../src/util/backoff.js";
import { recordingLog } from "../support/settings.js";
import { IN_SYNC } from "../support/status.js";

let opened: net.Socket[] = [];
let log = recordingLog();

async function connect(to: net.NetConnectOpts, request = ""): Promise<net.Socket> {
  const socket = net.connect(to).on("error", () => undefined);
  opened.push(socket);
  await once(socket, "connect");
  if (request !== "") socket.write(request);
  return socket;
}

async function until(holds: () => unknown): Promise<void> {
  while (!holds()) await pause(5);
}

function hangUp(): void {
  for (const socket of opened) socket.destroy();
  [opened, log] = [[], recordingLog()];
}

describe("clients of the status socket", () => {
  let folder: string, socket: StatusSocket, client: Client;
  const raw = (request?: object) => connect({ path: socketIn(folder) }, request && `${JSON.stringify(request)}\n`);
  const failureOf = (promise: Promise<unknown>) => promise.catch((error: unknown) => error);

  async function serve(handler: Handler): Promise<void> {
    socket = new StatusSocket(folder, handler, log);
    await socket.open();
  }

  /** As much of an agent as it takes to wait for a port that is not there. */
  async function serveAgent() {
    const ovsdb = { catchUp: async () => void (await pause(10), agent.transactions++) };
    const agent = Object.assign(new EventEmitter(), {
      phase: { name: "in-sync" } as Phase,
      ports: [] as unknown,
      ovsdb: { connected: true },
      settings: { bridges: { integration: "br-int" } },
      snapshot: (): unknown => agent,
      transactions: 0,
      resyncs: 0,
      resync: () => void agent.resyncs++,
    });
    const recorder = { troubles: [], refreshTroubles: async () => undefined, drops: undefined };
    const sources = { recorder, directory: {} as never, changedFiles: () => [] };
    await serve(answersOf(agent as ObservedAgent, { ovsdb } as unknown as SwitchReader, log, sources));
    return agent;
  }

  beforeEach(() => {
    folder = mkdtempSync(join(tmpdir(), "holdfast-"));
    client = new Client(folder);
  });
  afterEach(() => {
    hangUp();
    socket.close();
    rmSync(folder, { recursive: true });
  });

  it("get an error, and the log a stack, if a trace goes wrong", async () => {
    const agent = await serveAgent();
    agent.ports = [null];
    const question = { ask: "trace", port: "a", direction: "egress", peer: "b", protocol: "icmp" } as const;
    expect(await failureOf(client.ask(question))).to.include({ exitCode: 70 });
    expect(log.lines.join()).to.match(/^error: .*TypeError.* at findPort/s);
    agent.ports = [];
    expect(await client.ask({ ask: "ports" })).to.deep.equal([]);
  });

  it("get one too if a later answer of a watch goes wrong", async () => {
    const agent = await serveAgent();
    const spoil = () => ((agent.ports = [null]), !agent.emit("change"));
    expect(await failureOf(client.follow({ ask: "watch-port", port: "a" }, 20, spoil))).to.include({ exitCode: 70 });
  });

  it("may wait for ports by the hundred, share their questions to OVSDB, and each hear of a change", async () => {
    const agent = await serveAgent();
    let waiting = 0;
    const hear = ({ reason }: { reason: string | null }) => reason!.includes("holding") || !++waiting;
    const waits = Array.from({ length: 600 }, () => client.follow({ ask: "watch-port", port: "a" }, 25, hear));
    await until(() => waiting >= 600);
    agent.ovsdb.connected = false;
    agent.emit("change");
    expect(new Set((await Promise.all(waits)).map(({ ending }) => ending))).to.deep.equal(new Set(["satisfied"]));
    expect(agent.transactions).to.be.below(waiting);
  });

  it("cause no second resync while the first is under way", async () => {
    const agent = await serveAgent();
    agent.resync = () => void (agent.resyncs++, (agent.phase = { name: "syncing", reason: "pulling" }));
    await raw({ ask: "resync" });
    await until(() => agent.resyncs === 1);
    for (let n = 0; n < 50; n++) await raw({ ask: "resync" });
    await client.ask({ ask: "ports" });
    expect(agent.resyncs).to.equal(1);
    agent.resync = () => void agent.resyncs++;
    agent.phase = { name: "in-sync" };
    await until(() => agent.resyncs > 1);
    await client.ask({ ask: "ports" });
    expect(agent.resyncs).to.equal(2);
  });

  it("displace the oldest idle one, and nobody who is waiting for an answer", async () => {
    await serve(async (_, send, hungUp) => void (send(IN_SYNC), await once(hungUp, "abort")));
    const waiter = await raw({ ask: "watch-status" });
    await once(waiter, "data");
    const oldest = (await raw()).resume();
    for (let n = 0; n < 600; n++) await raw();
    await until(() => oldest.destroyed);
    expect(await client.ask({ ask: "status" })).to.deep.equal(IN_SYNC);
    expect([waiter.destroyed, log.lines.length]).to.deep.equal([false, 1]);
  });

  it("cannot have the agent hoard answers that they do not read", async () => {
    const big = "x".repeat(8 * 2 ** 20);
    let answered = 0;
    await serve(async (_, send) => void (send(big), answered++));
    const readers = [];
    for (let n = 0; n < 12; n++) readers.push(await raw({ ask: "flows" }));
    await until(() => answered === 12);
    const whole = (await Promise.all(readers.map((reader) => text(reader)))).map(({ length }) => length > big.length);
    expect(whole).to.deep.equal([...Array(9).fill(false), true, true, true]);
  });

  it("are cut off if they talk on after their request", async () => {
    await serve(async (_, _send, hungUp) => void (await once(hungUp, "abort")));
    const talker = (await raw({ ask: "watch-status" })).resume();
    await until(() => (talker.write("x".repeat(10_000)), talker.destroyed));
  });
});

describe("clients of the metrics port", () => {
  let server: { close(): void }, port: number, look: () => Status, looks: number;
  const raw = (request?: string) => connect({ host: "127.0.0.1", port }, request);
  const get = (path: string) => `GET ${path} HTTP/1.1\r\nHost: here\r\n\r\n`;
  const codeOf = async (path: string) => (await fetch(`http://127.0.0.1:${port}${path}`)).status;

  beforeEach(async () => {
    const probe = net.createServer().listen(0, "127.0.0.1");
    await once(probe, "listening");
    port = (probe.address() as net.AddressInfo).port;
    await once(probe.close(), "close");
    [look, looks] = [() => IN_SYNC, 0];
    server = serveHttp({ host: "127.0.0.1", port }, () => (looks++, look()), log);
    await until(() => log.lines.pop()?.includes("Serving"));
  });
  afterEach(() => {
    hangUp();
    server.close();
  });

  it("get a 500, and the log one line, while the status or the metrics cannot be worked out", async () => {
    look = () => JSON.parse("{") as Status;
    expect([await codeOf("/readyz"), await codeOf("/metrics"), log.lines.length]).to.deep.equal([500, 500, 1]);
    look = () => ({ ...IN_SYNC, repairs: -1 });
    expect([await codeOf("/metrics"), log.lines.length]).to.deep.equal([500, 2]);
    look = () => IN_SYNC;
    expect(await codeOf("/metrics")).to.equal(200);
  });

  it("cannot lock the scraper out with idle connections, half a request or one that never ends", async () => {
    for (const start of ["", "GET /metr", "PRI * HTTP/2.0\r\n\r\n"]) {
      for (let n = 0; n < 600; n++) await raw(start);
      expect(await codeOf("/metrics")).to.equal(200);
      for (const socket of opened.splice(0)) socket.destroy();
    }
  });

  it("get one answer to a connection, however many requests they send ahead", async () => {
    const answer = await text(await raw(get("/livez").repeat(400)));
    expect([answer.match(/^HTTP\/1.1 200/gm)?.length, looks]).to.deep.equal([1, 1]);
  });

  it("share a look at the agent when they ask together", async () => {
    const scrapers = await Promise.all(Array.from({ length: 100 }, () => raw()));
    const answers = await Promise.all(scrapers.map((scraper) => text(scraper.end(get("/metrics")))));
    for (const answer of answers) expect(answer).to.contain("holdfast_live 1");
    expect(looks).to.be.below(100);
  });

  it("are refused what is not a request of ours", async () => {
    const firstLine = async (request: string) => (await text(await raw(request))).split("\r")[0];
    expect(await firstLine("\0\xff nonsense\r\n\r\n")).to.equal("HTTP/1.1 400 Bad Request");
    expect(await firstLine(get("/%"))).to.equal("HTTP/1.1 404 Not Found");
    expect(await firstLine("CONNECT here:1 HTTP/1.1\r\nHost: here\r\n\r\n")).to.equal("");
    expect(await firstLine(get("/livez").replace("GET", "POST"))).to.equal("HTTP/1.1 405 Method Not Allowed");
    expect([await codeOf("/livez"), log.lines]).to.deep.equal([200, []]);
  });
});
