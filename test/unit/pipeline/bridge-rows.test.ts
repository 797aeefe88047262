import { expect } from "chai";
import type { Settings } from "../../../src/config/settings.js";
import { bridgeChanges, missingPatchChanges, patchChanges } from "../../../src/pipeline/bridge-rows.js";
import { SimulatedSwitch } from "../simulation/switch.js";
import { settingsWith } from "../support/settings.js";

const snooping = (more = "") => settingsWith(`[ovs]\nigmp_snooping_enable = true\n${more}`);

/** Claims the bridges, and returns where multicast is flooded. */
function floodingUnder(settings: Settings, sw: SimulatedSwitch) {
  sw.transact(bridgeChanges(settings, sw.view));
  sw.transact(missingPatchChanges(settings, sw.view));
  sw.transact(patchChanges(settings, sw.view, () => true));
  const { otherConfig, ports } = sw.view.bridges.get("br-int")!;
  return {
    uplink: ports.get("patch-tun")!.otherConfig["mcast-snooping-flood"] === "true",
    unregistered: otherConfig["mcast-snooping-disable-flood-unregistered"] === "false",
  };
}

describe("IGMP snooping", () => {
  it("floods nothing on a new host", () => {
    expect(floodingUnder(snooping(), new SimulatedSwitch())).to.deep.equal({ uplink: false, unregistered: false });
  });

  it("goes on flooding on a host that did, as Neutron 21's do, until it is told not to", () => {
    const sw = new SimulatedSwitch();
    const told = (flood: boolean) => snooping(`igmp_flood = ${flood}\nigmp_flood_unregistered = ${flood}`);
    floodingUnder(told(true), sw);
    expect(floodingUnder(snooping(), sw)).to.deep.equal({ uplink: true, unregistered: true });
    expect(floodingUnder(told(false), sw)).to.deep.equal({ uplink: false, unregistered: false });
  });
});
