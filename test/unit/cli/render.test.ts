import { PassThrough } from "node:stream";
import { expect } from "chai";
import { renderFlows, renderTrace } from "../../../src/cli/render/flows.js";
import { renderPlan } from "../../../src/cli/render/plan.js";
import { renderStatus } from "../../../src/cli/render/status.js";
import { columns, print } from "../../../src/cli/terminal.js";
import type { FlowLine, Status, Trace } from "../../../src/control/shapes.js";
import { IN_SYNC } from "../support/status.js";

const NOW = Date.parse("2030-01-01T03:00:00Z");

describe("output for people", () => {
  it("puts a status on one screen", () => {
    expect(renderStatus(IN_SYNC, NOW)).to.deep.equal([
      "holdfast 1.2.3 on compute1, pid 42, running for 3 h",
      "",
      "Phase      in sync",
      "Broker     connected to 192.0.2.1:5672",
      "Server     answers",
      "Switch     answers, Open vSwitch 3.1.0",
      "Ports      3 up",
      "Last sync  5 min ago",
      "",
      "BRIDGE  COOKIE  FLOWS  STALE  FOREIGN",
      "br-int  0xabc   90     0      2",
    ]);
  });

  it("says why an agent holds, and how many waiting ports it leaves out", () => {
    const holding: Status = {
      ...IN_SYNC,
      phase: "holding",
      reason: "neutron-server does not answer",
      server: { connected: false, reason: "no answer yet" },
      ports: { ...IN_SYNC.ports, total: 403, unwired: 400 },
      waiting: [{ id: "p1", interface: "tap1", state: "unwired", reason: "it is not bound" }],
    };
    expect(renderStatus(holding, NOW)).to.include.members([
      "Phase      holding: neutron-server does not answer",
      "Server     DOWN: no answer yet",
      "Ports      3 up, 400 unwired",
      "p1    unwired  it is not bound",
      'and 399 more: see "holdfast ports"',
    ]);
  });

  it("escapes outside text, and keeps the columns straight", () => {
    const stream = new PassThrough();
    print(
      [
        "a\x1b[2J\nb",
        ...columns([
          ["\r", "x"],
          ["y", "z"],
        ]),
      ],
      stream,
    );
    expect(String(stream.read())).to.equal("a\\u001b[2J\\nb\n\\u000d  x\ny       z\n");
  });

  it("heads flows with their table, and says once whose a run of them is", () => {
    const own: FlowLine = {
      bridge: "br-int",
      table: 110,
      tableName: "source",
      priority: 90,
      match: "arp",
      actions: "drop",
      kind: "own",
      owner: "port/a/1",
      purpose: "check",
    };
    const foreign: FlowLine = {
      ...own,
      table: 7,
      tableName: null,
      match: "",
      kind: "foreign",
      owner: null,
      purpose: null,
    };
    expect(
      renderFlows([foreign, own, { ...own, match: "ip" }, { ...own, match: "rarp", kind: "missing" }]),
    ).to.deep.equal([
      "br-int, table 7",
      "  # FOREIGN: not holdfast's",
      "     90  any  ->  drop",
      "",
      "br-int, table 110 source",
      "  # port/a/1: check",
      "     90  arp  ->  drop",
      "     90  ip  ->  drop",
      "  # MISSING from the switch: port/a/1: check",
      "     90  rarp  ->  drop",
    ]);
  });

  it("offers the narrowest rule for a packet that no rule allows", () => {
    const end = (address: string) => ({ mac: "fa:16:3e:00:00:01", address, port: null });
    const trace: Trace = {
      portId: "a",
      direction: "egress",
      packet: { protocol: "icmpv6/128", source: end("fd00::1"), destination: end("fd00::2") },
      verdict: "dropped",
      reason: "no rule",
      filters: [{ portId: "a", direction: "egress", groups: ["g"], allowedBy: null, tried: [] }],
      via: [],
      qos: [],
      outputs: [],
      steps: [],
      command: [],
      onwardCommand: null,
    };
    expect(renderTrace(trace)).to.include(
      "To allow  openstack security group rule create --egress --ethertype IPv6 --protocol ipv6-icmp --icmp-type 128 --remote-ip fd00::2/128 g",
    );
  });

  it("makes a port that a start would cut off stand out of a plan", () => {
    const port = {
      id: "a",
      interface: "tap",
      action: "keep",
      localVlan: { before: 1, after: 1 },
      reason: null,
    } as const;
    const ports = [port, { ...port, id: "b", action: "unwire", reason: "it is administratively down" } as const];
    expect(renderPlan({ found: "other", hold: null, bridges: [], ports, rows: [], notes: [] })).to.include.members([
      "Ports that keep their local VLAN: 1 of 2.",
      "  b  IS CUT OFF: it is administratively down",
    ]);
  });
});
