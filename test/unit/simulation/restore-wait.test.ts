// How the agent uses flow-restore-wait while ovs-vswitchd restarts. tools/safeguards runs this file too.
import { expect } from "chai";
import { SwitchError } from "../../../src/ovs/openflow/errors.js";
import { advance, guards, never, phase, running, site, transact, useGuardedSite, VLAN } from "./guarded-site.js";
import { EVERY_FEATURE, POLICY, prepareFeatures } from "./hosts.js";
import { flowsOf } from "./promises.js";
import { settingsOf } from "./site.js";

describe("the safeguards at a restart of ovs-vswitchd", () => {
  useGuardedSite();

  const KEY = "flow-restore-wait";
  const setKey = (value: string | null) => site.sw.transact([{ kind: "edit-switch", otherConfig: { [KEY]: value } }]);
  const controllers = () => [...site.sw.view.bridges.values()].flatMap((bridge) => bridge.controllers);
  const state = () => ({
    flows: flowsOf(site.sw),
    meters: new Map(site.sw.meters),
    rows: JSON.stringify(controllers().map(({ type, externalIds }) => [type, externalIds])),
  });
  let before: ReturnType<typeof state>, resumedWith: string[][], command: AbortController;

  async function restart(whileAway = (): unknown => undefined): Promise<void> {
    site.sw.setRunning(false);
    whileAway();
    await advance(300);
    site.sw.setRunning(true);
  }

  /** As `holdfast restart-switch` does. */
  async function hold(): Promise<void> {
    site.process.agent.holdSwitch(command.signal);
    await advance(500);
    expect(site.sw.waitIsSet, KEY).to.equal(true);
  }

  function expectCovered(times = 1): void {
    expect(resumedWith).to.deep.equal(Array(times).fill(before.flows));
    expect(state()).to.deep.equal(before);
    expect(site.sw.waitIsSet, KEY).to.equal(false);
  }

  beforeEach(async () => {
    site.settings = settingsOf(EVERY_FEATURE);
    prepareFeatures(site);
    await running(VLAN, { fields: { qos_policy_id: POLICY } });
    [before, resumedWith, command] = [state(), [], new AbortController()];
    site.sw.writes.on("resumed", () => resumedWith.push(flowsOf(site.sw)));
  });

  guards("end each wait only once every flow is back, without the server, and keep the flows", async () => {
    site.broker.killServer();
    await hold();
    for (let round = 0; round < 2; round++) {
      await restart();
      await advance();
    }
    command.abort();
    await advance();
    expectCovered(2);
    expect(site.process.agent.switchRestart).to.include({ covered: 2, uncovered: 0, pending: null });
  });

  guards("let no meter limit a cached flow, which may have meant another", async () => {
    never(
      "a meter had a limit during the wait",
      () => site.sw.waiting && [...site.sw.meters.values()].some((meter) => meter!.rate < 1e9),
    );
    expect(before.meters.size).to.be.above(1);
    await restart(() => setKey("true"));
    await advance();
    expectCovered();
  });

  guards("keep ovs-ctl from ending its wait before the flows are back", async () => {
    await restart(() => setKey("true"));
    if (site.sw.view.otherConfig[KEY] === "true") setKey(null);
    await advance();
    expectCovered();
  });

  guards("give ovs-ctl time to restore somebody else's bridge", async () => {
    transact({ kind: "add-bridge", name: "br-other", edit: { failMode: "secure" } });
    await restart(() => setKey("true"));
    await advance();
    expect([site.sw.waiting, phase().name]).to.deep.equal([true, "syncing"]);
    site.sw.bundle("br-other", ["add cookie=0x0,table=0,priority=0,actions=NORMAL"]);
    await advance(1000);
    expect(site.sw.waiting).to.equal(false);
  });

  guards("complete a bridge's protocols during the wait, since a later change would flush it", async () => {
    const bridge = () => site.sw.view.bridges.get("br-int")!;
    const narrowed = { ...bridge(), protocols: ["OpenFlow10", "OpenFlow13", "OpenFlow14"] };
    site.sw.view = { ...site.sw.view, bridges: new Map(site.sw.view.bridges).set("br-int", narrowed) };
    let atTheEnd: readonly string[] = [];
    site.sw.writes.on("resumed", () => (atTheEnd = bridge().protocols));
    await restart(() => setKey("true"));
    await advance();
    expectCovered();
    expect(atTheEnd).to.have.lengthOf(6);
  });

  guards("leave alone a key that somebody has set for a restart to come", async () => {
    setKey("true");
    await advance(100_000);
    expect(site.sw.view.otherConfig[KEY]).to.equal("true");
    await restart();
    await advance();
    expectCovered();
  });

  guards("remove the key when the command hangs up", async () => {
    await hold();
    command.abort();
    await advance(500);
    expectCovered(0);
  });

  guards("remove the key when the daemon does not come back", async () => {
    site.sw.setRunning(false);
    setKey("true");
    await advance(305_000);
    expect([site.sw.waitIsSet, state().rows]).to.deep.equal([false, before.rows]);
  });

  guards("end the wait when the flows cannot be installed", async () => {
    site.weather.onCall = (method) => {
      if (method === "bundle") throw new SwitchError("ovs-ofctl did not finish");
    };
    await restart(() => setKey("true"));
    await advance(65_000);
    expect([site.sw.waitIsSet, state().rows]).to.deep.equal([false, before.rows]);
    expect(site.process.agent.switchRestart).to.include({ covered: 0, uncovered: 1 });
  });

  guards("remove the key when the agent stops", async () => {
    await hold();
    site.process.agent.stop();
    await advance();
    expectCovered(0);
  });

  guards("end somebody else's wait without the server, after they have had their turn", async () => {
    site.process.kill();
    site.broker.killServer();
    await restart(() => setKey("true"));
    site.start();
    await advance();
    expect(site.sw.waiting).to.equal(true);
    await advance(6000);
    expect([site.sw.waitIsSet, state().rows]).to.deep.equal([false, before.rows]);
  });

  guards("undo without the server what an agent has left that was killed at any step", async () => {
    for (let fuse = 1, killed = true; killed; fuse++) {
      command = new AbortController();
      await hold();
      site.process.fuse = fuse;
      await restart();
      await advance(3000);
      killed = !site.process.alive;
      site.process.kill();
      site.broker.killServer();
      site.start();
      await advance(1000);
      expect([site.sw.waitIsSet, state().rows], `after ${fuse} steps`).to.deep.equal([false, before.rows]);
      site.broker.startServer();
      await advance(40_000);
      expect(state().meters).to.deep.equal(before.meters);
    }
  }).timeout(120_000);
});
