/** A seeded set of networks, groups and ports, made on the server. */
import { deviceOf, switchDeviceOf } from "../lab/index.js";
import type { Cloud, Fields, Network, NetworkType, Port } from "../lab/index.js";
import { edgesOf, type Family, familyOf } from "./addresses.js";
import type { Random } from "./random.js";
import { type Group, makeGroups } from "./rules.js";

export interface Pair {
  mac: string;
  cidr: string;
}

/** A port, on the twins or beyond their uplink. */
export interface Station {
  network: Network;
  kind: "guest" | "no port security" | "trusted" | "router" | "remote";
  mac: string;
  /** IPv4 first. */
  ips: string[];
  pairs: Pair[];
  groups: Group[];
  /** Its place in a trunk. The parent's VLAN is 0, and the bridge is known once the trunk is made. */
  trunk?: { parent: Station; vlan: number; bridge?: string };
  /** More fields for the port. */
  fields?: Fields;
  /** Once it is made. */
  port?: Port;
}

export interface World {
  networks: Network[];
  stations: Station[];
  /** By the id of a group or an address group. */
  members: Map<string, string[]>;
}

interface Workshop {
  cloud: Cloud;
  random: Random;
  /** The twins' name. */
  host: string;
}

/** How a feature joins the comparison. */
export interface Extra {
  beforePorts?(world: World, workshop: Workshop): Promise<void>;
  afterPorts?(world: World, workshop: Workshop): Promise<void>;
}

export const isLocal = (station: Station): boolean => station.kind !== "remote";
export const nameOf = (station: Station): string => deviceOf(station.port!);

/** Its interface on br-int. */
export function innerNameOf(station: Station): string {
  return station.trunk
    ? nameOf(station).replace("tap", station.trunk.vlan ? "spi-" : "tpi-")
    : switchDeviceOf(station.port!);
}

export function routerOf({ stations }: World, network: Network, family: Family): Station | undefined {
  return stations.find((it) => it.kind === "router" && it.network === network && familyOf(it.ips[0]!) === family);
}

const hex = (octet: number): string => octet.toString(16).padStart(2, "0");

/** The Python agent takes a port with a /0 pair for a member of every group that has such a port. Here it is one. */
function shareGroupsOfWildcards(stations: readonly Station[]): void {
  for (const wildcard of ["0.0.0.0/0", "::/0"]) {
    const [first, ...others] = stations.filter(({ pairs }) => pairs.some(({ cidr }) => cidr === wildcard));
    for (const other of others) other.groups = first!.groups;
  }
}

export class WorldMaker {
  private count = 0;
  /** A physical network has only one. */
  private flat?: Network;

  constructor(
    private readonly cloud: Cloud,
    /** The twins' name. */
    public host: string,
  ) {}

  async make(random: Random, types: readonly NetworkType[], extras: readonly Extra[] = []): Promise<World> {
    this.count++;
    const networks: Network[] = [];
    for (const type of types) {
      const make = () => this.cloud.network(type, { ipv6: true });
      networks.push(type === "flat" ? (this.flat ??= await make()) : await make());
    }
    const prefix = (family: Family): string => {
      const ip = this.address(random.pick(networks), family, 10 + random.below(12));
      const length = (family === 4 ? 32 : 128) - random.pick([0, 1, 2, 3, 8, 15]);
      return `${edgesOf(`${ip}/${length}`).inside[0]}/${length}`;
    };
    const members = new Map<string, string[]>();
    for (const more of [[], ["198.18.0.0/15", "2001:db8:5::/48"]]) {
      const addresses = [...new Set([prefix(4), prefix(4), prefix(6), prefix(6), ...more])];
      members.set((await this.cloud.addressGroup(addresses)).id, addresses);
    }
    const groups = await makeGroups(this.cloud, random, { prefix, addressGroups: [...members.keys()] });
    const stations = networks.flatMap((network, index) => this.populate(random, network, index, groups));
    shareGroupsOfWildcards(stations);
    for (const group of groups) {
      const inside = stations.filter((station) => station.groups.includes(group));
      members.set(
        group.id,
        inside.flatMap(({ ips, pairs }) => [...ips, ...pairs.map(({ cidr }) => cidr)]),
      );
    }
    const world = { networks, stations, members };
    const workshop = { cloud: this.cloud, random, host: this.host };
    for (const extra of extras) await extra.beforePorts?.(world, workshop);
    // In bulk, Neutron 21 passes over address pairs.
    const plain = stations.filter(({ pairs, fields }) => pairs.length === 0 && !fields);
    const ports = await this.cloud.createMany<Port>(
      "ports",
      plain.map((station) => this.fieldsOf(station)),
    );
    for (const station of stations.filter((each) => !plain.includes(each))) {
      ports.push(await this.cloud.create<Port>("ports", this.fieldsOf(station)));
    }
    for (const station of stations) station.port = ports.find(({ mac_address }) => mac_address === station.mac);
    for (const extra of extras) await extra.afterPorts?.(world, workshop);
    return world;
  }

