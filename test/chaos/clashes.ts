// Somebody's port on another bridge has a name that the agent needs. A fourth host gives the need for a new tunnel.
import { tunnelName } from "../../src/features/tunnels/rows.js";
import type { Ip } from "../../src/model/values.js";
import * as lab from "../lab/index.js";
import { type Fault, lasting, type Scene } from "./faults.js";
import type { Changes, Feature } from "./feature.js";
import type { Stage } from "./stage.js";

/** With a smaller MTU than the NIC's it would change the bridge's own link: see "Limits" in docs/testing.md. */
const squat = (name: string): string =>
  `add-port br-underlay ${name} -- set Interface ${name} type=dummy mtu_request=1600`;
const tunnelTo = ({ localIp }: lab.Host): string => tunnelName("vxlan", localIp as Ip);

export class Clashes implements Feature {
  readonly faults: Fault[] = [
    { name: "the name of a new tunnel port is taken", weight: 2, strike: (scene) => this.takeNewName(scene) },
    lasting("the name of a port in use is taken", async (scene) => {
      const { host, stage } = scene;
      const name = stage.dice.pick(["patch-tun", "patch-int", tunnelTo(stage.after(scene).host)]);
      stage.note(`  ${name}`);
      // ovs-vswitchd 3.1 can crash if a tunnel port turns into another kind in one transaction.
      host.agent.signal("SIGSTOP");
      try {
        for (const command of [`del-port ${name}`, squat(name)]) await host.vsctl(command);
      } finally {
        host.agent.signal("SIGCONT");
      }
      return () => host.vsctl(`del-port br-underlay ${name}`);
    }),
  ];

  private constructor(
    private readonly visitor: lab.Host,
    private readonly port: lab.Port,
  ) {}

  static async build({ networks }: Stage): Promise<Clashes> {
    const visitor = await lab.cloud.host();
    const [port] = await visitor.ports(networks[1]!, 1);
    return new Clashes(visitor, port!);
  }

  changes(): Changes {
    return {};
  }

  settled(): Promise<void> {
    return lab.cloud.waitStatus([this.port], "DOWN");
  }

  private async takeNewName({ host, stage, prove }: Scene): Promise<void> {
    const { visitor, port } = this;
    const name = tunnelTo(visitor);
    const hasTunnel = async (on: lab.Host) =>
      (await on.vsctl(`--bare --columns=name find Interface options:remote_ip=${visitor.localIp}`)) !== "";
    await host.vsctl(squat(name));
    await visitor.plugIdle([port]);
    const others = stage.sites.map((site) => site.host).filter((other) => other !== host);
    for (const other of others) await other.agent.until("a tunnel to the new peer", () => hasTunnel(other));
    await prove();
    await host.vsctl(`del-port br-underlay ${name}`);
    await host.agent.until("a tunnel to the new peer", () => hasTunnel(host));
    await visitor.vsctl(`del-port ${lab.deviceOf(port)}`);
    for (const each of [host, ...others])
      await each.agent.until("that tunnel to go", async () => !(await hasTunnel(each)));
  }
}
