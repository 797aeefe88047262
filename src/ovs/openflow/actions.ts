import type { Family, Ip, Mac, Uuid } from "../../model/values.js";
import { OFPORT_LOCAL } from "../../model/vif.js";
import type { Match, Register, Table, WideRegister } from "./flow.js";
import { cookieText, integerText, matchText, Protocol, scalarText, VLAN_PRESENT, wideText } from "./flow.js";

declare const built: unique symbol;
/** The text of an action, which only this file makes. */
export type Action = string & { readonly [built]: true };

const action = (text: string): Action => text as Action;

/**
 * Learned flows outlive the run that taught the switch to learn them, so their cookies never change: "holdle" and the
 * account of a `Quota`. An earlier release's "holdlern" fits too.
 */
const LEARNED_PREFIX = 0x686f6c646c650000n;
const LEARNED_MASK = 0xffffffffffff0000n;
const LEARNED_SECONDS = 300;
const LOCATION_PRIORITY = 10;

/** Selects every learned flow in a dump or a deletion. */
export const ANY_LEARNED = `cookie=${cookieText(LEARNED_PREFIX)}/${cookieText(LEARNED_MASK)}`;

export function isLearned(cookie: bigint): boolean {
  return (cookie & LEARNED_MASK) === LEARNED_PREFIX;
}

export const NORMAL = action("NORMAL");
export const BACK_TO_SENDER = action("IN_PORT");
export const POP_VLAN = action("pop_vlan");
export const PUSH_VLAN = action("push_vlan:0x8100");
export const CT_CLEAR = action("ct_clear");
/** Unlike pop_vlan, this needs no tag to be there. */
export const UNTAG = action("load:0->NXM_OF_VLAN_TCI[]");

/** Tags a frame, or replaces its tag. */
export function tag(vlan: number): Action {
  return action(`load:${integerText(VLAN_PRESENT | vlan)}->NXM_OF_VLAN_TCI[]`);
}

/** Changes the id in a tag that is there, and keeps its priority. */
export function setVlan(vlan: number): Action {
  return action(`set_field:${integerText(VLAN_PRESENT | vlan)}->vlan_vid`);
}

/** Runs a table, then goes on with the next action. A miss there does nothing. */
export function resubmit(table: Table): Action {
  return action(`resubmit(,${table.id})`);
}

export function output(ofport: number): Action {
  return action(ofport === OFPORT_LOCAL ? "LOCAL" : `output:${integerText(ofport)}`);
}

export function setQueue(queue: number): Action {
  return action(`set_queue:${integerText(queue)}`);
}

/** At most one in a flow, and first. */
export function meter(id: number): Action {
  return action(`meter:${integerText(id)}`);
}

/** "hf". A plain controller action has the id 0, so neither agent hears the other's packets. */
export const CONTROLLER_ID = 0x6866;

/** Unlike `meter`, this is accepted if the meter is missing, and then nothing limits it. */
export function controller(userdata: Uint8Array, meterId: number): Action {
  const hex = Array.from(userdata, (byte) => byte.toString(16).padStart(2, "0")).join(".");
  return action(`controller(id=${CONTROLLER_ID},userdata=${hex},meter_id=${integerText(meterId)})`);
}

function lowHalf(register: Register): string {
  return `NXM_NX_${register.toUpperCase()}[0..15]`;
}

export function loadInPort(register: Register): Action {
  return action(`move:NXM_OF_IN_PORT[]->${lowHalf(register)}`);
}

export function outputTo(register: Register): Action {
  return action(`output:${lowHalf(register)}`);
}

type NumberField = Register | "tun_id" | "arp_op" | "ip_dscp" | "pkt_mark" | "tcp_src" | "tcp_dst";

export function set(field: NumberField, value: number): Action;
export function set(field: "eth_src" | "eth_dst" | "arp_sha" | "arp_tha", value: Mac): Action;
export function set(field: "arp_spa" | "ip_src" | "ip_dst", value: Ip): Action;
export function set(field: string, value: number | Mac | Ip): Action {
  return action(`set_field:${scalarText(value)}->${field}`);
}

export function setWide(register: WideRegister, value: Uuid | 0): Action {
  return action(`set_field:${wideText(value)}->${register}`);
}

/** Addresses an ARP request to whoever sent it. */
export const TURN_ARP_AROUND = action(
  "move:NXM_NX_ARP_SHA[]->NXM_NX_ARP_THA[],move:NXM_OF_ARP_SPA[]->NXM_OF_ARP_TPA[],move:NXM_OF_ETH_SRC[]->NXM_OF_ETH_DST[]",
);

/** Runs the actions on a copy of the packet. */
export function clone(...actions: readonly Action[]): Action {
  return action(`clone(${actions.join(",")})`);
}

