// The whole agent on a fake clock, with no processes. HOLDFAST_SEED and HOLDFAST_RUNS widen the search.
import { expect } from "chai";
import fc from "fast-check";
import { FakeTimers } from "../support/fake-timers.js";
import { BYSTANDERS, CHANGES, DAMAGE, FAR_BYSTANDER, FAULTS, GUESTS, happen, histories, type Event } from "./events.js";
import { expectPortsSettled, expectProbeFirst, flowsOf, isMarked, isWired, supervise } from "./promises.js";
import { GROUPS, NETWORKS, PEERS, Site } from "./site.js";

const SEED = Number(process.env.HOLDFAST_SEED ?? 1);
const RUNS = Number(process.env.HOLDFAST_RUNS ?? 100);

let clock: FakeTimers;
let site: Site;

/** Jitter and cookies aside, a seed fixes the whole run. */
async function simulate(seed: number, run: () => Promise<void>): Promise<void> {
  const random = Math.random;
  let state = seed;
  Math.random = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  clock = new FakeTimers().install();
  site = new Site();
  try {
    await run();
  } catch (error) {
    (error as Error).message += `\n${site.processes
      .slice(-2)
      .flatMap(({ log }) => [...log.lines.slice(-25), "--"])
      .join("\n")}`;
    throw error;
  } finally {
    for (const each of site.processes) each.kill();
    await clock.advance(0);
    clock.uninstall();
    Math.random = random;
  }
}

/** Until the agent is in that phase and has had nothing to say for a while. */
async function settle(phase = "in-sync"): Promise<void> {
  const activity = () =>
    site.process.log.lines.length +
    site.process.bundles +
    site.server.requests.filter(({ method }) => method === "update_device_list").length;
  for (let rounds = 0, before = -1; rounds < 20; rounds++) {
    await clock.advance(rounds === 0 ? 1000 : 8000);
    if (site.process.failure) throw site.process.failure;
    if (site.process.agent.phase.name === phase && activity() === before) return;
    before = activity();
  }
  throw new Error(`never settled: ${JSON.stringify(site.process.agent.phase)}`);
}

/** Returns the flows that the bystanders need. */
async function populate(): Promise<string[]> {
  BYSTANDERS.forEach((id, i) => site.put(id, { ...NETWORKS[i], groups: [GROUPS[0]!] }));
  for (const id of BYSTANDERS) site.plug(id);
  site.addRemote(FAR_BYSTANDER, PEERS[0]!, NETWORKS[0]!);
  site.start();
  await settle();
  // These list their neighbours, so their text changes with them.
  const shared =
    /^br-int table=(100,priority=100,(dl_vlan|in_port=\d+,vlan_tci=0\/8191)|123,priority=10|141)|^br-tun table=22,priority=1/;
  const steady = flowsOf(site.sw).filter((flow) => !shared.test(flow));
  GUESTS.forEach((id, i) => site.put(id, { ...NETWORKS[i], groups: [GROUPS[i % GROUPS.length]!] }));
  for (const id of GUESTS.slice(0, 3)) site.plug(id);
  return steady;
}

async function live(events: readonly Event[], { lossless }: { lossless: boolean }): Promise<number> {
  const steady = await populate();
  const broken = supervise(site, lossless ? steady : undefined);
  for (const event of events) {
    happen(site, event);
    if (event.thenMs > 0) await clock.advance(event.thenMs);
    if (!site.process.alive) site.start();
  }
  Object.assign(site.broker, { up: true, latencyMs: 0 });
  site.broker.startServer();
  site.weather.timeouts = 0;
  site.process.fuse = Infinity;
  if (!site.sw.running) site.sw.setRunning(true);
  await settle();

  expect([...new Set(broken)], broken[0]).to.deep.equal([]);
  expect(site.processes.flatMap(({ failure }) => failure ?? [])).to.deep.equal([]);
  expectProbeFirst(site);
  expectPortsSettled(site);
  const kills = site.processes.length - 1;

  const fresh = site.sw.copyRows();
  site.process.kill();
  site.weather.onReport = undefined;
  site.start(fresh);
  await settle();
  expect(flowsOf(site.sw)).to.deep.equal(flowsOf(fresh));
  return kills;
}

async function check(kinds: Parameters<typeof histories>[0], lossless: boolean, runs = RUNS): Promise<number> {
  let kills = 0;
  const property = fc.asyncProperty(histories(kinds), fc.noShrink(fc.nat()), (events, seed) =>
    simulate(seed, async () => void (kills += await live(events, { lossless }))),
  );
  await fc.assert(property, { seed: SEED, numRuns: runs, includeErrorInReport: true });
  return kills;
}

