import type { Physnet } from "./fabric.js";
import { CONTROLLER } from "./place.js";
import { type Patience, waitFor } from "./wait.js";

export const API_PORT = 9696;
export const API_URL = `http://${CONTROLLER}:${API_PORT}/v2.0`;
export const PROJECT = "lab";

export type Fields = Record<string, unknown>;
export type NetworkType = "local" | "flat" | "vlan" | "vxlan" | "gre" | "geneve";

export interface Resource extends Fields {
  id: string;
}

export interface Subnet extends Resource {
  cidr: string;
  gateway_ip: string;
  ip_version: 4 | 6;
}

export interface Network extends Resource {
  type: NetworkType;
  physnet?: Physnet;
  segment?: number;
  /** IPv4 first. */
  subnets: Subnet[];
}

export interface Port extends Resource {
  network_id: string;
  mac_address: string;
  status: string;
  fixed_ips: { subnet_id: string; ip_address: string }[];
}

export interface NetworkOptions {
  physnet?: Physnet;
  /** By default the lab counts up from 1001. */
  segment?: number;
  /** Adds an IPv6 subnet to the IPv4 one. */
  ipv6?: boolean;
  dhcp?: boolean;
  fields?: Fields;
}

/** Neutron's REST API. A `collection` is as in its URL, such as "ports" or "qos/policies". */
export class Api {
  private networks = 0;
  private creating: Promise<unknown> = Promise.resolve();

  /** Returns what the reply wraps: the port of `{"port": ...}`. */
  async request<T = Resource>(method: string, path: string, body?: unknown): Promise<T> {
    const reply = await fetch(`${API_URL}/${path}`, {
      method,
      // A kept connection would fail the first request after a restart of the server.
      headers: { "content-type": "application/json", connection: "close" },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
    const text = await reply.text();
    if (!reply.ok) throw new Error(`${method} ${path}: ${reply.status} ${text.slice(0, 500)}`);
    if (!text) return undefined as T;
    const parsed = JSON.parse(text) as Fields;
    return ("id" in parsed ? parsed : Object.entries(parsed).find(([key]) => !key.endsWith("_links"))?.[1]) as T;
  }

  create<T = Resource>(collection: string, fields: Fields = {}): Promise<T> {
    // One at a time: side by side they contend for an address or a segment, and the server backs off for seconds.
    const body = { [singular(collection)]: { project_id: PROJECT, ...fields } };
    const created = this.creating.then(() => this.request<T>("POST", collection, body));
    this.creating = created.catch(() => undefined);
    return created;
  }

  createMany<T = Resource>(collection: string, all: Fields[]): Promise<T[]> {
    const body = { [plural(collection)]: all.map((fields) => ({ project_id: PROJECT, ...fields })) };
    return this.request("POST", collection, body);
  }

  show<T = Resource>(collection: string, { id }: { id: string }): Promise<T> {
    return this.request("GET", `${collection}/${id}`);
  }

  list<T = Resource>(collection: string, query = ""): Promise<T[]> {
    return this.request("GET", `${collection}?${query}`);
  }

  update<T = Resource>(collection: string, { id }: { id: string }, fields: Fields): Promise<T> {
    return this.request("PUT", `${collection}/${id}`, { [singular(collection)]: fields });
  }

  async delete(collection: string, { id }: { id: string }): Promise<void> {
    await this.request("DELETE", `${collection}/${id}`);
  }

  /** A network with a subnet 10.N.0.0/16. Addresses from 10.N.255.0 up are left for machines outside. */
  async network(type: NetworkType, options: NetworkOptions = {}): Promise<Network> {
    const index = this.networks++;
    const physnet = type === "flat" || type === "vlan" ? (options.physnet ?? "physnet1") : undefined;
    const segment = type === "flat" || type === "local" ? undefined : (options.segment ?? 1001 + (index % 2800));
    const network = await this.create("networks", {
      "provider:network_type": type,
      "provider:physical_network": physnet,
      "provider:segmentation_id": segment,
      ...options.fields,
    });
    const n = (index % 250) + 1;
    const ranges: Fields[] = [
      { ip_version: 4, cidr: `10.${n}.0.0/16`, allocation_pools: [{ start: `10.${n}.0.2`, end: `10.${n}.254.254` }] },
      ...(options.ipv6 ? [{ ip_version: 6, cidr: `fd00:${n}::/64` }] : []),
    ];
    const common = { network_id: network.id, project_id: network.project_id, enable_dhcp: options.dhcp ?? false };
    const subnets: Subnet[] = [];
    for (const range of ranges) subnets.push(await this.create<Subnet>("subnets", { ...common, ...range }));
    return { ...network, type, physnet, segment, subnets };
  }

  /** A security group with Neutron's own egress rules and these. See `rule`. */
  async group(rules: Fields[] = [], fields: Fields = {}): Promise<Resource> {
    const group = await this.create("security-groups", { name: "lab", ...fields });
    for (const rule of rules) await this.rule(group, rule);
    return group;
  }

  /** A rule is for ingress unless it says otherwise. `remote_group_id: "self"` means the group's own members. */
  rule(group: { id: string }, rule: Fields): Promise<Resource> {
    const remote = rule.remote_group_id === "self" ? { remote_group_id: group.id } : {};
    return this.create("security-group-rules", {
      security_group_id: group.id,
      direction: "ingress",
      ...rule,
      ...remote,
    });
  }

  addressGroup(addresses: string[]): Promise<Resource> {
    return this.create("address-groups", { name: "lab", addresses });
  }

  /** An unbound port, in no security group unless the fields name some. */
  port(network: { id: string }, fields: Fields = {}): Promise<Port> {
    return this.create("ports", { network_id: network.id, security_groups: [], ...fields });
  }

  async status({ id }: { id: string }): Promise<string> {
    return (await this.request<Port>("GET", `ports/${id}?fields=status`)).status;
  }

  /** Asks about many ports in one request, since every request costs the server. */
  async waitStatus(ports: readonly { id: string }[], status: string, patience?: Patience): Promise<void> {
    let waiting = ports.map(({ id }) => id);
    const reached = async (): Promise<boolean> => {
      const filter = waiting.length <= 100 ? waiting.map((id) => `&id=${id}`).join("") : "";
      const found = new Set((await this.list("ports", `fields=id&status=${status}${filter}`)).map(({ id }) => id));
      waiting = waiting.filter((id) => !found.has(id));
      return waiting.length === 0;
    };
    const what = `${ports.length === 1 ? `port ${ports[0]!.id}` : `${ports.length} ports`} to be ${status}`;
    await waitFor(what, reached, { everyMs: Math.min(150 + 20 * ports.length, 2000), ...patience });
  }
}

function plural(collection: string): string {
  return collection.replace(/.*\//, "").replaceAll("-", "_");
}

function singular(collection: string): string {
  return plural(collection).replace(/ies$/, "y").replace(/s$/, "");
}
