// Fixed hosts, which between them use every feature.
import type { Uuid } from "../../../src/model/values.js";
import { addressGroup, binding, network, qosPolicy, rule, uuid, versioned } from "../support/objects.js";
import { HOST } from "../support/settings.js";
import { SimulatedProxy } from "./metadata-proxy.js";
import { trunk } from "./services.js";
import { GROUPS, NETWORKS, PEERS, Site } from "./site.js";

const [VXLAN, VLAN, OTHER_VXLAN, FLAT] = NETWORKS as [Network, Network, Network, Network];
type Network = (typeof NETWORKS)[number];

/** Interfaces are named after the start of a port's id, and a trunk's bridge after the start of the trunk's. */
export const distinct = (n: number) => uuid(n).replace(/^\w{8}/, n.toString(16).padStart(8, "0")) as Uuid;
export const [POLICY, TRUNK, PARENT, SUBPORT] = [uuid(0xf1), distinct(0xf2), distinct(0x31), distinct(0x32)];
export const TRUNK_BRIDGE = `tbr-${TRUNK.slice(0, 10)}`;
export const LIMITS = {
  QosBandwidthLimitRule: { direction: "ingress", max_kbps: 5000, max_burst_kbps: 400 },
  QosPacketRateLimitRule: { direction: "egress", max_kpps: 2, max_burst_kpps: 0 },
  QosMinimumBandwidthRule: { direction: "egress", min_kbps: 700 },
  QosDscpMarkingRule: { dscp_mark: 26 },
};
export const EVERY_FEATURE =
  "[agent]\nextensions = qos\nenable_distributed_routing = true\n[ovs]\ndatapath_type = netdev\n";

export interface FixedHost {
  ini: string;
  /** Before the first start. */
  build(site: Site): void;
  /** While the agent runs. */
  change(site: Site): void;
  /** While it is stopped. */
  changeMore(site: Site): void;
}

function boot(site: Site, id: Uuid, spec: Parameters<Site["put"]>[1], on?: string): void {
  site.put(id, spec);
  site.plug(id, { on });
}

function addPort(site: Site, bridge: string, name: string, tag?: number): void {
  const { uuid } = site.sw.view.bridges.get(bridge)!;
  site.sw.transact([{ kind: "add-port", bridge: uuid, name, portEdit: { tag }, interfaceEdit: {} }]);
}

/** What the operator and os-vif have made of a host with `EVERY_FEATURE`. */
export function prepareFeatures(site: Site): void {
  const edit = { datapathType: "netdev" };
  site.sw.transact([...site.sw.view.bridges.values()].map(({ uuid }) => ({ kind: "edit-bridge", bridge: uuid, edit })));
  addPort(site, "br-ex", "eth1");
  site.server.put(...NETWORKS.map(({ networkId, segment }) => network(networkId, [segment])));
  site.server.put(qosPolicy(POLICY, LIMITS));
}

export function bootTrunk(site: Site): void {
  site.sw.transact([{ kind: "add-bridge", name: TRUNK_BRIDGE, edit: {} }]);
  site.put(SUBPORT, { ...VLAN, host: "" });
  site.server.put(trunk(TRUNK, PARENT, { 301: SUBPORT }));
  boot(site, PARENT, { ...VXLAN, groups: [GROUPS[0]!] }, TRUNK_BRIDGE);
}

export const METADATA_PATH = "[agent]\nextensions = metadata_path\n[securitygroup]\nfirewall_driver = noop";

export function prepareMetadata(site: Site): SimulatedProxy {
  const proxy = new SimulatedProxy();
  site.weather.machine = proxy.machine;
  site.sw.transact([{ kind: "add-bridge", name: "br-meta", edit: {} }]);
  return proxy;
}

export function bootInstance(site: Site, n: number, spec: Parameters<Site["put"]>[1] = {}): void {
  boot(site, uuid(n), { ...VLAN, fields: { device_id: uuid(0xb00 + n), project_id: "project" }, ...spec });
}

