// How the table grows, in flows. Time and memory are the benchmark's business.
import { expect } from "chai";
import type { Answer } from "../../../src/model/resources.js";
import type { Host, PortConfig } from "../../../src/model/host.js";
import type { Member, Rule } from "../../../src/model/objects.js";
import type { Cidr, Ip, Mac } from "../../../src/model/values.js";
import { Desired } from "../../../src/pipeline/desired.js";
import { compileWithFirewall } from "../support/features.js";
import { uuid } from "../support/objects.js";
import { settingsWith } from "../support/settings.js";
import { EMPTY } from "../simulation/switch.js";

const settings = settingsWith();
const [GROUP, NETWORK] = [uuid(0xc0000), uuid(0xa0000)];
const SEGMENT = { type: "local" } as const;

const times = <T>(count: number, make: (n: number) => T): T[] => Array.from({ length: count }, (_, n) => make(n + 1));
const address = (n: number) => `10.0.${n >> 8}.${n & 255}` as Ip;
const found = <T>(value: T) => new Map<typeof GROUP, Answer<T>>([[GROUP, { kind: "found", value }]]);

function hostWith(ports: number, rules: number, members: number): Host {
  const port = (n: number): PortConfig => ({
    portId: uuid(n),
    ofport: n,
    role: "bound",
    networkId: NETWORK,
    segment: SEGMENT,
    deviceOwner: "compute:nova",
    mac: `fa:16:3e:00:${n.toString(16).padStart(4, "0").replace(/^../, "$&:")}` as Mac,
    fixedIps: [{ subnetId: NETWORK, ip: address(n) }],
    addressPairs: [],
    protection: "stateful",
    groupIds: [GROUP],
  });
  const rule = (n: number): Rule => ({
    id: uuid(n),
    direction: "ingress",
    family: 4,
    protocol: 6,
    min: n,
    max: n,
    remote: { kind: "group", id: GROUP },
  });
  const member = (n: number): Member => ({ cidr: `${address(n)}/32` as Cidr });
  return {
    settings,
    view: EMPTY,
    resources: {
      ports: new Map(),
      networks: new Map(),
      qosPolicies: new Map(),
      groups: found({ id: GROUP, stateful: true, rules: times(rules, rule) }),
      members: found(times(members, member)),
    },
    networks: [{ networkId: NETWORK, segment: SEGMENT, localVlan: 1, ports: times(ports, port) }],
  };
}

function flowsOf(...counts: Parameters<typeof hostWith>): Set<string> {
  const desired = new Desired();
  desired.update(compileWithFirewall(hostWith(...counts)));
  return new Set(
    desired
      .bridge("br-int")
      .flows()
      .map(({ key, actions }) => `${key} ${actions}`),
  );
}

describe("the flows of a big group", () => {
  it("grow as ports + rules + members, not as their product", () => {
    const one = flowsOf(1, 1, 1).size;
    const [port, rule, member] = [flowsOf(2, 1, 1), flowsOf(1, 2, 1), flowsOf(1, 1, 2)].map(({ size }) => size - one);
    expect({ port, rule, member }).to.deep.equal({ port: 8, rule: 3, member: 2 });
    expect(flowsOf(400, 1000, 5000).size).to.equal(one + 399 * port! + 999 * rule! + 4999 * member!);
  });

  it("change only in a member's own flows when it joins or leaves 5,000 others", () => {
    const [without, within] = [flowsOf(20, 20, 5000), flowsOf(20, 20, 5001)];
    expect([...without].filter((flow) => !within.has(flow))).to.be.empty;
    const added = [...within].filter((flow) => !without.has(flow));
    expect(added.map((flow) => /\w*nw_(src|dst)=[^,]+/.exec(flow)?.[0])).to.have.members([
      "nw_src=10.0.19.137/32",
      "nw_dst=10.0.19.137/32",
    ]);
  });
});
