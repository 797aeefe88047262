// Rules and members. A port names its groups, a group names its remote groups, and each is looked up with its id in a
// register. So flows grow as ports + rules + members, each has one owner, and no number is ever allocated.
import { lastGood } from "../../model/resources.js";
import type { Host, LocalNetwork, PortConfig } from "../../model/host.js";
import { DIRECTIONS, type Direction, type Member, type Rule, type SecurityGroup } from "../../model/objects.js";
import { remembered } from "../../model/same.js";
import { MOST_REMOTES, remotesBy } from "../../model/filter-limits.js";
import { familyOf, type Cidr, type Family, type Uuid } from "../../model/values.js";
import { resubmit, set, setWide } from "../../ovs/openflow/actions.js";
import {
  addressMatch,
  flowsFor,
  ipMatch,
  portRange,
  Protocol,
  type Flow,
  type Match,
} from "../../ovs/openflow/flow.js";
import { ALLOWED, recordedProtocol, rulesOf, tryRemotes } from "./filter.js";
import { flowSetOfEach, type FlowSet } from "../../pipeline/flow-set.js";
import { Check, Int, Reg } from "../../pipeline/tables.js";

/** By IP version: the ICMP types that can open a connection, each with the type of its reply. */
const ICMP_REPLIES: Record<Family, Partial<Record<number, number>>> = {
  4: { 8: 0, 13: 14, 15: 16, 17: 18 },
  6: { 128: 129, 139: 140 },
};

type GroupTraits = Pick<SecurityGroup, "id" | "stateful">;

/** The other ends that some rule asks about. */
interface RemoteSet {
  readonly id: Uuid;
  readonly direction: Direction;
  readonly family: Family;
}

const PORT_BITS = 0xffff;
const UNDECIDED = { [Reg.allowedBy]: 0 };

/** What `Reg.allowedBy` holds once this rule has matched. */
export function ruleTag(id: Uuid): number {
  return (parseInt(id.slice(0, 8), 16) | ALLOWED) >>> 0;
}

/** The rules of this direction are being tried. Of the other bits in `mask`, those of `bits` are set. */
function checking(direction: Direction, mask: number, bits = 0): Match {
  return { [Reg.check]: { value: Check[direction] | bits, mask: Check[direction] | mask } };
}

function otherEnd(direction: Direction, reply: boolean, cidr: Cidr): Match {
  return addressMatch((direction === "ingress") === reply ? "dst" : "src", cidr);
}

function isIcmp({ protocol }: Rule): boolean {
  return protocol === Protocol.icmp || protocol === Protocol.icmpv6;
}

/** Undefined if the rule names no ports. */
function portsOf({ protocol, min, max }: Rule): Match["tp_dst"][] | undefined {
  const hasPorts = protocol === Protocol.tcp || protocol === Protocol.udp || protocol === Protocol.sctp;
  return hasPorts && min && max ? portRange(min, max) : undefined;
}

/** The header of a packet that the rule allows, or of a reply to one. */
function headers(rule: Rule, reply: boolean): Match[] {
  const { direction, family, protocol, remote, min, max } = rule;
  const base = { nw_proto: protocol, ...(remote.kind === "prefix" && otherEnd(direction, reply, remote.cidr)) };
  if (!isIcmp(rule) || min === undefined)
    return portsOf(rule)?.map((ports) => ({ ...base, [reply ? "tp_src" : "tp_dst"]: ports })) ?? [base];
  const type = reply ? ICMP_REPLIES[family][min] : min;
  return type === undefined ? [] : [{ ...base, icmp_type: type, icmp_code: max }];
}

/** What conntrack records as the ports of a packet that the rule allows. Without `ct_nw_proto` no flow can match those. */
function recordedPorts(rule: Rule): Match[] {
  const { family, protocol, min, max } = rule;
  if (isIcmp(rule) && min !== undefined) {
    const [code, codeMask] = max === undefined ? [0, 0] : [max, PORT_BITS];
    return [{ [Reg.recordedPorts]: { value: min * 0x10000 + code, mask: PORT_BITS * 0x10000 + codeMask } }];
  }
  const blocks = portsOf(rule);
  if (blocks === undefined) return [{}];
  const recorded = blocks.map((ports) => ({
    [Reg.recordedPorts]: typeof ports === "number" ? { value: ports, mask: PORT_BITS } : ports,
  }));
  if (protocol !== Protocol.sctp) return recorded;
  // Not every conntrack knows SCTP's ports. Where it records none, nothing tells which an error is about.
  return [...recorded, { [Reg.recordedPorts]: 0, nw_proto: family === 4 ? Protocol.icmp : Protocol.icmpv6 }];
}

/** A rule takes further flows only for what it asks about: a reply's header may fit the same flow as its opener's. */
function statefulMatches(rule: Rule): Match[] {
  const { direction, protocol, remote, min } = rule;
  const recorded = protocol === undefined ? 0 : Check.recorded;
  const under = (mask: number, bits: number): Match[] =>
    headers(rule, bits !== 0).map((header) => ({ ...checking(direction, mask, bits), ...header }));
  const byHeader =
    remote.kind !== "prefix" && min === undefined
      ? under(recorded, 0)
      : [0, Check.reply].flatMap((bits) => under(recorded | Check.reply, bits));
  if (protocol === undefined) return byHeader;
  const record: Match = {
    ...recordedProtocol(protocol, Check[direction]),
    ...(remote.kind === "prefix" && {
      ct_state: ["+trk", "-inv"],
      ...addressMatch(direction === "ingress" ? "src" : "dst", remote.cidr, "ct_"),
    }),
  };
  return [...byHeader, ...recordedPorts(rule).map((ports) => ({ ...record, ...ports }))];
}

