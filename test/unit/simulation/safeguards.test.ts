// Each step of the reconcile pass that keeps a packet from being lost or let through. tools/safeguards removes them one
// at a time, and expects this file to fail.
import { expect } from "chai";
import { readFlow } from "../../../src/dataplane/memory/flows.js";
import type { Uuid } from "../../../src/model/values.js";
import { guardOf, vifOf } from "../../../src/model/vif.js";
import { SwitchError } from "../../../src/ovs/openflow/errors.js";
import { compileChanges } from "../../../src/ovs/ovsdb/changes.js";
import { isListenerMeter } from "../../../src/pipeline/packet-in.js";
import { qosPolicy, rule, uuid } from "../support/objects.js";
import { advance, boot, broken, calls, clock, guards, hasFlow, never, phase, rowOf, running } from "./guarded-site.js";
import { FAR, NEW, OLD, OTHER_VXLAN, site, tagOf, transact, useGuardedSite, VLAN, VXLAN } from "./guarded-site.js";
import { bootTrunk, EVERY_FEATURE, LIMITS, PARENT, POLICY, prepareFeatures } from "./hosts.js";
import { expectProbeFirst, flowsOf, isMarked, isWired } from "./promises.js";
import { GROUPS, PEERS, settingsOf } from "./site.js";

const LEARNED = "cookie=0x686f6c646c650001";

