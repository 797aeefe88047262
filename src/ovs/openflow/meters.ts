// A bridge's meters. They cannot be part of a bundle, they vanish with ovs-vswitchd, a flow that names a missing one is
// refused, and deleting one deletes the flows that name it.
import type { Meter, MeterChange } from "../../model/meter.js";
import { Channel } from "./channel.js";
import { SwitchError } from "./errors.js";
import { BARRIER, Type, type Message } from "./messages.js";
import { orFailure } from "../../util/errors.js";

const TIMEOUT_MS = 20_000;
const METER_MOD = 29;
const MULTIPART_METER_CONFIG = 10;
const ALL_METERS = 0xffffffff;
const Command = { add: 0, modify: 1, delete: 2 } as const;
const Flag = { kbps: 1, pktps: 2, burst: 4 } as const;
const BAND_DROP = 1;
const [HEAD_LENGTH, BAND_LENGTH] = [8, 16];

function meterMod(change: MeterChange): Message {
  const body = Buffer.alloc(HEAD_LENGTH + (change.kind === "delete" ? 0 : BAND_LENGTH));
  body.writeUInt16BE(Command[change.kind], 0);
  body.writeUInt32BE(change.id, 4);
  if (change.kind !== "delete") {
    const { unit, rate, burst } = change.meter;
    body.writeUInt16BE(Flag[unit] | (burst > 0 ? Flag.burst : 0), 2);
    body.writeUInt16BE(BAND_DROP, 8);
    body.writeUInt16BE(BAND_LENGTH, 10);
    body.writeUInt32BE(rate, 12);
    body.writeUInt32BE(burst, 16);
  }
  return { type: METER_MOD, body };
}

function configRequest(): Message {
  const body = Buffer.alloc(16);
  body.writeUInt16BE(MULTIPART_METER_CONFIG, 0);
  body.writeUInt32BE(ALL_METERS, 8);
  return { type: Type.multipartRequest, body };
}

function readConfigs({ body }: Message, meters: Map<number, Meter | undefined>): void {
  for (let rest = body.subarray(8); rest.length > 0;) {
    const length = rest.length < HEAD_LENGTH ? 0 : rest.readUInt16BE(0);
    if (length < HEAD_LENGTH || length > rest.length) throw new SwitchError("the switch sent a malformed meter");
    const flags = rest.readUInt16BE(2);
    const drops = length === HEAD_LENGTH + BAND_LENGTH && rest.readUInt16BE(8) === BAND_DROP;
    const unit = flags & Flag.pktps ? "pktps" : "kbps";
    const burst = drops && flags & Flag.burst ? rest.readUInt32BE(16) : 0;
    meters.set(rest.readUInt32BE(4), drops ? { unit, rate: rest.readUInt32BE(12), burst } : undefined);
    rest = rest.subarray(length);
  }
}

/** Each retryable failure is a `SwitchError`. */
export class Meters {
  constructor(
    private readonly runDirectory: string,
    private readonly bridge: string,
  ) {}

  /** By id. A meter that does anything but drop at one rate is `undefined`. */
  dump(): Promise<Map<number, Meter | undefined>> {
    return this.converse(async (channel) => {
      const meters = new Map<number, Meter | undefined>();
      await channel.request(configRequest(), (part) => readConfigs(part, meters));
      return meters;
    });
  }

  /** Returns, by id, why the switch refused a change. It has made the others. */
  apply(changes: readonly MeterChange[]): Promise<Map<number, string>> {
    return this.converse(async (channel) => {
      const refusals = new Map<number, string>();
      const send = async (change: MeterChange): Promise<void> => {
        const outcome = await orFailure(channel.command(meterMod(change)));
        if (outcome instanceof SwitchError) refusals.set(change.id, outcome.message);
      };
      await Promise.all(changes.map(send));
      // This tells refusals from a lost connection.
      await channel.request(BARRIER);
      return refusals;
    });
  }

  private converse<T>(talk: (channel: Channel) => Promise<T>): Promise<T> {
    const channel = Channel.open(this.runDirectory, this.bridge, TIMEOUT_MS);
    return talk(channel).finally(() => channel.close());
  }
}
