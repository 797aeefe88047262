import { existsSync, rmSync } from "node:fs";
import { Namespace } from "./namespace.js";
import { scratch } from "./place.js";
import type { Service } from "./service.js";

const SCHEMA = "/usr/share/openvswitch/vswitch.ovsschema";
const LISTENER = "--remote=ptcp:6640";
let count = 0;

export type Datapath = "netdev" | "system";

/** An Open vSwitch of its own, on the userspace datapath, with an address on the management network. */
export class Switch extends Namespace {
  /** 1 to 240, the last part of its addresses. */
  readonly number: number;
  readonly address: string;
  /** OVS_RUNDIR: it holds db.sock and the bridges' sockets. */
  readonly runDir: string;
  /** Listens on `runDir`/db.sock, and on TCP port 6640 of `address` and of its own loopback. */
  readonly ovsdb: Service;
  readonly vswitchd: Service;
  readonly datapath: Datapath = "netdev";

  protected constructor(kind: string) {
    super(`${kind}${++count}`);
    this.number = ((count - 1) % 240) + 1;
    this.address = `192.0.2.${10 + this.number}`;
    const dir = (this.runDir = scratch(`${this.name}/ovs`));
    Object.assign(this.env, { OVS_RUNDIR: dir, OVS_LOGDIR: dir, OVS_DBDIR: dir });
    const common = ["--pidfile", "-vsyslog:off"];
    const remotes = [
      `--remote=punix:${dir}/db.sock`,
      "--remote=db:Open_vSwitch,Open_vSwitch,manager_options",
      LISTENER,
    ];
    this.ovsdb = this.service("ovsdb", ["ovsdb-server", `${dir}/conf.db`, ...remotes, ...common]);
    // It forwards every packet itself, so a busy machine must not starve it.
    const vswitchd = ["nice", "-n", "-15", "ovs-vswitchd", "--disable-system", "--enable-dummy"];
    this.vswitchd = this.service("vswitchd", [...vswitchd, ...common]);
  }

  /** A switch with no bridge. */
  static async start(): Promise<Switch> {
    const made = new Switch("switch");
    await made.boot();
    return made;
  }

  /** Leaves ovsdb-server with the remotes that distributions give it: db.sock, and the Manager rows. */
  protected dropListener(): void {
    this.ovsdb.command = this.ovsdb.command.filter((word) => word !== LISTENER);
  }

  protected async boot(): Promise<void> {
    await this.make(`ovsdb-tool create ${this.runDir}/conf.db ${SCHEMA}`);
    this.onDispose(() => Promise.all([this.vswitchd.kill(), this.ovsdb.kill()]));
    // The kernel also sees the frames of a NIC that the switch owns, and must keep quiet on it.
    await this.sh(`
      ip link set lo up
      echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
      echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
      echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter
      echo 0 >/proc/sys/net/ipv4/ip_forward`);
    await this.cable("eth0", "management");
    await this.run(`ip address add ${this.address}/24 dev eth0`);
    await this.startSwitch();
  }

  protected async startSwitch(): Promise<void> {
    await this.startOvsdb();
    await this.vsctl("--no-wait init");
    await this.startVswitchd();
  }

  async startOvsdb(): Promise<void> {
    rmSync(`${this.runDir}/db.sock`, { force: true });
    await this.ovsdb.start().until("its socket", () => existsSync(`${this.runDir}/db.sock`));
  }

  /** Returns once it has set up the bridges that the database holds. */
  async startVswitchd(): Promise<void> {
    await this.vswitchd.start().waitLog(/ovs-vswitchd \(Open vSwitch\)|db\.sock: connected/);
    await this.vsctl("wait-until Open_vSwitch .");
    await this.vswitchd.until("its answer", async () => (await this.attempt("ovs-appctl ofproto/list")).exitCode === 0);
  }

  vsctl(command: string, ...args: string[]): Promise<string> {
    return this.run(`ovs-vsctl --timeout=60 ${command}`, ...args);
  }

  ofctl(command: string, ...args: string[]): Promise<string> {
    return this.run(`ovs-ofctl --timeout=60 -O OpenFlow13 --no-names ${command}`, ...args);
  }

  appctl(command: string, ...args: string[]): Promise<string> {
    return this.run(`ovs-appctl --timeout=60 ${command}`, ...args);
  }

  async addBridge(name: string, ...nics: string[]): Promise<void> {
    const ports = nics.map((nic) => `-- add-port ${name} ${nic}`).join(" ");
    await this.vsctl(`--may-exist add-br ${name} -- set Bridge ${name} datapath_type=${this.datapath} ${ports}`);
  }

  async bridges(): Promise<string[]> {
    return (await this.vsctl("list-br")).split("\n").filter(Boolean);
  }

  async ofport(device: string): Promise<number> {
    return Number(await this.vsctl(`get Interface ${device} ofport`));
  }

  /** A bridge's flows, sorted, without counters and without those that traffic has taught it. */
  async flows(bridge: string, match?: string): Promise<string[]> {
    const dump = await this.dump(`--no-stats dump-flows ${bridge}`, match);
    const lines = dump.split("\n").map((line) => line.trim());
    return lines.filter((line) => line && !line.split("actions=")[0]!.includes("hard_timeout")).sort();
  }

  /** The flows of every bridge, each after its bridge's name. */
  async allFlows({ cookies = true } = {}): Promise<string[]> {
    const dumps = (await this.bridges()).map(async (name) => (await this.flows(name)).map((flow) => `${name} ${flow}`));
    const flows = (await Promise.all(dumps)).flat();
    return cookies ? flows : flows.map((flow) => flow.replace(/cookie=0x[0-9a-f]+,? ?/g, "")).sort();
  }

  /** Cheap enough to poll on a full host. */
  async countFlows(bridge: string, match?: string): Promise<number> {
    return Number(/flow_count=(\d+)/.exec(await this.dump(`dump-aggregate ${bridge}`, match))![1]);
  }

  /** Each "BRIDGE 0xCOOKIE" in use, cookie 0 aside. */
  async cookies(): Promise<string[]> {
    const found = (await this.allFlows()).map((flow) => /^(\S+) cookie=(0x[0-9a-f]+)/.exec(flow));
    return [...new Set(found.flatMap((match) => (match ? `${match[1]} ${match[2]}` : [])))];
  }

  /** Whether no flow carries any of these results of `cookies()`. */
  async cookiesGone(cookies: readonly string[]): Promise<boolean> {
    for (const [bridge, cookie] of cookies.map((text) => text.split(" "))) {
      if ((await this.countFlows(bridge!, `cookie=${cookie}/-1`)) > 0) return false;
    }
    return true;
  }

  /** `ofproto/trace`, with one conntrack state (such as "trk,new") for each pass. */
  trace(bridge: string, packet: string, ...ctStates: string[]): Promise<string> {
    return this.appctl(`ofproto/trace ${bridge}`, packet, ...ctStates.flatMap((state) => ["--ct-next", state]));
  }

  /** A bridge hangs up on its clients when its `protocols` change, as they do once at the Python agent's start. */
  private dump(command: string, match?: string): Promise<string> {
    const ask = (): Promise<string> => this.ofctl(command, ...(match ? [match] : []));
    return ask().catch(ask);
  }
}
