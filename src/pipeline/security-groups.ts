// Rules and members. A port names its groups, a group names its remote groups, and each is looked up with its id in a
// register. So flows grow as ports + rules + members, each has one owner, and no number is ever allocated.
import { lastGood } from "../model/cloud.js";
import type { Host, LocalNetwork } from "../model/host.js";
import type { Direction, Member, Rule, SecurityGroup } from "../model/objects.js";
import { remembered } from "../model/same.js";
import { familyOf, type Cidr, type Family, type Mac, type Uuid } from "../model/values.js";
import { resubmit, set, setWide } from "../openflow/actions.js";
import { addressMatch, flowsFor, ipMatch, portRange, Protocol, type Flow, type Match } from "../openflow/flow.js";
import { ALLOWED, DIRECTIONS } from "./firewall.js";
import { partOfEach, type Owner, type Part } from "./part.js";
import { Check, Int, Reg } from "./tables.js";

/** Whose header is matched: this packet's, or that of the packet that opened its connection. */
type View = "packet" | "origin";
const VIEWS = ["packet", "origin"] as const;

type GroupTraits = Pick<SecurityGroup, "id" | "stateful">;

/** The other ends that some rule asks about. */
interface RemoteSet {
  readonly id: Uuid;
  readonly direction: Direction;
  readonly family: Family;
}

/** The switch gives up on a packet after 4,096 resubmits, and a packet between local ports meets two filters. */
const MOST_REMOTES = 900;
const UNDECIDED = { [Reg.allowedBy]: 0 };

/** What `Reg.allowedBy` holds once this rule has matched. */
export function ruleTag(id: Uuid): number {
  return (parseInt(id.slice(0, 8), 16) | ALLOWED) >>> 0;
}

export function groupOwner(id: Uuid): Owner {
  return `group/${id}`;
}

function viewMatch(direction: Direction, view: View): Match {
  if (view === "packet") return { [Reg.check]: Check[direction] };
  return { [Reg.check]: Check[direction] | Check.origin, ct_state: ["+trk", "-inv"] };
}

function otherEnd(direction: Direction, view: View, cidr: Cidr): Match {
  return addressMatch(direction === "ingress" ? "src" : "dst", cidr, view === "origin" ? "ct_" : "");
}

function services({ family, protocol, min, max }: Rule, view: View): Match[] {
  const ofPacket = view === "packet";
  const base = ofPacket ? { nw_proto: protocol } : { ct_nw_proto: protocol };
  if (protocol === Protocol.icmp || protocol === Protocol.icmpv6) {
    if (min === undefined) return [base];
    return [ofPacket ? { ...base, icmp_type: min, icmp_code: max } : { ...base, ct_tp_src: min, ct_tp_dst: max }];
  }
  const hasPorts = protocol === Protocol.tcp || protocol === Protocol.udp || protocol === Protocol.sctp;
  if (!hasPorts || !min || !max) return [base];
  const blocks = portRange(min, max);
  if (ofPacket) return blocks.map((ports) => ({ ...base, tp_dst: ports }));
  const recorded = blocks.map((ports) => ({ ...base, ct_tp_dst: ports }));
  if (protocol !== Protocol.sctp) return recorded;
  // Not every conntrack knows SCTP's ports. Where it records none, a reply's source port stands in. An error has none.
  const portless = { ...base, ct_tp_src: 0, ct_tp_dst: 0 };
  const replies = blocks.map((ports) => ({ ...portless, nw_proto: protocol, tp_src: ports }));
  return [...recorded, ...replies, { ...portless, nw_proto: family === 4 ? Protocol.icmp : Protocol.icmpv6 }];
}

/** The other family's ICMP has no type for the switch to match, and the rule would widen if it were left out. */
function canMatch({ family, protocol, min, remote }: Rule): boolean {
  if (remote.kind === "prefix" && familyOf(remote.cidr) !== family) return false;
  return min === undefined || protocol !== (family === 4 ? Protocol.icmpv6 : Protocol.icmp);
}

function compileRule(bridge: string, group: GroupTraits, rule: Rule): Flow[] {
  const { direction, remote } = rule;
  const flow = flowsFor(bridge, `rule ${rule.id}`);
  const scope = {
    [Reg.group]: group.id,
    [Reg.remote]: "id" in remote ? remote.id : 0,
    ...ipMatch(rule.family),
  } as const;
  return (group.stateful ? VIEWS : (["packet"] as const)).flatMap((view) => {
    const prefix = remote.kind === "prefix" ? otherEnd(direction, view, remote.cidr) : {};
    const match = { ...scope, ...viewMatch(direction, view), ...prefix };
    const allow = [set(Reg.allowedBy, ruleTag(rule.id))];
    return services(rule, view).map((service) => flow(Int.rules, 10, { ...match, ...service }, allow));
  });
}