export const HOSTS: Record<string, FixedHost> = {
  "security-groups": {
    ini: "[agent]\narp_responder = true\n[ovs]\nigmp_snooping_enable = true",
    build(site) {
      site.server.put(addressGroup(uuid(0xe0), ["192.0.2.0/24", "2001:db8::/32"]));
      site.server.put(rule(uuid(0xe1), GROUPS[1]!, { remote_address_group_id: uuid(0xe0) }));
      site.server.put(rule(uuid(0xe2), GROUPS[1]!, { protocol: "tcp", port_range_min: 80, port_range_max: 83 }));
      site.server.put(rule(uuid(0xe3), GROUPS[1]!, { direction: "egress", ethertype: "IPv6" }));
      const pairs = [{ mac: "00:00:5e:00:01:07", cidr: "10.9.9.9" }];
      boot(site, uuid(1), { ...VXLAN, groups: GROUPS.slice(0, 2), ips: ["10.0.0.1", "fd00::1"], pairs });
      boot(site, uuid(2), { ...VXLAN, fields: { device_owner: "network:dhcp" } });
      boot(site, uuid(3), { ...VLAN, groups: [GROUPS[0]!], profile: { "iface-id-ver": "7" } });
      boot(site, uuid(4), { ...FLAT, portSecurity: false });
      boot(site, uuid(5), { ...VLAN, groups: [GROUPS[0]!], status: "ACTIVE" });
      site.addRemote(uuid(0x21), PEERS[0]!, VXLAN);
      addPort(site, "br-int", "operator", 900);
    },
    change(site) {
      site.plug(uuid(3), { version: "7" });
      site.unplug(uuid(4));
      site.put(uuid(5), { fields: { admin_state_up: false } });
      boot(site, uuid(6), { ...OTHER_VXLAN, host: PEERS[1], profile: { migrating_to: HOST } });
      site.addRemote(uuid(0x22), PEERS[1]!, VXLAN);
    },
    changeMore(site) {
      site.unplug(uuid(2));
      site.server.delete(uuid(0xe2));
      site.removeRemote(uuid(0x21));
      boot(site, uuid(7), { ...FLAT, groups: [GROUPS[2]!] });
    },
  },

  "noop-without-l2population": {
    ini: "[agent]\nl2_population = false\n[securitygroup]\nfirewall_driver = noop",
    build(site) {
      site.server.methods.tunnel_sync!({ tunnel_ip: PEERS[0], host: PEERS[0] });
      boot(site, uuid(1), { ...VXLAN, pairs: [{ mac: "fa:16:3e:09:09:09", cidr: "10.9.9.0/24" }] });
      boot(site, uuid(2), { segment: { type: "local" }, networkId: uuid(0xa9) });
    },
    change: (site) => boot(site, uuid(3), { segment: { type: "vlan", physnet: "physnet9", id: 9 } }),
    changeMore: (site) => site.put(uuid(2), { host: "elsewhere" }),
  },

  "metadata-path": {
    ini: METADATA_PATH,
    build(site) {
      prepareMetadata(site);
      bootInstance(site, 1, { ips: ["10.0.0.1", "10.0.0.2", "fd00::1"] });
      bootInstance(site, 2, { portSecurity: false });
      site.put(uuid(0x21), { ...VLAN, host: PEERS[0], fields: { device_owner: "network:dhcp" } });
    },
    change(site) {
      site.unplug(uuid(2));
      bootInstance(site, 3, FLAT);
    },
    changeMore(site) {
      site.unplug(uuid(3));
      site.server.delete(uuid(0x21));
    },
  },

  "every-feature": {
    ini: EVERY_FEATURE,
    build(site) {
      prepareFeatures(site);
      const hints = versioned("PortHints", { hints: '{"openvswitch": {"other_config": {"tx-steering": "hash"}}}' });
      boot(site, uuid(1), { ...VLAN, groups: [GROUPS[0]!], fields: { qos_policy_id: POLICY, hints } });
      boot(site, uuid(2), { ...VXLAN, groups: [GROUPS[0]!], fields: { hints: null } });
      const distributed = {
        device_owner: "network:router_interface_distributed",
        bindings: [binding("", { vif_type: "distributed" })],
        distributed_bindings: [versioned("DistributedPortBinding", { host: HOST, status: "ACTIVE", vif_type: "ovs" })],
      };
      boot(site, uuid(3), { ...VXLAN, fields: { ...distributed, hints: null } });
      site.addRemote(uuid(0x21), PEERS[0]!, VXLAN);
      bootTrunk(site);
      site.sw.transact([{ kind: "add-bridge", name: "br-other", edit: { externalIds: { "bridge-id": "br-other" } } }]);
      boot(site, uuid(4), VLAN, "br-other");
    },
    change(site) {
      site.server.put(network(VXLAN.networkId, [VXLAN.segment], { qos_policy_id: POLICY }));
      site.plug(uuid(4), { on: "br-other" });
    },
    changeMore(site) {
      const limit = { QosBandwidthLimitRule: { direction: "egress", max_kbps: 900 } };
      site.server.put(qosPolicy(POLICY, limit));
      site.put(distinct(0x33), { ...VLAN, host: "" });
      site.server.put(trunk(TRUNK, PARENT, { 302: distinct(0x33) }));
    },
  },
};
