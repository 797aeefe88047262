// The calls that the agent makes to neutron-server.
import * as z from "zod";
import { type Answer, lastGood } from "../model/resources.js";
import type { Port } from "../model/objects.js";
import type { Uuid } from "../model/values.js";
import { isDistributed } from "../model/decision.js";
import { uuid } from "./decode/check.js";
import { decodePort } from "./decode/port.js";
import { type Primitive, primitive } from "./decode/primitive.js";
import { type Call, createCall, PLUGIN_TOPIC, type ReadCall, type RpcMethod, type Send } from "./rpc.js";
import { Objects, type ObjectType } from "./versions.js";

/** Keys are ANDed, and the values of each are ORed. */
export type Filter = Readonly<Record<string, readonly string[]>>;

/** A version of null asks for the server's own, which has the fields that are newer than holdfast's version. */
type Pulled = { readonly name: string; readonly version: string | null };

export interface DeviceUpdate {
  readonly up: readonly Uuid[];
  readonly down: readonly Uuid[];
  /** Makes l2population send the whole table of each up port's network, once for each port. */
  readonly refreshTunnels: boolean;
  /** The host that the ports are on, if it is not this one. */
  readonly on?: string;
}

/** The calls that change nothing on the server. */
export type NeutronReader = Omit<NeutronApi, "call" | "updateDevices">;

/** A reply is read in one turn, which heartbeats wait for, at about half a millisecond a port. */
export const PORTS_PER_PULL = 125;

/** `direct` and `vdpa` are for hardware offload. */
const VNIC_TYPES = ["normal", "direct", "vdpa"];

export const bulkPull: RpcMethod<
  { resource_type: string; version: string | null; filter_kwargs: Filter },
  Primitive[]
> = {
  topic: PLUGIN_TOPIC,
  name: "bulk_pull",
  version: "1.1",
  slow: true,
  reply: z.array(primitive),
};

const updateDeviceList: RpcMethod<
  {
    devices_up: readonly Uuid[];
    devices_down: readonly Uuid[];
    agent_id: string;
    host: string;
    refresh_tunnels: boolean;
  },
  { failed_devices_up: Uuid[]; failed_devices_down: Uuid[] }
> = {
  topic: PLUGIN_TOPIC,
  name: "update_device_list",
  version: "1.9",
  slow: true,
  reply: z.object({ failed_devices_up: z.array(uuid), failed_devices_down: z.array(uuid) }),
};

const getPortsByVnicTypeAndHost: RpcMethod<{ vnic_type: string; host: string }, { id: Uuid; status: string }[]> = {
  topic: PLUGIN_TOPIC,
  name: "get_ports_by_vnic_type_and_host",
  version: "1.7",
  slow: true,
  reply: z.array(z.object({ id: uuid, status: z.string() })),
};

/** Each call rejects with a `MessagingError`, unless the fault is ours. */
export class NeutronApi {
  /** These two call a method that a feature declares for itself. */
  readonly call: Call;
  readonly read: ReadCall;

  constructor(
    private readonly host: string,
    send: Send,
  ) {
    this.call = this.read = createCall(send);
  }

  /** With `onOverdue`, a reply is still taken after `rpc_response_timeout`. */
  async pullObjects({ name, version }: Pulled, filter: Filter, onOverdue?: () => void): Promise<readonly Primitive[]> {
    // The server takes some empty lists for no filter at all, and sends every object in the cloud.
    if (Object.values(filter).some((values) => values.length === 0)) return [];
    return this.call(bulkPull, { resource_type: name, version, filter_kwargs: filter }, { onOverdue });
  }

  /** Like `pullObjects`, but in the server's own version and without child objects: a quarter of the bytes. */
  listObjects({ name }: ObjectType, filter: Filter, onOverdue?: () => void): Promise<readonly Primitive[]> {
    return this.pullObjects({ name, version: null }, { ...filter, fields: ["id"] }, onOverdue);
  }

  /** Has an answer for each id. */
  async pullPorts(ids: Iterable<Uuid>): Promise<ReadonlyMap<Uuid, Answer<Port>>> {
    const answers = new Map<Uuid, Answer<Port>>([...ids].map((id) => [id, { kind: "absent" }]));
    const left = [...answers.keys()];
    while (left.length > 0) {
      const ports = await this.pullObjects(Objects.Port, { id: left.splice(0, PORTS_PER_PULL) });
      for (const { id, fields } of ports) answers.set(id, decodePort(fields));
    }
    return answers;
  }

  /** The network's readable ports. One of `known` that is still at the server's revision is not pulled again. */
  async pullNetworkPorts(networkId: Uuid, known: ReadonlyMap<Uuid, Answer<Port>>): Promise<Port[]> {
    const current: Port[] = [];
    const others: Uuid[] = [];
    for (const { id, revision } of await this.listObjects(Objects.Port, { network_id: [networkId] })) {
      const port = lastGood(known.get(id));
      // A distributed port's bindings change with no new revision.
      if (port !== undefined && port.revision === revision && !isDistributed(port)) current.push(port);
      else others.push(id);
    }
    return current.concat([...(await this.pullPorts(others)).values()].flatMap((answer) => lastGood(answer) ?? []));
  }

  /** The ACTIVE ports that have a binding on this host, be it inactive or another driver's. */
  async portsOnHost(): Promise<readonly Uuid[]> {
    const replies = VNIC_TYPES.map((type) =>
      this.call(getPortsByVnicTypeAndHost, { vnic_type: type, host: this.host }),
    );
    return (await Promise.all(replies)).flat().flatMap((port) => (port.status === "ACTIVE" ? port.id : []));
  }

  /** The server takes the ups first. A port that is not in `failed` may still be unknown to it. */
  async updateDevices({
    up,
    down,
    refreshTunnels,
    on = this.host,
  }: DeviceUpdate): Promise<{ failed: readonly Uuid[] }> {
    const reply = await this.call(updateDeviceList, {
      devices_up: up,
      devices_down: down,
      agent_id: `ovs-agent-${this.host}`,
      host: on,
      refresh_tunnels: refreshTunnels,
    });
    return { failed: [...reply.failed_devices_up, ...reply.failed_devices_down] };
  }
}
