import { expect } from "chai";
import type { Host, LocalSegment, PortConfig } from "../../../src/model/host.js";
import type { BridgeRow, PortRow } from "../../../src/model/switch.js";
import type { Cidr, Ip, Mac } from "../../../src/model/values.js";
import { routingFlowSets } from "../../../src/features/dvr/flows.js";
import { tunnelFlowSets } from "../../../src/features/tunnels/flows.js";
import { Int } from "../../../src/pipeline/tables.js";
import { compileWithFirewall } from "../support/features.js";
import { NETWORK_ID, uuid } from "../support/objects.js";
import { settingsWith } from "../support/settings.js";

const [OWN, OTHER] = ["fa:16:3f:00:00:01", "fa:16:3f:00:00:02"] as [Mac, Mac];
const VLAN: LocalSegment = { type: "vlan", physnet: "physnet1", segmentationId: 100 };
const VXLAN: LocalSegment = { type: "vxlan", segmentationId: 1001 };
const [UPLINK, ROUTED, FORWARD] = [Int.fromUplink.id, Int.fromRouter.id, `resubmit(,${Int.forward.id})`];

function port(ofport: number, deviceOwner: string, ips: string[], more: Partial<PortConfig> = {}): PortConfig {
  return {
    portId: uuid(ofport),
    ofport,
    role: "bound",
    networkId: NETWORK_ID,
    segment: VLAN,
    deviceOwner,
    mac: `fa:16:3e:00:00:${ofport}` as Mac,
    // One subnet for each prefix.
    fixedIps: ips.map((ip) => ({ subnetId: uuid(parseInt(ip, 16)), ip: ip as Ip })),
    addressPairs: [],
    protection: deviceOwner.startsWith("network:") ? "none" : "stateful",
    groupIds: [],
    ...more,
  };
}

const router4 = port(14, "network:router_interface_distributed", ["10.0.0.1"]);
const router6 = port(16, "network:router_interface_distributed", ["fd00::1"]);
const guest = port(20, "compute:nova", ["10.0.0.5", "fd00::5"]);

function bridge(name: string, patches: Record<string, number>): [string, BridgeRow] {
  const maps = { otherConfig: {}, externalIds: {} };
  const ports = Object.entries(patches).map(([name, ofport]): [string, PortRow] => {
    const rates = { ingressPolicingRate: 0, ingressPolicingBurst: 0 };
    const member = { uuid: name, name, type: "patch", ofport, options: {}, ...maps, ...rates };
    return [name, { uuid: name, name, trunks: [], interfaces: [member], ...maps }];
  });
  const rest = { datapathType: "system", protocols: [], mcastSnooping: false, controllers: [] };
  return [name, { uuid: name, name, ports: new Map(ports), ...maps, ...rest }];
}

const settings = settingsWith("[agent]\nenable_distributed_routing = true");
const bridges = new Map([
  bridge("br-int", { "int-br-ex": 1, "patch-tun": 2 }),
  bridge("br-ex", { "phy-br-ex": 3 }),
  bridge("br-tun", { "patch-int": 4 }),
]);

/** The flows of a host with one network, on local VLAN 7. */
function flows(segment: LocalSegment, ports: PortConfig[], start: string): string[] {
  const none = new Map<never, never>();
  const host: Host = {
    settings,
    view: { datapathTypes: [], ifaceTypes: [], managers: [], otherConfig: {}, bridges, qos: none, queues: none },
    resources: { ports: none, networks: none, groups: none, members: none, qosPolicies: none },
    networks: [{ networkId: NETWORK_ID, segment, localVlan: 7, ports }],
  };
  const outer = tunnelFlowSets(host, settings.tunnels!, { fdbs: none, peers: none, complete: true, unreachable: [] });
  return [...compileWithFirewall(host), ...outer, ...routingFlowSets(host, { own: OWN, others: [OTHER] })]
    .flatMap(({ compile, inputs }) => compile(...(inputs as never)))
    .map(({ bridge, key, actions }) => `${bridge} ${key} ${actions}`)
    .filter((text) => text.startsWith(start))
    .map((text) => text.slice(start.length));
}

