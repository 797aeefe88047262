// The two moments at which the agent edits what br-int has learned: a take-over, and the arrival of a port.
import { hasDevice, isFiltered, type Host, type LocalNetwork, type Role, type PortConfig } from "../model/host.js";
import { parseMac, type Mac } from "../model/values.js";
import { learnedLocation } from "../ovs/openflow/actions.js";
import type { Inheritance } from "../pipeline/contribution.js";
import { macQuota } from "../pipeline/learning.js";
import { pairMacsOf } from "../pipeline/pair-macs.js";
import { innerOfport, patchFor } from "../pipeline/patches.js";
import { isOpen, ownsItsMac } from "../pipeline/switching.js";
import { Int, Location, Reg } from "../pipeline/tables.js";
import type { LocalPort } from "../ports/port-table.js";
import type { Bridge } from "./bridge.js";
import type { Switch } from "./switch.js";

/** One entry of NORMAL's own table. */
interface Sighting {
  readonly ofport: number;
  readonly vlan: number;
  readonly mac: Mac;
  readonly age: number;
}

function parseSightings(text: string): Sighting[] {
  return [...text.matchAll(/^ *(\d+) +(\d+) +(\S+) +(\d+)$/gm)].flatMap(([, ofport, vlan, address = "", age]) => {
    const mac = parseMac(address);
    return mac ? { ofport: Number(ofport), vlan: Number(vlan), mac, age: Number(age) } : [];
  });
}

/** Those of the port's MACs that are found by learning. */
function movableMacsOf(port: PortConfig): Mac[] {
  return [...(ownsItsMac(port) ? [] : [port.mac]), ...pairMacsOf(port)];
}

/** Where the pipeline would have placed the MAC, had it seen that frame. Of the uplink's, only this host's own count. */
function locatorFor({ ports, segment }: LocalNetwork, host: Host): (sighting: Sighting) => number | undefined {
  const uplink = innerOfport(patchFor(segment, host.settings), host.view, host.settings);
  const byOfport = new Map(ports.map((port) => [port.ofport, port]));
  const local = new Set(ports.flatMap(movableMacsOf));
  return ({ ofport, mac }) => {
    if (ofport === uplink) return local.has(mac) ? Location.uplink : undefined;
    const port = byOfport.get(ofport);
    return port && (isFiltered(port) ? pairMacsOf(port).includes(mac) : isOpen(port)) ? ofport : undefined;
  };
}

export class LearnedMacs {
  private readonly roles = new WeakMap<LocalPort, Role>();
  private adopted = false;

  constructor(
    private readonly vswitchd: Switch["vswitchd"],
    private readonly bridge: Bridge,
  ) {}

  /** The Python agent leaves learning to NORMAL. A MAC that has moved keeps its place, if this goes with the swap. */
  async adopt(host: Host, inheritances: readonly Inheritance[]): Promise<void> {
    if (this.adopted) return;
    for (const { learners, read } of inheritances) {
      await this.bridge.installAlone(learners);
      this.bridge.addLearned(await read());
    }
    const sightings = parseSightings(await this.vswitchd.call("fdb/show", this.bridge.name));
    this.adopted = true;
    sightings.sort((a, b) => a.age - b.age);
    for (const network of host.networks) {
      const { localVlan } = network;
      const locate = locatorFor(network, host);
      const flows = sightings.flatMap((sighting) => {
        const { vlan, mac, age } = sighting;
        const location = vlan === localVlan ? locate(sighting) : undefined;
        if (location === undefined) return [];
        const match = { [Reg.localVlan]: localVlan, dl_dst: mac };
        return learnedLocation(Int.learned, localVlan, match, location, Reg.location, age);
      });
      this.bridge.addLearned(flows.slice(0, macQuota(host)));
    }
  }

  /** br-int may have learned an arriving port's MAC on the uplink, and the port may wait for a frame before it sends. */
  forgetArrivals(ports: readonly LocalPort[]): void {
    for (const port of ports) {
      const { config, mapping, adopted } = port.state;
      if (!config || !mapping || !hasDevice(config)) continue;
      const before = this.roles.get(port) ?? (adopted ? config.role : undefined);
      this.roles.set(port, config.role);
      if (before === config.role) continue;
      for (const dl_dst of movableMacsOf(config))
        this.bridge.forgetLearned({ [Reg.localVlan]: mapping.localVlan, dl_dst });
    }
  }
}
