// Hands each packet-in to the feature whose flow sent it. Guests decide how many there are and what is in them, so
// they wait in a bounded queue, are handled in short slices, and cannot end the process.
import type { Switch } from "../dataplane/switch.js";
import type { PacketIn, PacketOut } from "../ovs/openflow/packets.js";
import { Reg } from "../pipeline/tables.js";
import { Retryable, stackOf } from "../util/errors.js";
import { FairQueue } from "../util/fair-queue.js";
import type { Log } from "../util/log.js";

type Handler = (packet: PacketIn) => PacketOut | undefined;

const MOST_OF_A_PORT = 128;
const MOST_WAITING = 1024;
/** A slice of work is followed by a rest, so packets get a fifth of the agent's time at most. */
const [SLICE_MS, REST_MS] = [2, 8];
const COMPLAIN_EVERY_MS = 60_000;

export class PacketDispatch {
  private readonly queue = new FairQueue<string, readonly [Handler, PacketIn]>(MOST_OF_A_PORT, MOST_WAITING);
  private timer: NodeJS.Timeout | undefined;
  private complainedAt = -Infinity;

  constructor(
    private readonly packets: Switch["packets"],
    /** By listener. */
    private readonly handlers: ReadonlyMap<number, Handler>,
    private readonly log: Log,
  ) {}

  /** Without a handler, it does not even connect. */
  start(): void {
    if (this.handlers.size > 0) this.packets.on("packet", (packet) => this.admit(packet)).start();
  }

  stop(): void {
    this.packets.stop();
    clearTimeout(this.timer);
  }

  private admit(packet: PacketIn): void {
    const { userdata, registers, inPort } = packet;
    const listener = userdata[0] ?? 0;
    // The previous run's flows may serve a feature that is now off.
    const handler = this.handlers.get(listener);
    if (!handler) return;
    // All that comes from other hosts has one in_port, so the register says better whose packet it is.
    const lane = `${listener}/${registers[Reg.port] ?? inPort}`;
    this.queue.add(lane, [handler, { ...packet, userdata: userdata.subarray(1) }]);
    this.timer ??= setTimeout(() => this.work(), 0);
  }

  private work(): void {
    const until = performance.now() + SLICE_MS;
    for (let next = this.queue.take(); next; next = performance.now() < until ? this.queue.take() : undefined)
      this.handle(...next).catch((error: unknown) => this.complain(error));
    this.timer = this.queue.size > 0 ? setTimeout(() => this.work(), REST_MS) : undefined;
  }

  private async handle(handler: Handler, packet: PacketIn): Promise<void> {
    const answer = handler(packet);
    if (answer) await this.packets.send(answer);
  }

  private complain(error: unknown): void {
    if (performance.now() - this.complainedAt < COMPLAIN_EVERY_MS) return;
    this.complainedAt = performance.now();
    if (error instanceof Retryable) this.log.warn(`Cannot answer a packet: ${error.message}`);
    else this.log.error(`A packet from the switch met an unexpected error, and is skipped. ${stackOf(error)}`);
  }
}
