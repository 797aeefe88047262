import { expect } from "chai";
import type { Settings } from "../../../src/config/settings.js";
import { bridgeSteps, missingPatchChanges, patchChanges } from "../../../src/pipeline/bridge-rows.js";
import { SimulatedSwitch } from "../simulation/switch.js";
import { settingsWith } from "../support/settings.js";

const snooping = (more = "") => settingsWith(`[ovs]\nigmp_snooping_enable = true\n${more}`);

/** Claims the bridges, and returns where multicast is flooded. */
function floodingUnder(settings: Settings, sw: SimulatedSwitch) {
  for (const step of Object.values(bridgeSteps(settings, sw.view))) sw.transact(step);
  sw.transact(missingPatchChanges(settings, sw.view));
  sw.transact(patchChanges(settings, sw.view, () => true));
  const { otherConfig, ports } = sw.view.bridges.get("br-int")!;
  return {
    uplink: ports.get("patch-tun")!.otherConfig["mcast-snooping-flood"] === "true",
    unregistered: otherConfig["mcast-snooping-disable-flood-unregistered"] === "false",
  };
}

describe("IGMP snooping", () => {
  it("floods on a new host, as Neutron 21 does", () => {
    expect(floodingUnder(snooping(), new SimulatedSwitch())).to.deep.equal({ uplink: true, unregistered: true });
  });

  it("goes on as the switch has it, until it is told otherwise", () => {
    const sw = new SimulatedSwitch();
    for (const flood of [true, false]) {
      const expected = { uplink: flood, unregistered: flood };
      const told = snooping(`igmp_flood = ${flood}\nigmp_flood_unregistered = ${flood}`);
      expect([floodingUnder(told, sw), floodingUnder(snooping(), sw)]).to.deep.equal([expected, expected]);
    }
  });
});
