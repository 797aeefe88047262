import { Int } from "../../src/pipeline/tables.js";
import type { Fields, Network, Port, Resource } from "./api.js";
import type { Cloud } from "./cloud.js";
import type { Physnet } from "./fabric.js";
import { Guest, type GuestOptions, plugClause } from "./guest.js";
import { type Ini, mergeIni, writeIni } from "./ini.js";
import { CHECKOUT, LOGS, RELEASE, scratch } from "./place.js";
import { AmqpProxy } from "./proxy.js";
import type { Outcome } from "./run.js";
import type { Service } from "./service.js";
import { Switch } from "./switch.js";
import type { Patience } from "./wait.js";

export const HOLDFAST = ["node", `${CHECKOUT}/dist/cli/main.js`];
const AGENTS = {
  holdfast: [...HOLDFAST, "run"],
  python: ["neutron-openvswitch-agent"],
};
const SHARED_TABLES = [Int.entry, Int.canary, Int.egressTracked, Int.ingressTracked];
const UNSWEPT_TABLE = 94;
const UPLINKS = { physnet1: ["br-provider", "eth1"], physnet2: ["br-provider2", "eth3"] } as const;

/** `--config-file FILE` is added to a command. */
export type Agent = keyof typeof AGENTS | readonly string[];

export interface HostOptions {
  /** holdfast by default. */
  agent?: Agent;
  /** Laid over the lab's settings: VXLAN with l2population, and the openvswitch firewall. */
  config?: Ini;
  /** physnet1 (br-provider, on eth1) by default. physnet2 is br-provider2, on eth3. */
  physnets?: Physnet[];
  /** Puts `host.proxy` between the agent and the broker. */
  proxy?: boolean;
  /** False starts ovsdb-server as distributions do, without a TCP listener. */
  listener?: boolean;
  /** False leaves the start to `startAgent`. */
  start?: boolean;
}

/** A compute node: a switch, its uplinks and one L2 agent. */
export class Host extends Switch {
  /** On br-underlay, which also has `localIp6`. Userspace tunnels leave through a bridge. */
  readonly localIp = `198.51.100.${this.number}`;
  readonly localIp6 = `2001:db8::${this.number}`;
  readonly configFile = `${LOGS}/${this.name}.ini`;
  /** RUNTIME_DIRECTORY. */
  readonly runtimeDir = scratch(`${this.name}/run`);
  /** STATE_DIRECTORY. */
  readonly stateDir = scratch(`${this.name}/lib`);
  readonly agent: Service = this.service("agent", []);
  /** Written to `configFile` at each start of the agent. */
  config: Ini = {};
  private kind: Agent = "holdfast";
  private link?: AmqpProxy;

  protected constructor(readonly cloud: Cloud) {
    super("compute");
    this.env.RUNTIME_DIRECTORY = this.runtimeDir;
    this.env.STATE_DIRECTORY = this.stateDir;
  }

  static async join(cloud: Cloud, options: HostOptions): Promise<Host> {
    const host = new Host(cloud);
    await host.setUp(options);
    return host;
  }

  protected async setUp(options: HostOptions): Promise<void> {
    const physnets = options.physnets ?? ["physnet1"];
    if (options.listener === false) this.dropListener();
    await this.boot();
    await this.connectUplinks(physnets);
    if (options.proxy) this.link = await AmqpProxy.start(this.cloud.broker);
    this.onDispose(() => this.agent.kill());
    this.kind = options.agent ?? "holdfast";
    this.configure(mergeIni(this.defaults(physnets), options.config));
    if (options.start ?? true) {
      this.startAgent();
      await this.waitRegistered();
    }
  }

  /** Whether `startAgent` last started Neutron's own agent, or would. */
  get runsPython(): boolean {
    return this.kind === "python";
  }

  get proxy(): AmqpProxy {
    if (!this.link) throw new Error(`${this.name} was made without { proxy: true }`);
    return this.link;
  }

  /** Changes options in `configFile`. `undefined` removes one. */
  configure(changes: Ini): void {
    this.config = mergeIni(this.config, changes);
    writeIni(this.configFile, this.config);
  }

  /** Starts this agent, or the one that ran last, and waits for nothing. */
  startAgent(agent: Agent = this.kind): void {
    this.kind = agent;
    writeIni(this.configFile, this.config);
    const command = typeof agent === "string" ? AGENTS[agent] : agent;
    this.agent.command = [...this.enter, ...command, "--config-file", this.configFile];
    this.agent.start();
  }

  /** Stops the agent and starts it, or another. With `wait`, it returns once every old cookie is gone. */
  async restartAgent({ signal, agent, wait = true }: { signal?: NodeJS.Signals; agent?: Agent; wait?: boolean } = {}) {
    await this.agent.stop(signal);
    const old = wait ? await this.cookies() : [];
    if (wait && old.length === 0) throw new Error(`No flow on ${this.name} carries a cookie`);
    const previous = this.kind;
    this.startAgent(agent);
    const gone = (): Promise<boolean> => {
      if (this.kind !== "python" || RELEASE === "zed") return this.cookiesGone(old);
      return previous === "python" ? this.sweptOwn(old) : this.handedBack(old);
    };
    if (wait) await this.agent.until("the old cookies to go", gone, { seconds: 180 });
  }

