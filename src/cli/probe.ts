// Pings tunnel peers from the tunnel endpoint. Their kernels answer, so it does not matter which agent they run.
import { execa } from "execa";
import * as z from "zod";
import { Exit, Failure } from "../control/protocol.js";
import type { PeerProbe } from "../control/shapes.js";
import { familyOf, parseIp, type Ip } from "../model/values.js";
import { parseJson } from "../util/json.js";
import { agentClient } from "./ask.js";
import { columns, show, type Format } from "./terminal.js";

const AT_ONCE = 32;
/** Of IP and ICMP. */
const HEADERS = { 4: 28, 6: 48 } as const;
const SMALL = 100;
const devices = z.array(z.object({ mtu: z.int().optional() }));

async function mtuOf(localIp: Ip): Promise<number> {
  const { stdout, stderr, shortMessage } = await execa("ip", ["-json", "address", "show", "to", localIp], {
    reject: false,
  });
  const [mtu] = devices.safeParse(parseJson(stdout)).data?.flatMap((device) => device.mtu ?? []) ?? [];
  if (mtu !== undefined) return Math.min(mtu, 65_535);
  throw new Failure(
    Exit.no,
    `Cannot find the MTU of ${localIp}: ${stderr || shortMessage || "no device has that address"}. Give it with --mtu.`,
  );
}

/** The round trip in milliseconds of a packet that may not be fragmented, or why there is none. */
async function ping(from: Ip, to: Ip, bytes: number, seconds: number): Promise<number | string> {
  const size = ["-M", "do", "-s", String(bytes - HEADERS[familyOf(to)])];
  const args = ["-n", "-c", "1", "-i", "0.3", "-w", String(seconds), ...size, "-I", from, to];
  const { stdout, stderr, exitCode, shortMessage } = await execa("ping", args, { reject: false, env: { LC_ALL: "C" } });
  if (exitCode === undefined || /not permitted|invalid option/.test(stderr))
    throw new Failure(Exit.no, `Cannot run ping: ${stderr || shortMessage || ""}.`);
  if (exitCode === 0) return Number(/time=([\d.]+)/.exec(stdout)?.[1] ?? 0);
  return /^ping: (?:\w+: )?(.*)/m.exec(stderr)?.[1] ?? /icmp_seq=\d+ (.*)/.exec(stdout)?.[1] ?? "no answer";
}

async function probePeer(from: Ip, address: Ip, mtu: number): Promise<PeerProbe> {
  const small = await ping(from, address, SMALL, 2);
  if (typeof small === "string")
    return { address, verdict: "unreachable", reason: small, roundTripMs: null, pathMtu: null };
  let [passes, fails] = [SMALL, mtu + 1];
  for (let bytes = mtu; fails - passes > 1; bytes = Math.floor((passes + fails) / 2)) {
    if (typeof (await ping(from, address, bytes, 1)) === "number") passes = bytes;
    else fails = bytes;
  }
  const reason = passes < mtu ? `packets of more than ${passes} bytes are lost` : null;
  return { address, verdict: reason === null ? "good" : "small-mtu", reason, roundTripMs: small, pathMtu: passes };
}

export async function probe(named: readonly string[], options: Format & { mtu?: number }): Promise<number> {
  const tunnels = await agentClient().ask({ ask: "tunnels" });
  const localIp = parseIp(tunnels.localIp ?? "");
  if (!localIp) throw new Failure(Exit.no, "This host has no tunnels: [agent] tunnel_types is empty.");
  const addresses = (named.length > 0 ? named : tunnels.peers.map(({ address }) => address).sort()).map((text) => {
    const address = parseIp(text);
    if (address && familyOf(address) === familyOf(localIp)) return address;
    throw new Failure(
      Exit.mistake,
      `${text} is not an IPv${familyOf(localIp)} address, as the tunnel endpoint ${localIp} is.`,
    );
  });
  const [mtu, queue, peers] = [
    options.mtu ?? (await mtuOf(localIp)),
    [...new Set(addresses)].entries(),
    [] as PeerProbe[],
  ];
  const work = async (): Promise<void> => {
    for (const [i, address] of queue) peers[i] = await probePeer(localIp, address, mtu);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  const rows = peers.map(({ address, verdict, reason, roundTripMs }) => [
    address,
    roundTripMs === null ? "-" : `${roundTripMs} ms`,
    reason === null
      ? `answers at ${mtu} bytes`
      : `${verdict === "unreachable" ? "UNREACHABLE" : "SMALL MTU"}: ${reason}`,
  ]);
  show(options, { localIp, mtu, peers }, () =>
    rows.length > 0 ? columns([["PEER", "ROUND TRIP", `FROM ${localIp}`], ...rows]) : ["This host has no tunnel peer."],
  );
  return peers.every(({ verdict }) => verdict === "good") ? Exit.good : Exit.no;
}
