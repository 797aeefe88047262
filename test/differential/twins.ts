/**
 * Two switches that the server takes for one host, so that each agent wires the very same ports. They are cut off from
 * the physical networks, where they would meet. A third host is the far end of their tunnels.
 */
import { type Cloud, type Host, type Ini, mergeIni, plugClause } from "../lab/index.js";
import { type Mode, MODES, PERMITTED_ETHERTYPE } from "./modes.js";
import { dummyColumns, WIRE } from "./probe.js";
import { isLocal, nameOf, type Station, type World } from "./world.js";

/** l2population writes to a queue of the host's, which the twins would share. */
const COMMON: Ini = {
  agent: { l2_population: false, arp_responder: false, polling_interval: 1, extensions: "qos" },
  securitygroup: { permitted_ethertypes: `0x${PERMITTED_ETHERTYPE.toString(16)}` },
};
const IDLE =
  /iteration:\d+ completed\. Processed ports statistics: \{'regular': \{'added': 0, 'updated': 0, 'removed': 0/;

export class Twins {
  mode: Mode = "openvswitch";
  private plugged: Station[] = [];

  private constructor(
    readonly holdfast: Host,
    readonly python: Host,
    readonly peer: Host,
  ) {}

  static async start(cloud: Cloud): Promise<Twins> {
    const [holdfast, python, peer] = await Promise.all([
      cloud.host({ start: false }),
      cloud.host({ start: false, agent: "python" }),
      cloud.host({ config: { agent: { l2_population: false, arp_responder: false } } }),
    ]);
    const twins = new Twins(holdfast, python, peer);
    for (const host of twins.both) {
      const wire = `add-port br-provider ${WIRE} -- set Interface ${WIRE}`;
      await host.vsctl(`del-port eth1 -- del-port eth2 -- ${wire}`, ...dummyColumns(host, WIRE));
      await host.vsctl("add-port br-underlay underlay -- set Interface underlay type=dummy");
      await host.run(`ip address replace ${holdfast.localIp}/24 dev br-underlay`);
      host.configure(mergeIni(COMMON, { DEFAULT: { host: holdfast.name }, ovs: { local_ip: holdfast.localIp } }));
      host.startAgent();
    }
    await holdfast.waitRegistered();
    return twins;
  }

  get both(): Host[] {
    return [this.holdfast, this.python];
  }

  /** Plugs the world's ports in place of the last one's, and waits until both agents have wired them. */
  async plug(world: World): Promise<void> {
    const gone = this.plugged.flatMap((station) => ["--", "del-port", nameOf(station)]);
    this.plugged = world.stations.filter(isLocal);
    for (const host of this.both) {
      const clauses = this.plugged.flatMap((station) =>
        plugClause(station.port!, { columns: dummyColumns(host, nameOf(station)) }),
      );
      await host.vsctl("", ...gone, ...clauses);
    }
    await this.settled();
  }

  async switchTo(mode: Mode): Promise<void> {
    if (mode === this.mode) return;
    this.mode = mode;
    for (const host of this.both) host.configure({ securitygroup: MODES[mode] });
    await Promise.all(this.both.map((host) => host.restartAgent({ signal: "SIGKILL" })));
    await this.settled();
  }

  private async settled(): Promise<void> {
    const { holdfast, python, plugged } = this;
    const patience = { seconds: 180 };
    const pythonIsDone = (): boolean => {
      const log = python.agent.log();
      const reports = [...log.matchAll(/Configuration for devices up .* completed/g)];
      const reported = ({ port }: Station) => reports.some(([line]) => line.includes(port!.id));
      return plugged.every(reported) && IDLE.test(log.slice(reports.at(-1)!.index));
    };
    await python.agent.until("the Python agent to wire the ports", pythonIsDone, patience);
    const allMarked = async (): Promise<boolean> => {
      const marked = await holdfast.vsctl("--bare --columns=name find Interface external_ids:holdfast-installed!=no");
      return plugged.every((station) => marked.includes(nameOf(station)));
    };
    await holdfast.agent.until("holdfast to wire the ports", allMarked, patience);
    for (const host of this.both) {
      await host.agent.until("its tunnel", async () => (await host.vsctl("list-ports br-tun")).includes("vxlan-"));
    }
  }
}
