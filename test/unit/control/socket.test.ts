import { once } from "node:events";
import { chmodSync, existsSync, linkSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "chai";
import { AgentConflict } from "../../../src/util/errors.js";
import { Client } from "../../../src/control/client.js";
import { Failure, socketIn, spareDirectoryOf } from "../../../src/control/protocol.js";
import { StatusSocket } from "../../../src/control/socket.js";
import { pause } from "../../../src/util/backoff.js";
import { recordingLog } from "../support/settings.js";
import { IN_SYNC } from "../support/status.js";

describe("the status socket", () => {
  let root: string, folder: string, client: Client, sockets: StatusSocket[];

  beforeEach(() => {
    root = mkdtempSync(join(tmpdir(), "holdfast-"));
    folder = join(root, "run");
    client = new Client(folder);
    sockets = [];
  });
  afterEach(() => {
    for (const socket of sockets) socket.close();
    for (const made of [root, spareDirectoryOf(folder)!]) rmSync(made, { recursive: true, force: true });
  });

  async function agent(pid: number): Promise<StatusSocket> {
    const answer = async (_: unknown, send: (answer: unknown) => void, hungUp: AbortSignal) => {
      send({ ...IN_SYNC, pid });
      await once(hungUp, "abort");
    };
    const socket = new StatusSocket(folder, answer, recordingLog());
    sockets.push(socket);
    await socket.open();
    return socket;
  }
  const whoAnswers = async () => (await client.ask({ ask: "status" })).pid;
  const failureOf = (promise: Promise<unknown>) => promise.catch((error: unknown) => error);

  it("stays with a live agent", async () => {
    await agent(1);
    expect(await failureOf(agent(2))).to.be.instanceOf(AgentConflict);
    sockets[1]!.close();
    expect(await whoAnswers()).to.equal(1);
    expect(readdirSync(folder)).to.deep.equal(["status.sock"]);
  });

  it("is taken over from a dead one", async () => {
    mkdirSync(folder);
    const dead = net.createServer().listen(join(root, "dead"));
    await once(dead, "listening");
    linkSync(join(root, "dead"), socketIn(folder));
    await once(dead.close(), "close");
    expect(await failureOf(whoAnswers())).to.include({ exitCode: 3 });
    await agent(2);
    expect(await whoAnswers()).to.equal(2);
  });

  it("goes back to the holder of the lock, and the loser leaves it there", async () => {
    const winner = await agent(1);
    rmSync(socketIn(folder));
    const loser = await agent(2);
    await winner.secure();
    loser.close();
    expect(await whoAnswers()).to.equal(1);
    winner.close();
    expect(existsSync(socketIn(folder))).to.equal(false);
  });

  it("is followed from before its folder exists, and across a restart", async () => {
    let heard: () => void;
    const firstAnswer = new Promise<void>((resolve) => (heard = resolve));
    const following = client.follow({ ask: "watch-status" }, 20, ({ pid }) => (heard(), pid === 2));
    const first = await agent(1);
    await firstAnswer;
    first.close();
    rmSync(folder, { recursive: true });
    await agent(2);
    expect(await following).to.nested.include({ ending: "satisfied", "last.pid": 2 });
  });

  const comesBack = async () => (await client.follow({ ask: "status" }, 20, () => true)).last.pid;

  it("comes back when it or its folder is removed", async () => {
    await agent(1);
    for (const path of [socketIn(folder), folder]) {
      rmSync(path, { recursive: true });
      expect(await comesBack()).to.equal(1);
    }
  });

  it("moves to the spare folder while its own cannot be had, and back", async () => {
    await agent(1);
    rmSync(folder, { recursive: true });
    writeFileSync(folder, "");
    expect(await comesBack()).to.equal(1);
    rmSync(folder);
    while (existsSync(socketIn(spareDirectoryOf(folder)!))) await pause(20);
    expect(await whoAnswers()).to.equal(1);
  });

  it("is not looked for in a spare folder that others may write", async () => {
    const spare = spareDirectoryOf(folder)!;
    sockets.push(new StatusSocket(spare, async (_, send) => send({ pid: 7 }), recordingLog()));
    await sockets[0]!.open();
    expect(await whoAnswers()).to.equal(7);
    chmodSync(spare, 0o777);
    expect(await failureOf(whoAnswers())).to.include({ exitCode: 3 });
  });

  it("tells a time-out from an agent that never answered", async () => {
    const follow = () => client.follow({ ask: "watch-status" }, 0.05, () => false);
    expect(await failureOf(follow())).to.include({ exitCode: 3 });
    await agent(1);
    expect(await follow()).to.nested.include({ ending: "timed-out", "last.pid": 1 });
  });

  it("answers what is not a request with an error, and goes on", async () => {
    await agent(1);
    const raw = net.connect(socketIn(folder));
    raw.write("hello\n");
    expect(JSON.parse(await text(raw))).to.deep.equal({ error: "The request is not JSON.", exitCode: 2 });
    expect(await whoAnswers()).to.equal(1);
  });

  it("refuses a path that the kernel would cut short", () => {
    expect(() => new Client(`/${"x".repeat(100)}`)).to.throw(Failure, "too long");
  });
});
