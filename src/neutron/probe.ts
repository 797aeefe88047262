// Asking whether neutron-server is there, and new enough. A probe makes no exchange and writes nothing.
import * as z from "zod";
import type { Settings } from "../config/settings.js";
import type { Log } from "../util/log.js";
import { CallTimeout, NoServer, openSession, RemoteError, MessagingError } from "../messaging/session.js";
import { pause } from "../util/backoff.js";
import { orFailure, Retryable } from "../util/errors.js";
import { NeutronApi, bulkPull } from "./api.js";
import { REPORTS_TOPIC } from "./report.js";
import { type Call, PLUGIN_TOPIC, type RpcMethod } from "./rpc.js";
import { NO_OBJECT } from "./decode/primitive.js";

const hasAliveNeutronServer: RpcMethod<Record<string, never>, boolean> = {
  topic: REPORTS_TOPIC,
  name: "has_alive_neutron_server",
  version: "1.2",
  reply: z.boolean(),
};

export const SILENT = "neutron-server does not answer";
export const PROBE_EVERY_MS = 2000;
const COMMAND_TIMEOUT_MS = 10_000;

/** Resolves to the reason why the server is of no use, if there is one. */
export async function probe(call: Call, timeoutMs?: number): Promise<string | undefined> {
  const alive = await orFailure(call(hasAliveNeutronServer, {}, { timeoutMs }));
  if (!(alive instanceof Retryable)) return alive ? undefined : "neutron-server cannot reach its database";
  if (alive instanceof CallTimeout) return SILENT;
  return alive instanceof RemoteError ? `neutron-server answers with ${alive.remoteClass}` : alive.message;
}

/**
 * Probes until the server says that it is alive, or the signal is aborted.
 *
 * A probe waits in the server's queue until it expires. Short ones keep that queue small and make up for a probe that
 * a dying server took with it. One long one is always out as well, for a server too slow to answer a short one.
 * Each short one lasts until the next, so a server that starts finds one waiting, however rare they are.
 */
export async function awaitServer(
  call: Call,
  signal: AbortSignal,
  onReason: (reason: string) => void,
  everyMs: () => number,
): Promise<void> {
  const answered = new AbortController();
  const over = AbortSignal.any([signal, answered.signal]);
  let patientIsOut = false;
  let turnedAway = false;

  async function ask(patient: boolean, intervalMs: number): Promise<void> {
    patientIsOut ||= patient;
    const reason = await probe(call, patient ? undefined : intervalMs);
    if (patient) patientIsOut = false;
    turnedAway = reason !== SILENT;
    if (reason === undefined) answered.abort();
    else if (!over.aborted) onReason(reason);
  }

  while (!over.aborted) {
    const intervalMs = (turnedAway as boolean) ? PROBE_EVERY_MS : everyMs();
    void ask(!patientIsOut, intervalMs);
    await pause(intervalMs * (0.75 + Math.random() / 4), over);
  }
}

/** Workers that are busy must not keep the agent from its heartbeats. */
const RELEASE_TIMEOUT_MS = 5000;

export class ServerTooOld extends MessagingError {}

/**
 * A server older than Yoga cannot make the object versions that holdfast reports. It raises an error in the middle of
 * each push, which can cost other agents theirs. So this comes before the first report. No call gives the server's
 * release, and a new cloud has no object to show a version. But Yoga added this type.
 */
export async function refuseOldServer(call: Call): Promise<void> {
  const question = {
    resource_type: "LocalIPAssociation",
    version: null,
    filter_kwargs: { fixed_port_id: [NO_OBJECT] },
  };
  const reply = await orFailure(call({ ...bulkPull, slow: false }, question, { timeoutMs: RELEASE_TIMEOUT_MS }));
  if (reply instanceof RemoteError && reply.remoteClass.startsWith("InvalidResourceTypeClass"))
    throw new ServerTooOld("neutron-server is older than Yoga (20), the oldest release that holdfast works with");
}

/** One attempt, for a command that may run beside an agent. Rejects with one line. */
export async function withServer<T>(
  settings: Settings,
  log: Log,
  work: (api: NeutronApi, broker: string) => Promise<T>,
): Promise<T> {
  const session = await openSession(settings.messaging, log, { guest: true });
  try {
    const api = new NeutronApi(settings.host, (request, options) => session.call(request, options));
    const reason = await probe(api.call, COMMAND_TIMEOUT_MS);
    if (reason !== undefined) throw new NoServer(`the broker at ${session.broker} is up, but ${reason}`);
    await refuseOldServer(api.call);
    // With no subscription this takes no message. It finds the exchange flags that would keep an agent holding.
    await session.listen([], () => undefined, PLUGIN_TOPIC);
    return await work(api, session.broker);
  } finally {
    await session.close();
  }
}
