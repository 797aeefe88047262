/**
 * Two switches that the server takes for one host, so that each agent wires the very same ports. They are cut off from
 * the physical networks, where they would meet. A third host is the far end of their tunnels.
 */
import { enableIpv6, linuxBridgeScript } from "../lab/hybrid.js";
import { type Cloud, type Host, type Ini, mergeIni, Namespace, plugClause } from "../lab/index.js";
import { dvrMacOf } from "../lab/router.js";
import { type Mode, MODES, PERMITTED_ETHERTYPE } from "./modes.js";
import { dummyColumns, WIRE } from "./probe.js";
import type { DvrMacs } from "./routed-cases.js";
import { innerNameOf, isLocal, nameOf, type Station, type World } from "./world.js";

const COMMON: Ini = {
  agent: { polling_interval: 1, extensions: "qos" },
  securitygroup: { permitted_ethertypes: `0x${PERMITTED_ETHERTYPE.toString(16)}` },
};
/** l2population writes to a queue of the host's, which the twins would share. */
const PLAIN: Ini = { agent: { l2_population: false, arp_responder: false } };
/** This needs l2population, so the twins' agents take turns. */
const DISTRIBUTED: Ini = { agent: { enable_distributed_routing: true } };
const IDLE =
  /iteration:\d+ completed\. Processed ports statistics: \{'regular': \{'added': 0, 'updated': 0, 'removed': 0/;
const PATIENCE = { seconds: 180 };

/** Whether a hypervisor has a device for it. */
const hasDevice = ({ trunk }: Station): boolean => !trunk?.vlan;

export class Twins {
  mode: Mode = "openvswitch";
  /** With distributed routing. */
  dvrMacs?: DvrMacs;
  /** Under the hybrid driver: by twin, the namespace that has the other ends of its devices. */
  private readonly guests = new Map<Host, Namespace>();
  private plugged: Station[] = [];
  /** The ports that l2population tells of. */
  private onPeer: Station[] = [];

  private constructor(
    readonly holdfast: Host,
    readonly python: Host,
    readonly peer: Host,
  ) {}

  static async start(cloud: Cloud, { distributed = false, hybrid = false } = {}): Promise<Twins> {
    const config = distributed ? DISTRIBUTED : PLAIN;
    const [holdfast, python, peer] = await Promise.all([
      cloud.host({ config, start: false }),
      cloud.host({ config, start: false, agent: "python" }),
      cloud.host({ config }),
    ]);
    const twins = new Twins(holdfast, python, peer);
    for (const host of twins.both) {
      if (hybrid) await twins.prepareHybrid(host);
      const dummy = hybrid ? [] : ["--", "set", "Interface", WIRE, ...dummyColumns(host, WIRE)];
      await host.vsctl(`del-port eth1 -- del-port eth2 -- add-port br-provider ${WIRE}`, ...dummy);
      await host.vsctl("add-port br-underlay underlay -- set Interface underlay type=dummy");
      await host.run(`ip address replace ${holdfast.localIp}/24 dev br-underlay`);
      host.configure(mergeIni(COMMON, { DEFAULT: { host: holdfast.name }, ovs: { local_ip: holdfast.localIp } }));
      if (host === holdfast || !distributed) host.startAgent();
    }
    await holdfast.waitRegistered();
    if (distributed) {
      for (const host of [holdfast, peer]) await host.waitLog(/with the DVR MAC/);
      twins.dvrMacs = { own: await dvrMacOf(holdfast), peer: await dvrMacOf(peer) };
    }
    return twins;
  }

  get both(): Host[] {
    return [this.holdfast, this.python];
  }

  /** Plugs the world's ports in place of the last one's, and waits until both agents have wired them. */
  async plug(world: World): Promise<void> {
    if (this.dvrMacs) await Promise.all([this.holdfast.agent.kill(), this.plugPeer(world)]);
    const gone = this.plugged.flatMap((station) => {
      const bridge = station.trunk && hasDevice(station) ? ["--", "del-br", station.trunk.bridge!] : [];
      return ["--", "--if-exists", "del-port", innerNameOf(station), ...bridge];
    });
    this.plugged = world.stations.filter(isLocal);
    for (const host of this.both) {
      const clauses = this.plugged.filter(hasDevice).flatMap((station) => {
        const place = station.trunk && { bridge: station.trunk.bridge, tag: null };
        const columns = this.mode === "hybrid" ? [] : dummyColumns(host, nameOf(station));
        return plugClause(station.port!, { ...place, columns });
      });
      for (const station of this.mode === "hybrid" ? this.plugged : []) {
        await this.addDevice(host, nameOf(station));
        await host.sh(linuxBridgeScript(station.port!));
      }
      await host.vsctl("", ...gone, ...clauses);
    }
    if (this.dvrMacs) this.python.startAgent();
    await this.waitPython();
    if (this.dvrMacs) {
      await this.python.agent.kill();
      this.holdfast.startAgent();
    }
    await this.waitHoldfast();
  }

  async switchTo(mode: Mode): Promise<void> {
    if (mode === this.mode) return;
    this.mode = mode;
    for (const host of this.both) host.configure({ securitygroup: MODES[mode] });
    await Promise.all(this.both.map((host) => host.restartAgent({ signal: "SIGKILL" })));
    await this.waitPython();
    await this.waitHoldfast();
  }

  guestsOf(host: Host): Namespace {
    return this.guests.get(host)!;
  }

  private async prepareHybrid(host: Host): Promise<void> {
    this.mode = "hybrid";
    host.configure({ securitygroup: MODES.hybrid });
    this.guests.set(host, await Namespace.create(`${host.name}-guests`));
    await this.guestsOf(host).sh("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6");
    await this.addDevice(host, WIRE);
    await enableIpv6(host);
  }

  private async addDevice(host: Host, name: string): Promise<void> {
    await host.attach(name, this.guestsOf(host), name);
    await host.sh(`echo 1 >/proc/sys/net/ipv6/conf/${name}/disable_ipv6`);
    await this.guestsOf(host).run(`ip link set ${name} up`);
  }

  private async plugPeer({ stations }: World): Promise<void> {
    const { peer } = this;
    this.onPeer = stations.filter((station) => !isLocal(station) && station.network.type === "vxlan");
    const ports = this.onPeer.map(({ port }) => port!);
    for (const port of ports) await peer.cloud.update("ports", port, { "binding:host_id": peer.name });
    await peer.plugIdle(ports);
    await peer.cloud.waitStatus(ports, "ACTIVE");
  }

  private async waitPython(): Promise<void> {
    const { python, plugged } = this;
    const isDone = (): boolean => {
      const log = python.agent.log();
      const reports = [...log.matchAll(/Configuration for devices up .* completed/g)];
      const reported = ({ port }: Station) => reports.some(([line]) => line.includes(port!.id));
      return plugged.every(reported) && IDLE.test(log.slice(reports.at(-1)!.index));
    };
    await python.agent.until("the Python agent to wire the ports", isDone, PATIENCE);
    await this.waitTunnel(python);
    // Neutron 21 leaves this port open to the subports' frames.
    for (const parent of plugged.filter(({ trunk }) => trunk?.vlan === 0)) {
      await python.vsctl(`set Port ${innerNameOf(parent).replace("tpi", "tpt")} tag=0 vlan_mode=access`);
    }
  }

  private async waitHoldfast(): Promise<void> {
    const { holdfast, plugged } = this;
    const allMarked = async (): Promise<boolean> => {
      const marked = await holdfast.vsctl("--bare --columns=name find Interface external_ids:holdfast-installed!=no");
      return plugged.every((station) => marked.includes(innerNameOf(station)));
    };
    await holdfast.agent.until("holdfast to wire the ports", allMarked, PATIENCE);
    await this.waitTunnel(holdfast);
  }

  private async waitTunnel(host: Host): Promise<void> {
    const isThere = async (): Promise<boolean> => {
      const entries = (await host.flows("br-tun", "table=21")).join();
      return (
        (await host.vsctl("list-ports br-tun")).includes("vxlan-") &&
        this.onPeer.every(({ mac }) => entries.includes(mac))
      );
    };
    await host.agent.until("its tunnel", isThere);
  }
}
