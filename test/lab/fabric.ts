import { CONTROLLER } from "./place.js";
import { sh } from "./run.js";

/** The physical networks: Linux bridges on the controller, which pass every VLAN. */
export const FABRICS = ["management", "underlay", "physnet1", "physnet2"] as const;
export type Fabric = (typeof FABRICS)[number];
export type Physnet = "physnet1" | "physnet2";

let laid: Promise<unknown> | undefined;

export async function layFabrics(): Promise<void> {
  await (laid ??= sh(`
    echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
    echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
    ${FABRICS.map((name) => `ip link add ${name} mtu 1600 type bridge mcast_snooping 0; ip link set ${name} up`).join("\n")}
    ip link set management address 02:00:00:00:00:01 # Otherwise it changes as hosts come and go.
    ip address add ${CONTROLLER}/24 dev management`));
}
