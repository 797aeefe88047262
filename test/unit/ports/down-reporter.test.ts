import { expect } from "chai";
import type { Uuid } from "../../../src/model/values.js";
import type { DeviceUpdate, NeutronApi } from "../../../src/neutron/api.js";
import { DownReporter } from "../../../src/ports/down-reporter.js";
import type { PortTable } from "../../../src/ports/port-table.js";
import type { PortState } from "../../../src/ports/state.js";
import { RetrySchedule } from "../../../src/tasks/retry-schedule.js";
import { uuid } from "../support/objects.js";
import { PORT_ID, portWith, vifWith } from "../support/plugs.js";
import { recordingLog, settingsWith } from "../support/settings.js";

const OTHER = uuid(2);
const active = (id: Uuid) => ({ kind: "found" as const, value: portWith({ id, status: "ACTIVE" }) });

function rig(fields: Partial<PortState>, duringReport = () => {}) {
  const told: Uuid[] = [];
  const api = {
    pullPorts: async (ids: Iterable<Uuid>) => new Map([...ids].map((id) => [id, active(id)])),
    updateDevices: async ({ down }: DeviceUpdate) => {
      told.push(...down);
      duringReport();
      return { failed: [] };
    },
  };
  const state = { vif: vifWith(), answer: active(PORT_ID), ...fields };
  const ports = { all: [{ state }], states: [state] };
  const reporter = new DownReporter({
    settings: settingsWith(),
    log: recordingLog(),
    ports: ports as unknown as PortTable,
    view: () => undefined,
  });
  const retries = new RetrySchedule("report", recordingLog(), () => {});
  const report = () => (reporter.queueUnwired(), reporter.queue.report(api as unknown as NeutronApi, retries));
  return { told, ports, reporter, report };
}

describe("the down reports", () => {
  it("include a port that came back, and left again while others were being reported", async () => {
    const { told, ports, reporter, report } = rig({}, () => {
      Object.assign(ports, { all: [], states: [] });
      reporter.follow(new Set());
    });
    for (const ids of [[PORT_ID, OTHER], [], [PORT_ID]]) reporter.follow(new Set(ids));
    while (await report());
    expect(told).to.deep.equal([OTHER, PORT_ID]);
  });

  for (const kind of ["refused", "quarantined", "unknown"] as const) {
    it(`${kind === "unknown" ? "leave out" : "include, once,"} an ACTIVE port that is ${kind} and unwired`, async () => {
      const { told, report } = rig({ blocker: { kind, reason: "" } });
      while (await report());
      expect(told).to.deep.equal(kind === "unknown" ? [] : [PORT_ID]);
    });
  }
});
