// Each host is a SmartNIC too. One bare-metal server there keeps talking, while another's port is bound and unbound.
import * as lab from "../lab/index.js";
import { bindingOf } from "../scenarios/extensions/smartnic.js";
import type { Changes, Feature } from "./feature.js";
import { MTU, type Route, type Stage } from "./stage.js";

export class Smartnic implements Feature {
  static readonly config = { agent: { baremetal_smartnic: true } };
  readonly routes: Route[];
  private readonly bound = new Set<lab.Guest>();

  private constructor(
    private readonly stage: Stage,
    steady: readonly lab.Guest[],
    private readonly spares: readonly lab.Guest[],
  ) {
    const on = ({ host }: { host: lab.Host }) => steady.find((server) => server.host === host)!;
    this.routes = stage.ring((from, to) => [on(from), on(to)]);
  }

  static async build(stage: Stage): Promise<Smartnic> {
    const fields = { "binding:vnic_type": "smart-nic", security_groups: [stage.group.id] };
    const bootAll = () =>
      Promise.all(
        stage.sites.map(async ({ host }) => lab.Guest.boot(host, await lab.cloud.port(stage.networks[1]!, fields))),
      );
    const [steady, spares] = [await bootAll(), await bootAll()];
    // Or the first plug would change the MTU, which loses tunnel packets: see "Limits" in docs/testing.md.
    for (const { host, device } of spares) await host.run(`ip link set ${device} mtu ${MTU}`);
    for (const server of steady) await server.update(bindingOf(server.host, server.device));
    await lab.cloud.waitStatus(steady, "ACTIVE");
    return new Smartnic(stage, steady, spares);
  }

  changes(): Changes {
    return { "bind or unbind a SmartNIC port": () => this.toggle(this.stage.dice.pick(this.spares)) };
  }

  async settled(): Promise<void> {
    for (const spare of this.spares) {
      const isPlugged = async () => (await spare.host.vsctl("list-ports br-int")).split("\n").includes(spare.device);
      const isBound = this.bound.has(spare);
      await lab.waitFor(`${spare.device} to follow its binding`, async () => (await isPlugged()) === isBound);
      await spare.waitStatus(isBound ? "ACTIVE" : "DOWN");
    }
  }

  private async toggle(spare: lab.Guest): Promise<void> {
    if (this.bound.delete(spare)) return spare.update({ "binding:host_id": "" });
    this.bound.add(spare);
    await spare.update(bindingOf(spare.host, spare.device));
  }
}
