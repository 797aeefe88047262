// The SmartNIC ports that the server has bound to this card.
import * as z from "zod";
import type { Mac, Uuid } from "../../model/values.js";
import type { NeutronReader } from "../../neutron/api.js";
import { check, mac, optional, uuid } from "../../neutron/decode/check.js";
import { PLUGIN_TOPIC, type ReadMethod } from "../../neutron/rpc.js";
import { Objects } from "../../neutron/versions.js";

export const VNIC_TYPE = "smart-nic";

export interface Representor {
  readonly name: string;
  readonly mac: Mac;
  readonly deviceId: string;
  readonly networkId: Uuid;
  readonly mtu?: number;
}

/** By port. A string says why the port cannot be plugged, which is no reason to unplug it. */
export type Bindings = ReadonlyMap<Uuid, Representor | string>;

const listed = z.looseObject({ id: uuid, "binding:host_id": z.string(), "binding:vif_type": z.string() });

const listPorts: ReadMethod<{ vnic_type: string; host: string }, z.infer<typeof listed>[]> = {
  topic: PLUGIN_TOPIC,
  name: "get_ports_by_vnic_type_and_host",
  version: "1.7",
  slow: true,
  readOnly: true,
  reply: z.array(listed),
};

const link = z.object({ port_id: z.string().regex(/^\w[\w.+-]{0,14}$/, "not the name of a network device") });
const details = z.object({
  mac_address: mac,
  network_id: uuid,
  device_id: optional(z.string()),
  "binding:vif_type": z.literal("ovs"),
  "binding:profile": z.object({ local_link_information: z.tuple([link], z.unknown()) }),
});
const mtu = z.int().min(68).max(0xffff);

function representorOf(port: unknown): Representor | string {
  const checked = check(details, port);
  if (checked.kind === "unreadable") return checked.reason;
  const { mac_address, network_id, device_id = "", "binding:profile": profile } = checked.value;
  return {
    name: profile.local_link_information[0].port_id,
    mac: mac_address,
    networkId: network_id,
    deviceId: device_id,
  };
}

export async function pullBindings(api: NeutronReader, host: string): Promise<Bindings> {
  const ports = (await api.read(listPorts, { vnic_type: VNIC_TYPE, host }))
    .filter((port) => port["binding:host_id"] === host && port["binding:vif_type"] !== "unbound")
    .sort((a, b) => (a.id < b.id ? -1 : 1))
    .map((port) => [port.id, representorOf(port)] as const);
  const ids = new Set(ports.flatMap(([, each]) => (typeof each === "string" ? [] : each.networkId)));
  const networks = await api.pullObjects(Objects.Network, { id: [...ids] });
  const mtus = new Map(networks.map(({ id, fields }) => [id, mtu.safeParse(fields.mtu).data]));
  return new Map(
    ports.map(([id, each]) => [id, typeof each === "string" ? each : { ...each, mtu: mtus.get(each.networkId) }]),
  );
}
