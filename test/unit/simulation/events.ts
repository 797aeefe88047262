// What can happen to a site. Each event is plain data, so that a failing run can be shrunk and printed.
import fc from "fast-check";
import { rule, uuid } from "../support/objects.js";
import { HOST } from "../support/settings.js";
import { GROUPS, NETWORKS, PEERS, type Site } from "./site.js";

/** Ports that events work on. Two more, which nothing touches, stand for the guests who must notice nothing. */
export const GUESTS = [1, 2, 3, 4].map(uuid);
export const BYSTANDERS = [0x11, 0x12].map(uuid);
export const FAR_BYSTANDER = uuid(0x13);

const pick = <T>(choices: readonly T[], n: number): T => choices[n % choices.length]!;
const guest = (n: number) => pick(GUESTS, n);
const versionOf = (n: number) => pick([undefined, "a", "b"], n);
/** Few, so that they are reused. */
const freeOfport = ({ sw }: Site, n: number) =>
  pick(
    [1, 2, 3, 4, 5].filter((ofport) => !sw.ports().some(({ interfaces }) => interfaces[0]!.ofport === ofport)),
    n,
  );

type Happening = (site: Site, a: number, b: number) => void;

export const CHANGES = {
  plug: (site, a, b) =>
    site.plug(guest(a), {
      ofport: freeOfport(site, b),
      version: site.specs.get(guest(a))?.profile?.["iface-id-ver"] as string,
    }),
  plugOtherVersion: (site, a, b) => site.plug(guest(a), { version: versionOf(b) }),
  unplug: (site, a) => site.unplug(guest(a)),
  bind: (site, a, b) => site.put(guest(a), { host: HOST, status: "DOWN", profile: { "iface-id-ver": versionOf(b) } }),
  moveAway: (site, a) => site.put(guest(a), { host: "elsewhere", status: "DOWN" }),
  regroup: (site, a, b) => site.put(guest(a), { groups: GROUPS.filter((_, bit) => b & (1 << bit)) }),
  readdress: (site, a, b) => site.put(guest(a), { ips: [`10.9.${a % GUESTS.length}.${b + 1}`] }),
  togglePortSecurity: (site, a, b) => site.put(guest(a), { portSecurity: b % 2 === 0 }),
  toggleAdminState: (site, a, b) => site.put(guest(a), { fields: { admin_state_up: b % 2 === 0 } }),
  addRule: (site, a, b) => {
    const fields = {
      protocol: "tcp",
      port_range_min: 1 + b,
      port_range_max: 9 + b,
      remote_group_id: pick([undefined, ...GROUPS], b),
    };
    site.server.put(rule(site.newId(), pick(GROUPS, a), fields));
  },
  deleteRule: ({ server }, a) => {
    const ids = server
      .all("SecurityGroupRule")
      .slice(1)
      .map((each) => each["versioned_object.data"].id);
    if (ids.length > 0) server.delete(pick(ids, a) as never);
  },
  addRemote: (site, a, b) => site.addRemote(site.newId(), pick(PEERS, b), pick([NETWORKS[0]!, NETWORKS[2]!], a)),
  removeRemote: (site, a) => {
    const ids = [...site.specs.values()]
      .filter(({ id, host }) => PEERS.includes(host!) && id !== FAR_BYSTANDER)
      .map(({ id }) => id);
    if (ids.length > 0) site.removeRemote(pick(ids, a));
  },
} satisfies Record<string, Happening>;

export const FAULTS = {
  killSoon: (site, a) => (site.process.fuse = a + 1),
  killSyncing: (site, a, b) => {
    site.process.kill();
    site.start().fuse = 1 + a * 3 + (b % 3);
  },
  cutLink: ({ broker }) => broker.cut(),
  toggleBroker: ({ broker }) => {
    broker.up = !broker.up;
    broker.cut();
  },
  killServer: ({ broker }) => broker.killServer(),
  startServer: ({ broker }) => broker.startServer(),
  slowServer: ({ broker }, a) => (broker.latencyMs = a * 40),
  flakyOfctl: ({ weather }, a) => (weather.timeouts = (a % 3) * 0.2),
} satisfies Record<string, Happening>;

/** These cost packets by their nature. */
export const DAMAGE = {
  restartSwitch: ({ sw }) => sw.setRunning(!sw.running),
  deleteFlow: ({ sw }, a, b) => {
    const bridge = pick(["br-int", "br-tun", "br-ex"], a);
    const places = [...sw.flows(bridge).keys()];
    if (places.length > 0) sw.bundle(bridge, [`delete_strict ${pick(places, a * 16 + b)}`]);
  },
  deletePatch: ({ sw }, a) => {
    const row = sw.ports().find(({ name }) => name === pick(["patch-tun", "int-br-ex"], a));
    if (row) sw.transact([{ kind: "delete-port", bridge: sw.view.bridges.get("br-int")!.uuid, port: row.uuid }]);
  },
} satisfies Record<string, Happening>;

export interface Event {
  name: string;
  a: number;
  b: number;
  /** With 0, the next event comes in the same batch. */
  thenMs: number;
}

export function histories(kinds: Record<string, Happening>): fc.Arbitrary<Event[]> {
  const small = fc.nat(15);
  const event = fc.record({
    name: fc.constantFrom(...Object.keys(kinds)),
    a: small,
    b: small,
    thenMs: fc.constantFrom(0, 0, 5, 30, 100, 400),
  });
  return fc.array(event, { minLength: 1, maxLength: 40, size: "max" });
}

export function happen(site: Site, { name, a, b }: Event): void {
  (({ ...CHANGES, ...FAULTS, ...DAMAGE }) as Record<string, Happening>)[name]!(site, a, b);
}
