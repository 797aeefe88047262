import { expect } from "chai";
import { LocalVlans } from "../../../src/ports/local-vlans.js";

const claim = (network: string, tag: number, recorded = true) => ({ network, tag, recorded });

describe("local VLANs", () => {
  it("leaves a contested tag with the network that has the most ports on it", () => {
    const vlans = new LocalVlans();
    expect(vlans.adopt([claim("a", 7), claim("b", 7), claim("b", 7), claim("b", 9)])).to.deep.equal([
      claim("a", 7),
      claim("b", 9),
    ]);
    expect([vlans.of("a"), vlans.of("b")]).to.deep.equal([undefined, 7]);
  });

  it("believes an agent's record over any number of bare tags", () => {
    const vlans = new LocalVlans();
    vlans.adopt([claim("a", 7, false), claim("a", 7, false), claim("b", 7), claim("c", 8, false)]);
    expect(["a", "b", "c"].map((network) => vlans.of(network))).to.deep.equal([undefined, 7, 8]);
  });

  it("skips reserved numbers, and rests one that was released", () => {
    const vlans = new LocalVlans();
    expect(vlans.allocate("a", new Set([1, 2]))).to.equal(3);
    expect(vlans.release(new Set())).to.deep.equal([3]);
    expect(vlans.allocate("b", new Set())).to.equal(4);
  });

  it("gives out 4094 last, and never the dead VLAN", () => {
    const vlans = new LocalVlans();
    const reserved = new Set(Array.from({ length: 4093 }, (_, i) => i + 1));
    expect([vlans.allocate("a", reserved), vlans.allocate("b", reserved)]).to.deep.equal([4094, undefined]);
  });
});