/** A zone's number, a register that holds it, or the zone in which the packet has just been tracked. */
type Zone = number | Register | "ct_zone";

function zoneText(zone: Zone): string {
  return typeof zone === "number" ? integerText(zone) : zone === "ct_zone" ? "NXM_NX_CT_ZONE[]" : lowHalf(zone);
}

export function track(zone: Zone, then: Table): Action {
  return action(`ct(table=${then.id},zone=${zoneText(zone)})`);
}

export function commit(zone: Zone): Action {
  return action(`ct(commit,zone=${zoneText(zone)})`);
}

/** Runs a table that matches the destination MAC on the source MAC instead. */
export function resubmitAsAnswer(table: Table): Action {
  const turn = "push:NXM_OF_ETH_DST[],move:NXM_OF_ETH_SRC[]->NXM_OF_ETH_DST[]";
  return action(`${turn},${resubmit(table)},pop:NXM_OF_ETH_DST[]`);
}

/** A move from conntrack's original tuple would do nothing for a packet that is only `rel`. */
function copyOriginal(field: string, to: string): string {
  return `push:NXM_NX_CT_${field}[],pop:${to}`;
}

/** From conntrack's original tuple: the protocol into bits 8 to 15, and the source port above the destination port. */
export function loadOriginalService(protocol: Register, ports: Register): Action[] {
  return [
    copyOriginal("NW_PROTO", `NXM_NX_${protocol.toUpperCase()}[8..15]`),
    copyOriginal("TP_SRC", `NXM_NX_${ports.toUpperCase()}[16..31]`),
    copyOriginal("TP_DST", lowHalf(ports)),
  ].map(action);
}

/** Runs a table on the addresses of conntrack's original tuple instead of the packet's, swapped for a reply. */
export function resubmitAsOriginal(table: Table, family: Family, reply: boolean): Action {
  const [own, original] = family === 4 ? ["NXM_OF_IP", "NW"] : ["NXM_NX_IPV6", "IPV6"];
  const borrow = (end: string, from: string): string =>
    `push:${own}_${end}[],${copyOriginal(`${original}_${from}`, `${own}_${end}[]`)}`;
  const both = `${borrow("SRC", reply ? "DST" : "SRC")},${borrow("DST", reply ? "SRC" : "DST")}`;
  return action(`${both},${resubmit(table)},pop:${own}_DST[],pop:${own}_SRC[]`);
}

/** What a learned flow counts against. The switch counts the flows of one table and cookie. */
export interface Quota {
  /** The last 16 bits of the cookie. */
  readonly account: number;
  /** At this many, the switch refuses to add a flow, and also to change one. */
  readonly limit?: number;
  /** Its lowest bit is cleared by a refusal. */
  readonly result?: Register;
}

function learnedCookie(account: number): string {
  return cookieText(LEARNED_PREFIX | BigInt(account));
}

function learn(table: Table, priority: number, seconds: number, quota: Quota, specs: readonly string[]): Action {
  const { account, limit, result } = quota;
  const options = [
    `table=${table.id},hard_timeout=${integerText(seconds)},priority=${priority}`,
    `cookie=${learnedCookie(account)}`,
    ...(limit === undefined ? [] : [`limit=${integerText(limit)}`]),
    ...(result === undefined ? [] : [`result_dst=NXM_NX_${result.toUpperCase()}[0]`]),
  ];
  return action(`learn(${[...options, ...specs].join(",")})`);
}

const TO_SENDER = "NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[]";

/** The learned flow matches what this field holds now. */
function sameAs(field: Register | "vlan"): string {
  return field === "vlan" ? "NXM_OF_VLAN_TCI[0..11]" : `NXM_NX_${field.toUpperCase()}[]`;
}

/** Teaches `table` to answer the sender's MAC, in the network that `scope` holds, with what `value` holds now. */
export function learnLocation(table: Table, quota: Quota, scope: Register, value: Register, result: Register): Action {
  const answer = `load:${lowHalf(value)}->${lowHalf(result)}`;
  return learn(table, LOCATION_PRIORITY, LEARNED_SECONDS, quota, [sameAs(scope), TO_SENDER, answer]);
}

/** The flow that `learnLocation` would have made some seconds ago, as `add` takes it. */
export function learnedLocation(
  table: Table,
  account: number,
  match: Match,
  location: number,
  result: Register,
  age: number,
): string {
  const seconds = integerText(Math.max(LEARNED_SECONDS - age, 1));
  const head = `cookie=${learnedCookie(account)},table=${table.id},hard_timeout=${seconds},priority=${LOCATION_PRIORITY}`;
  return `${head},${matchText(match).join(",")},actions=load:${integerText(location)}->${lowHalf(result)}`;
}

