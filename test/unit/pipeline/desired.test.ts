import { expect } from "chai";
import fc from "fast-check";
import { output } from "../../../src/ovs/openflow/actions.js";
import { flowsFor, portRange } from "../../../src/ovs/openflow/flow.js";
import { Desired } from "../../../src/pipeline/desired.js";
import { flowSet, flowSetOfEach } from "../../../src/pipeline/flow-set.js";
import { physicalPatch } from "../../../src/pipeline/patches.js";
import { Int } from "../../../src/pipeline/tables.js";
import { tunnelName } from "../../../src/features/tunnels/rows.js";
import type { Ip } from "../../../src/model/values.js";

let compiles = 0;
function compile(to: number, from: number[]) {
  compiles++;
  return from.map((in_port) => flowsFor("br", "test")(Int.classify, 1, { in_port }, [output(to)]));
}

const textOf = (desired: Desired) =>
  desired
    .bridge("br")
    .flows()
    .map(({ key, actions, owner }) => `${key} ${actions} ${owner}`)
    .sort();

describe("the desired flows", () => {
  it("equal a fresh compile after any series of updates, also where owners want the same match", () => {
    const sets = fc.dictionary(
      fc.constantFrom("a", "b", "c", "d"),
      fc.tuple(fc.nat(2), fc.array(fc.nat(4), { maxLength: 4 })),
    );
    const partsOf = (all: Record<string, [number, number[]]>) =>
      Object.entries(all).map(([owner, inputs]) => flowSet({ name: owner }, compile, ...inputs));
    const property = fc.property(fc.array(sets, { minLength: 1 }), (series) => {
      const [updated, fresh] = [new Desired(), new Desired()];
      for (const each of series) updated.update(partsOf(each));
      fresh.update(partsOf(series.at(-1)!).reverse());
      expect(textOf(updated)).to.deep.equal(textOf(fresh));
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  it("compile only the owner whose inputs have changed", () => {
    const desired = new Desired();
    desired.update([flowSet({ name: "a" }, compile, 1, [1]), flowSet({ name: "b" }, compile, 1, [2])]);
    desired.bridge("br").pending.clear();
    compiles = 0;
    desired.update([flowSet({ name: "a" }, compile, 1, [1]), flowSet({ name: "b" }, compile, 2, [2])]);
    expect([compiles, ...desired.bridge("br").pending]).to.deep.equal([1, "table=100,priority=1,in_port=2"]);
  });

  describe("of an owner with many items", () => {
    const items = [0, 1, 1, 2, -1].map((from, to) => ({ from, to }));
    const compileItem = (shift: number, { from, to }: (typeof items)[number]) => compile(to + shift, [from]);

    it("equal a fresh compile after any series of updates and refusals, also where items want the same match", () => {
      const step = fc.record({ some: fc.shuffledSubarray(items), shift: fc.nat(1), refused: fc.boolean() });
      const last = fc.shuffledSubarray(items.slice(0, -1));
      const property = fc.property(fc.array(step), last, (series, final) => {
        const [updated, fresh] = [new Desired(), new Desired()];
        for (const { some, shift, refused } of series) {
          updated.update([flowSetOfEach({ name: "a" }, some, compileItem, shift)]);
          if (refused) updated.reject("a", "refused");
          else updated.confirm();
        }
        updated.retry();
        updated.update([flowSetOfEach({ name: "a" }, final, compileItem, 0)]);
        fresh.update([flowSetOfEach({ name: "a" }, final.toReversed(), compileItem, 0)]);
        expect(textOf(updated)).to.deep.equal(textOf(fresh));
      });
      fc.assert(property, { seed: 1, numRuns: 1000 });
    });

    it("compile only the new item, and send only its flows and those of the item that left", () => {
      const desired = new Desired();
      desired.update([flowSetOfEach({ name: "a" }, [items[0]!, items[1]!], compileItem, 0)]);
      desired.bridge("br").pending.clear();
      compiles = 0;
      desired.update([flowSetOfEach({ name: "a" }, [items[1]!, items[3]!], compileItem, 0)]);
      const keys = [0, 2].map((port) => `table=100,priority=1,in_port=${port}`);
      expect([compiles, ...desired.bridge("br").pending]).to.deep.equal([1, ...keys]);
    });
  });

  it("keep the last good flows of an owner that cannot be compiled", () => {
    const desired = new Desired();
    desired.update([flowSet({ name: "a" }, compile, 1, [1])]);
    desired.confirm();
    desired.update([flowSet({ name: "a" }, compile, -1, [1])]);
    expect(textOf(desired)).to.deep.equal(["table=100,priority=1,in_port=1 output:1 a"]);
    expect([...desired.quarantined]).to.deep.equal([["a", "-1 cannot stand in a flow"]]);
  });
});

describe("a range of ports", () => {
  it("becomes masks that cover it exactly once, and nothing else", () => {
    const port = fc.integer({ min: 1, max: 65535 });
    const property = fc.property(port, port, port, (a, b, other) => {
      const [min, max] = [Math.min(a, b), Math.max(a, b)];
      for (const probe of [min - 1, min, max, (max + 1) & 0xffff, other]) {
        const hits = portRange(min, max).filter((block) =>
          typeof block === "number" ? block === probe : (probe & block!.mask) === block!.value,
        );
        expect(hits).to.have.length(probe >= min && probe <= max ? 1 : 0);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});

describe("port names", () => {
  it("are those that the Python agent gives", () => {
    expect([physicalPatch("br-ex").outer, physicalPatch("br-physnet-external").inner]).to.deep.equal([
      "phy-br-ex",
      "int-br-phc0bd8f",
    ]);
    expect(["10.0.0.2", "2001:db8::1"].map((peer) => tunnelName("vxlan", peer as Ip))).to.deep.equal([
      "vxlan-0a000002",
      "vxlan-d3wbibj5t",
    ]);
  });
});
