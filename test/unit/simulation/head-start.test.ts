// A port that is plugged while a restarted agent waits for the server. tools/safeguards runs this file too.
import { expect } from "chai";
import { readFlow } from "../../../src/dataplane/memory/flows.js";
import type { Uuid } from "../../../src/model/values.js";
import { Int } from "../../../src/pipeline/tables.js";
import { FakeTimers } from "../support/fake-timers.js";
import { qosPolicy, rule, uuid } from "../support/objects.js";
import { LIMITS, POLICY } from "./hosts.js";
import { expectProbeFirst, flowsOf, isMarked, isWired } from "./promises.js";
import { GROUPS, NETWORKS, PEERS, settingsOf, Site, tapOf } from "./site.js";
import { SimulatedFile } from "./state-file.js";

const [OLD, NEW, FAR, SSH, WEB] = [uuid(1), uuid(2), uuid(0x21), uuid(0xd1), uuid(0xd2)];
const [VXLAN, VLAN] = NETWORKS;
const [, GROUP, REMOTE] = GROUPS as [Uuid, Uuid, Uuid];

describe("a port that is plugged during a restart", () => {
  let clock: FakeTimers, site: Site, before: string[];

  const row = () => site.sw.ports().find(({ name }) => name === tapOf(NEW))!;
  const added = () => flowsOf(site.sw).filter((flow) => !before.includes(flow));
  const tcp = (id: Uuid, port: number, more = {}) =>
    rule(id, GROUP, { protocol: "tcp", port_range_min: port, port_range_max: port, ...more });

  async function advance(ms = 5000): Promise<void> {
    await clock.advance(ms);
    expect(site.process.failure).to.equal(undefined);
  }

  async function prepare(ini?: string): Promise<void> {
    site = new Site(ini);
    site.weather.stateFile = new SimulatedFile();
    site.server.put(tcp(SSH, 22), qosPolicy(POLICY, LIMITS));
    site.put(OLD, { ...VXLAN, groups: [GROUP] });
    site.put(FAR, { ...VXLAN, host: PEERS[0], groups: [REMOTE] });
    site.plug(OLD, { ofport: 200 });
    site.start();
    await advance();
    expect(isMarked(site, OLD)).to.equal(true);
  }

  /** The server does not describe the running port. */
  function restart(): void {
    site.process.kill();
    before = flowsOf(site.sw);
    site.broker.loses = ({ args }) => JSON.stringify(args.filter_kwargs ?? "").includes(OLD);
    site.start();
  }

  async function boot(spec = {}, plug = {}): Promise<void> {
    site.put(NEW, { ...VXLAN, groups: [GROUP], ...spec });
    site.plug(NEW, plug);
    await advance();
  }

  async function finishSync(): Promise<void> {
    site.broker.loses = () => false;
    site.broker.cut();
    await advance(10_000);
    expect(site.process.agent.phase.name).to.equal("in-sync");
  }

  function expectWaiting(): void {
    expect([added(), row().tag]).to.deep.equal([[], 4095]);
  }

  beforeEach(() => void (clock = new FakeTimers().install()));

  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
  });

  it("is wired under today's rules, leaves the running port's flows alone, and is ready only after the sync", async () => {
    await prepare();
    site.process.kill();
    site.server.delete(SSH);
    site.server.put(tcp(WEB, 80, { remote_group_id: REMOTE }));
    restart();
    await advance(500);
    await boot();

    expect([isWired(site, NEW), isMarked(site, NEW), site.statusOf(NEW)]).to.deep.equal([true, false, "DOWN"]);
    expect(flowsOf(site.sw)).to.include.members(before);
    const ofTable = ({ id }: { id: number }) => added().filter((flow) => flow.includes(`table=${id},`));
    const [, group] = /set_field:(\w+)->xxreg2/.exec(ofTable(Int.groups)[0]!)!;
    const rules = flowsOf(site.sw).filter((flow) => flow.includes(`xxreg2=${group}`));
    expect(rules.join()).to.include("tp_dst=80").and.not.include("tp_dst=22");
    expect(before.join(), "the running port's group").not.to.include(group!.slice(2));
    expect(ofTable(Int.members).join()).to.include("10.0.0.33");
    expectProbeFirst(site);

    const { tag } = row();
    site.sw.writes.on("written", () => expect([isWired(site, NEW), row().tag]).to.deep.equal([true, tag]));
    await finishSync();
    expect([isMarked(site, NEW), site.statusOf(NEW)]).to.deep.equal([true, "ACTIVE"]);
    expect(flowsOf(site.sw).join()).not.to.include(group!.slice(2));
  });

  it("is asked for ahead of the others, if it was plugged before the start", async () => {
    await prepare();
    restart();
    await boot();
    expect(isWired(site, NEW)).to.equal(true);
  });

  for (const neighbours of [0, 1]) {
    it(`is ${neighbours ? "sealed first if another port is" : "not sealed first if it is alone"} on the dead VLAN`, async () => {
      await prepare();
      restart();
      if (neighbours) site.plug(uuid(3));
      const modes = new Set<string | undefined>();
      site.sw.writes.on("written", () => added().length > 0 && row().tag === 4095 && modes.add(row().vlanMode));
      await boot();
      expect([isWired(site, NEW), ...modes]).to.deep.equal([true, neighbours ? "trunk" : undefined]);
    });
  }

  it("keeps its local VLAN, though the port that had it has left by the sync", async () => {
    await prepare();
    restart();
    await boot();
    const { tag } = row();
    site.unplug(OLD);
    await finishSync();
    expect(row().tag).to.equal(tag);
  });

  it("follows a revocation, and is shut when it is disabled", async () => {
    await prepare();
    restart();
    await boot();
    expect(added().join()).to.include("tp_dst=22");
    site.server.delete(SSH);
    await advance();
    expect(added().join()).not.to.include("tp_dst=22");
    site.put(NEW, { fields: { admin_state_up: false } });
    await advance();
    expectWaiting();
  });

  it("is reported through DOWN by the next run, if this one is killed", async () => {
    await prepare();
    restart();
    await boot({ status: "ACTIVE" });
    const reports: string[] = [];
    site.weather.onReport = ({ up, down }) =>
      reports.push(...[down.includes(NEW) && "down", up.includes(NEW) && "up"].filter((way) => way !== false));
    restart();
    await finishSync();
    expect([...new Set(reports)]).to.deep.equal(["down", "up"]);
  });

  const waits: Record<string, object> = {
    "its network is new to the host": VLAN!,
    "it has no port security": { portSecurity: false, groups: [] },
    "it lists another MAC": { pairs: [{ mac: "00:00:5e:00:01:07", cidr: "10.9.9.9/32" }] },
    "it has a QoS policy": { fields: { qos_policy_id: POLICY } },
  };
  for (const [why, spec] of Object.entries(waits)) {
    it(`waits if ${why}`, async () => {
      await prepare("[agent]\nextensions = qos");
      restart();
      await boot(spec);
      expectWaiting();
      await finishSync();
      expect(isMarked(site, NEW)).to.equal(true);
    });
  }

  it("waits if an earlier port's flows name its ofport", async () => {
    await prepare();
    site.put(uuid(3), { ...VXLAN, groups: [GROUP] });
    site.plug(uuid(3), { ofport: 300 });
    await advance();
    restart();
    site.unplug(uuid(3));
    await boot({}, { ofport: 300 });
    expectWaiting();
  });

  it("waits if the previous run's shared flows are different", async () => {
    await prepare();
    site.process.kill();
    site.sw.flows("br-int").forEach((flow, place, flows) => {
      if (flow.table === Int.deliver.id) flows.set(place, readFlow(flow.text.replace(/actions=.*/, "actions=NORMAL")));
    });
    restart();
    await boot();
    expectWaiting();
  });

  it("waits if the saved state could undo its rules", async () => {
    await prepare("[holdfast]\nrestore_saved_state = true");
    site.settings = settingsOf("");
    restart();
    await boot();
    expectWaiting();
  });

  it("waits, and holds up nothing, if the switch refuses one of its flows", async () => {
    await prepare();
    site.weather.poison = "10.0.0.2";
    restart();
    await boot();
    expectWaiting();
    site.weather.poison = undefined;
    await finishSync();
    expect(isMarked(site, NEW)).to.equal(true);
  });
});
