// One distributed router joins the stage's two networks on every host. Its questions cross on the second network and
// its answers on the first. A third network comes and goes, and so do the DVR MACs of hosts elsewhere.
import { allocateDvrMac } from "../../src/features/dvr/rpc.js";
import * as lab from "../lab/index.js";
import { addInterface, asL3Agent, bindRouter, RouterCopy } from "../lab/router.js";
import type { Changes, Feature } from "./feature.js";
import type { Route, Stage } from "./stage.js";

const MOST_STRANGERS = 3;

export class Routing implements Feature {
  static readonly config = { agent: { enable_distributed_routing: true } };
  readonly routes: Route[];
  private sparePort?: lab.Port;
  private readonly strangers: string[] = [];
  private serial = 0;

  private constructor(
    private readonly stage: Stage,
    private readonly router: lab.Resource,
    private readonly ports: readonly lab.Port[],
    private readonly spare: lab.Network,
  ) {
    this.routes = stage.ring((from, to) => [from.guests[0]!, to.guests[1]!]);
  }

  static async build(stage: Stage): Promise<Routing> {
    const { sites, networks } = stage;
    const [router, spare] = [
      await lab.cloud.create("routers", { distributed: true }),
      await lab.cloud.network("vxlan"),
    ];
    const ports: lab.Port[] = [];
    for (const { subnets } of networks) ports.push(await addInterface(lab.cloud, router, subnets[0]!));
    const neighbours = sites.flatMap(({ guests }) => guests.map(({ port }) => port));
    for (const { host, guests } of sites) {
      await bindRouter(lab.cloud, router, host.name);
      await RouterCopy.plug(host, ports, neighbours);
      await host.plugIdle(await host.ports(spare, 1));
      for (const [i, guest] of guests.entries()) {
        await guest.run(`ip route add default via ${networks[i]!.subnets[0]!.gateway_ip}`);
      }
    }
    return new Routing(stage, router, ports, spare);
  }

  changes(): Changes {
    const { sparePort, strangers } = this;
    return {
      ...(sparePort
        ? { "take a subnet off the router": () => this.detach(sparePort) }
        : { "add a subnet to the router": () => this.attach() }),
      ...(strangers.length < MOST_STRANGERS && { "a host joins the cloud": () => this.join() }),
      ...(strangers.length > 0 && { "a host leaves the cloud": () => this.leave() }),
    };
  }

  async settled(): Promise<void> {
    const bindings = (this.ports.length + (this.sparePort ? 1 : 0)) * this.stage.sites.length;
    const query = "select count(*) from ml2_distributed_port_bindings where status = 'ACTIVE'";
    const active = async () => Number(await lab.cloud.database.sql(query)) === bindings;
    await lab.waitFor("the router's ports to be ACTIVE on every host", active);
  }

  private async attach(): Promise<void> {
    const port = (this.sparePort = await addInterface(lab.cloud, this.router, this.spare.subnets[0]!));
    for (const { host } of this.stage.sites) {
      await bindRouter(lab.cloud, this.router, host.name);
      await host.plugIdle([port]);
    }
  }

  private async detach(port: lab.Port): Promise<void> {
    this.sparePort = undefined;
    await lab.cloud.request("PUT", `routers/${this.router.id}/remove_router_interface`, { port_id: port.id });
    for (const { host } of this.stage.sites) await host.vsctl(`del-port ${lab.deviceOf(port)}`);
  }

  private async join(): Promise<void> {
    const host = `elsewhere${++this.serial}`;
    await asL3Agent(lab.cloud, host, (call) => call(allocateDvrMac, { host }));
    this.strangers.push(host);
  }

  /** The server deletes a host's DVR MAC with its last agent. */
  private async leave(): Promise<void> {
    const [agent] = await lab.cloud.list("agents", `host=${this.stage.dice.take(this.strangers)}`);
    await lab.cloud.delete("agents", agent!);
  }
}
