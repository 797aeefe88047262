// The part of the filter that all ports share: the exceptions, conntrack, and which rules judge which packet.
//
// Every packet is judged by the rules as they are now. A reply or a related packet passes only while the packet that
// opened its connection would, so nothing in conntrack has to be marked or deleted when a rule changes.
//
// tc cannot match conntrack's original tuple, so a datapath flow that does is not offloaded. A reply's own header says
// the same, and only related packets and fragments need the tuple.
import type { PortConfig } from "../../model/host.js";
import { DIRECTIONS, type Direction } from "../../model/objects.js";
import { literal, parseCidr, type Family, type Uuid } from "../../model/values.js";
import { commit, resubmit, set, setWide, track, type Action } from "../../ovs/openflow/actions.js";
import { loadOriginalService, resubmitAsOriginal } from "../../ovs/openflow/actions.js";
import type { Flow, Match } from "../../ovs/openflow/flow.js";
import {
  addressMatch,
  dhcpMatch,
  EtherType,
  FAMILIES,
  flowsFor,
  Icmpv6,
  icmpv6Match,
  ipMatch,
  MULTICAST,
} from "../../ovs/openflow/flow.js";
import { dropFor } from "../../pipeline/dropping.js";
import { Check, Int, OVERRIDE, Reg } from "../../pipeline/tables.js";

const SIDES = {
  egress: {
    start: Int.egress,
    tracked: Int.egressTracked,
    state: Int.egressState,
    verdict: Int.egressVerdict,
    next: Int.forward,
  },
  ingress: {
    start: Int.ingress,
    tracked: Int.ingressTracked,
    state: Int.ingressState,
    verdict: Int.ingressVerdict,
    next: Int.deliver,
  },
} as const;

/** Set in every rule's tag, so that passing takes a flow that matches, and a missing flow drops. */
export const ALLOWED = 1;

const ONLY_RELATED = ["+trk", "+rel", "-new", "-est", "-rpl"] as const;
export const UNSPECIFIED = { 4: literal(parseCidr, "0.0.0.0"), 6: literal(parseCidr, "::") };
const FORBIDDEN = dropFor("forbidden");
const LINK_GROUPS = literal(parseCidr, "ff02::/16");
/** What a guest may send from :: before it has an address. */
export const ADDRESS_PROBES = [Icmpv6.neighbourSolicitation, Icmpv6.listenerReport, Icmpv6.listenerReportV2].map(
  (type): Match => ({
    ...icmpv6Match(type),
    ...addressMatch("src", UNSPECIFIED[6]),
    ...addressMatch("dst", LINK_GROUPS),
  }),
);

/** A packet that the rules of this direction judge, by its own header or its opener's. */
export function rulesOf(direction: Direction): Match {
  return { [Reg.check]: { value: Check[direction], mask: Check[direction] } };
}

/**
 * Stands for a match on `ct_nw_proto`. The switch compares that field together with the registers, so one flow with it
 * would put it in the datapath flow of every packet that visits the table. It compares the tuple's addresses only
 * once the registers fit.
 */
export function recordedProtocol(protocol: number, bits = 0): Match {
  const flags = bits | Check.recorded;
  return { [Reg.check]: { value: flags | (protocol << 8), mask: flags | 0xff00 } };
}

function judge(side: Direction, check: number, tries = [resubmit(Int.groups)]): Action[] {
  return [set(Reg.check, check), set(Reg.allowedBy, 0), ...tries, resubmit(SIDES[side].verdict)];
}

/** The packet borrows the opener's addresses, so that a remote group's member needs no flow for them. */
function judgeRecord(side: Direction, check: number, family: Family): Action[] {
  return judge(side, check | Check.recorded, [
    ...loadOriginalService(Reg.check, Reg.recordedPorts),
    resubmitAsOriginal(Int.groups, family, (check & Check.reply) !== 0),
  ]);
}

export function judgePacket(side: Direction): Action[] {
  return judge(side, Check[side]);
}

