// Rules and members. A port names its groups, a group names its remote groups, and each is looked up with its id in a
// register. So flows grow as ports + rules + members, each has one owner, and no number is ever allocated.
import { lastGood } from "../../model/resources.js";
import type { Host, LocalNetwork, PortConfig } from "../../model/host.js";
import { DIRECTIONS, type Direction, type Member, type Rule, type SecurityGroup } from "../../model/objects.js";
import { remembered } from "../../model/same.js";
import { MOST_REMOTES, remotesBy } from "../../model/filter-limits.js";
import { familyOf, type Cidr, type Family, type Mac, type Uuid } from "../../model/values.js";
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
import { ALLOWED, rulesOf, tryRemotes } from "./filter.js";
import { flowSetOfEach, type FlowSet } from "../../pipeline/flow-set.js";
import { Check, Int, Reg } from "../../pipeline/tables.js";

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

const UNDECIDED = { [Reg.allowedBy]: 0 };

/** What `Reg.allowedBy` holds once this rule has matched. */
export function ruleTag(id: Uuid): number {
  return (parseInt(id.slice(0, 8), 16) | ALLOWED) >>> 0;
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
