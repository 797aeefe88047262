// No failure on one port or network stops the report of another.
import { expect } from "chai";
import { RemoteError, type Request } from "../../../src/messaging/session.js";
import type { Uuid } from "../../../src/model/values.js";
import { FakeTimers } from "../support/fake-timers.js";
import { isMarked } from "./promises.js";
import { NETWORKS, Site } from "./site.js";

const about = (id: Uuid) => (args: unknown) => JSON.stringify(args).includes(id);

describe("the agent's reports, when the server has trouble with one subject", () => {
  let clock: FakeTimers, site: Site;

  function create(count: number, network = NETWORKS[1]): Uuid[] {
    const ids = Array.from({ length: count }, () => site.newId());
    for (const id of ids) site.put(id, { ...network });
    return ids;
  }

  const statuses = (ids: Uuid[]) => [...new Set(ids.map((id) => site.statusOf(id)))];

  /** Returns the cure. */
  function spoil(how: "raises" | "never answers", method: string, concerns: (args: unknown) => boolean) {
    const { methods } = site.server;
    const sound = methods[method]!;
    if (how === "raises") {
      methods[method] = (args) => {
        if (concerns(args)) throw new RemoteError("ValueError", "bad row");
        return sound(args);
      };
    } else {
      site.broker.loses = (request: Request) => request.method === method && concerns(request.args);
      methods[method] = (args) => (concerns(args) ? undefined : sound(args));
    }
    return () => {
      methods[method] = sound;
      site.broker.loses = () => false;
    };
  }

  beforeEach(async () => {
    clock = new FakeTimers().install();
    site = new Site();
    site.start();
    await clock.advance(2000);
  });

  afterEach(async () => {
    const { failure } = site.process;
    for (const each of site.processes) each.kill();
    await clock.advance(0);
    clock.uninstall();
    expect(failure).to.equal(undefined);
  });

  for (const method of ["bulk_pull", "update_device_list"]) {
    for (const [how, ms] of [
      ["raises", 3000],
      ["never answers", 100_000],
    ] as const) {
      it(`go on down and up while ${method} ${how} for one port that was unplugged`, async () => {
        const [bad, ...others] = create(14) as [Uuid, ...Uuid[]];
        for (const id of [bad, ...others]) site.plug(id);
        await clock.advance(5000);
        const cure = spoil(how, method, about(bad));
        for (const id of [bad, ...others]) site.unplug(id);
        await clock.advance(500);
        const newcomers = create(2);
        for (const id of newcomers) site.plug(id);
        await clock.advance(7000);
        expect([statuses(newcomers), site.statusOf(others.at(-1)!)]).to.deep.equal([["ACTIVE"], "DOWN"]);
        await clock.advance(ms);
        expect([statuses(others), site.statusOf(bad)]).to.deep.equal([["DOWN"], "ACTIVE"]);

        const calls = site.broker.sent.length;
        await clock.advance(600_000);
        expect(site.broker.sent.slice(calls).filter(about(bad)).length).to.be.below(50);
        const { what, since } = site.process.agent["reports"].oldestDue!;
        expect([what, performance.now() - since > 600_000]).to.deep.equal([`reporting port ${bad} down`, true]);
        cure();
        await clock.advance(700_000);
        expect([site.statusOf(bad), site.process.agent.phase.name]).to.deep.equal(["DOWN", "in-sync"]);
      });
    }

    for (const network of [NETWORKS[0]!, NETWORKS[1]!]) {
      it(`go on up while ${method} raises for one new port of a ${network.segment.type} network`, async () => {
        const [bad, ...others] = create(8, network) as [Uuid, ...Uuid[]];
        await clock.advance(100);
        spoil("raises", method, (args) => about(bad)(args));
        for (const id of [bad, ...others]) site.plug(id);
        await clock.advance(15_000);
        expect([statuses(others), site.statusOf(bad)]).to.deep.equal([["ACTIVE"], "DOWN"]);
        expect(others.filter((id) => !isMarked(site, id))).to.deep.equal([]);
      });
    }

    it(`go on up while ${method} never answers for a port that came before`, async () => {
      const [bad, next] = create(2) as [Uuid, Uuid];
      await clock.advance(100);
      spoil("never answers", method, about(bad));
      site.plug(bad);
      await clock.advance(1000);
      site.plug(next);
      await clock.advance(6000);
      expect(site.statusOf(next)).to.equal("ACTIVE");
    });
  }

  for (const how of ["raises", "never answers"] as const) {
    it(`get one network's tunnel peers while the server ${how} for the ports of another`, async () => {
      const [bad, good] = [...create(1, NETWORKS[0]), ...create(1, NETWORKS[2])] as [Uuid, Uuid];
      await clock.advance(100);
      spoil(how, "bulk_pull", about(NETWORKS[0]!.networkId));
      for (const id of [bad, good]) site.plug(id);
      await clock.advance(15_000);
      expect([isMarked(site, bad), isMarked(site, good)]).to.deep.equal([false, true]);
    });

    it(`go on while the server ${how} in the search for ports that left`, async () => {
      const [id] = create(1) as [Uuid];
      const [gone] = create(1) as [Uuid];
      site.plug(gone);
      await clock.advance(2000);
      site.process.kill();
      site.unplug(gone);
      const cure = spoil(how, "get_ports_by_vnic_type_and_host", () => true);
      site.start();
      await clock.advance(20_000);
      site.plug(id);
      await clock.advance(1000);
      expect([site.statusOf(id), site.statusOf(gone)]).to.deep.equal(["ACTIVE", "ACTIVE"]);
      cure();
      await clock.advance(100_000);
      expect(site.statusOf(gone)).to.equal("DOWN");
    });
  }

  it("are few while the server fails on every port", async () => {
    const ids = create(40);
    spoil("raises", "update_device_list", () => true);
    for (const id of ids) site.plug(id);
    await clock.advance(120_000);
    expect(site.broker.sent.filter(({ method }) => method === "update_device_list").length).to.be.below(70);
  });

  it("go on when this host's clock steps back an hour", async () => {
    site.broker.killServer();
    site.broker.startServer();
    await clock.advance(40_000);
    clock.stepWallClock(-3_600_000);
    await clock.advance(40_000);
    const [id] = create(1) as [Uuid];
    site.plug(id);
    await clock.advance(2000);
    expect([site.statusOf(id), site.process.agent.phase.name]).to.deep.equal(["ACTIVE", "in-sync"]);
    expect(site.process.log.lines.filter((line) => line.includes("clock has stepped back"))).to.have.length(1);
  });
});
