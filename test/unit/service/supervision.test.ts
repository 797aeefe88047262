import { EventEmitter } from "node:events";
import { expect } from "chai";
import type { Phase, Snapshot } from "../../../src/agent/snapshot.js";
import { createMetrics } from "../../../src/service/metrics.js";
import { Supervision } from "../../../src/service/supervision.js";
import { FakeTimers } from "../support/fake-timers.js";
import { IN_SYNC } from "../support/status.js";

class StandIn extends EventEmitter {
  phase: Phase = { name: "holding", reason: "probing the server" };
  live = true;
  readonly ports = [];
  snapshot = () => this as unknown as Snapshot;
  resync() {}
}

describe("what systemd is told", () => {
  let timers: FakeTimers, agent: StandIn, supervision: Supervision, said: string[], line: string;

  beforeEach(() => {
    timers = new FakeTimers().install();
    agent = new StandIn();
    said = [];
    const say = (word: string) => async () => void said.push(word);
    const status = async (text: string) => void (line = text);
    const notifier = { ready: say("ready"), reloading: say("reloading"), watchdog: say("watchdog"), status };
    supervision = new Supervision(agent, { ...notifier, watchdogIntervalMs: 15_000 });
    supervision.start();
  });
  afterEach(() => {
    supervision.stop();
    timers.uninstall();
  });

  it("is ready the moment that it is in sync, and then stops listening", () => {
    agent.phase = { name: "in-sync" };
    agent.emit("change");
    expect([said, line, agent.listenerCount("change")]).to.deep.equal([["ready"], "In sync, ports: 0", 0]);
  });

  it("is ready once it has settled into holding, whatever the reasons", async () => {
    await timers.advance(3000);
    expect(said).to.be.empty;
    agent.phase = { name: "holding", reason: "no broker" };
    await timers.advance(3000);
    expect([said, line]).to.deep.equal([["ready"], "Holding: no broker"]);
  });

  it("waits for a sync that advances, and not for one that has stalled", async () => {
    for (let done = 0; done < 5; done++) {
      agent.phase = { name: "syncing", reason: `${done} of 9` };
      await timers.advance(20_000);
    }
    expect(said).to.not.include("ready");
    await timers.advance(12_000);
    expect(said).to.include("ready");
  });

  it("feeds the watchdog through an outage, and not while a pass is stuck", async () => {
    await timers.advance(60_000);
    expect(said.filter((word) => word === "watchdog")).to.have.length(4);
    agent.live = false;
    said.length = 0;
    await timers.advance(60_000);
    expect(said).to.be.empty;
  });

  it("does not end a start with a reload", async () => {
    supervision.reload(() => said.push("work"));
    await timers.advance(6000);
    supervision.reload(() => said.push("work"));
    expect(said).to.deep.equal(["work", "ready", "reloading", "work", "ready"]);
  });
});

describe("the metrics", () => {
  it("keep a label's text inside its quotes, and count repairs once", async () => {
    const metrics = createMetrics();
    const status = { ...IN_SYNC, host: 'a"} 1\nb\\', repairs: 2 };
    await metrics.render(status);
    expect((await metrics.render(status)).split("\n")).to.include.members([
      'holdfast_info{version="1.2.3",host="a\\"} 1\\nb\\\\"} 1',
      'holdfast_flows{bridge="br-int",kind="foreign"} 2',
      "holdfast_repairs_total 2",
    ]);
  });
});
