import { Vswitchd } from "../../src/ovs/openflow/vswitchd.js";
import * as lab from "../lab/index.js";
import { KernelHost } from "../lab/kernel-host.js";

export const TYPES = ["vlan", "flat", "vxlan", "gre", "geneve"] as const;
/** What the emulator can carry on five networks at once, with time to spare for ovs-vswitchd. */
export const PACE = { everyMs: 40 };

/** Prints a figure above the title of its test. */
export function note(text: string): void {
  console.log(`        ${text}`);
}

/** holdfast on the kernel datapath, the Python agent on the userspace one, and a pair of guests for each of TYPES. */
export class Stage {
  scene!: lab.Scene;
  here!: KernelHost;

  async start(): Promise<void> {
    const config = { agent: { tunnel_types: "vxlan,gre,geneve", extensions: "qos" } };
    const join = async (options: lab.HostOptions) => (this.here = await KernelHost.join(lab.cloud, options));
    this.scene = await lab.Scene.build(TYPES, { config, proxy: true }, join);
    note((await this.here.vm.sh("echo Linux $(uname -r), $(ovs-vswitchd --version)")).replace("ovs-vswitchd ", ""));
  }

  /** Waits until br-int's flows pass a test, and the kernel's cache has caught up with them. */
  async waitFlows(what: string, holds: (flows: string) => boolean): Promise<void> {
    await this.here.agent.until(what, async () => holds((await this.here.flows("br-int")).join("\n")));
    await new Vswitchd(this.here.runDir).revalidated();
  }
}
