import { expect } from "chai";
import type { Network, NetworkType, Port, Resource, Subnet } from "./api.js";
import { cloud } from "./cloud.js";
import { Capture } from "./frames.js";
import type { Guest } from "./guest.js";
import type { Agent, Host } from "./host.js";
import type { Ini } from "./ini.js";
import { startL3Agent } from "./l3-agent.js";
import { Outside } from "./outside.js";
import { addInterface } from "./router.js";
import { waitSettled } from "./settled.js";
import { OPEN_PORT, OPEN_RULES, Stream, waitAnswers } from "./traffic.js";
import { waitFor } from "./wait.js";
import { expectUndisturbed, type Pair, waitConnected, watch } from "./watch.js";

const [IPV4, IPV6] = [0x0800, 0x86dd];
/** An L3 agent takes many seconds for one router. */
const PATIENCE = { seconds: 240, everyMs: 500 };
const everyMs = 100;

export const over6 = ({ name, ip6 }: { name: string; ip6: string }) => ({ name, ip: ip6 });

/** One distributed router, built by Neutron's L3 agent on two hosts, with a guest of each host on each network. */
export class RoutedScene {
  /** holdfast, with the router's SNAT. */
  here!: Host;
  there!: Host;
  group!: Resource;
  networks!: Network[];
  near!: Guest[];
  far!: Guest[];
  outside!: Outside;
  /** The first guest here, by its floating address. */
  floating!: { name: string; ip: string };
  /** Questions cross on the second guest's network and answers on the first's, so each type is used both ways. */
  eastWest!: Pair[];
  readonly gateways: Port[] = [];
  router!: Resource;

  static async build(types: readonly NetworkType[], agentThere: Agent, config: Ini): Promise<RoutedScene> {
    const scene = new RoutedScene();
    const [external] = await Promise.all([scene.buildRouter(types), scene.startHosts(agentThere, config)]);
    await scene.populate(external);
    return scene;
  }

  async boot(host: Host, network: Network): Promise<Guest> {
    const guest = await host.guest(network, { groups: [this.group], wait: false });
    // The router redirects a guest to its SNAT port, which would then be used in place of a later floating address.
    await guest.sh(`
      for file in /proc/sys/net/ipv[46]/conf/*/accept_redirects; do echo 0 >$file; done
      ${network.subnets.map(({ gateway_ip }) => `ip route add default via ${gateway_ip}`).join("\n")}`);
    return guest;
  }

  gatewayOf(subnet: Subnet): Port {
    return this.gateways.find(({ fixed_ips }) => fixed_ips.some(({ subnet_id }) => subnet_id === subnet.id))!;
  }

  /** Each guest here gets its answers from there with the MAC of its own gateway, in both families. */
  async expectGatewayMacs(): Promise<void> {
    for (const [i, guest] of this.near.entries()) {
      const [peer, { type, subnets }] = [this.far[(i + 1) % this.far.length]!, this.networks[i]!];
      const seen = [await sourcesSeenBy(guest, peer.ip, IPV4), await sourcesSeenBy(guest, peer.ip6, IPV6)];
      expect(seen, type).to.deep.equal(subnets.map((subnet) => [this.gatewayOf(subnet).mac_address]));
    }
  }

  /** East-west, floating addresses and SNAT, all at once, and `more`. */
  async expectUndisturbedBy(action: () => Promise<unknown>, more: readonly Pair[] = []): Promise<void> {
    const { outside } = this;
    const pairs = [...this.eastWest, [outside, this.floating] as const, ...more];
    const translated = [this.near[1]!, ...this.far];
    for (const guest of translated) await waitAnswers(guest, outside);
    const streams = translated.map((guest) => new Stream(guest, outside, { everyMs }));
    const tally = await watch(pairs, action, { everyMs });
    const counts = await Promise.all(streams.map((stream) => stream.stop()));
    expectUndisturbed(tally);
    expect(tally.duplicates, "duplicates").to.equal(0);
    const times = streams.map(({ lostAt }) => lostAt[0]?.toISOString());
    expect(
      counts.map(({ lost }) => lost),
      `lost through SNAT, from ${times.join()}`,
    ).to.deep.equal(counts.map(() => 0));
  }