function compileRule(bridge: string, group: GroupTraits, rule: Rule): Flow[] {
  const { direction, remote } = rule;
  const flow = flowsFor(bridge, `rule ${rule.id}`);
  const scope = {
    [Reg.group]: group.id,
    [Reg.remote]: "id" in remote ? remote.id : 0,
    ...ipMatch(rule.family),
  } as const;
  const matches = group.stateful
    ? statefulMatches(rule)
    : headers(rule, false).map((header) => ({ ...checking(direction, Check.origin), ...header }));
  const allow = [set(Reg.allowedBy, ruleTag(rule.id))];
  return matches.map((match) => flow(Int.rules, 10, { ...scope, ...match }, allow));
}

function compileDispatch(bridge: string, group: SecurityGroup): Flow[] {
  const flow = flowsFor(bridge, "try the group's plain rules, then those of each remote group");
  return DIRECTIONS.map((direction) => {
    const perRemote = tryRemotes(remotesBy(group)[direction].slice(0, MOST_REMOTES));
    const match = { ...UNDECIDED, [Reg.group]: group.id, ...rulesOf(direction) };
    return flow(Int.remotes, 10, match, [setWide(Reg.remote, 0), resubmit(Int.rules), ...perRemote]);
  });
}

function compileGroupItem(bridge: string, traits: GroupTraits, item: SecurityGroup | Rule): Flow[] {
  return "rules" in item ? compileDispatch(bridge, item) : compileRule(bridge, traits, item);
}

function groupFlowSet(bridge: string, group: SecurityGroup): FlowSet {
  const { id, stateful, rules } = group;
  return flowSetOfEach(
    { name: `group/${id}`, neededBy: { anyOfGroups: [id] } },
    [group, ...rules],
    compileGroupItem,
    bridge,
    { id, stateful },
  );
}

function compileMember(bridge: string, { id, direction, family }: RemoteSet, { cidr, mac }: Member): Flow[] {
  if (familyOf(cidr) !== family) return [];
  const flow = flowsFor(bridge, "a member of a remote group");
  return [false, true].map((reply) => {
    const match = { ...UNDECIDED, [Reg.remote]: id, ...checking(direction, Check.reply, reply ? Check.reply : 0) };
    const opener = { ...otherEnd(direction, reply, cidr), [reply ? "dl_dst" : "dl_src"]: mac };
    return flow(Int.members, 10, { ...match, ...opener }, [resubmit(Int.rules)]);
  });
}

/** To the hybrid driver, a member's address pair of /0 stands for everybody, whatever their MAC. */
function compileHybridMember(bridge: string, remote: RemoteSet, { cidr }: Member): Flow[] {
  return compileMember(bridge, remote, { cidr });
}

function membersOwner({ id, direction, family }: RemoteSet): string {
  return `members/${id}/${direction}/ipv${family}`;
}

/** Those that the group's own flow tries. */
const remoteSetsOf = remembered((group: SecurityGroup): ReadonlyMap<string, RemoteSet> => {
  const beyond = (side: Direction): Set<Uuid> => new Set(remotesBy(group)[side].slice(MOST_REMOTES));
  const excess = { ingress: beyond("ingress"), egress: beyond("egress") };
  const all = group.rules.flatMap(({ remote, direction, family }) =>
    "id" in remote && !excess[direction].has(remote.id) ? { id: remote.id, direction, family } : [],
  );
  return new Map(all.map((remote) => [membersOwner(remote), remote]));
});

/** The network's groups. Those of a port that is curtailed are listed with that port. */
const usersOn = remembered(({ ports }: LocalNetwork): Pick<PortConfig, "groupIds" | "curtailed">[] => [
  { groupIds: [...new Set(ports.flatMap((port) => (port.curtailed ? [] : port.groupIds)))] },
  ...ports.filter((port) => port.curtailed),
]);

export function securityGroupFlowSets({ resources, networks, settings }: Host): FlowSet[] {
  const bridge = settings.bridges.integration;
  const [groups, whole] = [new Set<SecurityGroup>(), new Set<SecurityGroup>()];
  const remotes = new Map<string, RemoteSet>();
  const users = new Map<string, Uuid[]>();
  for (const { groupIds, curtailed } of networks.flatMap((network) => usersOn(network))) {
    for (const group of groupIds.flatMap((id) => lastGood(resources.groups.get(id)) ?? [])) {
      if (!curtailed && whole.has(group)) continue;
      groups.add(group);
      if (!curtailed) whole.add(group);
      for (const [owner, remote] of remoteSetsOf(group)) {
        (users.get(owner) ?? users.set(owner, []).get(owner))?.push(group.id);
        if (curtailed?.[remote.direction].get(group.id)?.includes(remote.id) ?? true) remotes.set(owner, remote);
      }
    }
  }
  return [
    ...Array.from(groups, (group) => groupFlowSet(bridge, group)),
    ...Array.from(remotes, ([name, remote]) =>
      flowSetOfEach(
        { name, neededBy: { anyOfGroups: users.get(name) ?? [] } },
        lastGood(resources.members.get(remote.id)) ?? [],
        settings.firewall.driver === "iptables_hybrid" ? compileHybridMember : compileMember,
        bridge,
        remote,
      ),
    ),
  ];
}
