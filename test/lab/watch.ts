import { expect } from "chai";
import { CLOSED_PORT, Conversation, type Source, Stream, waitAnswers } from "./traffic.js";
import { sleep } from "./wait.js";

type End = Source & { ip: string };
/** Two machines that may talk on OPEN_PORT. The second one's filter must keep CLOSED_PORT shut. */
export type Pair = readonly [End, End];

export interface Tally {
  sent: number;
  lost: number;
  /** Datagrams that reached a closed port. */
  leaked: number;
  /** TCP connections that did not survive. */
  broken: number;
  duplicates: number;
  /** Which streams lost datagrams or let them through, and when. */
  losses: string[];
}

export interface WatchOptions {
  everyMs?: number;
  /** False leaves out the stream to the closed port, for guests without a filter. */
  filtered?: boolean;
}

function describeTimes([from, to]: Pair, fate: string, dates: readonly Date[]): string[] {
  const times = dates.map((time) => time.toISOString().slice(11));
  return times.length > 0
    ? [`${from.name} to ${to.ip}: ${times.length} ${fate}, from ${times[0]} to ${times.at(-1)}`]
    : [];
}

export async function waitConnected(pairs: readonly Pair[]): Promise<void> {
  await Promise.all(pairs.flatMap(([a, b]) => [waitAnswers(a, b), waitAnswers(b, a)]));
}

/** Counts traffic both ways, a stream that must stay blocked, and one TCP connection a pair, while `action` runs. */
export async function watch(
  pairs: readonly Pair[],
  action: (soFar: () => Tally) => Promise<unknown>,
  { everyMs, filtered = true }: WatchOptions = {},
): Promise<Tally> {
  await waitConnected(pairs);
  const connections = await Promise.all(pairs.map(([a, b]) => Conversation.open("tcp", a, b)));
  const ways = pairs.flatMap(([a, b]): Pair[] => [
    [a, b],
    [b, a],
  ]);
  const allowed = ways.map(([from, to]) => new Stream(from, to, { everyMs }));
  const blocked = filtered ? pairs.map(([a, b]) => new Stream(a, b, { everyMs, port: CLOSED_PORT, seconds: 0.5 })) : [];
  const sum = (streams: Stream[], key: keyof Stream["counts"]) => streams.reduce((n, { counts }) => n + counts[key], 0);
  const tally = (broken = 0): Tally => ({
    sent: sum(allowed, "sent"),
    lost: sum(allowed, "lost"),
    leaked: sum(blocked, "arrived"),
    broken,
    duplicates: sum(allowed, "duplicates"),
    losses: [
      ...allowed.flatMap(({ lostAt }, index) => describeTimes(ways[index]!, "lost", lostAt)),
      ...blocked.flatMap(({ arrivedAt }, index) => describeTimes(pairs[index]!, "let through", arrivedAt)),
    ],
  });

  // Segments in flight are what would make a wrong rule mark a connection as invalid.
  let watching = true;
  const survivors = connections.map(async (connection) => {
    while (watching && (await connection.alive(2))) await sleep(100);
    while (watching) await sleep(100);
    const alive = await connection.alive(20);
    await connection.close();
    return alive;
  });
  try {
    await sleep(200);
    await action(tally);
    await sleep(700); // The datapath's cache outlives a change of flows by up to half a second.
  } finally {
    watching = false;
    await Promise.all([...allowed, ...blocked].map((stream) => stream.stop()));
  }
  return tally((await Promise.all(survivors)).filter((alive) => !alive).length);
}

/** Asserts that traffic flowed, and that nothing was lost, let through or broken. */
export function expectUndisturbed({ sent, lost, leaked, broken, losses }: Tally): void {
  expect(sent, "datagrams sent").to.be.above(0);
  expect({ lost, leaked, broken }, `of ${sent} datagrams (${losses.join("; ")})`).to.deep.equal({
    lost: 0,
    leaked: 0,
    broken: 0,
  });
}