export function compileServerBan(bridge: string): Flow[] {
  const forbid = flowsFor(bridge, "a guest may not act as a DHCP server or a router");
  const serving = [...FAMILIES.map((family) => dhcpMatch(family, "server")), icmpv6Match(Icmpv6.routerAdvertisement)];
  // A fragment shows no ports, so look again once the kernel's conntrack has put the packet together.
  return serving.flatMap((match) => [
    forbid(Int.egress, 100, match, FORBIDDEN),
    forbid(Int.egressState, 110, match, FORBIDDEN),
  ]);
}

/** The openvswitch driver's. */
export function compileExceptions(bridge: string, ethertypes: readonly number[]): Flow[] {
  const allow = flowsFor(bridge, "always allowed");
  const spoof = flowsFor(bridge, "the advertised address is not one of the port's");
  const { listenerQuery, routerSolicitation, routerAdvertisement, neighbourSolicitation, neighbourAdvertisement } =
    Icmpv6;
  const permitted = ethertypes.map((dl_type) => ({ dl_type }));
  const dhcp = (from: "client" | "server"): Match[] => FAMILIES.map((family) => dhcpMatch(family, from));
  // Multicast snooping needs the reports, and conntrack would find them invalid.
  const reports = [Icmpv6.listenerReport, Icmpv6.listenerDone, Icmpv6.listenerReportV2].map(icmpv6Match);
  const outward = [
    ...dhcp("client"),
    ...[listenerQuery, routerSolicitation, neighbourSolicitation].map(icmpv6Match),
    ...reports.map((report) => ({ ...report, dl_dst: MULTICAST })),
  ];
  const addressless = addressMatch("src", UNSPECIFIED[6]);
  const probes = ADDRESS_PROBES.map((probe) => ({ ...probe, dl_dst: MULTICAST }));
  const inward = [
    { dl_type: EtherType.arp },
    ...dhcp("server"),
    ...[listenerQuery, routerAdvertisement, neighbourSolicitation, neighbourAdvertisement].map(icmpv6Match),
    ...permitted,
  ];
  return [
    ...permitted.map((match) => allow(Int.source, 100, match, [resubmit(Int.forward)])),
    ...outward.map((match) => allow(Int.egress, 100, match, [resubmit(Int.forward)])),
    ...probes.map((match) => allow(Int.egress, 120, match, [resubmit(Int.forward)])),
    flowsFor(bridge, "only a duplicate-address probe or an MLD report may come from ::")(
      Int.egress,
      110,
      addressless,
      dropFor("spoofed-source"),
    ),
    ...compileServerBan(bridge),
    // One for the port's own address has passed the source check, and does not come here.
    spoof(Int.egress, 100, icmpv6Match(neighbourAdvertisement), dropFor("spoofed-source")),
    ...inward.map((match) => allow(Int.ingress, 100, match, [resubmit(Int.deliver)])),
  ];
}

