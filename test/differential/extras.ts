/** Features that a world can have beside its security groups. */
import type { Port } from "../lab/index.js";
import { addInterface, bindRouter, ROUTER_PORTS } from "../lab/router.js";
import { type Extra, isLocal, type Station } from "./world.js";

/** One port of each network marks what it sends. */
export const dscpMarks: Extra = {
  async beforePorts({ networks, stations }, { cloud, random }) {
    const policy = await cloud.create("qos/policies", { name: "lab" });
    const rule = { dscp_marking_rule: { dscp_mark: random.pick([8, 26, 46]) } };
    await cloud.request("POST", `qos/policies/${policy.id}/dscp_marking_rules`, rule);
    for (const network of networks) {
      const station = random.pick(stations.filter((each) => each.network === network && isLocal(each)));
      station.fields = { ...station.fields, qos_policy_id: policy.id };
    }
  },
};

/** Four ports are one trunk. */
export const trunk: Extra = {
  async beforePorts({ stations }, { random }) {
    // The trunk's bridge would keep a frame for a contested MAC to itself, under either agent.
    const macsOf = ({ mac, pairs }: Station) => [mac, ...pairs.map((pair) => pair.mac)];
    const isContested = (station: Station) =>
      stations.some((other) => other !== station && macsOf(other).some((mac) => macsOf(station).includes(mac)));
    const eligible = stations.filter((each) => ["guest", "no port security"].includes(each.kind) && !isContested(each));
    // No subport may have a larger MTU than its parent.
    const members = random.some(4, eligible).sort((a, b) => Number(b.network.mtu) - Number(a.network.mtu));
    for (const [i, member] of members.entries()) {
      member.trunk = { parent: members[0]!, vlan: 100 * i };
      member.fields = { ...member.fields, device_owner: "", "binding:host_id": undefined };
    }
  },

  /** A port can only become a parent while it is unbound. */
  async afterPorts({ stations }, { cloud, host }) {
    const members = stations.filter((station) => station.trunk);
    const { parent } = members[0]!.trunk!;
    const subPorts = members
      .filter((member) => member !== parent)
      .map(({ port, trunk }) => ({ port_id: port!.id, segmentation_type: "vlan", segmentation_id: trunk!.vlan }));
    const { id } = await cloud.create("trunks", { port_id: parent.port!.id, sub_ports: subPorts });
    await cloud.update("ports", parent.port!, { device_owner: "compute:lab", "binding:host_id": host });
    for (const member of members) member.trunk!.bridge = `tbr-${id.slice(0, 10)}`;
  },
};

/** Each subnet gets the port of a distributed router. The twins must have distributed routing. */
export const routers: Extra = {
  async afterPorts({ networks, stations }, { cloud, host }) {
    for (const network of networks) {
      // The flat network serves several worlds.
      const ports = await cloud.list<Port>("ports", `network_id=${network.id}&${ROUTER_PORTS}`);
      if (ports.length === 0) {
        const router = await cloud.create("routers", { distributed: true });
        for (const subnet of network.subnets) ports.push(await addInterface(cloud, router, subnet));
        await bindRouter(cloud, router, host);
      }
      for (const { gateway_ip: ip } of network.subnets) {
        const port = ports.find(({ fixed_ips }) => fixed_ips[0]!.ip_address === ip)!;
        stations.push({ network, kind: "router", mac: port.mac_address, ips: [ip], pairs: [], groups: [], port });
      }
    }
  },
};
