import { writeFileSync } from "node:fs";
import { expect } from "chai";
import { describeConnecting } from "../kernel/connecting.js";
import { describeDrops } from "../kernel/drops.js";
import { describeFeatures } from "../kernel/features.js";
import { describeFiltering } from "../kernel/filtering.js";
import { describeHybrid } from "../kernel/hybrid.js";
import { describeOffload } from "../kernel/offload.js";
import { describeQos } from "../kernel/qos.js";
import { describeRestarts } from "../kernel/restarts.js";
import { Stage } from "../kernel/stage.js";
import { describeSwitchRestarts } from "../kernel/switch-restarts.js";
import * as lab from "../lab/index.js";

describe("on the kernel datapath", () => {
  const stage = new Stage();
  lab.useCloud();
  before("boot the virtual machine", () => stage.start());

  describeConnecting(stage);
  describeFiltering(stage);
  describeDrops(stage);
  describeQos(stage);
  describeRestarts(stage);
  describeSwitchRestarts(stage);

  describe("in the end", () => {
    // A flow that the kernel refuses is not cached. Its packets may still get through, one upcall at a time.
    it("the kernel has refused no flow and no packet", async () => {
      const { vm } = stage.here;
      const log = await vm.sh("cat /var/log/openvswitch/ovs-vswitchd.log");
      writeFileSync(`${lab.LOGS}/vm-vswitchd.log`, log);
      expect(log).to.include("system@ovs-system");
      expect(log.match(/.*\|dpif.*(Invalid argument|Message too long).*/g)).to.equal(null);
      expect(vm.qemu.log().match(/.*(openvswitch|nf_conntrack): .*/g)).to.equal(null);
    });
  });
});

describeFeatures();
describeHybrid();
describeOffload();
