import { expect } from "chai";
import fc from "fast-check";
import { CallTimeout, LinkLost, RemoteError } from "../../../src/messaging/session.js";
import { lastGood } from "../../../src/model/resources.js";
import type { Uuid } from "../../../src/model/values.js";
import { closureOf } from "../../../src/neutron/cache/closure.js";
import { drain, FakeTimers } from "../support/fake-timers.js";
import * as make from "../support/objects.js";
import { HOST } from "../support/settings.js";
import { ALL_TYPES, Rig } from "./rig.js";

const ids = (base: number, count: number) => Array.from({ length: count }, (_, index) => make.uuid(base + index));
const [PORTS, GROUPS, POLICIES] = [ids(1, 4), ids(100, 3), ids(300, 2)];
const ADDRESSES = make.uuid(200);

class World {
  readonly rig = new Rig(undefined, ALL_TYPES);
  readonly server = this.rig.server;
  readonly deleted = new Set<Uuid>();
  wanted: Uuid[] = [];
  nextRule = 1000;

  constructor(readonly timers: FakeTimers) {}

  exists = (id: Uuid) => this.server.objects.has(id);

  delete(id: Uuid) {
    if (this.exists(id)) this.deleted.add(id);
    this.server.delete(id);
  }

  addRule(group: Uuid, remote?: Uuid) {
    if (!this.exists(group) || (remote && !this.exists(remote))) return;
    const fields = remote && { [remote === ADDRESSES ? "remote_address_group_id" : "remote_group_id"]: remote };
    this.server.put(make.rule(make.uuid(this.nextRule++), group, fields));
  }
}

const pick = <T>(items: readonly T[], index: number): T | undefined => items[index % items.length];
const any = fc.nat(20);
const among = <T>(items: readonly T[]) => fc.constantFrom(...items);

/** A step prints as its name and arguments when the property fails. */
function step<A extends unknown[]>(
  weight: number,
  name: string,
  args: { [K in keyof A]: fc.Arbitrary<A[K]> },
  run: (world: World, ...args: A) => unknown,
) {
  const arbitrary = fc.tuple<A>(...args).map((values) => ({
    run: (world: World) => run(world, ...values),
    [fc.toStringMethod]: () => `${name}(${JSON.stringify(values).replaceAll(/"[0-]{9}[^"]*(...)"/g, "#$1")})`,
  }));
  return { weight, arbitrary };
}

const steps = fc.oneof(
  step(
    5,
    "write port",
    [among(PORTS), fc.subarray(GROUPS), among([HOST, "other"]), fc.nat(3), among([null, ...POLICIES])],
    (world, id, groups, host, address, policy) => {
      if (world.deleted.has(id)) return;
      const spec = { groups: groups.filter(world.exists), ips: [`10.0.0.${address}`] };
      world.server.put(make.port({ id, host, ...spec, fields: { qos_policy_id: policy } }));
    },
  ),
  step(1, "delete port", [among(PORTS)], (world, id) => world.delete(id)),
  step(3, "add rule", [among(GROUPS), among([undefined, ADDRESSES, ...GROUPS])], (world, group, remote) =>
    world.addRule(group, remote),
  ),
  step(2, "delete rule", [any], ({ server }, index) => {
    const rule = pick(server.all("SecurityGroupRule"), index);
    if (rule) server.delete(make.idOf(rule));
  }),
  step(1, "write group", [among(GROUPS), fc.boolean()], (world, id, stateful) => {
    if (world.exists(id)) world.server.update(id, { stateful });
  }),
  step(1, "empty and delete group", [among(GROUPS)], (world, id) => {
    for (const port of world.server.all("Port")) {
      const groups = make.dataOf(port).security_group_ids as Uuid[];
      const rest = groups.filter((each) => each !== id);
      if (rest.length < groups.length) world.server.update(make.idOf(port), { security_group_ids: rest });
    }
    world.delete(id);
  }),
  step(1, "write addresses", [fc.subarray(["192.0.2.0/24", "2001:db8::/64"])], ({ server }, addresses) =>
    server.put(make.addressGroup(ADDRESSES, addresses)),
  ),
  step(1, "write network", [among([null, ...POLICIES])], ({ server }, policy) =>
    server.update(make.NETWORK_ID, { qos_policy_id: policy }),
  ),
  step(1, "write policy", [among(POLICIES), any], ({ server }, id, mark) =>
    server.put(make.qosPolicy(id, { QosDscpMarkingRule: { dscp_mark: mark } })),
  ),
  step(2, "want", [fc.subarray(PORTS)], (world, wanted) => world.rig.cache.want(new Set((world.wanted = wanted)))),
  step(6, "deliver", [any], ({ rig }, index) => {
    for (const push of rig.pushes.splice(index % rig.pushes.length, 1)) rig.cache.push(push);
  }),
  step(1, "repeat", [any], ({ rig }, index) => rig.pushes.length > 0 && rig.cache.push(pick(rig.pushes, index)!)),
  step(1, "deliver as a batch", [any], ({ rig }, index) => {
    const first = pick(rig.pushes, index);
    const batch = rig.pushes.filter(({ type, event }) => type === first?.type && event === first.event);
    for (const push of batch) rig.pushes.splice(rig.pushes.indexOf(push), 1);
    if (first) rig.cache.push({ ...first, objects: batch.flatMap(({ objects }) => objects).reverse() });
  }),
  step(6, "read", [any], ({ rig }, index) => pick(rig.out, index)?.read()),
  step(6, "reply", [any], ({ rig }, index) => pick(rig.out, index)?.reply()),
  step(2, "fail", [any, fc.boolean()], ({ rig }, index, remote) =>
    pick(rig.out, index)?.fail(remote ? new RemoteError("DBError", "deadlock") : new CallTimeout("no reply")),
  ),
  step(1, "reconnect", [], ({ rig }) => {
    rig.pushes.length = 0;
    for (const pull of [...rig.out]) pull.fail(new LinkLost("lost"));
    void rig.cache.resync();
  }),
  step(1, "resync", [], ({ rig }) => void rig.cache.resync()),
  step(1, "refresh", [fc.subarray(PORTS)], ({ rig }, ports) => void rig.cache.refreshPorts(ports)),
  step(1, "wait", [], ({ timers }) => timers.advance(1000)),
);

