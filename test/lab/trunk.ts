import type { Fields, Network, Port, Resource } from "./api.js";
import { deviceOf, plugClause } from "./guest.js";
import type { Host } from "./host.js";
import { Machine } from "./machine.js";
import { Switch } from "./switch.js";
import { type Patience, waitFor } from "./wait.js";

/** The part of a trunk's guest that uses one port. */
export class TrunkMember extends Machine {
  private constructor(readonly port: Port) {
    super("member");
  }

  static async boot(guest: Switch, port: Port, vlan: number): Promise<TrunkMember> {
    const member = new TrunkMember(port);
    const addresses = port.fixed_ips.map(({ ip_address }) => ip_address);
    await member.power(guest, deviceOf(port), port.mac_address, addresses);
    await guest.vsctl(`add-port br-guest ${deviceOf(port)} vlan_mode=access tag=${vlan}`);
    return member;
  }
}

/** A virtual machine on a trunk. A switch of its own does the tagging, so the kernel needs no VLAN devices. */
export class TrunkGuest {
  readonly bridge: string;
  readonly device: string;

  private constructor(
    readonly host: Host,
    readonly trunk: Resource,
    readonly inside: Switch,
    readonly parent: TrunkMember,
    /** The `iface-id-ver` of its binding and its interface, if it has one. */
    private readonly version: Record<string, string>,
  ) {
    this.bridge = `tbr-${trunk.id.slice(0, 10)}`;
    this.device = deviceOf(parent.port);
  }

  /** Makes the trunk, binds its parent to the host and boots the guest, which is left unplugged. */
  static async boot(
    host: Host,
    network: Network,
    groups: readonly { id: string }[],
    version?: string,
  ): Promise<TrunkGuest> {
    const ids: Record<string, string> = version === undefined ? {} : { "iface-id-ver": version };
    const port = await host.cloud.port(network);
    const trunk = await host.cloud.create("trunks", { port_id: port.id });
    await host.cloud.update("ports", port, {
      ...host.portFields(network, groups),
      network_id: undefined,
      "binding:profile": ids,
    });
    const inside = await Switch.start();
    await host.attach(deviceOf(port), inside, "eth1", 1500);
    await inside.run("ip link set eth1 up");
    await inside.addBridge("br-guest", "eth1");
    return new TrunkGuest(host, trunk, inside, await TrunkMember.boot(inside, port, 0), ids);
  }

  get plugClause(): string[] {
    const { bridge, version: externalIds, host } = this;
    return plugClause(this.parent.port, { bridge, tag: null, externalIds, datapath: host.datapath });
  }

  async plug(): Promise<void> {
    await this.host.vsctl("", ...this.plugClause);
  }

  async unplug(): Promise<void> {
    await this.host.vsctl(`del-port ${this.device}`);
  }

  /** Makes a port, adds it to the trunk, and sets the guest up to use it. */
  async addSubPort(network: Network, vlan: number, fields: Fields = {}): Promise<TrunkMember> {
    const port = await this.host.cloud.port(network, fields);
    const member = await TrunkMember.boot(this.inside, port, vlan);
    await this.attach(port, vlan);
    return member;
  }

  async attach({ id }: Port, vlan: number): Promise<void> {
    const subPorts = [{ port_id: id, segmentation_type: "vlan", segmentation_id: vlan }];
    await this.host.cloud.request("PUT", `trunks/${this.trunk.id}/add_subports`, { sub_ports: subPorts });
  }

  async detach({ id }: Port): Promise<void> {
    await this.host.cloud.request("PUT", `trunks/${this.trunk.id}/remove_subports`, { sub_ports: [{ port_id: id }] });
  }

  async waitStatus(status: string, patience?: Patience): Promise<void> {
    const reached = async () => (await this.host.cloud.show("trunks", this.trunk)).status === status;
    await waitFor(`trunk ${this.trunk.id} to be ${status}`, reached, patience);
  }
}
