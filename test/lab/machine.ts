import { isIPv6 } from "node:net";
import { Namespace } from "./namespace.js";
import { serveEcho } from "./traffic.js";

let count = 0;

/** Something with an IP stack on eth0. It echoes UDP and TCP on OPEN_PORT and CLOSED_PORT. */
export class Machine extends Namespace {
  mac = "";
  addresses: readonly string[] = [];

  protected constructor(kind: string) {
    super(`${kind}${++count}`);
  }

  /** Its first IPv4 address, or its IPv6 address if it has no other. */
  get ip(): string {
    return this.addresses.find((address) => !isIPv6(address)) ?? this.ip6;
  }

  get ip6(): string {
    const address = this.addresses.find((address) => isIPv6(address));
    if (!address) throw new Error(`${this.name} has no such address`);
    return address;
  }

  /** Gives eth0 this MAC and these addresses, in a /16 or /64, in place of those that it had. */
  async readdress(mac: string, addresses: readonly string[]): Promise<void> {
    const flush = this.addresses.length > 0 ? ["link set eth0 down", "address flush dev eth0"] : [];
    const add = addresses.map((ip) => `address add ${ip}${isIPv6(ip) ? "/64 nodad" : "/16"} dev eth0`);
    await this.ipBatch([...flush, `link set eth0 address ${mac} up`, "link set lo up", ...add]);
    this.mac = mac;
    this.addresses = addresses;
  }

  /** From now on it answers nothing, and sends not even an MLD report. */
  async silence(): Promise<this> {
    await this.sh("echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6; ip address flush dev eth0");
    return this;
  }

  /** Fixes its neighbour entries for a peer, so that a packet leaves at once, with no ARP before it. */
  async know(peer: { mac: string; addresses: readonly string[] }): Promise<void> {
    await this.ipBatch(peer.addresses.map((ip) => `neighbour replace ${ip} lladdr ${peer.mac} dev eth0`));
  }

  /** Makes the machine, with the other end of its eth0 as `device` in `parent`. */
  protected async power(parent: Namespace, device: string, mac: string, addresses: readonly string[]): Promise<void> {
    await this.make();
    await parent.attach(device, this);
    // Neighbours are asked for often and for long: a guest is reached soon after it is wired, and never given up on.
    await this.sh(`
      cd /proc/sys/net
      for family in ipv4 ipv6; do
        echo 100 >$family/neigh/eth0/retrans_time_ms
        echo 50 >$family/neigh/eth0/mcast_solicit
        echo 50 >$family/neigh/eth0/ucast_solicit
      done
      echo 0 >ipv6/conf/eth0/accept_dad
      echo 0 >ipv6/conf/eth0/router_solicitations
      echo 0 >ipv4/ip_forward
      ethtool -K eth0 tx off # The userspace datapath fills in no checksums.`);
    await this.readdress(mac, addresses);
    this.onDispose(await serveEcho(this));
  }

  private async ipBatch(commands: string[]): Promise<void> {
    await this.sh(`ip -batch - <<EOF\n${commands.join("\n")}\nEOF`);
  }
}
