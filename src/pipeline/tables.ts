// Every table and register, named once. docs/architecture.md draws the way through them.
import type { Table } from "../ovs/openflow/flow.js";

function named<Name extends string>(ids: Record<Name, number>): Record<Name, Table> {
  const tables = Object.entries<number>(ids).map(([key, id]) => {
    return [key, { id, name: key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`) }];
  });
  return Object.fromEntries(tables) as Record<Name, Table>;
}

/**
 * br-int. All below 100 is the Python agent's ground, where holdfast keeps four flows. That agent can therefore build
 * its whole pipeline unseen, and its sweep of table 0 switches over in one step.
 */
export const Int = named({
  entry: 0,
  canary: 23,
  // Both agents come back here from translating a local IP in conntrack.
  translated: 60,
  // Both agents come back from conntrack in these two tables, with the port in reg5 and the local VLAN in reg6.
  // A packet that is in conntrack during a take-over or a hand-back is finished by whichever agent's flows it finds.
  egressTracked: 72,
  ingressTracked: 82,
  classify: 100,
  fromUplink: 102,
  fromRouter: 104,
  senderQos: 106,
  findSender: 107,
  refusedSenders: 108,
  learn: 109,
  source: 110,
  egress: 111,
  egressState: 112,
  egressVerdict: 113,
  addressless: 114,
  sourceAddress: 115,
  forward: 120,
  learned: 121,
  switching: 122,
  unknownUnicast: 123,
  pairMac: 124,
  pairHolder: 125,
  ingress: 130,
  ingressState: 131,
  ingressVerdict: 132,
  groups: 140,
  remotes: 141,
  members: 142,
  rules: 143,
  acceptLogging: 144,
  commit: 150,
  deliver: 151,
  receiverQos: 152,
  meters: 160,
  localIp: 180,
  localIpReplies: 181,
  // 170 to 179 see only packets that are dropped.
  dropped: 170,
  dropCounting: 171,
  dropCounts: 172,
  dropSampling: 173,
  dropLogging: 174,
});

/** br-tun, in Neutron's layout. */
export const Tun = named({
  entry: 0,
  distributed: 1,
  fromPatch: 2,
  gre: 3,
  vxlan: 4,
  geneve: 6,
  notLearned: 9,
  learn: 10,
  // Not Neutron's. It holds learned flows alone, so nothing stays behind if the Python agent does not sweep it.
  learnedSources: 11,
  unicast: 20,
  arpResponder: 21,
  flood: 22,
});

/** The physical bridges, in Neutron's layout. */
export const Phys = named({ entry: 0, distributed: 1, translate: 2, notLearned: 3 });

/** Above all that the Python agent has in the same table, apart from its dead-VLAN drop and its DSCP marks. */
export const OVERRIDE = 65534;

export const Reg = {
  /** Which rules judge the packet: a `Check`. */
  check: "reg0",
  /** The first 32 bits of the id of the rule that allowed the packet, or 0. */
  allowedBy: "reg1",
  /** How learning a new source MAC has gone: an `Attempt`, or 0 before it. */
  attempt: "reg2",
  /** The id of the meter that the packet is to pass. */
  meter: "reg3",
  /** Under `Check.recorded`: the opener's source port or ICMP type, above its destination port or ICMP code. */
  recordedPorts: "reg3",
  /** From the table `dropped` on: a `DropReason`. */
  dropReason: "reg3",
  /** Where the frame came in, for learning: an ofport or a `Location`. */
  sender: "reg4",
  /** The ofport of the port whose filter is being applied: first the sender's, then the receiver's. */
  port: "reg5",
  localVlan: "reg6",
  /** Where the destination MAC was last seen: an ofport or a `Location`. While learning: 0 for a new source MAC. */
  location: "reg7",
  /** The id of the security group being tried. */
  group: "xxreg2",
  /** The id of the remote group that the other end is a member of, or 0 for the rules that name none. */
  remote: "xxreg3",
} as const;

/** Bits of `Reg.check`. */
export const Check = {
  ingress: 1,
  egress: 2,
  /** Judge the packet that opened the connection, whose addresses and ports are this one's the other way round. */
  reply: 4,
  /** One receiver's copy of a broadcast, which is yet to be judged. */
  copy: 8,
  /** Judge the packet that opened the connection, as conntrack has recorded it. Bits 8 to 15 have its protocol. */
  recorded: 16,
  /** Either of the two. */
  origin: 4 | 16,
} as const;

/** Bits of the metadata. A feature's flow that goes ahead of a common one sets one, and runs its table again. */
export const Flag = { localIpTried: 1, toLocalIp: 2, localIpTranslated: 4, logging: 8 } as const;

/** Values of `Reg.attempt`. A learn action that is refused clears the lowest bit. */
export const Attempt = { over: 3, refused: 2 } as const;

/** Values of `Reg.location` that no ofport has. */
export const Location = { uplink: 0xff01, foreign: 0xff02 } as const;
