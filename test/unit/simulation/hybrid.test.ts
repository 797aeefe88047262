// When the agent writes to iptables, and what waits for that. test/scenarios/hybrid.test.ts checks what it writes.
import { expect } from "chai";
import { ProgramError } from "../../../src/util/program.js";
import { FakeTimers } from "../support/fake-timers.js";
import { uuid } from "../support/objects.js";
import { flowsOf } from "./promises.js";
import { GROUPS, NETWORKS, Site } from "./site.js";

const PORT = uuid(1);
const END = PORT.slice(0, 11);
const OLD_CHAINS = `*raw
:PREROUTING ACCEPT [0:0]
:neutron-openvswi-PREROUTING - [0:0]
-A PREROUTING -j neutron-openvswi-PREROUTING
-A neutron-openvswi-PREROUTING -m physdev --physdev-in qvb${END} -m comment --comment "Set zone" -j CT --zone 4100
COMMIT
*filter
:neutron-openvswi-i${PORT.slice(0, 10)} - [0:0]
COMMIT`;

describe("the order of a start on a host with hybrid guests", () => {
  let clock: FakeTimers, site: Site, writes: number, failing: boolean, openAtWrite: boolean;

  const ids = () => site.sw.ports().find(({ name }) => name === `qvo${END}`)!.interfaces[0]!.externalIds;
  const isOpen = () => flowsOf(site.sw).some((flow) => /table=132\b.*ct_clear/.test(flow));
  const isReady = () => ["holdfast-installed" in ids(), site.statusOf(PORT) === "ACTIVE"];

  function prepare(driver: string, more = ""): void {
    site = new Site(`[securitygroup]\nfirewall_driver = ${driver}\n${more}`);
    site.weather.run = async ([name]) => {
      if (!name!.endsWith("-restore")) return name === "iptables-save" ? OLD_CHAINS : "";
      if (failing) throw new ProgramError("iptables-restore failed: another program holds the lock");
      writes++;
      openAtWrite ||= isOpen();
      return "";
    };
    site.put(PORT, { ...NETWORKS[1], groups: [GROUPS[0]!] });
    const [bridge, interfaceEdit] = [site.sw.view.bridges.get("br-int")!.uuid, { externalIds: { "iface-id": PORT } }];
    site.sw.transact([{ kind: "add-port", bridge, name: `qvo${END}`, portEdit: { tag: 4095 }, interfaceEdit }]);
  }

  beforeEach(() => {
    clock = new FakeTimers().install();
    [writes, failing, openAtWrite] = [0, false, false];
  });

  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
  });

  for (const driver of ["iptables_hybrid", "openvswitch"]) {
    it(`leaves iptables alone until the server has answered, under ${driver}`, async () => {
      prepare(driver);
      site.broker.killServer();
      site.start();
      await clock.advance(20_000);
      expect([writes, site.process.failure]).to.deep.equal([0, undefined]);
    });

    it(`leaves iptables alone until the datapath has caught up with the flows, under ${driver}`, async () => {
      prepare(driver);
      site.weather.revalidationMs = 5000;
      site.start();
      await clock.advance(4000);
      expect([flowsOf(site.sw).join().includes("zone=4100"), writes]).to.deep.equal([true, 0]);
      await clock.advance(10_000);
      expect(writes).to.be.above(0);
      expect(isReady()).to.deep.equal([true, true]);
    });

    it(`calls no port ready while iptables refuses the write, under ${driver}`, async () => {
      prepare(driver);
      failing = true;
      site.start();
      await clock.advance(5000);
      expect(isReady()).to.deep.equal([false, false]);
      expect(site.process.agent.phase)
        .to.include({ name: "out-of-sync" })
        .and.to.have.property("reason")
        .that.includes("lock");
      failing = false;
      await clock.advance(14_000);
      expect([isReady(), site.process.agent.phase.name]).to.deep.equal([[true, true], "in-sync"]);
    });
  }

  it("leaves verdicts to iptables for a moment on the userspace datapath, and takes them back before the bypass", async () => {
    prepare("iptables_hybrid", "[ovs]\ndatapath_type = netdev");
    let wasOpen = false;
    site.sw.writes.on("written", () => (wasOpen ||= isOpen()));
    site.start();
    await clock.advance(5000);
    expect([wasOpen, writes > 0, openAtWrite, isReady()]).to.deep.equal([true, true, false, [true, true]]);
  });

  it("removes the raw table's zones only once the switch has stored them", async () => {
    prepare("openvswitch");
    site.weather.refuses = (change) => JSON.stringify(change).includes("holdfast-zone");
    site.start();
    await clock.advance(5000);
    expect(writes).to.equal(0);
    site.weather.refuses = undefined;
    await clock.advance(40_000);
    expect([ids()["holdfast-zone"], writes > 0]).to.deep.equal(["4100", true]);
  });
});