function compileSide(bridge: string, side: Direction): Flow[] {
  const { start, tracked, state, verdict, next } = SIDES[side];
  const asReply = Check[side === "egress" ? "ingress" : "egress"] | Check.reply;
  const conntrack = flowsFor(bridge, "track connections");
  const tail = flowsFor(bridge, "a later fragment of a reply");
  const error = flowsFor(bridge, "an ICMP error about a reply of a tracked connection");
  const decide = flowsFor(bridge, "apply the security groups");
  return [
    ...FAMILIES.map((family) => conntrack(start, 10, ipMatch(family), [track(Reg.localVlan, tracked)])),
    flowsFor(bridge, "not IP, and not a permitted ethertype")(start, 0, {}, FORBIDDEN),
    conntrack(tracked, OVERRIDE, {}, [resubmit(state)]),
    flowsFor(bridge, "conntrack finds the packet invalid")(
      state,
      100,
      { ct_state: ["+trk", "+inv"] },
      dropFor("invalid-connection"),
    ),
    // The userspace datapath hands back fragments, and only the first has the ports. The rest are no use without it.
    ...FAMILIES.map((family) =>
      tail(state, 95, { ct_state: ["+trk", "+rpl"], ...ipMatch(family), ip_frag: "later" }, [resubmit(next)]),
    ),
    // The switch hides the ports of a first fragment too.
    ...FAMILIES.flatMap((family) => [
      decide(
        state,
        92,
        { ct_state: ["+trk", "+rpl", "-rel"], ...ipMatch(family), ip_frag: "no" },
        judge(side, asReply),
      ),
      decide(state, 90, { ct_state: ["+trk", "-inv", "+rpl"], ...ipMatch(family) }, judgeRecord(side, asReply, family)),
    ]),
    // On the kernel datapath ovs-vswitchd discards the original tuple of a packet that is only `rel`, so no rule could
    // allow it. A server would never learn that its replies are too big for the path.
    ...FAMILIES.map((family) =>
      error(state, 85, { ct_state: ONLY_RELATED, ...addressMatch("dst", UNSPECIFIED[family], "ct_") }, [
        resubmit(next),
      ]),
    ),
    ...FAMILIES.map((family) =>
      decide(
        state,
        80,
        { ct_state: ["+trk", "-inv", "+rel"], ...ipMatch(family) },
        judgeRecord(side, Check[side], family),
      ),
    ),
    decide(state, 0, {}, judgePacket(side)),
    decide(verdict, 10, { [Reg.allowedBy]: { value: ALLOWED, mask: ALLOWED } }, [resubmit(next)]),
    flowsFor(bridge, "no rule allows the packet")(verdict, 0, {}, dropFor(`no-${side}-rule`)),
  ];
}

export function compileTracking(bridge: string): Flow[] {
  const conntrack = flowsFor(bridge, "track connections");
  return [
    ...DIRECTIONS.flatMap((side) => compileSide(bridge, side)),
    // Two local ports share a zone, so one pass through conntrack serves both filters.
    conntrack(Int.ingress, 20, { ct_state: ["+trk"] }, [resubmit(Int.ingressState)]),
    ...FAMILIES.map((family) =>
      conntrack(Int.commit, 10, { ct_state: ["+trk", "+new", "-rel"], ...ipMatch(family) }, [commit(Reg.localVlan)]),
    ),
  ];
}

function tryGroups(ids: readonly Uuid[]): Action[] {
  return ids.flatMap((id) => [setWide(Reg.group, id), resubmit(Int.remotes)]);
}

export function tryRemotes(ids: readonly Uuid[]): Action[] {
  return ids.flatMap((id) => [setWide(Reg.remote, id), resubmit(Int.members)]);
}

/** A group's own flow tries all of its remote groups, so for a group that is curtailed the port's flow does the work. */
function tryShare(groupIds: readonly Uuid[], curtailed: ReadonlyMap<Uuid, readonly Uuid[]>): Action[] {
  const inline = [...curtailed].flatMap(([id, remotes]) => [
    setWide(Reg.group, id),
    resubmit(Int.rules),
    ...(remotes.length > 0 ? [...tryRemotes(remotes), setWide(Reg.remote, 0)] : []),
  ]);
  return [setWide(Reg.remote, 0), ...inline, ...tryGroups(groupIds.filter((id) => !curtailed.has(id)))];
}

/** Ties a port to its groups. Without a group no rule is tried, and only the exceptions pass. */
export function compileFilter(bridge: string, port: PortConfig, judged: readonly Match[] = [{}]): Flow[] {
  const flow = flowsFor(bridge, "apply the port's security groups");
  const { groupIds, curtailed } = port;
  const match = { [Reg.port]: port.ofport };
  const tries = curtailed
    ? DIRECTIONS.map((side) =>
        flow(Int.groups, 10, { ...match, ...rulesOf(side) }, tryShare(groupIds, curtailed[side])),
      )
    : [flow(Int.groups, 10, match, tryGroups(groupIds))];
  const untracked = port.protection === "stateless" ? DIRECTIONS : [];
  return [
    ...tries,
    ...untracked.flatMap((side) =>
      judged.map((kind) => flow(SIDES[side].start, 50, { ...match, ...kind }, judgePacket(side))),
    ),
  ];
}
