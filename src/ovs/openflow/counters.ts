// Packet counts of a bridge's flows and meters. They are read often, so no process is started for them.
import { Channel } from "./channel.js";
import { SwitchError } from "./errors.js";
import { flowStatsRequest, meterStatsRequest, type Message } from "./messages.js";
import { readMetadata, type PacketIn } from "./packets.js";

const TIMEOUT_MS = 5000;
const FLOW = { length: 0, packets: 32, match: 48, least: 56 };
const METER = { length: 4, band: 40, least: 40 };

/** The entries of one part of a reply, each of which says how long it is. */
function entriesOf({ body }: Message, layout: { length: number; least: number }): Buffer[] {
  const entries = [];
  for (let rest = body.subarray(8); rest.length > 0;) {
    const length = rest.length < layout.least ? 0 : rest.readUInt16BE(layout.length);
    if (length < layout.least || length > rest.length) throw new SwitchError("the switch sent malformed statistics");
    entries.push(rest.subarray(0, length));
    rest = rest.subarray(length);
  }
  return entries;
}

/** Each retryable failure is a `SwitchError`. */
export class Counters {
  constructor(
    private readonly runDirectory: string,
    private readonly bridge: string,
  ) {}

  /** For each flow of the table: the registers that it matches, and the packets that it has seen. */
  async flows(table: number): Promise<{ registers: PacketIn["registers"]; packets: number }[]> {
    return (await this.ask(flowStatsRequest(table), FLOW)).map((entry) => ({
      registers: readMetadata(entry.subarray(FLOW.match + 4, FLOW.match + entry.readUInt16BE(FLOW.match + 2)))
        .registers,
      packets: Number(entry.readBigUInt64BE(FLOW.packets)),
    }));
  }

  /** By id: the packets that each meter has dropped. */
  async meters(): Promise<Map<number, number>> {
    const entries = (await this.ask(meterStatsRequest(), METER)).filter(({ length }) => length >= METER.band + 8);
    return new Map(entries.map((entry) => [entry.readUInt32BE(0), Number(entry.readBigUInt64BE(METER.band))]));
  }

  private async ask(request: Message, layout: { length: number; least: number }): Promise<Buffer[]> {
    const [channel, parts] = [Channel.open(this.runDirectory, this.bridge, TIMEOUT_MS), [] as Message[]];
    await channel.request(request, (part) => parts.push(part)).finally(() => channel.close());
    return parts.flatMap((part) => entriesOf(part, layout));
  }
}