describe("the safeguards of the reconcile pass", () => {
  useGuardedSite();

  describe("at a start", () => {
    guards("write nothing until the server has answered", async () => {
      site.broker.killServer();
      site.start();
      await advance();
      expect(site.sw.view.bridges.has("br-tun")).to.equal(false);
      expectProbeFirst(site);
    });

    guards("write nothing to a switch that is too old", async () => {
      site.weather.version = "2.17.0";
      site.start();
      await clock.advance(5000);
      expect(flowsOf(site.sw)).to.deep.equal([]);
      expect(String(site.process.failure)).to.include("2.17");
    });

    guards("keep the flows until the server has described each running port", async () => {
      await running();
      site.process.kill();
      never("the port lost its flows", () => !isWired(site, OLD));
      const pull = site.server.methods.bulk_pull!;
      site.server.methods.bulk_pull = (args) =>
        JSON.stringify(args).includes(OLD) ? new Promise(() => {}) : pull(args);
      site.start();
      await advance();
      expect(phase().reason).to.include("describe");
    });

    guards("keep the flows if the new configuration would cut a running port off", async () => {
      await running(VXLAN);
      site.process.kill();
      never("the port lost its flows or its tag", () => !isWired(site, OLD));
      site.settings = settingsOf("[agent]\ntunnel_types = gre");
      site.start();
      await advance();
      expect(phase().reason).to.include("cut off");
    });

    guards("keep the flows if the switch refuses a running network's uplink", async () => {
      await running(VXLAN);
      site.process.kill();
      never("the network lost its uplink", () => !hasFlow("tun_id=1001"));
      site.weather.poison = "tun_id=1001";
      site.start();
      await advance();
      expect(phase().reason).to.include("cut off");
    });

    guards("keep the flows until a feature has its answers", async () => {
      site.settings = settingsOf("[agent]\nenable_distributed_routing = true");
      await running();
      site.process.kill();
      never("the DVR MACs lost their flows", () => !hasFlow("fa:16:3f:00:00:02"));
      site.server.methods.get_dvr_mac_address_list = () => new Promise(() => {});
      site.start();
      await advance();
      expect(phase().reason).to.include("DVR");
    });

    guards("give no new network a local VLAN that the old flows still use", async () => {
      await running(VLAN);
      const used = tagOf(OLD);
      site.process.kill();
      site.unplug(OLD);
      boot(NEW, VXLAN);
      site.start();
      await advance();
      expect(tagOf(NEW)).not.to.be.oneOf([used, 4095]);
    });

    guards("secure a bridge before it gets a controller", async () => {
      let wasSecure = false;
      never("br-int got a controller while it failed open", () => {
        const { failMode, controllers } = site.sw.view.bridges.get("br-int")!;
        return controllers.length > 0 ? !wasSecure : void (wasSecure = failMode === "secure");
      });
      await running();
    });

    guards("secure a standalone bridge that has a controller, once it has its flows", async () => {
      const integration = () => site.sw.view.bridges.get("br-int")!;
      const addController = { target: "tcp:127.0.0.1:6633", inactivityProbeMs: 10_000 };
      transact({ kind: "edit-bridge", bridge: integration().uuid, edit: { failMode: "standalone", addController } });
      never("br-int was secure without flows", () => integration().failMode === "secure" && !hasFlow("br-int table=0"));
      await running();
      expect(integration().failMode).to.equal("secure");
    });

    guards("write br-int's flows last, and join a bridge only when both have theirs", async () => {
      const isFilled = (bridge: string) => site.sw.flows(bridge).size > 2;
      const isJoined = () => site.sw.ports().some(({ interfaces }) => interfaces[0]!.options.peer === "patch-int");
      never("br-int had flows before br-tun", () => isFilled("br-int") && !isFilled("br-tun"));
      never("br-tun was joined without flows", () => isJoined() && !isFilled("br-int"));
      await running();
      expect(isJoined()).to.equal(true);
    });

    guards("take over the MACs that the last agent's NORMAL action has learned", async () => {
      site.put(OLD, { ...VLAN, portSecurity: false });
      site.plug(OLD, { ofport: 7 });
      transact({ kind: "edit-port", port: rowOf(OLD).uuid, edit: { tag: 5 } });
      for (const table of [0, 60])
        site.sw.tablesOf("br-int").add(readFlow(`cookie=0x1,table=${table},priority=0,actions=NORMAL`));
      site.weather.learned = " port  VLAN  MAC                Age\n    7     5  02:00:00:00:00:09    3\n";
      site.start();
      await advance();
      expect(hasFlow("dl_dst=02:00:00:00:00:09")).to.equal(true);
    });
  });

  describe("for a new port", () => {
    guards("give the tag after the flows, and the mark and the report after the datapath has them", async () => {
      await running();
      site.weather.revalidationMs = 3000;
      never("it was tagged without its flows", () => tagOf(NEW) !== 4095 && !isWired(site, NEW));
      boot(NEW);
      await advance(2500);
      expect([isWired(site, NEW), isMarked(site, NEW), site.statusOf(NEW)]).to.deep.equal([true, false, "DOWN"]);
      await advance();
      expect([isMarked(site, NEW), site.statusOf(NEW)]).to.deep.equal([true, "ACTIVE"]);
    });

    guards("give no mark while a foreign flow keeps packets out of the pipeline", async () => {
      site.sw.writes.on("written", () => {
        if (site.sw.flows("br-int").size > 2) site.sw.tablesOf("br-int").flows.set("hidden", hidden);
      });
      const hidden = readFlow("cookie=0x0,table=0,priority=65535,actions=NORMAL");
      never("it was marked", () => isMarked(site, NEW));
      boot(NEW);
      site.start();
      await advance();
      expect(phase().name).to.equal("out-of-sync");
    });

    guards("give no mark before its network's flood list", async () => {
      site.addRemote(FAR, PEERS[0]!, VXLAN!);
      site.weather.onReport = () =>
        isMarked(site, OLD) && site.statusOf(OLD) !== "ACTIVE" && broken.add("marked early");
      never("it was marked without the flood list", () => isMarked(site, OLD) && !hasFlow(/br-tun table=22,.*output/));
      await running(VXLAN);
    });

    guards("give no mark while the switch refuses one of its flows", async () => {
      await running();
      site.weather.poison = "fa:16:3e:00:00:02";
      never("it was tagged or marked", () => tagOf(NEW) !== 4095 || isMarked(site, NEW));
      boot(NEW);
      await advance();
      expect([phase().name, isWired(site, OLD)]).to.deep.equal(["out-of-sync", true]);
    });

    guards("store that the server has it DOWN before the up report, or a restart would report it down", async () => {
      await running();
      site.weather.onReport = ({ up }) => {
        const record = rowOf(NEW).interfaces[0]!.externalIds["holdfast-reported"];
        if (up.includes(NEW) && record?.endsWith("unreported")) broken.add("it was reported with its old record");
      };
      boot(NEW);
      await advance();
      expect(site.statusOf(NEW)).to.equal("ACTIVE");
    });

    guards("search for ports that have left if one has, but not merely because one was plugged meanwhile", async () => {
      await running();
      const searchesAfter = async (change: () => void) => {
        site.process.kill();
        change();
        site.server.requests.length = 0;
        site.start();
        await advance();
        return site.server.requests.some(({ method }) => method === "get_ports_by_vnic_type_and_host");
      };
      expect(await searchesAfter(() => boot(NEW))).to.equal(false);
      expect(await searchesAfter(() => (site.unplug(NEW), boot(uuid(0x77))))).to.equal(true);
      expect([site.statusOf(NEW), site.statusOf(uuid(0x77))]).to.deep.equal(["DOWN", "ACTIVE"]);
    });

    guards("store the checksum of the ports, so that one that leaves after a crash is reported down", async () => {
      await running();
      boot(NEW);
      await advance();
      site.process.kill();
      site.start();
      site.server.requests.length = 0;
      await advance();
      expect(site.server.requests.map(({ method }) => method)).not.to.include("get_ports_by_vnic_type_and_host");
      site.process.kill();
      site.unplug(NEW);
      site.start();
      await advance();
      expect(site.statusOf(NEW)).to.equal("DOWN");
    });

    guards("forget where its MAC was learned", async () => {
      await running();
      const match = `dl_dst=fa:16:3e:00:00:02,reg6=${tagOf(OLD)}`;
      site.sw.tablesOf("br-int").add(readFlow(`${LEARNED},table=121,priority=10,${match},actions=learned-elsewhere`));
      boot(NEW, VLAN, { portSecurity: false, groups: [] });
      await advance();
      expect(hasFlow("learned-elsewhere")).to.equal(false);
    });

    guards("clear its local VLAN of connections and learned MACs before its flows", async () => {
      await running();
      const next = tagOf(OLD) + 1;
      site.sw.tablesOf("br-int").add(readFlow(`${LEARNED},table=121,priority=10,reg6=${next},actions=left-over`));
      const isFlushed = () => calls.some(({ method, args }) => method === "flushZone" && args[0] === next);
      never(
        "old state met its flows",
        () => hasFlow(`set_field:${next}->reg6`) && (!isFlushed() || hasFlow("left-over")),
      );
      boot(NEW, OTHER_VXLAN);
      await advance();
      expect(tagOf(NEW)).to.equal(next);
    });

    guards("wait while ovsdb-server is away, since the rows may have changed", async () => {
      await running();
      site.process.setOvsdbConnected(false);
      site.server.put(rule(uuid(0xd1), GROUPS[0]!, { protocol: "udp" }));
      await advance();
      expect(calls.filter(({ method }) => method === "bundle" || method === "apply")).to.deep.equal([]);
      site.process.setOvsdbConnected(true);
      await advance();
      expect(calls.map(({ method }) => method)).to.include("bundle");
    });
  });

  describe("when an interface gets another iface-id just before a write", () => {
    const deviceOf = (id: Uuid) => rowOf(id).interfaces[0]!;
    const isTaken = (id: Uuid) => deviceOf(id).externalIds["iface-id"] === FAR;

    /** The server does not know the port that takes the interface, so none of these writes is right for it. */
    async function race(id: Uuid, column: string, cause: () => void, isWritten: () => unknown): Promise<void> {
      const { onCall } = site.weather;
      site.weather.onCall = (method, args) => {
        onCall!(method, args);
        if (method !== "apply" || !JSON.stringify(args[0]).includes(column) || isTaken(id)) return;
        transact({ kind: "edit-interface", interface: deviceOf(id).uuid, edit: { externalIds: { "iface-id": FAR } } });
      };
      cause();
      never("the write reached another port", () => isTaken(id) && isWritten());
      await advance();
      expect(isTaken(id)).to.equal(true);
    }

    async function raceQos(column: string, isWritten: () => unknown): Promise<void> {
      site.settings = settingsOf(EVERY_FEATURE);
      prepareFeatures(site);
      site.server.put(qosPolicy(POLICY, { ...LIMITS, QosBandwidthLimitRule: { direction: "egress", max_kbps: 5000 } }));
      await running();
      await race(NEW, column, () => boot(NEW, VLAN, { fields: { qos_policy_id: POLICY } }), isWritten);
    }

    guards("give it no tag", async () => {
      await running();
      const removeTag = () => transact({ kind: "edit-port", port: rowOf(OLD).uuid, edit: { tag: 4095 } });
      await race(OLD, `"tag":${tagOf(OLD)}`, removeTag, () => tagOf(OLD) !== 4095);
    });

    guards("give it no mark", async () => {
      await running();
      await race(
        NEW,
        '"holdfast-installed":"true"',
        () => boot(NEW),
        () => isMarked(site, NEW),
      );
    });

    guards("give it no record of the trunk", async () => {
      site.settings = settingsOf("");
      await running();
      await race(
        PARENT,
        "trunk_id",
        () => bootTrunk(site),
        () => deviceOf(PARENT).externalIds.trunk_id,
      );
    });

    guards("have ovsdb-server check the iface-id and the ofport before it writes", async () => {
      await running();
      const guard = guardOf(vifOf(rowOf(OLD))!);
      const operations = compileChanges([{ kind: "edit-port", port: rowOf(OLD).uuid, edit: { tag: 7 }, guard }]);
      const check = operations.findIndex(({ op, table }) => op === "wait" && table === "Interface");
      expect(check).to.be.within(
        0,
        operations.findIndex(({ op }) => op === "update"),
      );
      expect(JSON.stringify(operations[check]))
        .to.include(`["iface-id","${OLD}"]`)
        .and.include(`["ofport","==",${guard.ofport}]`);
    });

    guards("give it no bandwidth limit", () => raceQos("ingressPolicingRate", () => deviceOf(NEW).ingressPolicingRate));

    guards("give it no meter", () =>
      raceQos("pps_", () => Object.keys(rowOf(NEW).otherConfig).join().includes("pps_")),
    );
  });

  describe("when something goes", () => {
    guards("give a local VLAN to no other network while a bridge may still have its flows", async () => {
      await running(VXLAN);
      const used = tagOf(OLD);
      // After a restart the lowest free number is the next to be given out.
      site.process.kill();
      site.start();
      await advance();
      site.sw.hangUp("br-tun");
      site.unplug(OLD);
      await advance();
      boot(NEW, VLAN);
      await advance();
      expect(hasFlow(`br-tun table=4,.*tun_id=1001`)).to.equal(true);
      expect(tagOf(NEW)).not.to.be.oneOf([used, 4095]);
    });

    guards("withdraw a refused port's mark and seal it, before its flows go", async () => {
      await running();
      const { ofport } = rowOf(OLD).interfaces[0]!;
      never(
        "it was open without its flows",
        () => !hasFlow(`in_port=${ofport},`) && (isMarked(site, OLD) || tagOf(OLD) !== 4095),
      );
      site.put(OLD, { fields: { admin_state_up: false } });
      await advance();
      expect(hasFlow(`in_port=${ofport},.*reg5`)).to.equal(false);
    });

    guards("withdraw the marks when the switch loses its flows, and install them all when it is back", async () => {
      await running();
      const flows = flowsOf(site.sw);
      site.sw.setRunning(false);
      await advance();
      expect(isMarked(site, OLD)).to.equal(false);
      site.sw.setRunning(true);
      await advance();
      expect([isMarked(site, OLD), flowsOf(site.sw)]).to.deep.equal([true, flows]);
    });

    guards("install everything again after a bundle that may or may not have been committed", async () => {
      await running();
      const { bundle } = site.sw;
      site.sw.bundle = (bridge, lines) => {
        site.sw.bundle = bundle;
        site.sw.bundle(bridge, lines);
        site.unplug(NEW);
        throw new SwitchError("ovs-ofctl did not finish");
      };
      boot(NEW);
      await advance();
      expect(hasFlow("dl_src=fa:16:3e:00:00:02")).to.equal(false);
    });

    guards("make a tunnel port before the flows that name it, and remove it after them", async () => {
      await running(VXLAN);
      const ofports = () => site.sw.ports("br-tun").map(({ interfaces }) => String(interfaces[0]!.ofport));
      const outputs = () => flowsOf(site.sw).flatMap((flow) => /^br-tun .*output:(\d+)$/.exec(flow)?.[1] ?? []);
      never("a flow led to no port", () => outputs().some((ofport) => !ofports().includes(ofport)));
      site.addRemote(FAR, PEERS[0]!, VXLAN!);
      await advance();
      expect(hasFlow(/br-tun table=20,.*fa:16:3e:00:00:21/)).to.equal(true);
      site.sw
        .tablesOf("br-tun")
        .add(readFlow(`${LEARNED},table=20,priority=1,actions=left-over,output:${ofports().at(-1)},end`));
      site.removeRemote(FAR);
      await advance();
      expect([site.sw.ports("br-tun").length, hasFlow("left-over")]).to.deep.equal([1, false]);
    });

    guards("add a meter before its flow, and delete it after the flow that calls it", async () => {
      site.settings = settingsOf(EVERY_FEATURE);
      prepareFeatures(site);
      const calledMeters = () =>
        flowsOf(site.sw).flatMap((flow) => /set_field:(\d+)->reg3,resubmit\(,160/.exec(flow)?.[1] ?? []);
      const check = () => calledMeters().some((id) => !site.sw.meters.has(Number(id)));
      never("a flow called a meter that was not there", check);
      site.sw.on("meter", () => site.sw.writes.emit("call"));
      await running(VLAN, { fields: { qos_policy_id: POLICY } });
      expect(calledMeters()).not.to.deep.equal([]);
      site.server.put(qosPolicy(POLICY, { QosDscpMarkingRule: LIMITS.QosDscpMarkingRule }));
      await advance();
      expect([...site.sw.meters.keys()].filter((id) => !isListenerMeter(id))).to.deep.equal([]);
    });
  });
});
