/** One real switch with the pipeline's flows and real machines on it, but no agent and no server. */
import { Desired } from "../../../src/pipeline/desired.js";
import type { PortConfig } from "../../../src/model/host.js";
import type { Member, Rule, SecurityGroup } from "../../../src/model/objects.js";
import { hostCidr, type Ip, type Mac, type Uuid } from "../../../src/model/values.js";
import { flowText } from "../../../src/ovs/openflow/flow.js";
import { Ofctl } from "../../../src/ovs/openflow/ofctl.js";
import { Vswitchd } from "../../../src/ovs/openflow/vswitchd.js";
import { Ovsdb } from "../../../src/ovs/ovsdb/ovsdb.js";
import * as lab from "../../lab/index.js";
import { compileWithFirewall } from "../../unit/support/features.js";
import { NETWORK_ID, SUBNET_ID, uuid } from "../../unit/support/objects.js";
import { recordingLog, settingsWith } from "../../unit/support/settings.js";

export const LOCAL_VLAN = 1;
const SEGMENTS = {
  vlan: { type: "vlan", physnet: "physnet1", segmentationId: 100 },
  flat: { type: "flat", physnet: "physnet1" },
} as const;

export type RuleSpec = Omit<Rule, "id" | "family" | "remote"> & Partial<Pick<Rule, "family" | "remote">>;
export const ALL_EGRESS: RuleSpec = { direction: "egress" };
export const EVERYTHING: RuleSpec[] = [ALL_EGRESS, { direction: "ingress" }];

/** A machine that records what it receives. */
export class Station extends lab.Machine {
  wire!: lab.Capture;

  static async boot(ovs: lab.Switch, number: number, bridge: string, settings: string): Promise<Station> {
    const station = new Station("station");
    const mac = `fa:16:3e:00:00:${number.toString(16).padStart(2, "0")}`;
    await station.power(ovs, station.name, mac, [`10.0.0.${number}`, `fd00::${number}`]);
    await ovs.vsctl(`add-port ${bridge} ${station.name} ${settings}`);
    station.wire = await lab.Capture.start(station);
    return station;
  }

  address(family: 4 | 6): string {
    return family === 4 ? this.ip : this.ip6;
  }
}

export class Bench {
  readonly vswitchd: Vswitchd;
  private readonly log = recordingLog();
  private readonly ovsdb: Ovsdb;
  private readonly ports = new Map<Station, PortConfig>();
  private readonly groups = new Map<Station, SecurityGroup>();
  private readonly members = new Map<Uuid, Member[]>();
  private count = 0;

  private constructor(
    readonly ovs: lab.Switch,
    private readonly type: keyof typeof SEGMENTS,
    private readonly ini: string,
  ) {
    this.ovsdb = new Ovsdb({ connections: [`unix:${ovs.runDir}/db.sock`], timeoutSeconds: 60 }, this.log);
    this.vswitchd = new Vswitchd(ovs.runDir);
    this.ovsdb.start();
    lab.onTidy(() => this.ovsdb.stop());
  }

  static async start(type: keyof typeof SEGMENTS = "vlan", ini = ""): Promise<Bench> {
    const ovs = await lab.Switch.start();
    for (const [bridge, port, peer] of [
      ["br-int", "int-br-ex", "phy-br-ex"],
      ["br-ex", "phy-br-ex", "int-br-ex"],
    ]) {
      const patch = `add-port ${bridge} ${port} -- set Interface ${port} type=patch options:peer=${peer}`;
      await ovs.vsctl(`add-br ${bridge} -- set Bridge ${bridge} datapath_type=netdev fail_mode=secure -- ${patch}`);
    }
    return new Bench(ovs, type, ini);
  }

