// Which addresses each remote group stands for, worked out from its ports one port at a time.
import { logLeftOut } from "./answers.js";
import type { Log } from "../../util/log.js";
import type { LeftOut } from "../../model/resources.js";
import type { Member } from "../../model/objects.js";
import type { Uuid } from "../../model/values.js";
import { decodeMembership, groupIdsOf, type Membership } from "../decode/port.js";
import type { Primitive } from "../decode/primitive.js";

interface Entry extends Membership {
  readonly revision?: number;
  readonly problem?: string;
  readonly leftOut?: readonly LeftOut[];
}

interface Tally {
  readonly ports: Set<Uuid>;
  /** An address stays for as long as one port has it. */
  readonly members: Map<string, { readonly member: Member; count: number }>;
}

export class RemoteGroupIndex {
  /** The groups whose addresses have changed. The reader clears it. */
  readonly changed = new Set<Uuid>();
  private readonly ports = new Map<Uuid, Entry>();
  private readonly tallies = new Map<Uuid, Tally>();

  constructor(private readonly log: Log) {}

  has(portId: Uuid): boolean {
    return this.ports.has(portId);
  }

  revisionOf(portId: Uuid): number | undefined {
    return this.ports.get(portId)?.revision;
  }

  portsOf(groupId: Uuid): ReadonlySet<Uuid> {
    return this.tallies.get(groupId)?.ports ?? new Set();
  }

  membersOf(groupId: Uuid): Member[] {
    return Array.from(this.tallies.get(groupId)?.members.values() ?? [], (counted) => counted.member);
  }

  follow(groupId: Uuid): void {
    if (this.tallies.has(groupId)) return;
    this.tallies.set(groupId, { ports: new Set(), members: new Map() });
    for (const [id, entry] of this.ports) {
      if (entry.groupIds.includes(groupId)) this.count(groupId, id, entry, 1);
    }
  }

  unfollow(groupId: Uuid): void {
    const ports = this.portsOf(groupId);
    this.tallies.delete(groupId);
    for (const id of ports) if (!this.isFollowed(this.ports.get(id)?.groupIds ?? [])) this.ports.delete(id);
  }

  take({ id, revision, fields }: Primitive): void {
    if (!this.ports.has(id) && !this.isFollowed(groupIdsOf(fields))) return;
    const decoded = decodeMembership(fields);
    if (decoded.kind === "found") {
      const { value, leftOut } = decoded;
      logLeftOut(this.log, `port ${id}, a member of a remote group`, this.ports.get(id)?.leftOut, leftOut);
      this.put(id, { ...value, revision, leftOut });
    } else
      this.quarantine(id, decoded.reason, Array.isArray(fields.security_group_ids) ? groupIdsOf(fields) : undefined);
  }

  /** For a port that is already decoded. */
  adopt(id: Uuid, entry: Entry): void {
    if (!this.ports.has(id)) this.put(id, entry);
  }

  /**
   * An unreadable port keeps its last good addresses, and its groups go on. To freeze them would let one port
   * anywhere in the cloud keep other members in after they have left.
   */
  quarantine(id: Uuid, problem: string, groupIds?: readonly Uuid[]): void {
    const before = this.ports.get(id);
    if (before?.problem !== problem) this.log.warn(`cannot read port ${id}, a member of a remote group: ${problem}`);
    this.put(id, { groupIds: [...new Set(groupIds ?? before?.groupIds)], members: before?.members ?? [], problem });
  }

  remove(id: Uuid): void {
    this.put(id, undefined);
  }

  private isFollowed(groupIds: readonly Uuid[]): boolean {
    return groupIds.some((groupId) => this.tallies.has(groupId));
  }

  private put(id: Uuid, entry: Entry | undefined): void {
    const before = this.ports.get(id);
    // The new is counted before the old is taken away, so that an address that stays is never seen to change.
    if (entry) for (const groupId of entry.groupIds) this.count(groupId, id, entry, 1);
    if (before) for (const groupId of before.groupIds) this.count(groupId, id, before, -1);
    for (const groupId of before?.groupIds ?? []) {
      if (!entry?.groupIds.includes(groupId)) this.tallies.get(groupId)?.ports.delete(id);
    }
    if (entry && this.isFollowed(entry.groupIds)) this.ports.set(id, entry);
    else this.ports.delete(id);
  }

  private count(groupId: Uuid, portId: Uuid, { members }: Entry, step: 1 | -1): void {
    const tally = this.tallies.get(groupId);
    if (tally === undefined) return;
    tally.ports.add(portId);
    for (const member of members) {
      const key = member.mac === undefined ? member.cidr : member.cidr + member.mac;
      const counted = tally.members.get(key) ?? { member, count: 0 };
      if (counted.count === 0 || counted.count + step === 0) this.changed.add(groupId);
      counted.count += step;
      if (counted.count > 0) tally.members.set(key, counted);
      else tally.members.delete(key);
    }
  }
}
