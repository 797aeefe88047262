/** Sends real frames from the guests' side of their taps, so that they cross the Linux bridges and iptables too. */
import { buildFrame, Capture, type Frame, type Host, type Namespace, waitFor } from "../lab/index.js";
import type { Case } from "./cases.js";
import { describeOutput, type Outputs } from "./outputs.js";
import { packetBytes } from "./packet.js";
import { WIRE } from "./probe.js";
import { isLocal, nameOf, type Station, type World } from "./world.js";

const MARKER = 0x88b6;

const deviceOf = (station: Station): string => (isLocal(station) ? nameOf(station) : WIRE);
const tagOf = (station: Station): number | undefined => (isLocal(station) ? undefined : station.network.segment);

export class FrameProbe {
  private markers = 0;

  private constructor(
    private readonly host: Host,
    private readonly world: World,
    private readonly captures: ReadonlyMap<string, Capture>,
  ) {}

  /** `guests` has the other end of each tap and of the wire, under the same names. */
  static async open(host: Host, guests: Namespace, world: World): Promise<FrameProbe> {
    const devices = [...new Set(world.stations.map(deviceOf))];
    const captures = await Promise.all(devices.map(async (name) => [name, await Capture.start(guests, name)] as const));
    return new FrameProbe(host, world, new Map(captures));
  }

  /** Through an empty conntrack: the opening, if there is one, and then the packet. */
  async send(sent: Case): Promise<Outputs> {
    await (this.host.runsPython ? this.host.run("conntrack -F") : this.host.appctl("dpctl/flush-conntrack"));
    if (sent.opening) await this.inject(sent.opening);
    return this.inject(sent);
  }

  private async inject({ from, packet }: Case): Promise<Outputs> {
    const vlan = tagOf(from) ?? packet.vlan;
    for (const { frames } of this.captures.values()) frames.length = 0;
    this.captures.get(deviceOf(from))!.send(packetBytes(packet, vlan));
    // The first marker may overtake the packet within one batch of the datapath. The second cannot.
    for (let round = 0; round < 2; round++) await this.flush(from);
    const header = { vlans: [], source: packet.srcMac, destination: packet.dstMac };
    return [...this.captures]
      .flatMap(([device, { frames }]) =>
        frames.filter(({ ethertype }) => ethertype !== MARKER).map((frame) => describeOutput(device, frame, header)),
      )
      .sort();
  }

  /** Broadcasts a frame that is not IP, which the hybrid driver never filters, and waits until all have heard it. */
  private async flush(from: Station): Promise<void> {
    const payload = Buffer.alloc(46);
    payload.writeUInt32BE(++this.markers);
    const vlans = [tagOf(from) ?? []].flat();
    this.captures.get(deviceOf(from))!.send(buildFrame({ source: from.mac, vlans, ethertype: MARKER, payload }));
    const others = this.world.stations.filter((it) => it.network === from.network && deviceOf(it) !== deviceOf(from));
    const isMarker = (frame: Frame) => frame.ethertype === MARKER && frame.payload.readUInt32BE() === this.markers;
    const allHeard = () => others.every((other) => this.captures.get(deviceOf(other))!.frames.some(isMarker));
    await waitFor(`a marker from ${deviceOf(from)} on ${this.host.name}`, allHeard, { everyMs: 1, seconds: 20 });
  }
}
