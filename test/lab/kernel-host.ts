import type { Cloud } from "./cloud.js";
import type { Fabric, Physnet } from "./fabric.js";
import { Host, type HostOptions } from "./host.js";
import { type Ini, mergeIni } from "./ini.js";
import type { Namespace } from "./namespace.js";
import { sh } from "./run.js";
import { Vm } from "./vm.js";

const RUN_DIR = "/run/openvswitch";
const SOCKETS = ["db.sock", ...["br-int", "br-tun", "br-provider", "br-provider2"].map((bridge) => `${bridge}.mgmt`)];

/**
 * A compute node on the kernel datapath. Open vSwitch runs under Debian's own units in a virtual machine, whose NICs
 * are the uplinks and the guests' devices. The agent and Open vSwitch's tools run outside it, at full speed, on relayed
 * sockets. So `run` and `sh` are beside the agent, `vm.sh` is beside the switch, and `ovsdb` and `vswitchd` are unused.
 */
export class KernelHost extends Host {
  override readonly datapath = "system";
  readonly vm = new Vm();

  static override async join(cloud: Cloud, options: HostOptions): Promise<KernelHost> {
    const host = new KernelHost(cloud);
    await host.setUp(options);
    return host;
  }

  override appctl(command: string, ...args: string[]): Promise<string> {
    return super.appctl(`--target=${this.runDir}/ovs-vswitchd.ctl ${command}`, ...args);
  }

  /** Makes one of Open vSwitch's sockets reachable beside the agent. Its own bridges' are from the start. */
  relay(socket: string): void {
    this.vm.relay(`${this.runDir}/${socket}`, `${RUN_DIR}/${socket}`);
  }

  override besideSwitch(script: string): Promise<string> {
    return this.vm.sh(script);
  }

  /** From now on the agent's iptables, ipset and conntrack commands act on the virtual machine. */
  async shareNetfilter(): Promise<void> {
    await this.vm.sh("modprobe br_netfilter");
    const variants = ["iptables", "ip6tables"].flatMap((name) => ["", "-save", "-restore"].map((end) => name + end));
    this.env.PATH = `${this.vm.offer([...variants, "ipset", "conntrack"])}:${process.env.PATH}`;
  }

  /** The tap of one of the virtual machine's NICs becomes the guest's NIC. */
  override async attach(device: string, machine: Namespace, nic = "eth0", mtu = 1400): Promise<void> {
    const { inside, tap } = this.vm.takeNic();
    await sh(`ip link set ${tap} netns ${machine.name}`);
    await machine.sh(`ip link set ${tap} name ${nic} mtu ${mtu}; echo 0 >/proc/sys/net/ipv6/conf/${nic}/disable_ipv6`);
    await this.vm.sh(`ip link set ${inside} name ${device} up`);
  }

  protected override async startSwitch(): Promise<void> {
    await this.vm.boot();
    // Conntrack sizes its table by the memory, and a full one forgets a question before its answer comes.
    await this.vm.sh(`
      echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
      modprobe nf_conntrack hashsize=262144
      echo 262144 >/proc/sys/net/netfilter/nf_conntrack_max
      systemctl start openvswitch-switch`);
    for (const name of SOCKETS) this.relay(name);
    this.vm.relay(`${this.runDir}/ovs-vswitchd.ctl`, `${RUN_DIR}/ovs-vswitchd.*.ctl`);
  }

  protected override async addNic(nic: string, fabric: Fabric): Promise<void> {
    const { inside, tap } = this.vm.takeNic();
    await sh(`ip link set ${tap} mtu 1600 master ${fabric} up`);
    await this.vm.sh(`ip link set ${inside} name ${nic} mtu 1600 up`);
  }

  protected override async connectUnderlay(): Promise<void> {
    await this.addNic("underlay", "underlay");
    await this.vm.sh(`ip address add ${this.localIp}/24 dev underlay`);
    // An agent checks that its host has the address. Here it leads nowhere.
    await this.run(`ip address add ${this.localIp}/32 dev lo`);
  }

  protected override defaults(physnets: Physnet[]): Ini {
    const ovs = { ovsdb_connection: `unix:${this.runDir}/db.sock`, of_listen_address: this.address };
    return mergeIni(super.defaults(physnets), { ovs });
  }
}
