// Security groups, with the pushes of their rules folded in. A rule never changes: it is made once and deleted once.
// So any copy of a group may add a rule that is not known to be deleted, and only a pull may take one away.
import { isDeepStrictEqual } from "node:util";
import type { LeftOut } from "../../model/resources.js";
import type { Rule, SecurityGroup } from "../../model/objects.js";
import type { Uuid } from "../../model/values.js";
import { type Decoded, found, sortedBy } from "../decode/check.js";
import { type Primitive, uuidOf } from "../decode/primitive.js";
import { decodeGroup, decodeRule } from "../decode/security.js";
import { Store } from "./store.js";

interface Parts {
  /** Absent until the group has been pulled: pushes alone may lack the rules that were made before we listened. */
  stateful?: boolean;
  problem?: string;
  readonly rules: Map<Uuid, Decoded<Rule>>;
}

export class GroupStore extends Store<SecurityGroup> {
  private readonly groups = new Map<Uuid, Parts>();
  /** The group of each rule. The push of a rule's deletion does not name it. */
  private readonly owners = new Map<Uuid, Uuid>();

  hasRule(id: Uuid): boolean {
    return this.owners.has(id);
  }

  ruleUpdated(rule: Primitive): void {
    const groupId = uuidOf(rule.fields.security_group_id);
    if (groupId === undefined) this.context.log.warn(`ignored rule ${rule.id}, which names no security group`);
    else if (this.tracked.has(groupId) && !this.context.revisions.isDeleted(groupId)) {
      this.addRule(groupId, rule);
      this.publish(groupId);
    }
  }

  ruleDeleted(id: Uuid): void {
    this.context.revisions.delete(id);
    const groupId = this.owners.get(id);
    if (groupId === undefined) return;
    this.removeRule(groupId, id);
    this.publish(groupId);
  }

  protected take({ id, fields }: Primitive, sentAt?: number): void {
    if (!this.tracked.has(id)) return;
    const group = decodeGroup(fields);
    if (group.kind === "unreadable") {
      this.quarantine(id, group.reason);
      return;
    }
    const parts = this.partsOf(id);
    for (const rule of group.value.rules) this.addRule(id, rule, sentAt);
    const listed = new Set(group.value.rules.map((rule) => rule.id));
    const unlisted = [...parts.rules.keys()].filter((ruleId) => !listed.has(ruleId));
    if (sentAt === undefined && parts.stateful === undefined) {
      if (this.answers.map.has(id)) this.askAgain(id);
      return;
    }
    const gone = unlisted.filter(
      (ruleId) => sentAt !== undefined && this.context.revisions.admitAbsence(ruleId, sentAt),
    );
    for (const ruleId of gone) this.removeRule(id, ruleId);
    // Either we have missed a deletion, or the copy is older than the rule.
    if (gone.length < unlisted.length) this.askAgain(id);
    parts.stateful = group.value.stateful;
    parts.problem = undefined;
    this.publish(id);
  }

  /** The rules that name a deleted group as their remote go with it, and the server pushes nothing about them. */
  protected override takeAbsence(id: Uuid): void {
    this.dropParts(id);
    super.takeAbsence(id);
    for (const [groupId, { rules }] of this.groups) {
      const orphans = [...rules].filter(([, rule]) => remoteGroupOf(rule) === id);
      for (const [ruleId] of orphans) this.removeRule(groupId, ruleId);
      if (orphans.length > 0) this.publish(groupId);
    }
  }

  protected override quarantine(id: Uuid, reason: string): void {
    if (!this.tracked.has(id)) return;
    this.partsOf(id).problem = reason;
    this.publish(id);
  }

  protected override forget(id: Uuid): void {
    this.dropParts(id);
    super.forget(id);
  }

  private partsOf(id: Uuid): Parts {
    const parts = this.groups.get(id) ?? { rules: new Map() };
    this.groups.set(id, parts);
    return parts;
  }

  private dropParts(id: Uuid): void {
    for (const ruleId of this.groups.get(id)?.rules.keys() ?? []) this.owners.delete(ruleId);
    this.groups.delete(id);
  }

  private addRule(groupId: Uuid, { id, revision, fields }: Primitive, sentAt?: number): void {
    const { revisions } = this.context;
    const rule = decodeRule(fields);
    const remote = remoteGroupOf(rule);
    if ((remote !== undefined && revisions.isDeleted(remote)) || !revisions.admit(id, revision, sentAt)) return;
    const { rules } = this.partsOf(groupId);
    if (!isDeepStrictEqual(rules.get(id), rule)) rules.set(id, rule);
    this.owners.set(id, groupId);
  }

  private removeRule(groupId: Uuid, id: Uuid): void {
    this.groups.get(groupId)?.rules.delete(id);
    this.owners.delete(id);
  }

  private publish(id: Uuid): void {
    const { stateful, problem, rules } = this.partsOf(id);
    const readable: Rule[] = [];
    const leftOut: LeftOut[] = [];
    for (const [ruleId, rule] of rules) {
      if (rule.kind === "found") readable.push(rule.value);
      else leftOut.push({ what: `rule ${ruleId}`, reason: rule.reason });
    }
    const value = stateful === undefined ? undefined : { id, stateful, rules: sortedBy(readable, (rule) => rule.id) };
    // The last good value follows the rules' pushes, so that a group's trouble cannot keep a deleted rule in force.
    if (problem !== undefined)
      this.answers.set(id, { kind: "unreadable", reason: problem, ...(value && { last: value }) });
    else if (value !== undefined) this.answers.set(id, found(value, leftOut));
  }
}

function remoteGroupOf(rule: Decoded<Rule>): Uuid | undefined {
  return rule.kind === "found" && rule.value.remote.kind === "group" ? rule.value.remote.id : undefined;
}
