// Looks up ports anywhere in the cloud for an operator's question. The metadata agent makes the same call.
import * as z from "zod";
import type { AddressPair, FixedIp } from "../model/objects.js";
import type { Mac, Uuid } from "../model/values.js";
import { pause } from "../util/backoff.js";
import { Retryable } from "../util/errors.js";
import * as is from "./decode/check.js";
import type { Server } from "./link.js";
import { PLUGIN_TOPIC, type ReadMethod } from "./rpc.js";

export interface ListedPort {
  readonly id: Uuid;
  readonly name: string;
  readonly networkId: Uuid;
  readonly mac: Mac;
  readonly fixedIps: readonly FixedIp[];
  readonly addressPairs: readonly AddressPair[];
  readonly deviceOwner: string;
  readonly deviceId: string;
  readonly status: string;
  /** Empty if it is not bound. */
  readonly host: string;
  readonly vifType: string;
}

/** As the REST API has them. Keys are ANDed, and the values of each are ORed. */
type Filters = Readonly<Record<string, readonly string[] | { readonly ip_address: readonly string[] }>>;

const text = z
  .string()
  .nullish()
  .transform((value) => value ?? "");
const listedPort = z
  .object({
    id: is.uuid,
    name: text,
    network_id: is.uuid,
    mac_address: is.mac,
    fixed_ips: z.array(z.object({ subnet_id: is.uuid, ip_address: is.ip })),
    allowed_address_pairs: z.array(z.object({ mac_address: is.mac, ip_address: is.cidr })).catch([]),
    device_owner: text,
    device_id: text,
    status: text,
    "binding:host_id": text,
    "binding:vif_type": text,
  })
  .transform((port): ListedPort => ({
    id: port.id,
    name: port.name,
    networkId: port.network_id,
    mac: port.mac_address,
    fixedIps: port.fixed_ips.map(({ subnet_id: subnetId, ip_address: ip }) => ({ subnetId, ip })),
    addressPairs: port.allowed_address_pairs.map(({ mac_address: mac, ip_address: cidr }) => ({ mac, cidr })),
    deviceOwner: port.device_owner,
    deviceId: port.device_id,
    status: port.status,
    host: port["binding:host_id"],
    vifType: port["binding:vif_type"],
  }));

const getPorts: ReadMethod<{ filters: Filters }, unknown[]> = {
  topic: PLUGIN_TOPIC,
  name: "get_ports",
  version: "1.0",
  readOnly: true,
  reply: z.array(z.unknown()),
};

export class Directory {
  /** A call that its caller has given up on is still work for the server, which must get no more meanwhile. */
  private overdue = 0;

  constructor(private readonly server: Pick<Server, "reader" | "state">) {}

  /** Rejects with a `Retryable` error. A port that cannot be read is left out. */
  async find(filters: Filters, seconds: number): Promise<ListedPort[]> {
    const { state, reader } = this.server;
    if (state.kind !== "ready") throw new Retryable(state.reason ?? "neutron-server has not answered yet");
    if (this.overdue > 0) throw new Retryable("neutron-server has not answered the last question yet");
    const [call, over] = [reader.read(getPorts, { filters }), new AbortController()];
    const ports = await Promise.race([call, pause(seconds * 1000, over.signal)]).finally(() => over.abort());
    if (ports) return ports.flatMap((port) => listedPort.safeParse(port).data ?? []);
    this.overdue++;
    void Promise.allSettled([call]).then(() => this.overdue--);
    throw new Retryable(`neutron-server has not answered within ${seconds} s`);
  }
}
