/** Ethernet frames, as they are on the wire. */
import { RemoteSocket } from "./sockets.js";
import { onTidy } from "./tidy.js";
import type { Source } from "./traffic.js";

export const BROADCAST = "ff:ff:ff:ff:ff:ff";
/** IEEE's ethertype for experiments. */
const EXPERIMENTAL = 0x88b5;

export interface Frame {
  destination: string;
  source: string;
  /** Outermost first. */
  vlans: number[];
  ethertype: number;
  payload: Buffer;
}

export function buildFrame(frame: Partial<Frame> & { source: string }): Buffer {
  const { destination = BROADCAST, source, vlans = [], ethertype = EXPERIMENTAL, payload = Buffer.alloc(46) } = frame;
  const shorts = [...vlans.flatMap((vlan) => [0x8100, vlan]), ethertype].map((n) => n.toString(16).padStart(4, "0"));
  return Buffer.concat([Buffer.from([destination, source, ...shorts].join("").replaceAll(":", ""), "hex"), payload]);
}

export function parseFrame(bytes: Buffer): Frame {
  const mac = (at: number): string => bytes.toString("hex", at, at + 6).replace(/..(?!$)/g, "$&:");
  const vlans: number[] = [];
  let at = 12;
  for (; bytes.readUInt16BE(at) === 0x8100; at += 4) vlans.push(bytes.readUInt16BE(at + 2) & 0xfff);
  return {
    destination: mac(0),
    source: mac(6),
    vlans,
    ethertype: bytes.readUInt16BE(at),
    payload: bytes.subarray(at + 2),
  };
}

/** Records the frames that a device receives, and sends any frame from it. */
export class Capture {
  readonly frames: Frame[] = [];
  private readonly socket: RemoteSocket;

  private constructor(where: Source, device: string) {
    const onData = (bytes: Buffer): void => void this.frames.push(parseFrame(bytes));
    this.socket = new RemoteSocket({ namespace: where.name, kind: "frames", device }, { onData });
  }

  static async start(where: Source, device = "eth0"): Promise<Capture> {
    const capture = new Capture(where, device);
    onTidy(() => capture.stop());
    await capture.socket.opened;
    return capture;
  }

  send(frame: Buffer): void {
    this.socket.send(frame);
  }

  async stop(): Promise<Frame[]> {
    await this.socket.close();
    return this.frames;
  }
}

export async function inject(where: Source, frames: Buffer | Buffer[], device = "eth0"): Promise<void> {
  const capture = await Capture.start(where, device);
  for (const frame of [frames].flat()) capture.send(frame);
  await capture.stop();
}
