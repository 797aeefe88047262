// Keeps the index of members up to date. A group's ports are first listed, which is cheap. Only those whose revision is
// new to us are then pulled, by id. So no port is pulled twice, and a huge group comes in batches.
import { lastGood } from "../../model/resources.js";
import type { Member } from "../../model/objects.js";
import type { Uuid } from "../../model/values.js";
import type { NeutronApi } from "../api.js";
import { groupIdsOf, membershipOf } from "../decode/port.js";
import type { Primitive } from "../decode/primitive.js";
import type { Answers } from "./answers.js";
import { type CacheContext, type Lane, LARGE, PullQueue } from "./pull-queue.js";
import type { RemoteGroupIndex } from "./remote-group-index.js";
import { Objects } from "../versions.js";
import type { PortStore } from "./port-store.js";

const GROUPS_PER_LISTING = 50;

export class RemoteGroups {
  readonly queue: PullQueue;
  readonly tracked = new Set<Uuid>();
  /** The ports that each listed group is waiting for. */
  private readonly awaited = new Map<Uuid, Set<Uuid>>();
  /** The groups that a newly plugged port is waiting for. */
  private readonly urgent = new Set<Uuid>();

  constructor(
    context: CacheContext,
    api: Pick<NeutronApi, "listObjects">,
    private readonly answers: Answers<readonly Member[]>,
    private readonly index: RemoteGroupIndex,
    private readonly ports: PortStore,
  ) {
    this.queue = new PullQueue(
      {
        what: "the members of remote groups",
        batchSize: GROUPS_PER_LISTING,
        fetch: (ids, onOverdue) => api.listObjects(Objects.Port, { security_group_ids: ids }, onOverdue),
        mayBeLarge: (id) => index.portsOf(id).size >= LARGE,
        apply: (ids, reply) => this.compare(ids, reply),
        quarantine: (id, reason) => {
          if (this.tracked.has(id)) answers.set(id, { kind: "unreadable", reason });
        },
      },
      context,
    );
  }

  get waiting(): boolean {
    return this.awaited.size > 0;
  }

  awaits(portId: Uuid): boolean {
    return [...this.awaited.values()].some((ports) => ports.has(portId));
  }

  /** Returns whether it has an answer. */
  need(id: Uuid, lane: Lane): boolean {
    if (this.answers.map.has(id)) return true;
    this.tracked.add(id);
    this.index.follow(id);
    const awaited = this.awaited.get(id);
    if (lane === "urgent" && !this.urgent.has(id)) {
      this.urgent.add(id);
      for (const portId of awaited ?? []) this.ports.queue.need(portId, "members");
    }
    if (awaited === undefined) this.queue.need(id, lane);
    return false;
  }

  keepOnly(needed: ReadonlySet<Uuid>): void {
    for (const id of this.tracked) {
      if (needed.has(id)) continue;
      this.tracked.delete(id);
      this.urgent.delete(id);
      this.index.unfollow(id);
      this.answers.delete(id);
    }
  }

  /** A group's first answer waits for all of its ports. After that, each change shows at once. */
  publish(): void {
    for (const [id, ports] of this.awaited) {
      for (const portId of ports) {
        if (this.ports.queue.has(portId)) break;
        ports.delete(portId);
      }
      if (ports.size > 0) continue;
      this.awaited.delete(id);
      this.urgent.delete(id);
      if (this.answers.map.get(id)?.kind !== "found") {
        this.answers.set(id, { kind: "found", value: this.index.membersOf(id) });
        this.index.changed.delete(id);
      }
    }
    for (const id of this.index.changed) {
      const answer = this.answers.map.get(id);
      if (answer === undefined || lastGood(answer) === undefined) continue;
      const members = this.index.membersOf(id);
      this.answers.set(
        id,
        answer.kind === "unreadable" ? { ...answer, last: members } : { kind: "found", value: members },
      );
    }
    this.index.changed.clear();
  }

  /** A listing changes nothing by itself, so it cannot undo a push. Where it disagrees with us, the port is pulled. */
  private compare(ids: readonly Uuid[], listing: readonly Primitive[]): Uuid[] {
    const unconfirmed = new Map(
      ids.flatMap((id) => (this.tracked.has(id) ? [[id, new Set(this.index.portsOf(id))]] : [])),
    );
    for (const { id, revision, fields } of listing) {
      const local = this.ports.answers.map.get(id);
      if (local?.kind === "found")
        this.index.adopt(id, { ...membershipOf(local.value), revision: local.value.revision });
      const held = revision !== undefined && this.index.revisionOf(id) === revision;
      for (const groupId of groupIdsOf(fields)) {
        if (held && this.index.portsOf(groupId).has(id)) unconfirmed.get(groupId)?.delete(id);
        else unconfirmed.get(groupId)?.add(id);
      }
    }
    for (const [id, ports] of unconfirmed) {
      for (const portId of ports) this.ports.queue.need(portId, this.urgent.has(id) ? "members" : "bulk");
      this.awaited.set(id, new Set([...(this.awaited.get(id) ?? []), ...ports]));
    }
    return [];
  }
}
