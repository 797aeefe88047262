// A sender that offers five times its limit, and the record of what arrives.
import * as lab from "../lab/index.js";
import { RemoteSocket } from "../lab/sockets.js";

export const LIMIT = { max_kbps: 40, max_burst_kbps: 10 };
const FRAME_BYTES = 250;
const [ETHERNET_HEADER, IP_AND_UDP_HEADERS] = [14, 28];
const EVERY_MS = 10;
const PER_MS = LIMIT.max_kbps / 8 / FRAME_BYTES;
/** One more, since clocks count whole milliseconds. */
const BURST = (LIMIT.max_burst_kbps * 125) / FRAME_BYTES + 1;

export interface Arrival {
  sent: number;
  heard: number;
  mark: number;
}

export class Gauge {
  readonly arrivals: Arrival[] = [];
  offered = 0;
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly from: lab.Machine,
    private readonly to: lab.Machine,
  ) {}

  async start(): Promise<void> {
    const { from, to } = this;
    // The limit would drop their ARP too.
    await Promise.all([from.know(to), to.know(from)]);
    const onData = (bytes: Buffer): void => this.hear(lab.parseFrame(bytes));
    const ear = new RemoteSocket({ namespace: to.name, kind: "frames", device: "eth0" }, { onData });
    const mouth = new RemoteSocket({ namespace: from.name, kind: "udp", address: to.ip, port: lab.OPEN_PORT });
    lab.onTidy(() => Promise.all([this.stop(), ear.close(), mouth.close()]));
    await Promise.all([ear.opened, mouth.opened]);
    this.timer = setInterval(() => {
      mouth.send(String(Date.now()).padEnd(FRAME_BYTES - ETHERNET_HEADER - IP_AND_UDP_HEADERS));
      this.offered++;
    }, EVERY_MS);
  }

  stop(): void {
    clearInterval(this.timer);
  }

  private hear({ source, payload }: lab.Frame): void {
    if (source !== this.from.mac || payload.length !== FRAME_BYTES - ETHERNET_HEADER) return;
    const sent = Number(payload.subarray(IP_AND_UDP_HEADERS).toString());
    this.arrivals.push({ sent, heard: Date.now(), mark: payload[1]! >> 2 });
  }
}

/**
 * The arrivals that end a stretch, however short, with more frames in it than the limit allows. Each frame met the
 * limit between its sending and its hearing, so a slow machine can hide an excess but not make one up.
 */
export function overLimit(arrivals: readonly Arrival[]): Arrival[] {
  let tightest = Infinity;
  return arrivals.filter(({ sent, heard }, i) => {
    tightest = Math.min(tightest, i - sent * PER_MS);
    const over = i + 1 - heard * PER_MS - tightest > BURST;
    if (over) tightest++;
    return over;
  });
}

/** The arrivals whose mark is none of these, or an earlier one than has been seen already. */
export function mismarked(arrivals: readonly Arrival[], history: readonly number[]): Arrival[] {
  let reached = 0;
  return arrivals.filter(({ mark }) => {
    const index = history.indexOf(mark, reached);
    reached = Math.max(reached, index);
    return index < 0;
  });
}
