// All that an answer needs. It is the userdata of the port's flow, so a run that has not heard from the server yet
// answers from the last run's flows. A later release must go on reading this layout.
import { decodeV6, encodeV6, uint, valuesOf } from "./tlv.js";

export interface Lease {
  readonly address: Buffer;
  /** As they go into the answer. */
  readonly options: Buffer;
}

/** One port's, for one IP version. */
export interface Leases {
  readonly serverMac: Buffer;
  /** The first is offered. A guest that holds another may keep it. */
  readonly all: readonly [Lease, ...Lease[]];
  /** DHCPv4: where the guest boots from. */
  readonly nextServer?: Buffer;
  /** DHCPv6: the seconds until renewal, rebinding and expiry. DHCPv4 has them among its options. */
  readonly times?: readonly [number, number, number];
}

const Field = { serverMac: 1, address: 2, options: 3, nextServer: 4, times: 5 } as const;

export function encodeLeases({ serverMac, all, nextServer, times }: Leases): Buffer {
  return encodeV6([
    [Field.serverMac, serverMac],
    ...all.flatMap(({ address, options }) => [[Field.address, address] as const, [Field.options, options] as const]),
    ...(nextServer ? [[Field.nextServer, nextServer] as const] : []),
    ...(times ? [[Field.times, uint(4, ...times)] as const] : []),
  ]);
}

export function decodeLeases(userdata: Buffer, addressBytes: number): Leases | undefined {
  const fields = decodeV6(userdata) ?? [];
  const sized = (field: number, bytes: number): Buffer | undefined =>
    valuesOf(fields, field).find(({ length }) => length === bytes);
  const [serverMac, times] = [sized(Field.serverMac, 6), sized(Field.times, 12)];
  const [first, ...rest] = valuesOf(fields, Field.address).flatMap((address, i) => {
    const options = valuesOf(fields, Field.options)[i];
    return options && address.length === addressBytes ? { address, options } : [];
  });
  if (!serverMac || !first) return undefined;
  return {
    serverMac,
    all: [first, ...rest],
    nextServer: sized(Field.nextServer, 4),
    times: times && [times.readUInt32BE(0), times.readUInt32BE(4), times.readUInt32BE(8)],
  };
}
