// One port on br-tun for each tunnel type and peer, named and configured as the Python agent does it.
import { createHash } from "node:crypto";
import type { TunnelSettings } from "../../config/settings.js";
import type { Host } from "../../model/host.js";
import { TUNNEL_TYPES, type TunnelType } from "../../model/objects.js";
import {
  type BridgeRow,
  type InterfaceRow,
  type MapEdit,
  type PortRow,
  type RowChange,
  differing,
} from "../../model/switch.js";
import { bytesOf, familyOf, parseIp, type Ip } from "../../model/values.js";
import type { Write } from "../../pipeline/contribution.js";
import type { TunnelPlan } from "./fdb.js";

export interface TunnelPort {
  readonly type: TunnelType;
  readonly peer: Ip;
  readonly row: PortRow;
  readonly interface: InterfaceRow;
}

const DEFAULT_VXLAN_PORT = 4789;
const BASE32 = "abcdefghijklmnopqrstuvwxyz234567";

/** Found by their options rather than their names, since Neutron has named IPv6 tunnels in two ways. */
export function tunnelPortsOn(bridge: BridgeRow | undefined): TunnelPort[] {
  return [...(bridge?.ports.values() ?? [])].flatMap((row) => {
    const [first] = row.interfaces;
    const type = first?.type === "ip6gre" ? "gre" : TUNNEL_TYPES.find((known) => known === first?.type);
    const peer = parseIp(first?.options.remote_ip ?? "");
    return first && type && peer ? { type, peer, row, interface: first } : [];
  });
}

export function tunnelName(type: TunnelType, peer: Ip): string {
  if (familyOf(peer) === 4) return `${type}-${Buffer.from(bytesOf(peer)).toString("hex")}`;
  const bits = [...createHash("sha1").update(peer).digest()].map((byte) => byte.toString(2).padStart(8, "0")).join("");
  return `${type}-${bits.replace(/.{5}/g, (group) => BASE32.charAt(parseInt(group, 2)))}`.slice(0, 15);
}

function optionsFor(type: TunnelType, peer: Ip, tunnels: TunnelSettings, offloaded: boolean): MapEdit {
  const { dscp, vxlanUdpPort } = tunnels;
  return {
    local_ip: tunnels.localIp,
    remote_ip: peer,
    in_key: "flow",
    out_key: "flow",
    df_default: String(tunnels.dontFragment),
    egress_pkt_mark: offloaded ? null : "0",
    csum: tunnels.checksum ? "true" : null,
    tos: dscp === "inherit" ? dscp : dscp ? String(dscp * 4) : null,
    dst_port: type === "vxlan" && vxlanUdpPort !== DEFAULT_VXLAN_PORT ? String(vxlanUdpPort) : null,
    packet_type: type === "gre" && familyOf(peer) === 6 ? "legacy_l2" : null,
  };
}

/** Adds the tunnel ports that are missing, and corrects the others in place so that they keep their ofports. */
export function tunnelPortChanges(
  { settings, view }: Host,
  tunnels: TunnelSettings,
  { peers }: TunnelPlan,
): RowChange[] {
  const bridge = view.bridges.get(settings.bridges.tunnel);
  if (bridge === undefined) return [];
  const found = new Map(tunnelPortsOn(bridge).map((port) => [`${port.type} ${port.peer}`, port.interface]));
  const changes: RowChange[] = [];
  for (const [type, addresses] of peers) {
    for (const peer of addresses) {
      const options = optionsFor(type, peer, tunnels, view.otherConfig["hw-offload"]?.toLowerCase() === "true");
      const wanted = { type: type === "gre" && familyOf(peer) === 6 ? "ip6gre" : type, options };
      const name = tunnelName(type, peer);
      const existing = found.get(`${type} ${peer}`) ?? bridge.ports.get(name)?.interfaces[0];
      if (existing === undefined) changes.push({ kind: "add-port", bridge: bridge.uuid, name, interfaceEdit: wanted });
      else if (existing.type !== wanted.type || differing(existing.options, options)) {
        changes.push({ kind: "edit-interface", interface: existing.uuid, edit: wanted });
      }
    }
  }
  return changes;
}

/** Until the server has listed the peers of every network, any tunnel port may still bring in traffic. */
export function unusedTunnelPorts({ settings, view }: Host, { peers, complete }: TunnelPlan): TunnelPort[] {
  if (!complete) return [];
  return tunnelPortsOn(view.bridges.get(settings.bridges.tunnel)).filter(
    ({ type, peer }) => !peers.get(type)?.has(peer),
  );
}

export function tunnelPortRemovals(host: Host, plan: TunnelPlan): Write[] {
  const { tunnel } = host.settings.bridges;
  return unusedTunnelPorts(host, plan).map(({ row, interface: { ofport } }) => ({
    owner: `interface/${row.name}`,
    changes: [{ kind: "delete-port", bridge: host.view.bridges.get(tunnel)?.uuid ?? "", port: row.uuid }],
    retires: { bridge: tunnel, ofport },
  }));
}

/** By owner: why ovs-vswitchd cannot open a tunnel port that a peer needs. */
export function unopenedTunnelPorts({ settings, view }: Host, { peers }: TunnelPlan): Map<string, string> {
  return new Map(
    tunnelPortsOn(view.bridges.get(settings.bridges.tunnel)).flatMap(
      ({ type, peer, interface: { name, error, ofport } }) =>
        error && ofport === undefined && peers.get(type)?.has(peer) ? [[`interface/${name}`, error]] : [],
    ),
  );
}
