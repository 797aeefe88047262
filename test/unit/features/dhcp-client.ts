// A guest's side of DHCP, and what the agent would offer it.
import type { Leases } from "../../../src/features/dhcp/lease.js";
import { leasesOf, type Client } from "../../../src/features/dhcp/offers.js";
import type { Subnet } from "../../../src/features/dhcp/subnets.js";
import { encodeIps, encodeV4, uint, type Option } from "../../../src/features/dhcp/tlv.js";
import { writeDatagram } from "../../../src/features/dhcp/udp.js";
import type { LeftOut } from "../../../src/model/resources.js";
import { parseCidr, parseIp, type Family } from "../../../src/model/values.js";
import { settingsWith } from "../support/settings.js";

const MAC = Buffer.from("fa163e000001", "hex");
const SETTINGS = settingsWith("[agent]\nextensions = dhcp").dhcp!;

export const bytesOfIp = (text: string): Buffer => encodeIps(parseIp(text)!);

export function addressIn(cidr: string, gateway?: string): Client["addresses"][number] {
  const subnet: Subnet = {
    cidr: parseCidr(cidr)!,
    gateway: parseIp(gateway ?? ""),
    enabled: true,
    nameservers: [],
    routes: [],
  };
  return { ip: parseIp(cidr.split("/")[0]!)!, subnet };
}

export function leasesWith(family: Family, client: Partial<Client> = {}, leftOut: LeftOut[] = []): Leases {
  const addresses = [
    addressIn("10.0.0.5/24", "10.0.0.1"),
    addressIn("10.0.1.5/24"),
    addressIn("fd00::5/64", "fd00::1"),
  ];
  return leasesOf({ addresses, mtu: 1450, extra: [], ...client }, family, SETTINGS, leftOut)!;
}

export function messageV4(type: number, options: readonly Option[] = [], ciaddr = "0.0.0.0"): Buffer {
  const head = Buffer.concat([uint(1, 1, 1, 6, 0), uint(4, 77, 0), bytesOfIp(ciaddr), Buffer.alloc(12), MAC], 236);
  return Buffer.concat([head, uint(4, 0x63825363), encodeV4([[53, uint(1, type)], ...options]), uint(1, 255)]);
}

export function frameOf(family: Family, payload: Buffer): Buffer {
  const [from, to, client, server] =
    family === 4 ? (["0.0.0.0", "255.255.255.255", 68, 67] as const) : (["fe80::1", "ff02::1:2", 546, 547] as const);
  return writeDatagram({
    from: { mac: MAC, ip: bytesOfIp(from), port: client },
    to: { mac: Buffer.alloc(6, 0xff), ip: bytesOfIp(to), port: server },
    payload,
  });
}
