// How a feature's flows send it packets. The numbers stay in the switch across releases, so none may be used again.
import { controller, type Action } from "../ovs/openflow/actions.js";

/**
 * One for each feature that hears packets. It is the first byte of the userdata, and selects a block of meter ids.
 * `metadata` has only the meters.
 */
export const Listener = { drops: 1, log: 2, dhcp: 3, metadata: 4 } as const;
export type Listener = (typeof Listener)[keyof typeof Listener];

/** The first block is QoS's. Both agents count its meters up from 1, and no datapath has this many. */
const METERS_PER_BLOCK = 1_000_000;
const BLOCKS = 256;

/** `index` is the feature's own, such as an ofport. So an id is the same in every run, and is recorded nowhere. */
export function meterIdOf(listener: Listener, index: number): number {
  if (index < 0 || index >= METERS_PER_BLOCK) throw new RangeError(`${index} is outside a block of meter ids`);
  return listener * METERS_PER_BLOCK + index;
}

export function isListenerMeter(id: number): boolean {
  return id >= METERS_PER_BLOCK && id < BLOCKS * METERS_PER_BLOCK;
}

interface Copy {
  /** The index of a meter that the feature's `compile` returns. It limits the copies, and not the packet itself. */
  readonly meter: number;
  /** Comes back as the packet's `userdata`. */
  readonly userdata?: Iterable<number>;
}

/** Sends a copy of the packet to the `onPacketIn` of the feature with this listener. */
export function sendTo(listener: Listener, { meter, userdata = [] }: Copy): Action {
  return controller(Uint8Array.from([listener, ...userdata]), meterIdOf(listener, meter));
}
