// Which port of this host answers to which local IP.
import * as z from "zod";
import { hasDevice, type LocalNetwork, type PortConfig } from "../../model/host.js";
import { remembered } from "../../model/same.js";
import { familyOf, type Ip, type Mac, type Uuid } from "../../model/values.js";
import { ip, uuid, versioned } from "../../neutron/decode/check.js";
import type { ReplicaSpec } from "../../neutron/replica.js";

export interface Association {
  readonly localIpId: Uuid;
  readonly address: Ip;
  readonly portId: Uuid;
  readonly fixedIp: Ip;
}

export const ASSOCIATIONS: ReplicaSpec<Association> = {
  type: { name: "LocalIPAssociation", version: "1.0" },
  what: "local IP associations",
  key: ["local_ip_id", "fixed_port_id"],
  schema: z
    .object({
      local_ip_id: uuid,
      fixed_port_id: uuid,
      fixed_ip: ip,
      local_ip: versioned(z.object({ local_ip_address: ip })),
    })
    .transform((fields) => ({
      localIpId: fields.local_ip_id,
      address: fields.local_ip.local_ip_address,
      portId: fields.fixed_port_id,
      fixedIp: fields.fixed_ip,
    })),
};

/** One local IP in one network of this host. */
export interface Translation extends Association {
  readonly localVlan: number;
  readonly mac: Mac;
  readonly ofport: number;
  /** The ofports that still reach the address's true owner: that owner, and each port that stands in for it. */
  readonly exempt: readonly number[];
}

const byPort = remembered((all: readonly Association[]): ReadonlyMap<Uuid, readonly Association[]> => {
  const index = new Map<Uuid, Association[]>();
  for (const each of all) (index.get(each.portId) ?? index.set(each.portId, []).get(each.portId))?.push(each);
  return index;
});

function has({ fixedIps }: PortConfig, address: Ip): boolean {
  return fixedIps.some((fixed) => fixed.ip === address);
}

/** If several ports stand in for one address, the one with the lowest id gets the traffic. */
export const translationsIn = remembered((network: LocalNetwork, all: readonly Association[]): Translation[] => {
  const ports = network.ports.filter(hasDevice).toSorted((a, b) => (a.portId < b.portId ? -1 : 1));
  const translations = new Map<Ip, Translation & { exempt: number[] }>();
  for (const port of ports.filter(({ role }) => role === "bound")) {
    for (const association of byPort(all).get(port.portId) ?? []) {
      const { address, fixedIp } = association;
      if (familyOf(address) !== 4 || familyOf(fixedIp) !== 4 || address === fixedIp || !has(port, fixedIp)) continue;
      if (!translations.has(address)) {
        const exempt = ports.filter((other) => has(other, address)).map(({ ofport }) => ofport);
        translations.set(address, {
          ...association,
          localVlan: network.localVlan,
          mac: port.mac,
          ofport: port.ofport,
          exempt,
        });
      }
      translations.get(address)?.exempt.push(port.ofport);
    }
  }
  return [...translations.values()];
});
