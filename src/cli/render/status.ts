import type { Connection, PortStatus, Status, UnpluggedPort } from "../../control/shapes.js";
import { columns, count, duration } from "../terminal.js";

const STATES = ["up", "installed", "wired", "wiring", "unwired"] as const;
const MOST_QUARANTINED = 5;
const MOST_TROUBLES = 5;
/** A column is as wide as its widest cell. */
const MOST_GROUPS = 10;

export function describePhase({ phase, reason }: Pick<Status, "phase" | "reason">): string {
  return phase === "in-sync" ? "in sync" : `${phase.replaceAll("-", " ")}: ${reason ?? ""}`;
}

function describeConnection({ connected, reason }: Connection, good: string): string {
  return connected ? good : `DOWN: ${reason ?? ""}`;
}

export function describePorts({ ports }: Pick<Status, "ports">): string {
  return STATES.flatMap((state) => (ports[state] > 0 ? `${ports[state]} ${state}` : [])).join(", ") || "none";
}

function section(lines: readonly string[]): string[] {
  return lines.length > 0 ? ["", ...lines] : [];
}

function more(hidden: number, command: string): string[] {
  return hidden > 0 ? [`and ${hidden} more: see "holdfast ${command}"`] : [];
}

/** br-int is the first of the bridges. */
function describeHold({ bridges: [integration] }: Status): string {
  return integration?.connected
    ? "The switch keeps the flows that it has. The agent carries on by itself."
    : "An ovs-vswitchd that is not running has no flows. The agent installs them once it can.";
}

export function renderStatus(status: Status, now = Date.now()): string[] {
  const { broker, server, ports, waiting, setAside, lastSync } = status;
  // An agent of an earlier release sends none.
  const { problems = [], troubles = [], changedFiles = [], savedState } = status as Partial<Status>;
  const since = (time: string): string => duration(now - Date.parse(time));
  const facts = [
    ["Phase", describePhase(status)],
    ...(status.phase === "holding" ? [["", describeHold(status)]] : []),
    ...problems.flatMap(({ reason }) => (reason === status.reason ? [] : [["", reason]])),
    ...(savedState
      ? [
          [
            "Saved state",
            `IN USE since ${savedState.since} (${since(savedState.since)}). It is from ${savedState.from}`,
          ],
        ]
      : []),
    ...(status.live ? [] : [["Loop", "STUCK"]]),
    ["Broker", describeConnection(broker, `connected to ${broker.address ?? ""}`)],
    ["Server", describeConnection(server, "answers")],
    [
      "Switch",
      describeConnection(
        status.switch,
        status.switch.version === null ? "answers" : `answers, Open vSwitch ${status.switch.version}`,
      ),
    ],
    ...troubles.slice(0, MOST_TROUBLES).map(({ reason }, i) => [i === 0 ? "TROUBLE" : "", reason]),
    ...more(troubles.length - MOST_TROUBLES, "status --json").map((line) => ["", line]),
    ["Ports", describePorts(status)],
    ["Last sync", lastSync === null ? "none in this run" : `${since(lastSync)} ago`],
    ...changedFiles.map((path) => ["Changed", `${path}: "holdfast restart" applies it`]),
    ...(status.repairs > 0 ? [["Repairs", `${count(status.repairs, "change")} by others undone: see the log`]] : []),
  ];
  const bridges = status.bridges.map(({ name, connected, cookie, flows, staleFlows, foreignFlows }) => [
    name,
    cookie ?? "-",
    ...[flows, staleFlows, foreignFlows].map(String),
    connected ? "" : "does not answer",
  ]);
  const notUp = waiting.map((port) => [port.id, port.state, port.reason ?? ""]);
  const aside = setAside.slice(0, MOST_QUARANTINED).map(({ owner, reason }) => [owner, reason]);
  return [
    `holdfast ${status.version} on ${status.host}, pid ${status.pid}, running for ${since(status.startedAt)}`,
    ...section(columns(facts)),
    ...section(columns([["BRIDGE", "COOKIE", "FLOWS", "STALE", "FOREIGN", ""], ...bridges])),
    ...section(notUp.length > 0 ? columns([["PORT", "STATE", "WHY"], ...notUp]) : []),
    ...more(ports.total - ports.up - waiting.length, "ports"),
    ...section(aside.length > 0 ? columns([["QUARANTINED", "WHY"], ...aside]) : []),
    ...more(setAside.length - aside.length, "status --json"),
  ];
}

