// "In sync" follows progress, and a write that is refused stops nobody else.
import { expect } from "chai";
import { OVERDUE_MS } from "../../../src/agent/health.js";
import type { RowChange } from "../../../src/model/switch.js";
import type { Uuid } from "../../../src/model/values.js";
import { FakeTimers } from "../support/fake-timers.js";
import { uuid } from "../support/objects.js";
import { isMarked, isWired } from "./promises.js";
import { GROUPS, NETWORKS, PEERS, Site, tapOf } from "./site.js";

const [OLD, FIRST, SECOND, FAR] = [uuid(1), uuid(2), uuid(3), uuid(0x21)];

describe("the agent's health in simulation", () => {
  let clock: FakeTimers, site: Site;

  const phase = () => site.process.agent.phase;
  const isUp = (id: Uuid) => isWired(site, id) && isMarked(site, id) && site.statusOf(id) === "ACTIVE";
  const rowOf = (id: Uuid) => site.sw.ports().find(({ name }) => name === tapOf(id))!;

  async function advance(ms: number): Promise<void> {
    await clock.advance(ms);
    expect(site.process.failure).to.equal(undefined);
  }

  beforeEach(async () => {
    clock = new FakeTimers().install();
    site = new Site();
    for (const id of [OLD, FIRST, SECOND]) site.put(id, { ...NETWORKS[0], groups: [GROUPS[0]!] });
    site.plug(OLD);
    site.start();
    await advance(10_000);
    expect(phase().name).to.equal("in-sync");
  });

  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
  });

  const writes = {
    tag: (change: RowChange) => change.kind === "edit-port" && change.port === rowOf(FIRST).uuid,
    mark: (change: RowChange) =>
      change.kind === "edit-interface" &&
      change.interface === rowOf(FIRST).interfaces[0]!.uuid &&
      !!change.edit.externalIds?.["holdfast-installed"],
  };
  for (const [what, refuses] of Object.entries(writes)) {
    it(`sets aside the one port whose ${what} is refused, and tries it again at a slow pace`, async () => {
      site.weather.refuses = refuses;
      for (const id of [FIRST, SECOND]) site.plug(id);
      await advance(5000);
      expect([isMarked(site, FIRST), isUp(SECOND)]).to.deep.equal([false, true]);
      expect(phase().name).to.equal("out-of-sync");
      expect(phase().reason).to.include(FIRST).and.include("constraint violation");
      expect(site.process.log.lines.join("\n")).to.match(new RegExp(`warn: .*${FIRST}.*constraint violation`));

      const before = site.process.transactions;
      await advance(120_000);
      expect(site.process.transactions - before).to.be.within(2, 40);

      site.weather.refuses = undefined;
      await advance(40_000);
      expect([isUp(FIRST), phase().name]).to.deep.equal([true, "in-sync"]);
    });
  }

  it("makes a tunnel port as soon as its name is free", async () => {
    const bridge = site.sw.view.bridges.get("br-ex")!.uuid;
    site.sw.transact([{ kind: "add-port", bridge, name: "vxlan-c6336402", interfaceEdit: {} }]);
    site.addRemote(FAR, PEERS[0]!, NETWORKS[0]!);
    site.plug(FIRST);
    await advance(300_000);
    expect(isUp(FIRST)).to.equal(true);
    expect(phase().reason).to.include("the name vxlan-c6336402 is taken on br-ex");

    site.sw.transact([{ kind: "delete-port", bridge, port: site.sw.ports("br-ex").at(-1)!.uuid }]);
    await advance(500);
    expect(site.sw.ports("br-tun").map(({ name }) => name)).to.include("vxlan-c6336402");
    expect(phase().name).to.equal("in-sync");
  });

  it("is out of sync while a tunnel port cannot be opened", async () => {
    site.addRemote(FAR, PEERS[0]!, NETWORKS[0]!);
    await advance(1000);
    const { uuid } = site.sw.ports("br-tun").at(-1)!.interfaces[0]!;
    const edit = { ofport: null, error: "could not add network device (File exists)" } as object;
    site.sw.transact([{ kind: "edit-interface", interface: uuid, edit }]);
    await advance(1000);
    expect(phase().reason).to.include("vxlan-c6336402").and.include("File exists");
  });

  it("does not say that it is in sync between a change to its flows and the repair", async () => {
    site.sw.bundle("br-int", ["delete_strict table=100,priority=0"]);
    const repaired = () => site.sw.flows("br-int").has("table=100,priority=0");
    for (let steps = 0; !repaired(); steps++) {
      expect([phase().name, steps < 1000]).to.deep.equal(["syncing", true]);
      await advance(5);
    }
    await advance(2000);
    expect(phase().name).to.equal("in-sync");
  });

  it("repairs a flow after the wall clock has stepped back an hour", async () => {
    for (const stepMs of [0, -3_600_000]) {
      clock.stepWallClock(stepMs);
      site.sw.bundle("br-int", ["delete_strict table=100,priority=0"]);
      await advance(3000);
    }
    expect(site.process.agent.snapshot().repairs).to.equal(2);
  });

  it("ends a hold once the switch has lost the flows that the hold was for", async () => {
    site.put(FIRST, NETWORKS[2]!);
    for (const id of [FIRST, SECOND]) site.plug(id);
    await advance(5000);
    site.process.kill();
    site.weather.poison = "tun_id=1003";
    site.start();
    await advance(5000);
    expect([phase().name, site.process.agent.heartbeat]).to.deep.equal(["holding", undefined]);

    for (const running of [false, true]) site.sw.setRunning(running);
    await advance(5000);
    expect([OLD, FIRST, SECOND].map((id) => isMarked(site, id))).to.deep.equal([true, false, true]);
  });

  it("refuses a switch that is too old, before it writes or reports anything", async () => {
    site.process.kill();
    await clock.advance(1000);
    site.weather.version = "2.17.9";
    site.broker.sent.length = 0;
    site.start();
    await clock.advance(5000);
    const { failure, bundles, transactions } = site.process;
    expect(String(failure)).to.include("2.17.9 is too old");
    expect([bundles, transactions, site.broker.sent]).to.deep.equal([0, 0, []]);
  });

  const stalls: Record<string, () => () => void> = {
    "an audit that does not end": () => {
      let finish!: () => void;
      site.weather.auditsWaitFor = new Promise<void>((resolve) => (finish = resolve));
      site.sw.bundle("br-int", ["add cookie=0x7,table=60,priority=1,actions=drop"]);
      return finish;
    },
    "an up report that the server keeps failing": () => {
      const { methods } = site.server;
      const report = methods.update_device_list!;
      methods.update_device_list = (args) => ({ failed_devices_up: args.devices_up, failed_devices_down: [] });
      site.plug(FIRST);
      return () => (methods.update_device_list = report);
    },
  };
  for (const [cause, stall] of Object.entries(stalls)) {
    it(`turns out of sync, with no event to prompt it, over ${cause}`, async () => {
      const end = stall();
      await advance(OVERDUE_MS - 2000);
      expect(phase().name).to.equal("in-sync");
      await advance(6000);
      expect(site.process.agent.snapshot().problems.map(({ kind }) => kind)).to.deep.equal(["overdue"]);
      expect(site.process.log.lines.join("\n")).to.include("warn: Out of sync: overdue");
      end();
      await advance(120_000);
      expect(phase().name).to.equal("in-sync");
    });
  }
});
