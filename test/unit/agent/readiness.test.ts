import { expect } from "chai";
import { markChange, markWithdrawal, stateOf, type Plug } from "../../../src/agent/readiness.js";
import type { LocalNetwork, Wiring } from "../../../src/model/host.js";
import { PORT_ID, vifWith } from "../support/plugs.js";

const wiring = { portId: PORT_ID, version: "2" } as Wiring;
const network = { localVlan: 3 } as LocalNetwork;
const proof = { wiring, localVlan: 3, reachable: true };
const marked = (ids = {}) =>
  vifWith({ ids: { "iface-id-ver": "2", "holdfast-installed": "true", "holdfast-installed-ver": "2", ...ids } });

const fresh: Plug = {
  vif: vifWith({ ids: { "iface-id-ver": "2" } }),
  inherited: false,
  rank: 1,
  markHolds: false,
  reportDue: true,
};
const wired: Plug = { ...fresh, wiring, network, confirmed: proof, effective: proof };
const up: Plug = { ...wired, vif: marked(), markHolds: true, reportDue: false };
const unknown = { kind: "unknown", reason: "waiting for the server" } as const;
const refused = { kind: "refused", reason: "it is administratively down" } as const;
const inherited: Plug = { ...fresh, vif: marked(), inherited: true, markHolds: true, obstacle: unknown };

describe("a port's readiness", () => {
  const cases: [string, Plug, state: string, waitingFor: string | undefined, mark?: "give" | "withdraw" | "renew"][] = [
    ["that the server has not described", { ...fresh, obstacle: unknown }, "unwired", "the server"],
    ["whose flows are on their way", { ...fresh, wiring, network }, "wiring", "the switch"],
    ["whose flows the datapath's cache lags behind", { ...wired, effective: undefined }, "wiring", "the switch"],
    ["whose flows are those of an earlier record", { ...wired, wiring: { ...wiring } }, "wiring", "the switch"],
    ["whose flows are for another local VLAN", { ...wired, network: { ...network, localVlan: 4 } }, "wiring", "switch"],
    ["without its flood list", { ...wired, effective: { ...proof, reachable: false } }, "wired", "flood list"],
    ["whose flows are in effect", wired, "wired", "its mark", "give"],
    ["with a mark that it did not earn", { ...wired, vif: marked() }, "wired", "its mark", "renew"],
    [
      "with another version's mark",
      { ...up, vif: marked({ "holdfast-installed-ver": "1" }) },
      "wired",
      "mark",
      "renew",
    ],
    ["that is marked", { ...up, reportDue: true }, "installed", "the server"],
    ["that is marked and reported", up, "up", undefined],
    ["that keeps its last flows", { ...up, obstacle: unknown }, "wiring", "the server"],
    ["whose flows are lost", { ...up, effective: undefined, markHolds: false }, "wiring", "the switch", "withdraw"],
    ["that was marked before a restart", inherited, "unwired", "the server"],
    ["that was marked before a reboot", { ...inherited, markHolds: false }, "unwired", "the server", "withdraw"],
    [
      "that has another version since",
      { ...inherited, vif: marked({ "iface-id-ver": "3" }) },
      "unwired",
      "",
      "withdraw",
    ],
    ["that the server refuses", { ...inherited, obstacle: refused }, "unwired", "administratively", "withdraw"],
  ];
  for (const [what, plug, name, waitingFor, mark] of cases) {
    it(`is ${name} for a port ${what}`, () => {
      const state = stateOf(plug);
      expect(state.name).to.equal(name);
      if (waitingFor !== undefined) expect(state.waitingFor).to.include(waitingFor);
      expect({ gives: !!markChange(plug, 0), withdraws: !!markWithdrawal(plug) }).to.deep.equal({
        gives: mark === "give" || mark === "renew",
        withdraws: mark === "withdraw" || mark === "renew",
      });
    });
  }

  it("writes the mark only if the row is still that incarnation", () => {
    const externalIds = { "holdfast-installed": "true", "holdfast-installed-ts": "99", "holdfast-installed-ver": "2" };
    expect(markChange(wired, 99)).to.deep.include({
      edit: { externalIds },
      guard: { interface: "interface", ofport: 7, externalIds: { "iface-id": PORT_ID, "iface-id-ver": "2" } },
    });
  });
});
