// `holdfast plan` against the start that follows it.
import { expect } from "chai";
import type { DryRun } from "../../../src/agent/dry-run.js";
import { describeChanges } from "../../../src/diagnostics/plan-rows.js";
import { FakeTimers } from "../support/fake-timers.js";
import { qosPolicy, rule, uuid } from "../support/objects.js";
import { HOSTS, POLICY } from "./hosts.js";
import { planOf } from "./plan.js";
import { GROUPS, NETWORKS, Site } from "./site.js";

/** Nothing here needs a report to the server, whose effects a plan says that it cannot know. */
function changeWhileStopped(site: Site): void {
  const { sw, server } = site;
  site.unplug(uuid(2));
  site.put(uuid(0x41), { ...NETWORKS[3], groups: [GROUPS[1]!] });
  site.plug(uuid(0x41));
  server.put(rule(uuid(0xe9), GROUPS[0]!, { protocol: "udp", port_range_min: 53, port_range_max: 53 }));
  server.put(qosPolicy(POLICY, { QosBandwidthLimitRule: { direction: "egress", max_kbps: 900 } }));
  sw.transact([{ kind: "edit-bridge", bridge: sw.view.bridges.get("br-ex")!.uuid, edit: { failMode: "standalone" } }]);
  sw.bundle("br-int", ["add cookie=0x5,table=3,priority=1,actions=drop"]);
}

describe("the plan", () => {
  let clock: FakeTimers, site: Site;
  beforeEach(() => (clock = new FakeTimers().install()));
  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
  });

  const flowsOn = (bridge: string) => site.sw.flowsOn(bridge).map(({ text }) => text.replace(/^cookie=\w+,/, ""));
  const only = (some: string[], others: string[]) => some.filter((flow) => !others.includes(flow)).sort();

  for (const [name, host] of Object.entries(HOSTS)) {
    it(`forecasts each flow, row, meter and tag of a start on the host "${name}", and writes nothing`, async () => {
      site = new Site(host.ini);
      host.build(site);
      site.start();
      await clock.advance(20_000);
      site.process.kill();
      changeWhileStopped(site);
      const before = new Map([...site.sw.view.bridges.keys()].map((bridge) => [bridge, flowsOn(bridge)]));
      const changes: DryRun["changes"][number][] = [];
      site.sw.on("rows", (rows, before) => changes.push(...rows.map((row) => ({ row, before }))));
      site.sw.on("meter", (meter) => changes.push({ meter }));
      site.server.requests.length = 0;

      const plan = await planOf(site, clock);
      expect([changes, flowsOn("br-int")]).to.deep.equal([[], before.get("br-int")]);
      expect(["bulk_pull", "get_dvr_mac_address_list"]).to.include.members(
        site.server.requests.map(({ method }) => method),
      );
      site.start();
      await clock.advance(20_000);

      expect([plan.hold, site.process.agent.phase.name]).to.deep.equal([null, "in-sync"]);
      const bridges = ["br-int", "br-tun", ...site.settings.bridges.mappings.values()].map((name) => {
        const [old, now] = [before.get(name)!, flowsOn(name)];
        const handAdded = name === "br-int" ? ["table=3,priority=1,actions=drop"] : [];
        return {
          name,
          kept: now.length - only(now, old).length,
          add: only(now, old),
          remove: only(old, now),
          handAdded,
        };
      });
      expect(plan.bridges).to.have.deep.members(bridges);
      expect(plan.rows).to.have.deep.members(describeChanges(changes)).and.not.be.empty;
      const tags = site.sw.ports().flatMap(({ name, tag, interfaces }) => {
        return "iface-id" in interfaces[0]!.externalIds ? [[name, tag === 4095 ? null : tag]] : [];
      });
      expect(plan.ports.map((port) => [port.interface, port.localVlan.after])).to.have.deep.members(tags);
    });
  }
});