/** Teaches `table` to send frames for the sender's MAC back through the tunnel that this one came from. */
export function learnTunnel(table: Table, quota: Quota): Action {
  const back = ["load:0->NXM_OF_VLAN_TCI[]", "load:NXM_NX_TUN_ID[]->NXM_NX_TUN_ID[]", "output:OXM_OF_IN_PORT[]"];
  return learn(table, 1, LEARNED_SECONDS, quota, [sameAs("vlan"), TO_SENDER, ...back]);
}

/** Teaches `table` to load 1 into `result` for the sender's next frames in this VLAN. */
export function learnSource(table: Table, quota: Quota, result: Register): Action {
  return learn(table, 1, LEARNED_SECONDS, quota, [sameAs("vlan"), "NXM_OF_ETH_SRC[]", `load:1->${lowHalf(result)}`]);
}

/** Teaches `table`, below its other flows, to load `value` into `result` for frames with the same `scope` as this. */
export function learnFallback(
  table: Table,
  seconds: number,
  scope: readonly (Register | "vlan")[],
  value: number,
  result: Register,
): Action {
  const answer = `load:${integerText(value)}->${lowHalf(result)}`;
  return learn(table, 0, seconds, { account: 0 }, [...scope.map(sameAs), answer]);
}

/** Teaches `table` a flow without actions, which counts the packets whose registers are like this one's. */
export function learnCounter(table: Table, scope: readonly Register[]): Action {
  return learn(table, 1, LEARNED_SECONDS, { account: 0 }, scope.map(sameAs));
}

/** Sets a bit of the packet's metadata, which lasts until the packet leaves the bridge. */
export function setFlag(flag: number, on = true): Action {
  return action(`set_field:${on ? integerText(flag) : 0}/${integerText(flag)}->metadata`);
}

export function commitNat(zone: Register, destination: Ip, then: Table): Action {
  return action(`ct(commit,table=${then.id},zone=${lowHalf(zone)},nat(dst=${destination}))`);
}

/** Translates a packet of a connection that `commitNat` has recorded. */
export function trackNat(zone: Register, then: Table): Action {
  return action(`ct(table=${then.id},zone=${lowHalf(zone)},nat)`);
}

type Transport = "icmp" | "tcp" | "udp";
const REPLY_IDLE_SECONDS = 30;
const REPLY_PRIORITY = 10;

function portFields(protocol: Transport): string[] {
  return protocol === "icmp" ? [] : ["SRC", "DST"].map((end) => `NXM_OF_${protocol.toUpperCase()}_${end}[]`);
}

/** Teaches `table` to give the answers that `from` sends to this IPv4 packet the packet's destination as their source. */
export function learnReply(table: Table, quota: Quota, scope: Register, protocol: Transport, from: Ip): Action {
  const [source, destination] = portFields(protocol);
  return learn(table, REPLY_PRIORITY, LEARNED_SECONDS, quota, [
    `idle_timeout=${REPLY_IDLE_SECONDS},${sameAs(scope)},eth_type=0x800,nw_proto=${Protocol[protocol]}`,
    `ip_src=${from},NXM_OF_IP_DST[]=NXM_OF_IP_SRC[]`,
    ...(source && destination ? [`${source}=${destination}`, `${destination}=${source}`] : []),
    "load:NXM_OF_IP_DST[]->NXM_OF_IP_SRC[]",
  ]);
}

/**
 * Looks this packet's answer up in `table`, on a copy that goes nowhere. Learning a flow again does not renew its idle
 * time-out, so without this the flow could expire between a question and its answer.
 */
export function renewReply(table: Table, protocol: Transport, from: Ip): Action {
  const [source, destination] = portFields(protocol);
  const ports = source && destination ? `push:${source},move:${destination}->${source},pop:${destination}` : [];
  const turn = ["move:NXM_OF_IP_SRC[]->NXM_OF_IP_DST[]", ports].flat().map(action);
  return clone(...turn, set("ip_src", from), resubmit(table));
}

/** The flow that `learnReply` would have made for a packet to `address`, as `add` takes it. */
export function learnedReply(table: Table, account: number, match: Match, address: Ip): string {
  const timeouts = `idle_timeout=${REPLY_IDLE_SECONDS},hard_timeout=${LEARNED_SECONDS}`;
  const head = `cookie=${learnedCookie(account)},table=${table.id},${timeouts},priority=${REPLY_PRIORITY}`;
  return `${head},${matchText(match).join(",")},actions=${set("ip_src", address)}`;
}

/** Changes nothing, but makes the datapath cache each conversation apart, so that a new one meets a new learned flow. */
export function readPorts(protocol: Transport): Action[] {
  return ["NXM_OF_IP_DST[]", ...portFields(protocol)].map((field) => action(`push:${field},pop:${field}`));
}
