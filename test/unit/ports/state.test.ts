import { expect } from "chai";
import fc from "fast-check";
import { shownStateOf } from "../../../src/diagnostics/ports.js";
import type { PortConfig, VlanMapping } from "../../../src/model/host.js";
import { upRecord } from "../../../src/ports/report-record.js";
import { markChange, markWithdrawal } from "../../../src/ports/rows.js";
import { initialState, transition, type PortEvent, type PortState } from "../../../src/ports/state.js";
import { PORT_ID, portWith, vifWith } from "../support/plugs.js";
import { settingsWith } from "../support/settings.js";

const settings = settingsWith();
const port = portWith({ status: "ACTIVE", segment: { type: "local" } });
const answer = { kind: "found", value: port } as const;
const config = { portId: PORT_ID, version: "2", ofport: 7, role: "bound", segment: { type: "local" } } as PortConfig;
const installed = { config, localVlan: 3, reachable: true };
const unreachable = { ...installed, reachable: false };
const markedRow = (ids = {}) =>
  vifWith({ ids: { "iface-id-ver": "2", "holdfast-installed": "true", "holdfast-installed-ver": "2", ...ids } });

const EVENTS = {
  decided: { kind: "decided", answer, config },
  changed: { kind: "decided", answer, config: { ...config, deviceOwner: "compute:other" } },
  unknown: { kind: "decided", blocker: { kind: "unknown", reason: "waiting for the server" } },
  awaited: { kind: "decided", answer, config, blocker: { kind: "unknown", reason: "waiting for the server" } },
  refused: { kind: "decided", answer, blocker: { kind: "refused", reason: "it is administratively down" } },
  mapped: { kind: "mapped", mapping: { localVlan: 3 } as VlanMapping },
  moved: { kind: "mapped", mapping: { localVlan: 4 } as VlanMapping },
  quarantined: { kind: "flows-checked", blocker: { kind: "quarantined", reason: "the switch refused a flow" } },
  accepted: { kind: "flows-checked", blocker: undefined },
  committed: { kind: "committed", installed },
  revalidated: { kind: "revalidated", installed },
  committedAlone: { kind: "committed", installed: unreachable },
  revalidatedAlone: { kind: "revalidated", installed: unreachable },
  marked: { kind: "marked", installed, written: true },
  markSeen: { kind: "row-changed", vif: markedRow() },
  otherMarkSeen: { kind: "row-changed", vif: markedRow({ "holdfast-installed-ver": "1" }) },
  otherVersion: { kind: "row-changed", vif: markedRow({ "iface-id-ver": "3" }) },
  reported: { kind: "reported-up", report: { record: upRecord(markedRow(), config, settings) } },
  lost: { kind: "flows-lost" },
  restarted: { kind: "adopted", pipeline: "holdfast" },
  rebooted: { kind: "adopted", pipeline: "none" },
} satisfies Record<string, PortEvent>;
type Name = keyof typeof EVENTS;

/** A port that has just been plugged, unless the first event says that it was found at a start. */
function after(names: readonly Name[]): PortState {
  const adopted = names[0] === "restarted" || names[0] === "rebooted";
  const vif = adopted ? markedRow() : vifWith({ ids: { "iface-id-ver": "2" } });
  const first = initialState({ vif, adopted, rank: 1 }, undefined, settings);
  return names.reduce((state, name) => transition(state, EVENTS[name], settings), first);
}

const WIRED: Name[] = ["decided", "mapped", "committed", "revalidated"];
const UP: Name[] = [...WIRED, "marked", "markSeen", "reported"];

describe("a port's state", () => {
  type Case = [string, Name[], state: string, waitingFor?: string, mark?: "give" | "withdraw" | "renew"];
  const cases: Case[] = [
    ["that the server has not described", ["unknown"], "unwired", "the server"],
    ["whose flows are on their way", ["decided", "mapped"], "wiring", "the switch"],
    ["whose flows the datapath's cache lags behind", ["decided", "mapped", "committed"], "wiring", "the switch"],
    ["whose flows are those of an earlier record", [...WIRED, "changed"], "wiring", "the switch"],
    ["whose flows are for another local VLAN", [...WIRED, "moved"], "wiring", "the switch"],
    ["without its flood list", ["decided", "mapped", "committedAlone", "revalidatedAlone"], "wired", "flood list"],
    ["whose flows are in effect", WIRED, "wired", "holdfast-installed", "give"],
    ["with a mark that it did not earn", [...WIRED, "markSeen"], "wired", "holdfast-installed", "renew"],
    ["with another version's mark", [...UP, "otherMarkSeen"], "wired", "holdfast-installed", "renew"],
    ["that is marked", [...WIRED, "marked", "markSeen"], "installed", "the server"],
    ["that is marked and reported", UP, "up"],
    ["that keeps its last flows", [...UP, "awaited"], "wiring", "the server"],
    ["whose flows are lost", [...UP, "lost"], "wiring", "the switch", "withdraw"],
    ["that lost its flows as it was marked", [...WIRED, "lost", "marked", "markSeen"], "wiring", "switch", "withdraw"],
    [
      "that lost its flows before the datapath answered",
      ["decided", "mapped", "committed", "lost", "revalidated"],
      "wiring",
      "switch",
    ],
    ["that was marked before a restart", ["restarted", "unknown"], "unwired", "the server"],
    ["that was marked before a reboot", ["rebooted", "unknown"], "unwired", "the server", "withdraw"],
    ["that has another version since", ["restarted", "unknown", "otherVersion"], "unwired", "server", "withdraw"],
    ["that the server refuses", ["restarted", "refused"], "unwired", "administratively", "withdraw"],
  ];
  for (const [what, events, name, waitingFor, mark] of cases) {
    it(`is ${name} for a port ${what}`, () => {
      const state = after(events);
      expect(shownStateOf(state).name).to.equal(name);
      if (waitingFor !== undefined) expect(shownStateOf(state).waitingFor).to.include(waitingFor);
      expect({ gives: !!markChange(state, 0), withdraws: !!markWithdrawal(state) }).to.deep.equal({
        gives: mark === "give" || mark === "renew",
        withdraws: mark === "withdraw" || mark === "renew",
      });
    });
  }

  it("leads to a mark that is written only if the row is still that generation", () => {
    const externalIds = { "holdfast-installed": "true", "holdfast-installed-ts": "99", "holdfast-installed-ver": "2" };
    expect(markChange(after(WIRED), 99)).to.deep.include({
      edit: { externalIds },
      guard: { interface: "interface", ofport: 7, externalIds: { "iface-id": PORT_ID, "iface-id-ver": "2" } },
    });
  });

  it("is effective only after a commit and then a revalidation, with no loss or refusal since", () => {
    let effective = 0;
    const events = fc.array(fc.constantFrom(...(Object.keys(EVENTS) as Name[]), ...WIRED, ...WIRED), { size: "large" });
    const property = fc.property(events, (names) => {
      if (!["effective", "installed"].includes(after(names).stage)) return;
      effective++;
      const since = names.slice(names.findLastIndex((name) => name === "lost" || name === "refused") + 1);
      expect(since.join()).to.match(/committed.*revalidated/);
    });
    fc.assert(property, { seed: 1, numRuns: 2000 });
    expect(effective).to.be.above(50);
  });

  it("is the same object after an event that changes nothing, and an event never changes the state before it", () => {
    const state = Object.freeze(after(UP));
    const changing = Object.entries(EVENTS).filter(([, event]) => transition(state, event, settings) !== state);
    expect(changing.map(([name]) => name))
      .to.include("lost")
      .and.not.include.members(["decided"])
      .and.not.include("committed");
  });
});