/** What the wanted ports depend on. Which other ports are kept depends on what was heard. */
function view(rig: Rig, wanted: Uuid[]) {
  const { resources } = rig.cache;
  const closure = closureOf(new Set(wanted), resources, ALL_TYPES);
  const from = (map: ReadonlyMap<Uuid, unknown>, keys: Iterable<Uuid>) =>
    Object.fromEntries([...keys].map((id) => [id, map.get(id)]));
  const remotes = [...closure.remoteGroups, ...closure.addressGroups];
  return {
    ports: from(resources.ports, wanted),
    groups: from(resources.groups, closure.groups),
    members: Object.fromEntries(remotes.map((id) => [id, [resources.members.get(id)?.kind, rig.members(id)]])),
    networks: from(resources.networks, closure.networks),
    policies: from(resources.qosPolicies, closure.policies),
  };
}

describe("the mirror, whatever the order of pushes, replies and failures", () => {
  it("ends as a fresh pull would", async function () {
    const numRuns = Number(process.env.HOLDFAST_RUNS ?? 200);
    this.timeout(30_000 + numRuns * 50);
    const history = fc.array(steps, { maxLength: 100, size: "max" });
    const property = fc.asyncProperty(history, fc.boolean(), async (all, warm) => {
      const timers = new FakeTimers().install();
      const world = new World(timers);
      const { rig, server } = world;
      const fresh = new Rig(server, ALL_TYPES);
      try {
        server.put(make.network(make.NETWORK_ID), make.addressGroup(ADDRESSES, []));
        server.put(...GROUPS.map((id) => make.group(id)), ...POLICIES.map((id) => make.qosPolicy(id)));
        GROUPS.forEach((id, index) => world.addRule(id, pick(GROUPS, index + 1)));
        server.put(...GROUPS.map((group, index) => make.port({ id: PORTS[index]!, host: HOST, groups: [group] })));
        rig.pushes.length = 0;
        rig.cache.want(new Set((world.wanted = PORTS.slice(0, 2))));
        void rig.cache.resync();
        await (warm ? rig.answer() : drain());

        for (const { run } of all) {
          await run(world);
          await drain();
        }
        // Stale replies come last, where they could do the most harm.
        for (const push of rig.pushes.splice(0).reverse()) rig.cache.push(push);
        for (let round = 0; round < 4; round++) await rig.answer().then(() => timers.advance(20_000));

        await fresh.start(...world.wanted);
        expect(view(rig, world.wanted)).to.deep.equal(view(fresh, world.wanted));
        expect(rig.cache).to.include({ complete: true, fresh: true });
        expect(rig.out).to.deep.equal([]);
        for (const id of rig.cache.resources.ports.keys()) {
          const stored = server.objects.get(id);
          if (stored) expect(rig.port(id)?.revision).to.equal(make.dataOf(stored).revision_number);
          if (!world.wanted.includes(id))
            expect(lastGood(rig.cache.resources.ports.get(id))?.bindings[0]?.host).to.equal(HOST);
        }
      } finally {
        rig.cache.stop();
        fresh.cache.stop();
        await timers.advance(0);
        timers.uninstall();
      }
    });
    await fc.assert(property, { numRuns, seed: Number(process.env.HOLDFAST_SEED ?? 1) });
  });
});
