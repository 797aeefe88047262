// The DHCP ports of the guests' networks. On a subnet without a router, a guest's route to metadata leads to one.
import type { Context } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import { RemoteError } from "../../messaging/errors.js";
import type { Port } from "../../model/objects.js";
import { lastGood } from "../../model/resources.js";
import { familyOf, type Uuid } from "../../model/values.js";
import type { NeutronReader } from "../../neutron/api.js";
import { sortedBy } from "../../neutron/decode/check.js";
import { decodePort } from "../../neutron/decode/port.js";
import { readPrimitive, uuidOf } from "../../neutron/decode/primitive.js";
import type { Push } from "../../neutron/decode/push.js";
import { Objects } from "../../neutron/versions.js";
import type { RetrySchedule } from "../../tasks/retry-schedule.js";
import type { Neighbour } from "./flows.js";

const DHCP = "network:dhcp";
const BATCH = 50;
/** A tenant can make such ports too, and each costs a flow for each guest. */
const MOST_ADDRESSES = 16;

export class DhcpPorts {
  private readonly answers = new Map<Uuid, { portIds: Uuid[]; addresses: Neighbour[] }>();
  private wanted: ReadonlySet<Uuid> = new Set();
  /** Each with a token that is replaced when the network's ports change again. */
  private readonly due = new Map<Uuid, object>();
  private readonly task: ServerTask;

  constructor(private readonly context: Context) {
    this.task = context.readTask("get the networks' DHCP ports", (api, retries) => this.pull(api, retries));
  }

  get waitingFor(): string | undefined {
    const id = [...this.wanted].find((each) => !this.answers.has(each));
    return id && `asking the server for the DHCP ports of network ${id}`;
  }

  of(networkId: Uuid): readonly Neighbour[] {
    return this.answers.get(networkId)?.addresses ?? [];
  }

  want(networkIds: ReadonlySet<Uuid>): void {
    const before = this.wanted;
    this.wanted = networkIds;
    for (const id of networkIds) if (!before.has(id)) this.ask(id);
    for (const id of before) if (!networkIds.has(id)) for (const map of [this.answers, this.due]) map.delete(id);
  }

  invalidate(): void {
    for (const id of this.wanted) this.ask(id);
  }

  push({ type, objects }: Push): void {
    if (type !== Objects.Port.name) return;
    for (const { id, fields } of objects.flatMap((raw) => readPrimitive(raw) ?? [])) {
      const networkId = fields.device_owner === DHCP ? uuidOf(fields.network_id) : undefined;
      if (networkId && this.wanted.has(networkId)) this.ask(networkId);
      for (const [known, { portIds }] of this.answers) if (portIds.includes(id)) this.ask(known);
    }
  }

  private ask(networkId: Uuid): void {
    this.due.set(networkId, {});
    this.task.wake();
  }

  private async pull(api: NeutronReader, retries: RetrySchedule): Promise<void> {
    const batch = retries.pick(this.due, ([id]) => id, BATCH);
    const ids = batch.map(([id]) => id);
    if (ids.length === 0) return;
    await retries.attempt(ids, async () => {
      const filter = { network_id: ids, device_owner: [DHCP] };
      const objects = await api.pullObjects(Objects.Port, filter).catch((error: unknown) => {
        // A port that the server cannot send must not hold the host's first write. It is asked for again.
        if (error instanceof RemoteError && ids.length === 1)
          for (const id of ids) if (!this.answers.has(id)) this.take(id, []);
        throw error;
      });
      const ports = objects.flatMap(({ fields }) => lastGood(decodePort(fields)) ?? []);
      for (const [id, token] of batch) {
        this.take(id, ports);
        if (this.due.get(id) === token) this.due.delete(id);
      }
    });
    this.task.wake();
  }

  private take(networkId: Uuid, all: readonly Port[]): void {
    if (!this.wanted.has(networkId)) return;
    const ports = sortedBy(all, ({ id }) => id).filter((port) => port.networkId === networkId);
    const addresses = ports.flatMap(({ mac, fixedIps }) =>
      fixedIps.flatMap(({ ip }) => (familyOf(ip) === 4 ? { ip, mac } : [])),
    );
    this.answers.set(networkId, { portIds: ports.map(({ id }) => id), addresses: addresses.slice(0, MOST_ADDRESSES) });
    this.context.wake();
  }
}