describe("the agent in simulation", function () {
  this.timeout(RUNS * 3000);

  it("ends in the flows of a fresh compile after any order, repetition or batching of events", async () => {
    await check(CHANGES, true);
  });

  it("keeps its promises when it is killed at any step, and through outages of the control plane", async () => {
    const { killSoon, killSyncing } = FAULTS;
    await check({ ...CHANGES, ...FAULTS }, true);
    const kills = await check({ killSoon, killSyncing, plug: CHANGES.plug, regroup: CHANGES.regroup }, true, RUNS * 3);
    expect(kills, "crash points").to.be.above(RUNS * 20);
  });

  it("converges after the switch has restarted or been tampered with", async () => {
    await check({ ...CHANGES, ...FAULTS, ...DAMAGE }, false);
  });

  it("is caught by these checks when a flow that a bystander needs goes", () =>
    simulate(SEED, async () => {
      const broken = supervise(site, await populate());
      site.sw.bundle("br-ex", ["delete_strict table=0,priority=0"]);
      expect(broken).to.deep.equal(["a bystander lost br-ex table=0,priority=0 NORMAL"]);
    }));

  describe("when the switch refuses one owner's flow", () => {
    const [first, second] = [GUESTS[0]!, GUESTS[1]!];

    it("leaves a new port unwired, wires the others, and tries again later", () =>
      simulate(SEED, async () => {
        await populate();
        site.weather.poison = "arp_spa=10.0.0.1/32";
        await settle("out-of-sync");
        expect([isWired(site, first), isMarked(site, first), site.statusOf(first)]).to.deep.equal([
          false,
          false,
          "DOWN",
        ]);
        expect([isWired(site, second), isMarked(site, second), site.statusOf(second)]).to.deep.equal([
          true,
          true,
          "ACTIVE",
        ]);
        site.weather.poison = undefined;
        await clock.advance(60_000);
        expectPortsSettled(site);
      }));

    it("keeps a wired port's other flows", () =>
      simulate(SEED, async () => {
        await populate();
        await settle();
        const own = () => flowsOf(site.sw).filter((flow) => flow.includes("fa:16:3e:00:00:02"));
        const before = own();
        site.weather.poison = "arp_spa=10.7.7.7";
        site.put(second, { ips: ["10.0.0.2", "10.7.7.7"] });
        await settle("out-of-sync");
        expect(own()).to.deep.equal(before).and.not.be.empty;
        expect(site.process.log.lines.join("\n")).to.include(`port/${second}`);
      }));

    it("swaps at a restart without that port, and takes its mark", () =>
      simulate(SEED, async () => {
        await populate();
        await settle();
        site.process.kill();
        site.weather.poison = "arp_spa=10.0.0.1/32";
        site.start();
        await clock.advance(5000);
        expect([isWired(site, first), isMarked(site, first), isWired(site, second)]).to.deep.equal([
          false,
          false,
          true,
        ]);
        expect(site.process.log.lines.join("\n")).to.include(`port/${first}`);
      }));
  });

  for (const mishap of ["its reply is lost", "the agent is killed"]) {
    it(`does not report a new port down when its up report has been taken but ${mishap}`, () =>
      simulate(SEED, async () => {
        await populate();
        await settle();
        const { methods, requests } = site.server;
        const report = methods.update_device_list!;
        methods.update_device_list = (args) => {
          const reply = (methods.update_device_list = report)(args);
          if (mishap === "its reply is lost") site.broker.cut();
          else site.process.kill();
          return reply;
        };
        site.plug(GUESTS[3]!);
        await clock.advance(1000);
        expect(site.statusOf(GUESTS[3]!)).to.equal("ACTIVE");
        if (!site.process.alive) site.start();
        await settle();
        expect(requests.flatMap(({ args }) => args.devices_down ?? [])).to.deep.equal([]);
      }));
  }

  for (const damaged of [false, true]) {
    it(`wires ports during an audit, which then finds ${damaged ? "the damage" : "no damage"}`, () =>
      simulate(SEED, async () => {
        await populate();
        await settle();
        let finish!: (value?: unknown) => void;
        site.weather.auditsWaitFor = new Promise((resolve) => (finish = resolve));
        if (damaged) site.sw.bundle("br-int", ["delete_strict table=100,priority=0"]);
        site.process.agent.resync();
        await clock.advance(1000);
        site.plug(GUESTS[3]!);
        site.unplug(GUESTS[0]!);
        await clock.advance(2000);
        expect([site.statusOf(GUESTS[3]!), site.process.agent.phase.name]).to.deep.equal(["ACTIVE", "syncing"]);
        finish();
        await settle();
        expect(site.process.agent.snapshot().repairs).to.equal(Number(damaged));
      }));
  }

  it("leaves the other ports out of the passes for a new one", () =>
    simulate(SEED, async () => {
      await populate();
      await settle();
      const { agent } = site.process;
      const worked = new Set<unknown>();
      site.sw.on("rows", () => agent.ports.dirty.forEach(({ state }) => worked.add(state.vif.portId)));
      site.plug(GUESTS[3]!);
      await settle();
      expect([...worked]).to.deep.equal([GUESTS[3]]);
      expect(agent.ports.dirty).to.be.empty;
    }));

  it("reports no port again after a restart, apart from one for each tunnel network's table", () =>
    simulate(SEED, async () => {
      await populate();
      await settle();
      site.process.kill();
      site.server.requests.length = 0;
      site.start();
      await settle();
      const calls = site.server.requests.filter(({ method }) => method === "update_device_list");
      expect(calls.flatMap(({ args }) => args.devices_up)).to.have.length(2);
      expect(calls.every(({ args }) => args.refresh_tunnels)).to.be.true;
      expect(site.server.requests.map(({ method }) => method)).not.to.include("get_ports_by_vnic_type_and_host");
    }));
});
