import { expect } from "chai";
import { BrokerError, RemoteError } from "../../../src/messaging/session.js";
import type { Ip } from "../../../src/model/values.js";
import { decodeNotifications, refuseHuge } from "../../../src/features/tunnels/decode.js";
import { tunnels } from "../../../src/features/tunnels/index.js";
import { L2POPULATION_TOPIC, syncTunnels } from "../../../src/features/tunnels/rpc.js";
import { ServerLink } from "../../../src/neutron/link.js";
import type { AgentState } from "../../../src/neutron/report.js";
import { Retryable } from "../../../src/util/errors.js";
import { FakeBroker } from "../support/fake-broker.js";
import { FakeServer } from "../support/fake-server.js";
import { FakeTimers } from "../support/fake-timers.js";
import * as make from "../support/objects.js";
import { HOST, LOCAL_IP, recordingLog, settingsWith } from "../support/settings.js";

const PORT = make.uuid(1);
const isRpcFailure = (error: unknown) => error instanceof Retryable;

describe("the link to the server", () => {
  let timers: FakeTimers;
  let server: FakeServer;
  let broker: FakeBroker;
  let link: ServerLink;
  let log: ReturnType<typeof recordingLog>;
  let agent: AgentState | undefined;
  let readies: number;
  let heard: unknown[];

  function start(ini = "", ms = 100) {
    link = new ServerLink(settingsWith(ini), log, () => agent, broker.open);
    link.on("ready", () => readies++);
    link.subscribe({ topic: L2POPULATION_TOPIC, host: HOST }, (message) => {
      heard.push(...refuseHuge(decodeNotifications(message, LOCAL_IP as Ip) as never).map(({ kind }) => kind));
    });
    link.start();
    return timers.advance(ms);
  }

  const reports = () =>
    server.requests
      .filter(({ method }) => method === "report_state")
      .map(({ args }) => (args.agent_state as { agent_state: make.Fields }).agent_state);
  const warnings = () => log.lines.filter((line) => line.startsWith("warn"));
  const replyOnce = (status: string) => {
    const statuses = [status];
    server.methods.report_state = () => statuses.pop() ?? "alive";
  };

  beforeEach(() => {
    timers = new FakeTimers().install();
    server = new FakeServer();
    server.put(make.port({ id: PORT }));
    broker = new FakeBroker(server);
    log = recordingLog();
    agent = {
      devices: 3,
      datapathTypes: ["system"],
      ifaceTypes: ["vxlan"],
      configurations: tunnels.agentState!(settingsWith()),
    };
    readies = 0;
    heard = [];
  });

  afterEach("stopping leaves no timer", async () => {
    await link.stop();
    broker.killServer();
    await timers.advance(0);
    timers.uninstall();
    expect(timers.pending).to.equal(0);
  });

  it("probes, listens and reports before it is ready", async () => {
    await start();
    expect(server.requests.map(({ method }) => method)).to.deep.equal([
      "has_alive_neutron_server",
      "bulk_pull",
      "report_state",
    ]);
    expect(broker.topics).to.include.members(["neutron-vo-Port-1.7", "q-agent-notifier-l2population-update"]);
    expect(broker.topics).not.to.include("neutron-vo-QosPolicy-1.10");
    expect(reports()[0]!.configurations).to.deep.include({
      tunneling_ip: LOCAL_IP,
      tunnel_types: ["vxlan"],
      devices: 3,
    });
    expect(link.state).to.deep.equal({ kind: "ready", broker: "broker:5672" });
  });

  it("beats on time though the server is slow, and says that it is starting until it has synced", async () => {
    await start();
    broker.latencyMs = 4000;
    await timers.advance(30_000);
    link.synced();
    await timers.advance(274_000);
    expect(reports().map((report) => "start_flag" in report)).to.deep.equal([true, true, ...Array(9).fill(false)]);
    expect(reports().filter((report) => "resource_versions" in report)).to.have.length(1);
    expect(readies).to.equal(1);
  });

  it("withholds heartbeats while the switch is dead", async () => {
    await start();
    const alive = agent;
    agent = undefined;
    await timers.advance(100_000);
    expect(reports()).to.have.length(1);
    agent = alive;
    await timers.advance(1000);
    expect(reports()).to.have.length(2);
  });

  it("reports once when heartbeats are off, and still notices a server that has gone", async () => {
    await start("[agent]\nreport_interval = 0", 100_000);
    expect(reports()).to.have.length(1);
    broker.killServer();
    await timers.advance(40_000);
    expect(link.state.kind).to.equal("probing");
  });

  it("waits an hour for the broker, with one line, and is back within 5 s", async () => {
    await start();
    broker.up = false;
    broker.cut();
    await timers.advance(3_600_000);
    expect(link.state).to.deep.equal({ kind: "connecting", reason: "connection refused" });
    expect(warnings().filter((line) => line.includes("refused"))).to.have.length(1);
    expect(await link.api.portsOnHost().catch(isRpcFailure)).to.equal(true);
    expect(await link.flush(L2POPULATION_TOPIC).catch(isRpcFailure)).to.equal(true);
    broker.up = true;
    await timers.advance(5000);
    expect(readies).to.equal(2);
  });

  it("waits an hour for the server, without listening or filling its queue, and is back within 5 s", async () => {
    broker.killServer();
    await start("", 3_600_000);
    expect(warnings()).to.deep.equal(["warn: waiting for the server: neutron-server does not answer"]);
    expect(broker.topics).to.deep.equal([]);
    expect(broker.queue.size).to.be.within(1, 3);
    broker.queue.clear();
    broker.startServer();
    await timers.advance(5000);
    expect(readies).to.equal(1);
  });

  it("gets through to a server that is slower than a short probe", async () => {
    broker.latencyMs = 5000;
    await start("", 16_000);
    expect(readies).to.equal(1);
  });

  for (const downMs of [3500, 20_000]) {
    it(`gives up the calls that a server died with, when it is down for ${downMs} ms`, async () => {
      await start();
      broker.latencyMs = 10;
      let failed = false;
      link.api.pullPorts([PORT]).catch((error) => (failed = isRpcFailure(error)));
      await timers.advance(1);
      broker.killServer();
      await timers.advance(downMs);
      expect(link.state.kind).to.equal(downMs > 10_000 ? "probing" : "ready");
      broker.startServer();
      await timers.advance(5000);
      expect([failed, link.state.kind]).to.deep.equal([true, "ready"]);
    });
  }

  const refusals: [string, string, () => unknown][] = [
    ["has_alive_neutron_server", "cannot reach its database", () => false],
    ["has_alive_neutron_server", "cannot read the reply", () => "yes"],
    ["report_state", "check this host's clock", () => null],
    [
      "report_state",
      "DBError",
      () => {
        throw new RemoteError("DBError", "gone away");
      },
    ],
  ];
  for (const [method, reason, reply] of refusals) {
    it(`is not ready, and says "${reason}", until ${method} succeeds`, async () => {
      const sound = server.methods[method]!;
      server.methods[method] = reply;
      await start("", 60_000);
      expect(readies).to.equal(0);
      expect(link.state.reason).to.include(reason);
      expect(warnings()).to.have.length(1);
      expect(server.requests.length).to.be.below(130);
      server.methods[method] = sound;
      await timers.advance(5000);
      expect(readies).to.equal(1);
    });
  }

  for (const stepMs of [-3_600_000, 3_600_000]) {
    it(`stays ready through a step of the clock by ${stepMs} ms, and still tells a restart`, async () => {
      broker.killServer();
      broker.startServer();
      await start();
      timers.stepWallClock(stepMs);
      await timers.advance(100_000);
      expect([link.state.kind, readies, reports().length]).to.deep.equal(["ready", 1, 4]);
      expect(warnings().map((line) => line.includes("3600 s ahead"))).to.deep.equal(stepMs < 0 ? [true] : []);
      for (const expected of [2, 3]) {
        broker.killServer();
        await timers.advance(40_000);
        broker.startServer();
        await timers.advance(5000);
        expect(readies).to.equal(expected);
      }
    });
  }

  it("gets ready, and says why that was hard, when it starts with a clock that is an hour behind", async () => {
    broker.killServer();
    broker.startServer();
    timers.stepWallClock(-3_600_000);
    await start("", 10_000);
    expect(link.state.kind).to.equal("ready");
    expect(warnings().join()).to.include("check this host's clock");
  });

  const portPush = (resource_list: unknown[]) =>
    ({ topic: "neutron-vo-Port-1.7", method: "push", args: { event_type: "updated", resource_list } }) as const;
  const peers = Object.fromEntries(Array.from({ length: 250 }, (_, i) => [`192.0.2.${i}`, {}]));
  const burdens = {
    "makes a listener throw": portPush([{}]),
    "has a hundred thousand objects": portPush(Array(100_000).fill(0)),
    "has hundreds of changes": {
      topic: "q-agent-notifier-l2population-update",
      method: "update_fdb_entries",
      args: { fdb_entries: { chg_ip: { [PORT]: peers } } },
    },
  };
  for (const [what, message] of Object.entries(burdens)) {
    it(`skips a message that ${what}, and has everything pulled at most once a minute`, async () => {
      await start();
      link.on("push", ({ objects }) => {
        if (objects.length === 1) throw new TypeError("unforeseen");
        heard.push(objects);
      });
      for (let i = 0; i < 5; i++) server.emit("message", { ...message, via: "fanout" });
      expect([heard.length, readies, warnings().length]).to.deep.equal([0, 2, 5]);
      await timers.advance(300_000);
      expect([link.state.kind, readies]).to.deep.equal(["ready", 3]);
    });
  }

  it("takes a reply with a long list of wrong values for a failed call", async () => {
    await start();
    server.methods.tunnel_sync = () => ({ tunnels: Array(200_000).fill(0) });
    const [failed] = await Promise.all([
      syncTunnels(link.api, HOST, "vxlan", LOCAL_IP as Ip).catch(isRpcFailure),
      timers.advance(10),
    ]);
    expect(failed).to.equal(true);
  });

  it("is ready anew when it is revived", async () => {
    await start();
    replyOnce("revived");
    await timers.advance(30_000);
    expect(readies).to.equal(2);
  });

  it("registers its object versions again when its row was deleted", async () => {
    await start();
    replyOnce("new");
    await timers.advance(30_010);
    expect(reports().map((report) => "resource_versions" in report)).to.deep.equal([true, false, true]);
    expect(readies).to.equal(2);
  });

  for (const [own, revived, again] of [
    ["1.7", true, false],
    ["1.10", false, false],
    ["1.10", true, true],
    ["1.99", false, true],
  ] as const) {
    const after = revived ? "a revival" : "the start";
    it(`${again ? "pulls again" : "does not pull again"} a minute after ${after}, if the server's Port is ${own}`, async () => {
      server.ownVersions.Port = own;
      await start();
      if (revived) replyOnce("revived");
      await Promise.all([link.api.pullPorts([PORT]), timers.advance(30_000)]);
      const before = readies;
      await timers.advance(300_000);
      expect(readies - before).to.equal(Number(again));
    });
  }

  it("passes pushes and a subscriber's messages on, and logs one line for a push that it cannot read", async () => {
    await start();
    link.on("push", ({ type, event }) => heard.push(`${type} ${event}`));
    server.delete(PORT);
    const args = { fdb_entries: { chg_ip: { [PORT]: { "192.0.2.9": {} } } } };
    server.emit("message", { topic: L2POPULATION_TOPIC, via: "fanout", method: "update_fdb_entries", args });
    server.emit("message", { ...portPush([]), via: "fanout", args: { event_type: "nonsense" } });
    expect(heard).to.deep.equal(["Port deleted", "fdb-change"]);
    expect(warnings()).to.have.length(1);
  });

  it("tells each session whether the last one that reached a broker failed to set itself up", async () => {
    const told: unknown[] = [];
    const open: typeof broker.open = async (settings, log, options) => {
      told.push(options!.lastSetUpFailed);
      if (told.length === 1) throw new BrokerError("unreachable", "connection refused");
      options!.onConnected!();
      if (told.length === 2) throw new BrokerError("unreachable", "declaring took too long");
      return broker.open(settings, log, options);
    };
    link = new ServerLink(settingsWith(), log, () => agent, open);
    link.start();
    await timers.advance(5000);
    broker.cut();
    await timers.advance(5000);
    expect(told).to.deep.equal([false, false, true, false]);
  });
});
