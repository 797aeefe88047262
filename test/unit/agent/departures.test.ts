import { expect } from "chai";
import { Departures } from "../../../src/agent/departures.js";
import type { Plug } from "../../../src/agent/readiness.js";
import { Rests } from "../../../src/agent/rests.js";
import type { World } from "../../../src/agent/world.js";
import type { Uuid } from "../../../src/model/values.js";
import type { DeviceUpdate } from "../../../src/neutron/api.js";
import { uuid } from "../support/objects.js";
import { PORT_ID, portWith, vifWith } from "../support/plugs.js";
import { recordingLog, settingsWith } from "../support/settings.js";

const settings = settingsWith();
const OTHER = uuid(2);
const active = (id: Uuid) => ({ kind: "found" as const, value: portWith({ id, status: "ACTIVE" }) });
const plugWith = (fields: Partial<Plug>) => ({ vif: vifWith(), answer: active(PORT_ID), ...fields }) as Plug;

function rig(duringReport = () => {}) {
  const told: Uuid[] = [];
  const api = {
    pullPorts: async (ids: Iterable<Uuid>) => new Map([...ids].map((id) => [id, active(id)])),
    updateDevices: async ({ down }: DeviceUpdate) => {
      told.push(...down);
      duringReport();
      return { failed: [] };
    },
  };
  const world = { settings, log: recordingLog(), ovsdb: {}, link: { api } };
  return { told, departures: new Departures(world as unknown as World) };
}

const rests = new Rests("report", recordingLog(), () => {});

describe("departures", () => {
  it("include a port that came back, and left again while others were being reported", async () => {
    let plugs = [plugWith({})];
    const { told, departures } = rig(() => {
      plugs = [];
      departures.see(new Set());
    });
    for (const ids of [[PORT_ID, OTHER], [], [PORT_ID]]) departures.see(new Set(ids));
    while (await departures.report(() => plugs, rests));
    expect(told).to.deep.equal([OTHER, PORT_ID]);
  });

  for (const kind of ["refused", "set-aside", "unknown"] as const) {
    it(`${kind === "unknown" ? "leave out" : "include, once,"} an ACTIVE port that is ${kind} and unwired`, async () => {
      const { told, departures } = rig();
      const plugs = [plugWith({ obstacle: { kind, reason: "" } })];
      while (await departures.report(() => plugs, rests));
      expect(told).to.deep.equal(kind === "unknown" ? [] : [PORT_ID]);
    });
  }
});