function compileDispatch(bridge: string, group: SecurityGroup): Flow[] {
  const flow = flowsFor(bridge, "try the group's plain rules, then those of each remote group");
  return DIRECTIONS.map((direction) => {
    const ids = new Set(remoteSetsOf(group).flatMap((remote) => (remote.direction === direction ? remote.id : [])));
    if (ids.size > MOST_REMOTES) throw new RangeError(`its ${direction} rules name over ${MOST_REMOTES} remote groups`);
    const perRemote = [...ids].flatMap((id) => [setWide(Reg.remote, id), resubmit(Int.members)]);
    const match = {
      ...UNDECIDED,
      [Reg.group]: group.id,
      [Reg.check]: { value: Check[direction], mask: Check[direction] },
    };
    return flow(Int.remotes, 10, match, [setWide(Reg.remote, 0), resubmit(Int.rules), ...perRemote]);
  });
}

function compileGroupItem(bridge: string, traits: GroupTraits, item: SecurityGroup | Rule): Flow[] {
  if ("rules" in item) return compileDispatch(bridge, item);
  return canMatch(item) ? compileRule(bridge, traits, item) : [];
}

function groupPart(bridge: string, group: SecurityGroup): Part {
  const { id, stateful, rules } = group;
  return partOfEach(groupOwner(id), [group, ...rules], compileGroupItem, bridge, { id, stateful });
}

/** Conntrack records no MAC. The opener's is the source of what follows its first packet, and the target of a reply. */
function openedBy(mac: Mac | undefined, view: View): Match[] {
  if (mac === undefined || view === "packet") return [{ dl_src: mac }];
  return [
    { ct_state: ["+trk", "-inv", "-rpl"], dl_src: mac },
    { ct_state: ["+trk", "-inv", "+rpl"], dl_dst: mac },
  ];
}

function compileMember(bridge: string, { id, direction, family }: RemoteSet, { cidr, mac }: Member): Flow[] {
  if (familyOf(cidr) !== family) return [];
  const flow = flowsFor(bridge, "a member of a remote group");
  return VIEWS.flatMap((view) => {
    const match = { ...UNDECIDED, [Reg.remote]: id, ...viewMatch(direction, view), ...otherEnd(direction, view, cidr) };
    return openedBy(mac, view).map((opener) => flow(Int.members, 10, { ...match, ...opener }, [resubmit(Int.rules)]));
  });
}

function membersOwner({ id, direction, family }: RemoteSet): Owner {
  return `members/${id}/${direction}/ipv${family}`;
}

const remoteSetsOf = remembered((group: SecurityGroup): readonly RemoteSet[] => {
  const all = group.rules.flatMap(({ remote, direction, family }) =>
    "id" in remote ? { id: remote.id, direction, family } : [],
  );
  return [...new Map(all.map((remote) => [membersOwner(remote), remote])).values()];
});

const groupIdsOn = remembered(({ ports }: LocalNetwork): Uuid[] => [
  ...new Set(ports.flatMap((port) => port.groupIds)),
]);

/** The owners whose flows a port in this group relies on. */
export function groupOwners({ cloud }: Host, id: Uuid): Owner[] {
  const group = lastGood(cloud.groups.get(id));
  return [groupOwner(id), ...(group ? remoteSetsOf(group).map(membersOwner) : [])];
}

export function securityGroupParts({ cloud, networks, settings }: Host): Part[] {
  const bridge = settings.bridges.integration;
  const ids = new Set(networks.flatMap((network) => groupIdsOn(network)));
  const groups = [...ids].flatMap((id) => lastGood(cloud.groups.get(id)) ?? []);
  const remotes = new Map(
    groups.flatMap((group) => remoteSetsOf(group)).map((remote) => [membersOwner(remote), remote]),
  );
  return [
    ...groups.map((group) => groupPart(bridge, group)),
    ...[...remotes].map(([owner, remote]) =>
      partOfEach(owner, lastGood(cloud.members.get(remote.id)) ?? [], compileMember, bridge, remote),
    ),
  ];
}
