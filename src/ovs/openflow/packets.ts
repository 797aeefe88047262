// Packet-ins and packet-outs, over a bridge's management socket. That needs no Controller row, and flushes no flow.
import { EventEmitter } from "node:events";
import { CONTROLLER_ID } from "./actions.js";
import { SwitchError } from "./errors.js";
import type { Register } from "./flow.js";
import { Type, type Message } from "./messages.js";
import { Redial } from "./redial.js";

export interface PacketIn {
  /** All of it, as it was at the controller action. A guest may have written every byte. */
  readonly frame: Buffer;
  readonly inPort: number;
  /** Those that are not 0. */
  readonly registers: Readonly<Partial<Record<Register, number>>>;
  readonly userdata: Buffer;
}

/** The frame goes straight out of the port, and meets no flow. */
export interface PacketOut {
  readonly ofport: number;
  readonly frame: Buffer;
}

export interface PacketEvents {
  /** Packets arrive from now on. Those before are lost. */
  up: [];
  packet: [packet: PacketIn];
}

const RETRY_MS = 250;
const TIMEOUT_MS = 20_000;
const [PACKET_OUT, SET_ASYNC] = [13, 28];
const NICIRA = 0x2320;
const Nicira = { setPacketInFormat: 16, setControllerId: 20, packetIn2: 30 } as const;
const Property = { packet: 0, metadata: 6, userdata: 7 } as const;
/** The class and the field of an OXM header. */
const [IN_PORT, FIRST_REGISTER] = [0x8000 << 7, 1 << 7];
const REGISTERS = 8;
const FORMAT_WITH_USERDATA = 2;
/** The reasons "action" and "no match". The switch gives the second for a flow of priority 0 that matches all. */
const REASONS = 0b11;
const [NO_BUFFER, FROM_CONTROLLER] = [0xffffffff, 0xfffffffd];
const OUTPUT_LENGTH = 16;
const LONGEST_FRAME = 0xffff - 40;

function words(type: number, ...values: number[]): Message {
  const body = Buffer.alloc(4 * values.length);
  values.forEach((value, i) => body.writeUInt32BE(value, 4 * i));
  return { type, body };
}

/** OFPT_SET_CONFIG would turn packet-ins on too, but it overwrites the bridge's handling of fragments. */
const SUBSCRIPTION = [
  words(Type.experimenter, NICIRA, Nicira.setControllerId, 0, CONTROLLER_ID),
  words(Type.experimenter, NICIRA, Nicira.setPacketInFormat, FORMAT_WITH_USERDATA),
  words(SET_ASYNC, REASONS, REASONS, 0, 0, 0, 0),
];

function packetOut({ ofport, frame }: PacketOut): Message {
  if (frame.length > LONGEST_FRAME) throw new RangeError(`a frame of ${frame.length} bytes does not fit a packet-out`);
  const { body } = words(PACKET_OUT, NO_BUFFER, FROM_CONTROLLER, OUTPUT_LENGTH << 16, 0, OUTPUT_LENGTH, ofport, 0, 0);
  return { type: PACKET_OUT, body: Buffer.concat([body, frame]) };
}

function malformed(): never {
  throw new SwitchError("the switch sent a malformed packet-in or match");
}

/** From the OXM fields of a packet-in or of a match. */
export function readMetadata(fields: Buffer): Pick<PacketIn, "inPort" | "registers"> {
  const registers: Partial<Record<string, number>> = {};
  let inPort = 0;
  for (let at = 0; at < fields.length;) {
    const header = at + 4 <= fields.length ? fields.readUInt32BE(at) : malformed();
    const [field, length] = [header >>> 9, header & 0xff];
    if (at + 4 + length > fields.length) malformed();
    const register = field - FIRST_REGISTER;
    if (length === 4 && field === IN_PORT) inPort = fields.readUInt32BE(at + 4);
    if (length === 4 && register >= 0 && register < REGISTERS)
      registers[`reg${register}`] = fields.readUInt32BE(at + 4);
    at += 4 + length;
  }
  return { inPort, registers };
}

/** Nothing, unless the message is a packet-in. */
function readPacketIn({ type, body }: Message): PacketIn | undefined {
  if (type !== Type.experimenter || body.length < 8) return undefined;
  if (body.readUInt32BE(0) !== NICIRA || body.readUInt32BE(4) !== Nicira.packetIn2) return undefined;
  const properties = new Map<number, Buffer>();
  for (let at = 8; at < body.length;) {
    const length = at + 4 <= body.length ? body.readUInt16BE(at + 2) : 0;
    if (length < 4 || at + length > body.length) malformed();
    properties.set(body.readUInt16BE(at), body.subarray(at + 4, at + length));
    at += Math.ceil(length / 8) * 8;
  }
  // A copy, or a packet that waits in a queue would keep all that was read with it in memory.
  const copy = (property: number): Buffer => Buffer.from(properties.get(property) ?? []);
  return { frame: copy(Property.packet), userdata: copy(Property.userdata), ...readMetadata(copy(Property.metadata)) };
}

/** Hears the `controller` actions that have holdfast's id. It connects again whenever the bridge has been away. */
export class Packets extends EventEmitter<PacketEvents> {
  private readonly redial: Redial;

  constructor(
    runDirectory: string,
    private readonly bridge: string,
  ) {
    super();
    this.redial = new Redial(runDirectory, bridge, {
      timeoutMs: TIMEOUT_MS,
      retryMs: RETRY_MS,
      onOpen: (channel) =>
        Promise.all(SUBSCRIPTION.map((message) => channel.command(message))).then(() => this.emit("up")),
      onMessage: (message) => {
        const packet = readPacketIn(message);
        if (packet) this.emit("packet", packet);
      },
    });
  }

  start(): void {
    this.redial.start();
  }

  stop(): void {
    this.redial.stop();
  }

  /** Rejects with a `SwitchError` if the bridge is away or refuses the frame. */
  async send(packet: PacketOut): Promise<void> {
    const { channel } = this.redial;
    if (!channel) throw new SwitchError(`${this.bridge}: no connection to ovs-vswitchd`);
    await channel.command(packetOut(packet));
  }
}
