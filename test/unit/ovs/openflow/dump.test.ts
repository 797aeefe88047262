import { expect } from "chai";
import fc from "fast-check";
import { parseFlow, parseFlowMod } from "../../../../src/ovs/openflow/dump.js";

describe("flow dumps", () => {
  it("reads a flow with statistics and flags, and does not look into its actions", () => {
    const actions = "learn(table=20,hard_timeout=9,priority=1,cookie=0x2),output:1";
    const text = `cookie=0xffffffffffffff00, duration=1.5s, table=10, n_packets=3, hard_timeout=300, reset_counts priority=7,arp,packet_type=(0,0),in_port=2 actions=${actions}`;
    const match = new Map(Object.entries({ arp: "", packet_type: "(0,0)", in_port: "2" }));
    const expected = { table: 10, priority: 7, cookie: 0xffffffffffffff00n, hardTimeout: 300, match, actions, text };
    expect(parseFlow(` ${text}`)).to.deep.equal(expected);
  });

  it("knows the defaults that a dump leaves out", () => {
    expect(parseFlow(" actions=drop")).to.deep.include({ table: 0, priority: 32768, cookie: 0n, match: new Map() });
  });

  it("takes nothing else for a flow", () => {
    for (const line of ["", "OFPST_FLOW reply (OF1.3) (xid=0x2):", "table=x actions=drop", "cookie=0xg actions=drop"]) {
      expect(parseFlow(line), line).to.equal(undefined);
    }
  });

  it("reads a flow_mod as the flow that it adds", () => {
    const line = "OFPT_FLOW_MOD (OF1.3) (xid=0x1): ADD table:2 priority=1,ip cookie:0x5 idle:3 hard:4 actions=output:1";
    const flow = parseFlow("cookie=0x5, table=2, idle_timeout=3, hard_timeout=4, priority=1,ip actions=output:1");
    expect({ ...parseFlowMod(line), text: "" }).to.deep.equal({ ...flow, text: "" });
  });

  it("gives a flow within OpenFlow's bounds or nothing, whatever the line", () => {
    const name = fc.constantFrom("table=", "priority=", "cookie=", "cookie=0x", "hard_timeout=", "__proto__=", "(", "");
    const field = fc.tuple(name, fc.oneof(fc.nat(300), fc.bigInt(), fc.string()), fc.constantFrom(",", " ", ", "));
    let flows = 0;
    const property = fc.property(fc.array(field, { maxLength: 4 }), (fields) => {
      const flow = parseFlow(`${fields.flat().join("")}actions=drop`);
      if (!flow) return;
      flows++;
      expect(flow.table).to.be.within(0, 254);
      expect(flow.priority).to.be.within(0, 65535);
      expect(flow.cookie).to.equal(BigInt.asUintN(64, flow.cookie));
    });
    fc.assert(property, { seed: 13, numRuns: 3000 });
    expect(flows).to.be.within(100, 2900);
  });
});
