import type { Fields, Port } from "./api.js";
import type { Host } from "./host.js";
import { isHybrid, linuxBridgeScript } from "./hybrid.js";
import { Machine } from "./machine.js";
import type { Datapath } from "./switch.js";
import type { Patience } from "./wait.js";

export interface GuestOptions {
  /** With none, port security lets the guest neither send nor receive. */
  groups?: readonly { id: string }[];
  /** More fields for the port. */
  fields?: Fields;
  /** False leaves it to `plug`. */
  plug?: boolean;
  /** False returns without waiting for ACTIVE. */
  wait?: boolean;
}

export interface PlugOptions {
  bridge?: string;
  /** The dead VLAN by default. Null plugs it untagged. */
  tag?: number | null;
  externalIds?: Record<string, string>;
  /** More of the Interface, such as "ofport_request=7". */
  columns?: string[];
  datapath?: Datapath;
}

export function deviceOf(port: { id: string }): string {
  return `tap${port.id.slice(0, 11)}`;
}

/** What Nova plugs into the switch. */
export function switchDeviceOf(port: Port): string {
  return deviceOf(port).replace("tap", isHybrid(port) ? "qvo" : "tap");
}

/** The arguments for ovs-vsctl that write what os-vif writes. Several clauses make one transaction. */
export function plugClause(port: Port, options: PlugOptions = {}): string[] {
  const { bridge = "br-int", tag = 4095, externalIds, columns = [], datapath = "netdev" } = options;
  const device = switchDeviceOf(port);
  const ids = { "iface-id": port.id, "iface-status": "active", "attached-mac": port.mac_address, ...externalIds };
  return [
    ...["--", "--may-exist", "add-br", bridge, "--", "set", "Bridge", bridge, `datapath_type=${datapath}`],
    ...["--", "add-port", bridge, device, ...(tag === null ? [] : [`tag=${tag}`])],
    ...["--", "set", "Interface", device, ...columns],
    ...Object.entries(ids).map(([key, value]) => `external_ids:${key}=${JSON.stringify(value)}`),
  ];
}

/** A virtual machine: a namespace on a veth. */
export class Guest extends Machine {
  readonly device: string;
  /** Its tap, or its qvo if its binding asks for a Linux bridge. */
  readonly onSwitch: string;

  private constructor(
    readonly host: Host,
    public port: Port,
  ) {
    super("guest");
    this.device = deviceOf(port);
    this.onSwitch = switchDeviceOf(port);
  }

  /** Boots a guest for a port that exists, and leaves it unplugged. */
  static async boot(host: Host, port: Port): Promise<Guest> {
    const guest = new Guest(host, port);
    await guest.power(host, guest.device, port.mac_address, addressesOf(port));
    if (isHybrid(port)) await host.besideSwitch(linuxBridgeScript(port));
    return guest;
  }

  /** The port's id. */
  get id(): string {
    return this.port.id;
  }

  async plug(options?: PlugOptions): Promise<void> {
    await this.host.vsctl("", ...plugClause(this.port, { datapath: this.host.datapath, ...options }));
  }

  async unplug(): Promise<void> {
    await this.host.vsctl(`del-port ${this.onSwitch}`);
  }

  /** Updates the port. The guest takes on a new MAC or new addresses. */
  async update(fields: Fields): Promise<void> {
    this.port = await this.host.cloud.update<Port>("ports", this.port, fields);
    if ("mac_address" in fields || "fixed_ips" in fields)
      await this.readdress(this.port.mac_address, addressesOf(this.port));
  }

  status(): Promise<string> {
    return this.host.cloud.status(this.port);
  }

  waitStatus(status: "ACTIVE" | "DOWN" | "BUILD", patience?: Patience): Promise<void> {
    return this.host.cloud.waitStatus([this.port], status, patience);
  }

  ofport(): Promise<number> {
    return this.host.ofport(this.onSwitch);
  }

  /** Its local VLAN, or NaN if it has no tag. */
  async tag(): Promise<number> {
    return Number(await this.host.vsctl(`get Port ${this.onSwitch} tag`));
  }

  /** One of its Interface's external_ids. */
  async externalId(key: string): Promise<string | undefined> {
    const value = await this.host.vsctl(`--if-exists get Interface ${this.onSwitch} external_ids:${key}`);
    return value.startsWith('"') ? (JSON.parse(value) as string) : value || undefined;
  }
}

function addressesOf(port: Port): string[] {
  return port.fixed_ips.map(({ ip_address }) => ip_address);
}
