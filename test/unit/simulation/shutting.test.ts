// What the server takes from a port takes effect, whatever else is wrong with the port or its groups.
import { expect } from "chai";
import { FakeTimers } from "../support/fake-timers.js";
import { rule, uuid } from "../support/objects.js";
import { flowsOf, isWired } from "./promises.js";
import { GROUPS, Site } from "./site.js";

const [PORT, OTHER, RULE, STUCK] = [uuid(1), uuid(2), uuid(0xe1), uuid(0xe9)];
const [OPEN, SECOND] = [GROUPS[1]!, GROUPS[2]!];
const PAIR = { mac: "fa:16:3e:09:09:09", cidr: "10.9.9.9" };
const tcp = (port: number) => ({ protocol: "tcp", port_range_min: port, port_range_max: port });

describe("shutting a port, in simulation", () => {
  let clock: FakeTimers;
  let site: Site;
  const has = (text: string) => flowsOf(site.sw).some((flow) => flow.includes(text));
  const tries = (group: string) =>
    flowsOf(site.sw).some((flow) => flow.includes("table=140") && flow.includes(group.replaceAll("-", "")));
  const pass = () => clock.advance(1000);

  beforeEach(async () => {
    clock = new FakeTimers().install();
    site = new Site();
    site.server.put(rule(RULE, OPEN, tcp(7000)));
    site.put(PORT, { groups: [OPEN, SECOND], pairs: [PAIR] });
    site.plug(PORT);
    site.start();
    await clock.advance(3000);
    expect([has("tp_dst=7000"), has(PAIR.cidr), tries(OPEN), isWired(site, PORT)]).not.to.include(false);
  });

  afterEach(async () => {
    for (const each of site.processes) each.kill();
    await clock.advance(0);
    clock.uninstall();
    expect(site.processes.flatMap(({ failure }) => failure ?? [])).to.deep.equal([]);
  });

  function failOnAddressGroups() {
    const pull = site.server.methods.bulk_pull!;
    site.server.methods.bulk_pull = (args) => (args.resource_type === "AddressGroup" ? null : pull(args));
    site.server.put(rule(uuid(0xe2), SECOND, { remote_address_group_id: STUCK }));
  }

  const troubles: Record<string, () => void> = {
    "an address that cannot be read": () => site.put(PORT, { ips: ["10.0.0.1", "nonsense"] }),
    "a rule that cannot be read": () => site.server.put(rule(uuid(0xe2), OPEN, { protocol: "pigeon" })),
    "a record that cannot be read": () => site.put(PORT, { segment: { type: "vxlan" } }),
    "an address group that the server never describes": failOnAddressGroups,
    "a rule that the switch refuses": () => {
      site.weather.poison = "tp_dst=666";
      site.server.put(rule(uuid(0xe2), OPEN, tcp(666)));
    },
    "an address that the switch refuses": () => {
      site.weather.poison = "arp_spa=10.7.7.7";
      site.put(PORT, { ips: ["10.0.0.1", "10.7.7.7"] });
    },
  };

  for (const [trouble, cause] of Object.entries(troubles)) {
    it(`works step by step with ${trouble}`, async () => {
      cause();
      await pass();
      expect([has("tp_dst=7000"), has(PAIR.cidr), isWired(site, PORT)], "the rest").not.to.include(false);
      site.server.delete(RULE);
      await pass();
      expect(has("tp_dst=7000"), "the deleted rule").to.equal(false);
      site.put(PORT, { pairs: [] });
      await pass();
      expect(has(PAIR.cidr), "the removed pair").to.equal(false);
      site.put(PORT, { groups: [SECOND] });
      await pass();
      expect([tries(OPEN), tries(SECOND)], "one group less").to.deep.equal([false, true]);
      site.put(PORT, { groups: [] });
      await pass();
      expect([tries(SECOND), isWired(site, PORT)], "no group").to.deep.equal([false, true]);
      site.put(PORT, { fields: { admin_state_up: false } });
      await pass();
      expect(isWired(site, PORT), "down").to.equal(false);
    });
  }

  for (const trouble of Object.keys(troubles).filter((name) => !/record|never/.test(name))) {
    it(`holds no swap with ${trouble}`, async () => {
      troubles[trouble]!();
      await pass();
      site.process.kill();
      site.put(OTHER, {});
      site.plug(OTHER);
      site.start();
      await clock.advance(3000);
      expect(isWired(site, OTHER)).to.equal(true);
      expect(isWired(site, PORT), "it runs on").to.equal(trouble !== "an address that the switch refuses");
    });
  }

  it("holds the swap while the server fails on every address group, since an error removes nothing", async () => {
    failOnAddressGroups();
    await pass();
    site.process.kill();
    const before = [...site.sw.flows("br-int").values()];
    site.start();
    await clock.advance(20_000);
    expect([...site.sw.flows("br-int").values()]).to.deep.equal(before);
  });

  it("keeps a port's old group until the one that replaces it is known", async () => {
    site.put(PORT, { groups: [OPEN] });
    await pass();
    failOnAddressGroups();
    site.put(PORT, { groups: [SECOND] });
    await pass();
    expect([tries(OPEN), has("tp_dst=7000")]).to.deep.equal([true, true]);
  });
});
