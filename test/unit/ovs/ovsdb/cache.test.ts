import { expect } from "chai";
import fc from "fast-check";
import { RowCache } from "../../../../src/ovs/ovsdb/cache.js";
import { OvsdbError } from "../../../../src/ovs/ovsdb/errors.js";

const uuid = (id: string) => ["uuid", id];
const SNAPSHOT = {
  Open_vSwitch: { root: { initial: { ovs_version: "3.1.0", cur_cfg: 4 } } },
  Bridge: {
    int: { initial: { name: "br-int", ports: ["set", [uuid("pa"), uuid("pb")]] } },
    tun: { initial: { name: "br-tun" } },
  },
  Port: {
    pa: { initial: { name: "a", interfaces: uuid("ia"), tag: 1 } },
    pb: { initial: { name: "b", interfaces: uuid("ib") } },
  },
  Interface: {
    ia: { initial: { name: "a", ofport: 1, external_ids: ["map", [["__proto__", "x"]]] } },
    ib: { initial: { name: "b", ofport: -1 } },
  },
};

describe("RowCache", () => {
  let cache: RowCache;
  const port = (name: string) => cache.view!.bridges.get("br-int")!.ports.get(name)!;
  beforeEach(() => {
    cache = new RowCache();
    cache.take(SNAPSHOT, true);
  });

  it("takes -1 for no ofport, and any key for data", () => {
    expect(port("b").interfaces[0]).not.to.have.property("ofport");
    const { externalIds } = port("a").interfaces[0]!;
    expect(Object.entries(externalIds)).to.deep.equal([["__proto__", "x"]]);
    expect(externalIds.constructor).to.equal(undefined);
  });

  it("replaces only what lies above a changed row, and leaves the old view as it was", () => {
    const [before, a, b] = [cache.view!, port("a"), port("b")];
    const after = cache.take({ Interface: { ia: { modify: { ofport: 2 } } } }, false);
    expect([a, port("a")].map(({ interfaces }) => interfaces[0]!.ofport)).to.deep.equal([1, 2]);
    expect(before.bridges.get("br-int")!.ports.get("a")).to.equal(a);
    expect(port("b")).to.equal(b);
    expect(after.bridges.get("br-tun")).to.equal(before.bridges.get("br-tun"));
    expect(after.qos).to.equal(before.qos);
  });

  it("keeps the view itself over a step of cur_cfg and an equal snapshot", () => {
    const before = cache.view;
    expect(cache.take({ Open_vSwitch: { root: { modify: { cur_cfg: 5 } } } }, false)).to.equal(before);
    expect(cache.appliedConfig).to.equal(5);
    expect(cache.take(structuredClone(SNAPSHOT), true)).to.equal(before);
  });

  it("follows any series of differences to a set and a map", () => {
    const key = fc.constantFrom("a", "b", "__proto__", "constructor");
    const state = fc.tuple(
      fc.uniqueArray(fc.nat(12)),
      fc.array(fc.tuple(key, fc.constantFrom("", "1"))).map((pairs) => new Map(pairs)),
    );
    const property = fc.property(fc.array(state), (states) => {
      cache.take(SNAPSHOT, true);
      let [oldSet, oldMap] = [[] as number[], new Map<string, string>()];
      for (const [set, map] of states) {
        const toggled = [...set, ...oldSet].filter((member) => set.includes(member) !== oldSet.includes(member));
        const pairs = [
          ...[...map].filter(([k, v]) => oldMap.get(k) !== v),
          ...[...oldMap].filter(([k]) => !(map as Map<string, string>).has(k)),
        ];
        cache.take({ Port: { pa: { modify: { trunks: ["set", toggled], other_config: ["map", pairs] } } } }, false);
        expect(port("a").trunks).to.deep.equal(set.toSorted((x, y) => x - y));
        expect(new Map(Object.entries(port("a").otherConfig))).to.deep.equal(map);
        [oldSet, oldMap] = [set, map];
      }
    });
    fc.assert(property, { seed: 7047 });
  });

  it("takes a row only if it has the right types, and otherwise keeps the last view", () => {
    const atom = fc.jsonValue({ maxDepth: 1 });
    const value = fc.oneof(
      atom,
      fc.tuple(fc.constantFrom("set", "map", "uuid"), fc.array(fc.oneof(atom, fc.array(atom)))),
    );
    const row = fc.dictionary(fc.constantFrom("name", "tag", "trunks", "qos", "interfaces", "external_ids"), value, {
      maxKeys: 2,
    });
    const update = fc.dictionary(fc.constantFrom("modify", "insert", "other"), fc.oneof(row, atom), { maxKeys: 1 });
    const outcomes = new Set<string>();
    const property = fc.property(update, (pa) => {
      const before = cache.take(SNAPSHOT, true);
      try {
        cache.take({ Port: { pa } }, false);
      } catch (error) {
        expect(error).to.be.instanceOf(OvsdbError);
        expect(cache.view).to.equal(before);
        return void outcomes.add("refused");
      }
      outcomes.add("taken");
      for (const { name, tag = 0, qos = "", trunks, externalIds } of cache
        .view!.bridges.get("br-int")!
        .ports.values()) {
        for (const text of [name, qos, ...Object.values(externalIds)]) expect(text).to.be.a("string");
        for (const number of [tag, ...trunks]) expect(number).to.satisfy(Number.isInteger);
      }
    });
    fc.assert(property, { seed: 7047, numRuns: 2000 });
    expect(outcomes).to.have.all.keys("taken", "refused");
  });
});