  private address(network: Network, family: Family, last: number): string {
    const { cidr } = network.subnets.find(({ ip_version }) => ip_version === family)!;
    return cidr.replace(/0\.0\/16$/, `${this.count}.${last}`).replace(/\/64$/, `${this.count}:${last.toString(16)}`);
  }

  private populate(random: Random, network: Network, index: number, groups: Group[]): Station[] {
    const mac = (last: number): string => `fa:16:3e:${hex(this.count)}:${hex(index)}:${hex(last)}`;
    const stateful = (count: number): Group[] => random.some(count, groups.slice(0, -1));
    let next = 10;
    const station = (kind: Station["kind"], groups: Group[], pairs: (own: string) => Pair[] = () => []): Station => {
      const last = next++;
      const ips = ([4, 6] as const).map((family) => this.address(network, family, last));
      return { network, kind, mac: mac(last), ips, groups, pairs: pairs(mac(last)) };
    };
    const spare = (family: Family, last: number, hostBits = 0): string =>
      this.address(network, family, last) + (hostBits ? `/${(family === 4 ? 32 : 128) - hostBits}` : "");
    const anyFamily = (): Family => random.pick([4, 6] as const);
    const everywhere = (own: string): Pair[] => [
      { mac: random.pick([own, mac(101)]), cidr: index === 0 ? "0.0.0.0/0" : "::/0" },
    ];
    const local = [
      station("guest", stateful(1), () => [{ mac: mac(100), cidr: spare(anyFamily(), 100) }]),
      station("guest", stateful(2), (own) => [
        { mac: own, cidr: spare(4, 128, 4) },
        { mac: own, cidr: spare(6, 128, 4) },
        // The first guest's own MAC.
        { mac: mac(10), cidr: spare(4, 102) },
      ]),
      station("guest", stateful(3)),
      station("guest", stateful(1), index < 2 ? everywhere : undefined),
      station("guest", index === 0 ? groups.slice(-1) : []),
      station("no port security", []),
      station("trusted", []),
    ];
    if (network.type === "local") return local;
    const far = (own: string): Pair[] => (index === 0 ? [] : [{ mac: own, cidr: random.pick(["0.0.0.0/0", "::/0"]) }]);
    return [
      ...local,
      station("remote", stateful(2), (own) => [{ mac: own, cidr: spare(anyFamily(), 160, 3) }]),
      station("remote", random.percent(30) ? groups.slice(-1) : stateful(1), far),
    ];
  }

  private fieldsOf({ network, kind, mac, ips, pairs, groups, fields }: Station): Fields {
    const subnetOf = (ip: string) => network.subnets.find(({ ip_version }) => ip_version === familyOf(ip))!;
    return {
      network_id: network.id,
      mac_address: mac,
      fixed_ips: ips.map((ip) => ({ subnet_id: subnetOf(ip).id, ip_address: ip })),
      device_owner: kind === "trusted" ? "network:dhcp" : "compute:lab",
      ...(kind !== "remote" && { "binding:host_id": this.host }),
      ...(kind === "no port security" && { port_security_enabled: false }),
      ...(pairs.length > 0 && {
        allowed_address_pairs: pairs.map(({ mac, cidr }) => ({ mac_address: mac, ip_address: cidr })),
      }),
      security_groups: groups.map(({ id }) => id),
      ...fields,
    };
  }
}
