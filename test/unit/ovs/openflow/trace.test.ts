import { readFileSync } from "node:fs";
import { expect } from "chai";
import { parseDatapathPorts, parseTrace } from "../../../../src/ovs/openflow/trace.js";

describe("the text of a trace", () => {
  // A ping from a filtered guest into a tunnel, as Open vSwitch 3.1 printed it in the lab.
  const { steps, tunnels, deliveries } = parseTrace(readFileSync(`${import.meta.dirname}/tunnel-trace.txt`, "utf8"));
  const actionsIn = (table: number) => steps.find((step) => step.table === table)?.actions;

  it("gives the flows that matched, across conntrack and bridges", () => {
    const tables = (bridge: string) => steps.flatMap((step) => (step.bridge === bridge ? step.table : []));
    expect(tables("br-int")).to.deep.equal([0, 100, 110, 111, 72, 112, 140, 141, 143, 113, 120, 150, 122]);
    expect(tables("br-tun")).to.deep.equal([0, 2, 20]);
  });

  it("gives each action to its own flow, though other tables stand between them", () => {
    expect(actionsIn(120)).to.deep.equal(["resubmit(,150)", "resubmit(,121)", "resubmit(,122)"]);
    expect(actionsIn(143)).to.deep.equal(["set_field:0xbef1a63d->reg1"]);
    expect(actionsIn(150)).to.deep.equal(["ct(commit,zone=NXM_NX_REG6[0..15])"]);
  });

  it("finds the ways out", () => {
    expect([tunnels, deliveries]).to.deep.equal([[{ bridge: "br-tun", ofport: 2 }], [{ port: 4, vlan: 0 }]]);
    const kernel = "Datapath actions: 3,clone(push_vlan(vid=7,pcp=0),5),recirc(9),meter(2),pop_vlan,12";
    const ways = (text: string) => parseTrace(text).deliveries.map(({ port, vlan }) => `${port}:${vlan}`);
    expect(ways(kernel)).to.deep.equal(["3:0", "5:7", "12:0"]);
    expect(ways(`Flow: arp,in_port=1,dl_vlan=100,dl_vlan_pcp=0\n${kernel}`)).to.deep.equal(["3:100", "5:7", "12:0"]);
    expect(ways("Datapath actions: drop")).to.deep.equal([]);
  });

  it("knows the datapath's ports by name", () => {
    const text = "system@ovs-system: hit:1 missed:2\n  br-ex:\n    eth1 1/4: (system)\n    phy-br-ex 2/none: (patch)\n";
    expect(parseDatapathPorts(text)).to.deep.equal([{ bridge: "br-ex", name: "eth1", number: 4 }]);
  });
});
