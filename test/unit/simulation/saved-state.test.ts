// restore_saved_state, through power cuts, reboots of guests and disks that fail.
import { expect } from "chai";
import type { RowChange } from "../../../src/model/switch.js";
import { vifsOn } from "../../../src/model/vif.js";
import { readFlow } from "../../../src/dataplane/memory/flows.js";
import { FakeTimers } from "../support/fake-timers.js";
import { rule, uuid } from "../support/objects.js";
import { HOSTS } from "./hosts.js";
import { expectProbeFirst, flowsOf, isMarked, isWired } from "./promises.js";
import { GROUPS, NETWORKS, PEERS, settingsOf, Site, tapOf } from "./site.js";
import { SimulatedFile } from "./state-file.js";

const ON = "\n[holdfast]\nrestore_saved_state = true\n";
const [GUEST, NEIGHBOUR, STRANGER, SSH] = [uuid(1), uuid(2), uuid(3), uuid(0xe5)];
const HOUR_MS = 3_600_000;

describe("the saved state in simulation", () => {
  let clock: FakeTimers, site: Site, file: SimulatedFile;

  const logged = () => site.process.log.lines.join("\n");
  const allowsSsh = () => flowsOf(site.sw).some((flow) => /tp_dst=22\b/.test(flow));
  const tags = () => site.sw.ports().map(({ name, tag }) => `${name} ${tag}`);
  const keys = () =>
    Object.keys(site.sw.view.bridges.get("br-int")!.externalIds).filter((key) => /saved|restored/.test(key));
  /** Meters and queues keep the numbers that they were saved under. */
  const comparable = () =>
    flowsOf(site.sw)
      .map((flow) => flow.replace(/(meter_id=|meter:|set_queue:|reg3=)\d+|\d+->reg3/g, "$1N"))
      .sort();

  async function after(event: () => unknown, ms = 20_000): Promise<void> {
    event();
    await clock.advance(ms);
    expect(site.process.failure).to.equal(undefined);
  }

  function open(ini: string): void {
    site = new Site(ini);
    site.weather.stateFile = file = new SimulatedFile();
  }

  async function boot(ini = ON): Promise<void> {
    open(ini);
    site.server.put(rule(SSH, GROUPS[0]!, { protocol: "tcp", port_range_min: 22, port_range_max: 22 }));
    for (const id of [GUEST, NEIGHBOUR]) {
      site.put(id, { groups: [GROUPS[0]!] });
      site.plug(id);
    }
    site.addRemote(uuid(0x21), PEERS[0]!, NETWORKS[0]!);
    await after(() => site.start());
    expect([site.process.agent.phase.name, allowsSsh()]).to.deep.equal(["in-sync", true]);
  }

  function cutPower(): void {
    site.process.kill();
    site.broker.killServer();
    site.sw.setRunning(true);
  }

  async function restartInOutage(): Promise<void> {
    site.process.kill();
    site.broker.killServer();
    await after(() => site.start());
  }

  async function expectDark(reason: string | RegExp): Promise<void> {
    await after(() => site.start());
    expect(logged()).to.match(
      new RegExp(`Ignoring the saved state in saved-state.jsonl: .*${(reason as RegExp).source ?? reason}`),
    );
    expect(site.sw.flows("br-int").size).to.equal(0);
    expect(site.process.agent.snapshot().restored).to.equal(undefined);
  }

  /** Every interface takes the next one's ofport, and Nova plugs each guest again. */
  function renumberEverything(): void {
    for (const bridge of site.sw.view.bridges.values()) {
      const rows = [...bridge.ports.values()].filter(({ interfaces }) => interfaces[0]!.ofport! < 65_000);
      const vifs = new Set(vifsOn(bridge).map(({ row }) => row));
      const changes = rows.flatMap((row, index): RowChange[] => {
        const { type, options, externalIds } = row.interfaces[0]!;
        const ofport = rows.length > 1 ? rows[(index + 1) % rows.length]!.interfaces[0]!.ofport : 77;
        const ids = Object.entries(externalIds).filter(([key]) => !key.startsWith("holdfast-"));
        const interfaceEdit = { type, options, externalIds: Object.fromEntries(ids), ofport };
        const portEdit = vifs.has(row) ? { tag: 4095 } : row;
        return [
          { kind: "delete-port", bridge: bridge.uuid, port: row.uuid },
          { kind: "add-port", bridge: bridge.uuid, name: row.name, portEdit, interfaceEdit },
        ];
      });
      expect(site.sw.transact(changes)).to.equal(true);
    }
  }

  /** Collects the flows that go, even for an instant. */
  function watchFlows(kept: string[]): Set<string> {
    const lost = new Set<string>();
    site.sw.writes.on("written", () => {
      const now = new Set(comparable());
      for (const flow of kept) if (!now.has(flow)) lost.add(flow);
    });
    return lost;
  }

  beforeEach(() => void (clock = new FakeTimers().install()));

  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
  });

  for (const [name, host] of Object.entries(HOSTS)) {
    it(`gives the host "${name}" just what the server would, under new ofports`, async () => {
      open(host.ini + ON);
      host.build(site);
      await after(() => site.start());
      const [before, meters] = [tags().sort(), new Map(site.sw.meters)];
      cutPower();
      renumberEverything();
      site.server.requests.length = 0;
      await after(() => site.start());

      expect(tags().sort()).to.deep.equal(before);
      expect(site.sw.meters).to.deep.equal(meters);
      expect(JSON.stringify(site.sw.ports())).to.not.include("holdfast-installed");
      expect(site.process.agent.phase.name).to.equal("holding");
      const restored = comparable();
      // A port that is plugged again has lost its provider address, and is diverted once the proxy has the new one.
      const lost = watchFlows(restored.filter((flow) => !flow.includes("priority=121,dl_src")));
      await after(() => site.broker.startServer());
      expect(site.process.agent.phase.name).to.equal("in-sync");
      expect(comparable()).to.deep.equal(restored);
      expect([...lost]).to.deep.equal([]);
      expect(tags().sort()).to.deep.equal(before);
    });
  }

  it("is neither kept nor used without the option", async () => {
    await boot("");
    expect([file.writes, keys()]).to.deep.equal([0, []]);
    cutPower();
    await after(() => site.start());
    expect(site.sw.flows("br-int").size).to.equal(0);
    expectProbeFirst(site);
  });

  it("is not used while the server answers", async () => {
    await boot();
    site.process.kill();
    site.sw.setRunning(true);
    await after(() => site.start());
    expect(site.process.agent.phase.name).to.equal("in-sync");
    expectProbeFirst(site);
  });

  it("writes nothing to a switch that has its flows", async () => {
    await boot();
    await restartInOutage();
    expect([site.process.unprobed, site.process.agent.snapshot().restored]).to.deep.equal([[], undefined]);
  });

  it("wires a guest that reboots, leaves its neighbour's flows alone, and seals a port that it does not know", async () => {
    await boot();
    await restartInOutage();
    const ofport = site.sw.ports().find(({ name }) => name === tapOf(GUEST))!.interfaces[0]!.ofport!;
    const names = (flow: string) => new RegExp(`[=:]${ofport}\\b`).test(flow);
    const lost = watchFlows(comparable().filter((flow) => !names(flow)));
    for (const next of [undefined, undefined, ofport]) {
      await after(() => site.unplug(GUEST));
      await after(() => site.plug(GUEST, { ofport: next }));
      expect([isWired(site, GUEST), isMarked(site, GUEST)]).to.deep.equal([true, false]);
    }
    await after(() => {
      site.unplug(GUEST);
      site.plug(STRANGER, { ofport });
    });
    expect(comparable().filter(names)).to.deep.equal([]);
    expect(site.sw.ports().at(-1)).to.deep.include({ tag: 4095, vlanMode: "trunk" });
    expect([[...lost], isMarked(site, NEIGHBOUR)]).to.deep.equal([[], true]);
  });

  for (const [minutes, first] of [
    [1, "down"],
    [7, "up"],
  ] as const) {
    it(`reports a port ${first} first that it restored ${minutes} minutes before the server came back`, async () => {
      await boot();
      await restartInOutage();
      await after(() => site.plug(GUEST), minutes * 60_000);
      await restartInOutage();
      const reports: string[] = [];
      site.weather.onReport = ({ up, down }) => {
        if ([...up, ...down].includes(GUEST)) reports.push(up.includes(GUEST) ? "up" : "down");
      };
      await after(() => site.broker.startServer(), 100_000);
      expect([reports[0], reports.at(-1), isMarked(site, GUEST)]).to.deep.equal([first, "up", true]);
    });
  }

  it("survives restarts of the switch and of the agent, and says since when it is in use", async () => {
    await boot();
    const flows = flowsOf(site.sw);
    await restartInOutage();
    const began = Date.now();
    const restartSwitch = async () => {
      await after(() => site.sw.setRunning(false));
      await after(() => site.sw.setRunning(true));
      expect([flowsOf(site.sw), isMarked(site, GUEST)]).to.deep.equal([flows, false]);
    };
    await restartSwitch();
    const { restored } = site.process.agent.snapshot();
    expect(restored?.since).to.be.within(began, Date.now());
    await restartInOutage();
    await restartSwitch();
    expect(site.process.agent.snapshot().restored).to.deep.equal(restored);
    await after(() => site.broker.startServer());
    expect([site.process.agent.snapshot().restored, keys()]).to.deep.equal([undefined, ["holdfast-saved"]]);
  });

  for (const trouble of [undefined, "full", "read-only", "hung"] as const) {
    it(`never undoes a revocation, wherever the power fails, on a disk that is ${trouble ?? "sound"}`, async () => {
      const outcomes = new Set<string>();
      for (let steps = 1; steps < 14; steps++) {
        await boot();
        file.trouble = trouble;
        site.process.fuse = steps;
        await after(() => site.server.delete(SSH), 2500);
        const wasInstalled = !allowsSsh();
        cutPower();
        file.trouble = undefined;
        await after(() => site.start(), 5000);
        if (wasInstalled) expect(allowsSsh(), `after ${steps} steps`).to.equal(false);
        outcomes.add(`${wasInstalled} ${isWired(site, GUEST)}`);
        site.process.kill();
      }
      expect([...outcomes]).to.include.members(["false true", `true ${trouble === undefined}`]);
    });
  }

  it("is kept again when the disk is back, and after somebody has deleted the file", async () => {
    await boot();
    file.trouble = "full";
    await after(() => site.server.delete(SSH));
    expect(logged()).to.include("Cannot save the state in saved-state.jsonl: ENOSPC");
    await after(() => (file.trouble = undefined), 100_000);
    file.text = undefined;
    await after(() => site.unplug(NEIGHBOUR), 100_000);
    cutPower();
    await after(() => site.start());
    expect([isWired(site, GUEST), allowsSsh()]).to.deep.equal([true, false]);
  });

  const DAMAGE: Record<string, [(now: string, before: string) => string | undefined, RegExp]> = {
    missing: [() => undefined, /there is no such file/],
    empty: [() => "", /its first line is damaged/],
    "cut short": [(now) => now.slice(0, -10), /it lacks the last changes/],
    "an older copy": [(_, before) => before, /it lacks the last changes/],
    "torn in the middle": [(now) => now.replace(/table=143.{20}/, "\0".repeat(29)), /its line \d+ is damaged/],
    "short of a line": [(now) => now.replace(/\n.*/, ""), /its line 2 is damaged/],
    "another switch's": [(now) => now.replace(/"br-int":"0x\w+/, '"br-int":"0x1'), /not the one that was last saved/],
    "a later release's": [(now) => now.replace('"format":1', '"format":2'), /it has format 2/],
  };
  for (const [what, [damage, reason]] of Object.entries(DAMAGE)) {
    it(`is ignored if the file is ${what}`, async () => {
      await boot();
      const before = file.text!;
      await after(() => site.server.delete(SSH));
      cutPower();
      file.text = damage(file.text!, before);
      await expectDark(reason);
    });
  }

  it("is used without a change that the power cut has torn before it was installed", async () => {
    await boot();
    cutPower();
    file.text += '{"serial":99,"hea';
    await after(() => site.start());
    expect(isWired(site, GUEST)).to.equal(true);
  });

  it("is ignored under other settings", async () => {
    await boot();
    cutPower();
    site.settings = settingsOf(`${ON}[securitygroup]\npermitted_ethertypes = 0x4008`);
    await expectDark(/another value of \[securitygroup\] permitted_ethertypes/);
  });

  it("is ignored after a run without the option", async () => {
    await boot();
    const { text } = file;
    site.process.kill();
    site.settings = settingsOf("");
    await after(() => site.start());
    expect([file.text, keys()]).to.deep.equal([undefined, []]);
    cutPower();
    [file.text, site.settings] = [text, settingsOf(ON)];
    await expectDark(/not the one that was last saved/);
  });

  it("is given up by a start that finds another agent's flows", async () => {
    await boot();
    cutPower();
    for (const table of [0, 60]) site.sw.tablesOf("br-int").add(readFlow(`cookie=0x7,table=${table},actions=NORMAL`));
    await after(() => site.start());
    expect(logged()).to.include("another run has replaced the flows");
    cutPower();
    await expectDark(/there is no such file/);
  });

  it("stays current on an idle host, and expires three days after the server was last heard", async () => {
    await boot();
    await after(() => clock.stepWallClock(100 * HOUR_MS), 100_000);
    await after(() => site.broker.killServer(), 100_000);
    await after(() => clock.stepWallClock(71 * HOUR_MS));
    await after(() => site.unplug(NEIGHBOUR));
    cutPower();
    await after(() => site.start());
    expect(isWired(site, GUEST)).to.equal(true);
    cutPower();
    clock.stepWallClock(2 * HOUR_MS);
    await after(() => site.start());
    expect([isWired(site, GUEST), logged().includes("not within 72 hours")]).to.deep.equal([false, true]);
  });
});