function describeSegment({ segment }: PortStatus): string | undefined {
  if (!segment) return undefined;
  const { type, segmentationId, physnet } = segment;
  return `${type}${segmentationId === null ? "" : ` ${segmentationId}`}${physnet === null ? "" : ` on ${physnet}`}`;
}

/** After an upgrade the command may ask an agent that is too old to say. */
function leftOutOf({ leftOut = [] }: Partial<PortStatus>): PortStatus["leftOut"] {
  return leftOut;
}

export function renderPorts(ports: readonly PortStatus[]): string[] {
  if (ports.length === 0) return ["No Neutron port is plugged on this host."];
  const short = (id: string): string => id.slice(0, 8);
  const rows = ports.map((port) => [
    port.id,
    port.addresses[0] ?? "-",
    [short(port.networkId ?? "-"), describeSegment(port)].join(" ").trim(),
    String(port.localVlan ?? "-"),
    port.groups
      .slice(0, MOST_GROUPS)
      .map(short)
      .concat(port.groups.length > MOST_GROUPS ? "..." : [])
      .join() || "-",
    port.reason === null ? port.state : `${port.state}: ${port.reason}`,
  ]);
  const leftOut = ports.flatMap((port) => leftOutOf(port).map(({ what, reason }) => [port.id, what, reason]));
  return [
    ...columns([["PORT", "ADDRESS", "NETWORK", "LOCAL VLAN", "GROUPS", "STATE"], ...rows]),
    ...section(leftOut.length > 0 ? columns([["PORT", "LEFT OUT", "WHY"], ...leftOut]) : []),
  ];
}

export function renderUnplugged(ports: readonly UnpluggedPort[]): string[] {
  if (ports.length === 0) return ["Every port that is bound to this host is plugged."];
  const rows = ports.map(({ id, addresses, networkId, deviceOwner, status, vifType, name }) => [
    ...[id, addresses[0] ?? "-", networkId.slice(0, 8), deviceOwner || "-"],
    ...[vifType === "binding_failed" ? `${status}: binding failed` : status, name ?? ""],
  ]);
  return columns([["PORT", "ADDRESS", "NETWORK", "OWNER", "STATUS", "NAME"], ...rows]);
}

const PROTECTIONS = {
  stateful: "security groups",
  stateless: "stateless security groups",
  "anti-spoofing": "source addresses only",
  none: "none",
};

export function renderPort(port: PortStatus): string[] {
  const segment = describeSegment(port);
  const facts: [string, string | number | null][] = [
    ["Port", port.id],
    ["State", port.reason === null ? port.state : `${port.state}: ${port.reason}`],
    ["Interface", `${port.interface}, ofport ${port.ofport ?? "none"}`],
    ["Linux bridge", port.linuxBridge],
    ["Version", port.ifaceIdVer],
    ["Name", port.name],
    ["Owner", port.deviceOwner],
    ["Device", port.deviceId],
    ["Network", port.networkId && `${port.networkId}${segment ? ` (${segment})` : ""}`],
    ["Local VLAN", port.localVlan],
    ["Conntrack zone", port.conntrackZone],
    ["MAC", port.mac],
    ["Addresses", port.addresses.join(", ")],
    ["Pairs", port.addressPairs.map(({ mac, cidr }) => `${cidr} at ${mac}`).join(", ")],
    ["Filter", port.protection && PROTECTIONS[port.protection]],
    ["Groups", port.groups.join(", ")],
    ...leftOutOf(port).map(({ what, reason }): [string, string] => ["Left out", `${what}: ${reason}`]),
  ];
  return columns(facts.flatMap(([name, value]) => (value ? [[name, String(value)]] : [])));
}