  /** The second host comes when the first is in sync, which therefore knows its DVR MAC from an announcement alone. */
  private async startHosts(agent: Agent, config: Ini): Promise<void> {
    this.here = await cloud.host({ config });
    await this.here.waitLog(/In sync/);
    this.there = await cloud.host({ agent, config });
  }

  private async buildRouter(types: readonly NetworkType[]): Promise<Network> {
    const external = await cloud.network("vlan", { ipv6: true, fields: { "router:external": true } });
    this.networks = await Promise.all(types.map((type) => cloud.network(type, { ipv6: true })));
    // The gateway comes first: added later, Neutron fails to make SNAT ports for several IPv6 networks.
    const fields = { distributed: true, external_gateway_info: { network_id: external.id } };
    this.router = await cloud.create("routers", fields);
    for (const subnet of this.networks.flatMap(({ subnets }) => subnets)) {
      this.gateways.push(await addInterface(cloud, this.router, subnet));
    }
    return external;
  }

  private async populate(external: Network): Promise<void> {
    const { here, there, networks } = this;
    this.group = await cloud.group(
      ["IPv4", "IPv6"].flatMap((ethertype) => OPEN_RULES.map((rule) => ({ ...rule, ethertype }))),
    );
    const bootAll = (host: Host) => Promise.all(networks.map((network) => this.boot(host, network)));
    [this.near, this.far, this.outside] = await Promise.all([bootAll(here), bootAll(there), Outside.on(external)]);
    // IPv6 is not translated, so the outside needs a way back.
    const { external_fixed_ips: outer } = this.router.external_gateway_info as {
      external_fixed_ips: Port["fixed_ips"];
    };
    const via = outer.find(({ ip_address }) => ip_address.includes(":"))!.ip_address;
    for (const { subnets } of networks) await this.outside.run(`ip route add ${subnets[1]!.cidr} via ${via}`);
    const { name, id, ip } = this.near[0]!;
    const fields = { floating_network_id: external.id, port_id: id, fixed_ip_address: ip };
    this.floating = { name, ip: (await cloud.create("floatingips", fields)).floating_ip_address as string };

    const agents = await Promise.all([startL3Agent(here, "dvr_snat"), startL3Agent(there, "dvr")]);
    for (const agent of agents) await agent.waitLog(/Finished a router update/, PATIENCE);
    for (const host of [here, there]) await this.routerActiveOn(host);
    this.eastWest = this.far.flatMap((from, i): Pair[] => {
      const to = this.near[(i + 1) % networks.length]!;
      return [
        [from, to],
        [over6(from), over6(to)],
      ];
    });
    await waitConnected(this.eastWest);
    await waitSettled(here, [...this.near, ...this.far]);
  }

  /** The Python agent reports a port only when it has written all of its flows. */
  private async routerActiveOn({ name }: Host): Promise<void> {
    const query = `select count(*) from ml2_distributed_port_bindings where host = '${name}' and status = 'ACTIVE'`;
    const active = async () => Number(await cloud.database.sql(query)) === this.gateways.length;
    await waitFor(`the router's ports to be ACTIVE on ${name}`, active, PATIENCE);
  }
}

/** The source MACs of the echoes that `asker` gets. */
async function sourcesSeenBy(asker: Guest, target: string, ethertype: number): Promise<string[]> {
  const capture = await Capture.start(asker);
  await waitAnswers(asker, target);
  const [protocolAt, portAt] = ethertype === IPV4 ? [9, 20] : [6, 40];
  const echoes = () =>
    capture.frames.filter(
      ({ ethertype: type, payload }) =>
        type === ethertype && payload[protocolAt] === 17 && payload.readUInt16BE(portAt) === OPEN_PORT,
    );
  await waitFor("the echo to be captured", () => echoes().length > 0);
  await capture.stop();
  return [...new Set(echoes().map(({ source }) => source))];
}