  /** Like `cookiesGone`. A newer Python agent sweeps only the tables that it knows, and nothing leads to the rest. */
  async handedBack(cookies: readonly string[]): Promise<boolean> {
    for (const [bridge, cookie] of cookies.map((text) => text.split(" "))) {
      for (const table of bridge === "br-int" ? SHARED_TABLES.map(({ id }) => `,table=${id}`) : [""]) {
        if ((await this.countFlows(bridge!, `cookie=${cookie}/-1${table}`)) > 0) return false;
      }
    }
    return true;
  }

  /** The same for that agent's own flows, one table of which it does not sweep either. */
  private async sweptOwn(cookies: readonly string[]): Promise<boolean> {
    for (const [bridge, cookie] of cookies.map((text) => text.split(" "))) {
      const left = await this.countFlows(bridge!, `cookie=${cookie}/-1`);
      if (left > (await this.countFlows(bridge!, `cookie=${cookie}/-1,table=${UNSWEPT_TABLE}`))) return false;
    }
    return true;
  }

  /** Returns the agent's row, once it is alive. */
  waitRegistered(): Promise<Resource> {
    const query = `host=${this.name}&binary=neutron-openvswitch-agent`;
    const alive = async () => (await this.cloud.list("agents", query)).find((agent) => agent.alive);
    return this.agent.until("its first report", alive, { everyMs: this.runsPython ? 500 : 250 });
  }

  /** Runs a shell script on the kernel that has the switch's devices. */
  besideSwitch(script: string): Promise<string> {
    return this.sh(script);
  }

  /** Runs the holdfast command here, whatever its exit code. */
  holdfast(...args: string[]): Promise<Outcome> {
    return this.attempt("", ...HOLDFAST, ...args);
  }

  /** The fields of a port that is bound here. */
  portFields(network: { id: string }, groups: readonly { id: string }[] = []): Fields {
    return {
      network_id: network.id,
      device_owner: "compute:lab",
      "binding:host_id": this.name,
      security_groups: groups.map(({ id }) => id),
    };
  }

  /** Makes a port and boots a guest on it. Unless told otherwise, it plugs the guest and waits for ACTIVE. */
  async guest(network: Network, options: GuestOptions = {}): Promise<Guest> {
    const port = await this.cloud.create<Port>("ports", {
      ...this.portFields(network, options.groups),
      ...options.fields,
    });
    const guest = await Guest.boot(this, port);
    if (options.plug ?? true) {
      await guest.plug();
      if (options.wait ?? true) await guest.waitStatus("ACTIVE");
    }
    return guest;
  }

  /** Bound ports, not plugged yet, for `plugIdle` or `Guest.boot`. */
  async ports(network: Network, count: number, { groups, fields }: GuestOptions = {}): Promise<Port[]> {
    const ports: Port[] = [];
    while (ports.length < count) {
      const batch = Array<Fields>(Math.min(100, count - ports.length)).fill({
        ...this.portFields(network, groups),
        ...fields,
      });
      ports.push(...(await this.cloud.createMany<Port>("ports", batch)));
    }
    return ports;
  }

  /** Plugs ports on dummy devices, which load an agent as guests do but carry no traffic. */
  async plugIdle(ports: readonly Port[]): Promise<void> {
    for (let first = 0; first < ports.length; first += 100) {
      const clauses = ports.slice(first, first + 100).flatMap((port) => plugClause(port, { columns: ["type=dummy"] }));
      await this.vsctl("", ...clauses);
    }
  }

  waitLog(pattern: RegExp, patience?: Patience): Promise<RegExpExecArray> {
    return this.agent.waitLog(pattern, patience);
  }

  private async connectUplinks(physnets: Physnet[]): Promise<void> {
    for (const physnet of physnets) {
      const [bridge, nic] = UPLINKS[physnet];
      await this.addNic(nic, physnet);
      await this.addBridge(bridge, nic);
    }
    await this.connectUnderlay();
  }

  /** One that the switch can see. */
  protected async addNic(nic: string, physnet: Physnet): Promise<void> {
    await this.cable(nic, physnet);
  }

  protected async connectUnderlay(): Promise<void> {
    await this.cable("eth2", "underlay");
    await this.addBridge("br-underlay", "eth2");
    await this.sh(`
      echo 0 >/proc/sys/net/ipv6/conf/br-underlay/accept_dad
      echo 0 >/proc/sys/net/ipv6/conf/br-underlay/disable_ipv6
      ip link set br-underlay up
      ip address add ${this.localIp}/24 dev br-underlay
      ip address add ${this.localIp6}/64 dev br-underlay nodad`);
  }

  protected defaults(physnets: Physnet[]): Ini {
    const state = scratch(`${this.name}/state`);
    return {
      DEFAULT: { host: this.name, transport_url: (this.link ?? this.cloud.broker).transportUrl, state_path: state },
      oslo_concurrency: { lock_path: state },
      oslo_messaging_rabbit: this.cloud.messaging,
      agent: { tunnel_types: "vxlan", l2_population: true, arp_responder: true, root_helper: "env" },
      ovs: {
        datapath_type: this.datapath,
        bridge_mappings: physnets.map((physnet) => `${physnet}:${UPLINKS[physnet][0]}`).join(","),
        local_ip: this.localIp,
        ovsdb_connection: "tcp:127.0.0.1:6640",
      },
      securitygroup: { firewall_driver: "openvswitch" },
    };
  }
}
