import { expect } from "chai";
import type { Host } from "../../../src/model/host.js";
import { bridgeSteps } from "../../../src/pipeline/bridge-rows.js";
import { tunnelPortChanges } from "../../../src/features/tunnels/rows.js";
import { SimulatedSwitch } from "../simulation/switch.js";
import { FakeServer } from "../support/fake-server.js";
import { uuid } from "../support/objects.js";
import { HOST, settingsWith } from "../support/settings.js";

describe("hardware offload", () => {
  it("keeps the packet mark off tunnels, however the switch's setting is spelled", () => {
    const [settings, sw] = [settingsWith(), new SimulatedSwitch()];
    sw.transact(bridgeSteps(settings, sw.view).claim);
    const isMarked = (setting: string) => {
      const view = { ...sw.view, otherConfig: { "hw-offload": setting } };
      const peers = new Map([["vxlan", new Set(["198.51.100.2"])]]);
      const changes = tunnelPortChanges({ settings, view } as unknown as Host, settings.tunnels!, { peers } as never);
      return JSON.stringify(changes).includes('mark":"0"');
    };
    expect(["true", "True", "TRUE", "false"].filter(isMarked)).to.deep.equal(["false"]);
  });

  it("has its ports found among those that may have left the host", async () => {
    const server = new FakeServer();
    const ids: Record<string, string> = { normal: uuid(1), direct: uuid(2), vdpa: uuid(3) };
    server.methods.get_ports_by_vnic_type_and_host = ({ vnic_type }) => [
      { id: ids[vnic_type as string], status: "ACTIVE" },
    ];
    expect(await server.api(HOST).portsOnHost()).to.deep.equal(Object.values(ids));
  });
});
