// After a hand-back, a newer Python agent sweeps only the tables that it knows, and leaves holdfast's own behind.
import type { Sources } from "../config/load.js";
import { ANY_LEARNED, isLearned } from "../ovs/openflow/actions.js";
import { cookieText } from "../ovs/openflow/flow.js";
import { Ofctl } from "../ovs/openflow/ofctl.js";
import type { DumpedFlow } from "../ovs/openflow/dump.js";
import { SwitchError } from "../ovs/openflow/errors.js";
import { Int } from "../pipeline/tables.js";
import { Exit, Failure } from "../control/protocol.js";
import { pause } from "../util/backoff.js";
import { abandonWait } from "../dataplane/restore-wait.js";
import { withOvsdb } from "../ovs/ovsdb/ovsdb.js";
import { hasLeftovers } from "../pipeline/restore-rows.js";
import { orFailure } from "../util/errors.js";
import { runningStatus } from "./ask.js";
import { commandLog, isDebugging, settingsFrom } from "./settings.js";
import { count, Progress, show, type Format } from "./terminal.js";
import { Meters } from "../ovs/openflow/meters.js";
import { isListenerMeter } from "../pipeline/packet-in.js";

const LOOK_AGAIN_MS = 500;
/** Every run of holdfast has flows in all of these. Somebody else who uses a high table is left alone. */
const SIGNATURE = [Int.classify, Int.forward, Int.deliver];

function cookiesOfHoldfast(flows: readonly DumpedFlow[]): bigint[] {
  const [first = [], ...others] = SIGNATURE.map(({ id }) =>
    flows.flatMap(({ table, cookie }) => (table === id ? cookie : [])),
  );
  return [...new Set(first)].filter((cookie) => others.every((cookies) => cookies.includes(cookie)));
}

/** It deletes by cookie, so a holdfast that starts meanwhile loses nothing but what it learns again. */
async function sweepBridge(ofctl: Ofctl, bridge: string, seconds: number, progress: Progress): Promise<number> {
  const deadline = performance.now() + seconds * 1000;
  const cookies = cookiesOfHoldfast(await ofctl.dump(bridge));
  const isOurs = ({ cookie }: DumpedFlow): boolean => cookies.includes(cookie);
  // A holdfast that restarts during the wait has a new cookie.
  const leadsIn = (flow: DumpedFlow): boolean => isOurs(flow) || flow.actions === `resubmit(,${Int.classify.id})`;
  while ((await ofctl.dump(bridge, `table=${Int.entry.id}`)).some(leadsIn)) {
    if (performance.now() >= deadline)
      throw new Failure(
        Exit.no,
        `Refused: holdfast's flows still carry the traffic of ${bridge}. Start the Python agent, and let it finish.`,
      );
    progress.say("Waiting for the other agent to take over");
    await pause(LOOK_AGAIN_MS);
  }
  const left = (await ofctl.dump(bridge)).filter((flow) => isOurs(flow) || isLearned(flow.cookie));
  const filters = [...cookies.map((cookie) => `cookie=${cookieText(cookie)}/-1`), ANY_LEARNED];
  if (left.length > 0)
    await ofctl.bundle(
      bridge,
      filters.map((filter) => `delete ${filter}`),
    );
  return left.length;
}

export async function sweep(sources: Sources, options: Format & { wait: number }): Promise<number> {
  const { ovsRunDirectory, bridges, ovsdb } = settingsFrom(sources);
  // A holdfast that was killed during a restart of the switch would keep the Python agent from connecting.
  await orFailure(
    withOvsdb(ovsdb, async (database) => {
      if (hasLeftovers(database.view) && !(await runningStatus())) await abandonWait(database);
    }),
  );
  const bridge = bridges.integration;
  const progress = new Progress(options);
  const removed = await sweepBridge(
    new Ofctl(ovsRunDirectory, commandLog(isDebugging(sources))),
    bridge,
    options.wait,
    progress,
  )
    .then(async (flows) => {
      const meters = new Meters(ovsRunDirectory, bridge);
      // These serve only flows that have just gone.
      const unused = flows > 0 ? [...(await meters.dump()).keys()].filter(isListenerMeter) : [];
      await meters.apply(unused.map((id) => ({ kind: "delete", id })));
      return flows;
    })
    .catch((error: unknown) => {
      throw error instanceof SwitchError ? new Failure(Exit.no, `Cannot sweep ${error.message}.`) : error;
    })
    .finally(() => progress.end());
  show(options, { bridge, removed }, () => [
    removed > 0
      ? `Removed ${count(removed, "unreachable flow")} from ${bridge}.`
      : `${bridge} has no flow of holdfast's.`,
  ]);
  return Exit.good;
}
