// One port's share of the switch. The API has no bound on a port's groups, their remote groups or their addresses, and
// the switch has. What lies beyond is left out, which can only close the port further.
import { lastGood, type Resources, type LeftOut } from "./resources.js";
import type { AddressPair, Direction, Port, SecurityGroup } from "./objects.js";
import { remembered } from "./same.js";
import { familyOf, type Mac, type Uuid } from "./values.js";

/**
 * Groups and remote groups together, in one direction. Each costs two resubmits, the switch gives up on a packet after
 * 4,096, and a packet between local ports meets two filters. Their actions also have to fit in a flow's 64 KiB.
 */
export const MOST_LOOKUPS = 1000;
/** Of one group, in one direction. */
export const MOST_REMOTES = 900;
/** Of the address groups that a port's rules name in one direction. */
export const MOST_ADDRESSES = 100_000;
/** Under `noop`, each of a port's IPv4 addresses takes a flow for each of its MACs. */
const MOST_ARP_CLAIMS = 10_000;
const MOST_NAMED = 5;

type ByDirection<T> = Readonly<Record<Direction, T>>;

/** The groups that a port cannot try in full, each with the remote groups that it does try. */
export type Curtailed = ByDirection<ReadonlyMap<Uuid, readonly Uuid[]>>;

export interface GroupShare {
  readonly groupIds: readonly Uuid[];
  readonly curtailed?: Curtailed;
  readonly leftOut: readonly LeftOut[];
}

/** The remote groups and address groups that its rules name, in the order of the rules. */
export const remotesBy = remembered(({ rules }: SecurityGroup): ByDirection<readonly Uuid[]> => {
  const named = (side: Direction): Uuid[] => [
    ...new Set(rules.flatMap(({ remote, direction }) => ("id" in remote && direction === side ? remote.id : []))),
  ];
  return { ingress: named("ingress"), egress: named("egress") };
});

const addressGroupsOf = remembered(
  ({ rules }: SecurityGroup): ReadonlySet<Uuid> =>
    new Set(rules.flatMap(({ remote }) => (remote.kind === "address-group" ? remote.id : []))),
);

/** What a group takes of a port's share. */
export interface Demand {
  readonly remotes: ByDirection<readonly Uuid[]>;
  /** The size of each address group. The members of a remote group are ports, which have a quota. */
  readonly addresses: ReadonlyMap<Uuid, number>;
}

export function demandOf(group: SecurityGroup, { members }: Resources): Demand {
  const sizes = Array.from(addressGroupsOf(group), (id) => [id, lastGood(members.get(id))?.length ?? 0] as const);
  return { remotes: remotesBy(group), addresses: new Map(sizes) };
}

/** Whether the addresses that are known so far are more than both directions together may have. */
export function fillsShare(demands: readonly Demand[]): boolean {
  const sizes = new Map(demands.flatMap(({ addresses }) => [...addresses]));
  return [...sizes.values()].reduce((sum, size) => sum + size, 0) > 2 * MOST_ADDRESSES;
}

function listed(names: readonly string[]): string {
  const more = names.length - MOST_NAMED;
  return names.slice(0, MOST_NAMED).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

const EXCESS = {
  remotes: `a group may name ${MOST_REMOTES} remote groups in each direction`,
  lookups: `a port's groups and the remote groups that they name in one direction may be ${MOST_LOOKUPS} together`,
  addresses: `the address groups that a port's rules name in one direction may have ${MOST_ADDRESSES} addresses together`,
};

/** Every group keeps its rules that name no remote group. What is left of the share goes to the groups in turn. */
function curtail(
  demands: ReadonlyMap<Uuid, Demand | undefined>,
  side: Direction,
  leftOut: LeftOut[],
): Map<Uuid, Uuid[]> {
  const curtailed = new Map<Uuid, Uuid[]>();
  const excess = new Map<keyof typeof EXCESS, Set<Uuid>>();
  const counted = new Set<Uuid>();
  let [lookups, addresses] = [demands.size, 0];
  for (const [id, demand] of demands) {
    const remotes = demand?.remotes[side] ?? [];
    const tried = remotes.filter((remote, i) => {
      const size = counted.has(remote) ? 0 : (demand?.addresses.get(remote) ?? 0);
      const beyond =
        i >= MOST_REMOTES
          ? "remotes"
          : lookups >= MOST_LOOKUPS
            ? "lookups"
            : addresses + size > MOST_ADDRESSES && "addresses";
      if (beyond) {
        excess.set(beyond, (excess.get(beyond) ?? new Set<Uuid>()).add(remote));
        return false;
      }
      counted.add(remote);
      lookups++;
      addresses += size;
      return true;
    });
    if (tried.length === Math.min(remotes.length, MOST_REMOTES)) continue;
    curtailed.set(id, tried);
    // The port's flow then needs an action to get from this group's remote groups to the next group.
    if (tried.length > 0) lookups++;
  }
  for (const [limit, ids] of excess)
    leftOut.push({ what: `${side} rules that name ${listed([...ids])}`, reason: EXCESS[limit] });
  return curtailed;
}

export function groupShare(all: readonly Uuid[], resources: Resources): GroupShare {
  const leftOut: LeftOut[] = [];
  const groupIds = all.length > MOST_LOOKUPS ? all.slice(0, MOST_LOOKUPS) : all;
  if (groupIds !== all)
    leftOut.push({ what: `security groups ${listed(all.slice(MOST_LOOKUPS))}`, reason: EXCESS.lookups });
  const demands = new Map(
    groupIds.map((id) => {
      const group = lastGood(resources.groups.get(id));
      return [id, group && demandOf(group, resources)];
    }),
  );
  const [ingress, egress] = [curtail(demands, "ingress", leftOut), curtail(demands, "egress", leftOut)];
  return { groupIds, curtailed: ingress.size + egress.size > 0 ? { ingress, egress } : undefined, leftOut };
}

/** The pairs that `noop` can check. One with the port's own MAC costs a flow for each MAC, as a fixed IP does. */
export function pairShare({ mac, fixedIps, addressPairs }: Port): {
  addressPairs: readonly AddressPair[];
  leftOut: readonly LeftOut[];
} {
  const claims = [
    ...fixedIps.map(({ ip }) => ip),
    ...addressPairs.flatMap((pair) => (pair.mac === mac ? pair.cidr : [])),
  ];
  let addresses = claims.filter((claim) => familyOf(claim) === 4).length;
  const macs = new Set<Mac>([mac]);
  const excess: string[] = [];
  const kept = addressPairs.filter((pair) => {
    if (pair.mac === mac) return true;
    const more = addresses + Number(familyOf(pair.cidr) === 4);
    if (more * (macs.size + Number(!macs.has(pair.mac))) > MOST_ARP_CLAIMS) {
      excess.push(`${pair.cidr} at ${pair.mac}`);
      return false;
    }
    addresses = more;
    macs.add(pair.mac);
    return true;
  });
  if (excess.length === 0) return { addressPairs, leftOut: [] };
  const reason = `a port's IPv4 addresses times its MACs may be ${MOST_ARP_CLAIMS}`;
  return { addressPairs: kept, leftOut: [{ what: `address pairs ${listed(excess)}`, reason }] };
}