describe("the flows of distributed routing", () => {
  it("lay out a physical bridge as Neutron does", () => {
    expect(flows(VLAN, [router4, guest], "br-ex ")).to.have.members([
      "table=0,priority=0 NORMAL",
      "table=0,priority=1 resubmit(,3)",
      "table=0,priority=2,in_port=3 resubmit(,1)",
      "table=1,priority=0 resubmit(,2)",
      `table=1,priority=1,dl_src=${router4.mac},dl_vlan=7 set_field:${OWN}->eth_src,resubmit(,2)`,
      `table=1,priority=2,dl_dst=${router4.mac},dl_vlan=7 drop`,
      "table=2,priority=2,in_port=3 drop",
      "table=2,priority=4,dl_vlan=7,in_port=3 set_field:4196->vlan_vid,NORMAL",
      "table=3,priority=1 NORMAL",
      `table=3,priority=2,dl_src=${OTHER} output:3`,
    ]);
  });

  it("keep the router's MAC, and ARP for its address, out of the tunnels, and learn no DVR MAC", () => {
    expect(flows(VXLAN, [router4, router6, guest], "br-tun ")).to.include.members([
      "table=0,priority=2,in_port=4 resubmit(,1)",
      "table=1,priority=0 resubmit(,2)",
      `table=1,priority=1,dl_src=${router6.mac},dl_vlan=7 set_field:${OWN}->eth_src,resubmit(,2)`,
      `table=1,priority=2,dl_dst=${router6.mac},dl_vlan=7 drop`,
      "table=4,priority=1,tun_id=1001 push_vlan:0x8100,set_field:4103->vlan_vid,resubmit(,11),resubmit(,9)",
      "table=9,priority=0 resubmit(,10)",
      `table=9,priority=1,dl_src=${OTHER} output:4`,
      "table=22,priority=3,arp_tpa=10.0.0.1/32,dl_type=2054,dl_vlan=7 drop",
    ]);
  });

  it("restore the gateway of each family, for address pairs too, and drop other hosts' router broadcasts", () => {
    const pair = { mac: "02:00:00:00:00:01" as Mac, cidr: "10.0.0.9/32" as Cidr };
    const ports = [router6, { ...guest, addressPairs: [pair] }, router4];
    expect(flows(VLAN, ports, `br-int table=${ROUTED},`)).to.have.members([
      "priority=30,dl_dst=01:00:00:00:00:00/01:00:00:00:00:00 drop",
      ...[guest.mac, pair.mac].flatMap((mac) => [
        `priority=20,dl_dst=${mac},dl_type=34525,reg6=7 set_field:${router6.mac}->eth_src,${FORWARD}`,
        `priority=10,dl_dst=${mac},reg6=7 set_field:${router4.mac}->eth_src,${FORWARD}`,
      ]),
      `priority=0 ${FORWARD}`,
    ]);
  });

  it("choose the router on the port's own subnet, whatever the order of the ports", () => {
    const [elsewhere, second] = [port(11, router4.deviceOwner, ["20.0.0.1"]), { ...router4, portId: uuid(99) }];
    const snat = port(21, "network:router_centralized_snat", ["10.0.0.2"]);
    const ports = [elsewhere, { ...second, ofport: 15, mac: "fa:16:3e:00:00:99" as Mac }, router4, snat];
    for (const order of [ports, ports.toReversed()]) {
      expect(flows(VLAN, order, `br-int table=${ROUTED},priority=10,`)).to.deep.equal([
        `dl_dst=${snat.mac},reg6=7 set_field:${router4.mac}->eth_src,${FORWARD}`,
      ]);
    }
  });

  it("give the router the answers that come to this host's DVR MAC, and learn nothing beside guests alone", () => {
    const toRouter = `reg6=7 set_field:${router4.mac}->eth_dst,${FORWARD}`;
    expect(flows(VXLAN, [router4, guest], `br-int table=${UPLINK},`)).to.have.members([
      `priority=30,dl_src=${OTHER} resubmit(,${ROUTED})`,
      `priority=20,arp_tha=${router4.mac},dl_dst=${OWN},dl_type=2054,${toRouter}`,
      `priority=20,dl_dst=${OWN},dl_type=2048,${toRouter}`,
      `priority=0 ${FORWARD}`,
    ]);
  });

  it("send the router its own unicast and nobody else's, whatever has been learned", () => {
    const ports = [router4, guest];
    expect(flows(VLAN, ports, `br-int table=${Int.forward.id},priority=100,dl_dst=${router4.mac},`)).to.have.length(1);
    expect(flows(VLAN, ports, `br-int table=${Int.switching.id},`).join()).to.not.include(`output:${router4.ofport}`);
  });

  it("rewrite nothing on a local network", () => {
    expect(flows({ type: "local" }, [router4, guest], "").join()).to.not.include(OWN);
  });
});
