// Logs what the server has changed, in Neutron's terms. What a run sees first is no change.
import { describeRule } from "../model/describe-rule.js";
import type { Port, Rule, SecurityGroup } from "../model/objects.js";
import { lastGood, type Resources } from "../model/resources.js";
import type { Uuid } from "../model/values.js";
import { describePort, type LocalPort } from "../ports/port-table.js";
import type { Log } from "../util/log.js";

const MOST_LISTED = 10;

function listChanges(what: string, before: readonly string[], after: readonly string[]): string[] {
  const only = (verb: string, some: readonly string[], others: readonly string[]): string[] => {
    const known = new Set(others);
    const items = some.filter((item) => !known.has(item));
    const more = items.length > MOST_LISTED ? ` and ${items.length - MOST_LISTED} more` : "";
    return items.length > 0 ? [`${what} ${items.slice(0, MOST_LISTED).join(", ")}${more} ${verb}`] : [];
  };
  return [...only("removed", before, after), ...only("added", after, before)];
}

function changesOf(before: Port, after: Port): string[] {
  const list = (what: string, of: (port: Port) => readonly string[]): string[] =>
    listChanges(what, of(before), of(after));
  const fact = (of: (port: Port) => string): string[] => (of(before) === of(after) ? [] : [of(after)]);
  return [
    ...fact(({ adminUp }) => `administratively ${adminUp ? "enabled" : "disabled"}`),
    ...fact(({ portSecurity }) => `port security turned ${portSecurity ? "on" : "off"}`),
    ...fact(({ mac }) => `MAC set to ${mac}`),
    ...fact(({ qosPolicyId }) => `QoS policy set to ${qosPolicyId ?? "none"}`),
    ...list("security group", ({ groupIds }) => groupIds),
    ...list("fixed IP", ({ fixedIps }) => fixedIps.map(({ ip }) => ip)),
    ...list("address pair", ({ addressPairs }) => addressPairs.map(({ cidr, mac }) => `${cidr} at ${mac}`)),
  ];
}

export class ChangeLog {
  private readonly seenPorts = new WeakMap<LocalPort, Port>();
  private readonly seenLinks = new WeakMap<LocalPort, string | undefined>();
  private readonly seenGroups = new Map<Uuid, SecurityGroup>();

  constructor(private readonly log: Log) {}

  groups({ groups }: Resources): void {
    for (const id of this.seenGroups.keys()) if (!groups.has(id)) this.seenGroups.delete(id);
    for (const [id, answer] of groups) {
      const [before, after] = [this.seenGroups.get(id), lastGood(answer)];
      if (!after || after === before) continue;
      this.seenGroups.set(id, after);
      if (!before) continue;
      this.rules("removed", id, before.rules, after.rules);
      this.rules("added", id, after.rules, before.rules);
    }
  }

  ports(ports: readonly LocalPort[]): void {
    for (const local of ports) {
      this.link(local);
      const [before, after] = [this.seenPorts.get(local), lastGood(local.state.answer)];
      if (!after || after === before) continue;
      this.seenPorts.set(local, after);
      const changes = before ? changesOf(before, after) : [];
      if (!before || changes.length === 0) continue;
      this.log.info(`${describePort(local.state)} has changed: ${changes.join("; ")}`, {
        event: "port-changed",
        port: after.id,
        interface: local.state.vif.row.name,
        changes,
        groups: [...new Set([...before.groupIds, ...after.groupIds])],
      });
    }
  }

  private link(local: LocalPort): void {
    const { portId, claim, row, interface: device } = local.state.vif;
    const [before, link] = [this.seenLinks.get(local), device.linkState];
    this.seenLinks.set(local, link);
    // An internal port shows as down once it has moved into its namespace.
    if (before === undefined || link === undefined || link === before || device.type === "internal") return;
    const event = { event: "port-link", port: portId ?? claim, interface: row.name, up: link === "up" } as const;
    this.log.info(`${describePort(local.state)}: its link is ${link}`, event);
  }

  private rules(verb: "added" | "removed", group: Uuid, some: readonly Rule[], others: readonly Rule[]): void {
    const known = new Set(others.map(({ id }) => id));
    for (const rule of some.filter(({ id }) => !known.has(id))) {
      const text = describeRule(rule);
      const event = { event: `rule-${verb}`, group, rule: rule.id, text } as const;
      this.log.info(`Security group ${group}: rule ${rule.id} (${text}) is ${verb}`, event);
    }
  }
}
