// What the answers need of subnets and networks.
import * as z from "zod";
import { parseIp } from "../../model/values.js";
import { cidr, ip, list, optional, versioned } from "../../neutron/decode/check.js";
import type { ObjectType } from "../../neutron/versions.js";

export const SUBNET: ObjectType = { name: "Subnet", version: "1.1", laterVersions: ["1.2"] };

export const subnetFields = z
  .object({
    cidr,
    gateway_ip: optional(ip),
    enable_dhcp: optional(z.boolean()),
    dns_nameservers: list(versioned(z.object({ address: z.string(), order: z.int() }))),
    host_routes: list(versioned(z.object({ destination: cidr, nexthop: ip }))),
  })
  .transform((fields) => ({
    cidr: fields.cidr,
    gateway: fields.gateway_ip,
    enabled: fields.enable_dhcp ?? false,
    nameservers: fields.dns_nameservers.sort((a, b) => a.order - b.order).flatMap((it) => parseIp(it.address) ?? []),
    routes: fields.host_routes,
  }));

export type Subnet = z.infer<typeof subnetFields>;

export const networkFields = z.object({ mtu: optional(z.int()) });

export type NetworkFields = z.infer<typeof networkFields>;