  /** A Neutron port, in a group of its own. */
  async guest(
    rules: RuleSpec[],
    protection: PortConfig["protection"] = "stateful",
    pairs: { mac: string; ip: string }[] = [],
  ): Promise<Station> {
    const number = ++this.count;
    const id = uuid(number);
    const settings = `tag=${LOCAL_VLAN}`;
    const station = await Station.boot(this.ovs, number, "br-int", settings);
    await this.ovs.vsctl(`set Interface ${station.name} external_ids:iface-id=${id}`);
    this.ports.set(station, {
      portId: id,
      ofport: await this.ovs.ofport(station.name),
      role: "bound",
      networkId: NETWORK_ID,
      segment: SEGMENTS[this.type],
      deviceOwner: "compute:lab",
      mac: station.mac as Mac,
      fixedIps: station.addresses.map((ip) => ({ subnetId: SUBNET_ID, ip: ip as Ip })),
      addressPairs: pairs.map(({ mac, ip }) => ({ mac: mac as Mac, cidr: hostCidr(ip as Ip) })),
      protection,
      groupIds: protection === "none" ? [] : [id],
    });
    this.setRules(station, rules);
    return station;
  }

  /** A machine on the physical network. */
  outside(): Promise<Station> {
    return Station.boot(this.ovs, ++this.count, "br-ex", this.type === "vlan" ? "tag=100" : "");
  }

  /** Somebody else's port on br-int. */
  foreign(settings: string): Promise<Station> {
    return Station.boot(this.ovs, ++this.count, "br-int", settings);
  }

  /** A rule without a family stands for one of each. It counts from the next `install`. */
  setRules(station: Station, specs: RuleSpec[]): void {
    const { portId, protection } = this.ports.get(station)!;
    const rules = specs.flatMap((spec) =>
      (spec.family ? [spec.family] : ([4, 6] as const)).map((family): Rule => ({
        id: uuid(1),
        remote: { kind: "any" },
        ...spec,
        family,
      })),
    );
    this.groups.set(station, { id: portId, stateful: protection !== "stateless", rules });
  }

  /** Of a remote group or an address group. They count from the next `install`. */
  setMembers(id: Uuid, stations: readonly Station[]): void {
    const addresses = stations.flatMap((station) => station.addresses);
    this.members.set(
      id,
      addresses.map((ip) => ({ cidr: hostCidr(ip as Ip) })),
    );
  }

  /** Returns once no packet can meet the flows that were there before. */
  async install(): Promise<void> {
    await lab.waitFor("the database", () => this.ovsdb.state.connected);
    await this.ovsdb.apply([], { wait: true });
    const groups = new Map([...this.groups.values()].map((value) => [value.id, { kind: "found", value } as const]));
    const members = new Map([...this.members].map(([id, value]) => [id, { kind: "found", value } as const]));
    const network = { networkId: NETWORK_ID, segment: SEGMENTS[this.type], localVlan: LOCAL_VLAN };
    const desired = new Desired();
    desired.update(
      compileWithFirewall({
        settings: settingsWith(`[agent]\ntunnel_types =\nl2_population = false\n${this.ini}`),
        view: this.ovsdb.view!,
        resources: { groups, ports: new Map(), networks: new Map(), members, qosPolicies: new Map() },
        networks: [{ ...network, ports: [...this.ports.values()] }],
      }),
    );
    for (const bridge of ["br-ex", "br-int"]) {
      const flows = desired
        .bridge(bridge)
        .flows()
        .map((flow) => `add ${flowText(flow, 1n)}`);
      await new Ofctl(this.ovs.runDir, this.log).bundle(bridge, ["delete cookie=1/-1", ...flows]);
    }
    const complaints = this.log.lines.filter((line) => !line.startsWith("info"));
    if (complaints.length > 0) throw new Error(complaints.join("\n"));
    await this.vswitchd.revalidated();
  }

  /** Which of the stations receive this frame. */
  async receivers(from: Station, frame: Buffer, among: readonly Station[]): Promise<Station[]> {
    const { payload } = lab.parseFrame(frame);
    for (const { wire } of among) wire.frames.length = 0;
    await lab.inject(from, frame);
    // The switch takes a batch of frames from each device in a turn of its main loop, and each answer needs a turn.
    for (let turn = 0; turn < 2; turn++) await this.vswitchd.call("version");
    // By this answer, the holder of the sockets has passed on what they had received.
    await lab.inject(from, []);
    return among.filter(({ wire }) => wire.frames.some((seen) => seen.payload.equals(payload)));
  }

  async reaches(from: Station, frame: Buffer, to: Station): Promise<boolean> {
    return (await this.receivers(from, frame, [to])).length > 0;
  }
}
