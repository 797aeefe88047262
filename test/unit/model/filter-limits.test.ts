import { expect } from "chai";
import { leftOutOf } from "../../../src/diagnostics/ports.js";
import type { Member } from "../../../src/model/objects.js";
import type { Cidr } from "../../../src/model/values.js";
import { Crowd, times } from "../support/crowd.js";
import { settingsWith } from "../support/settings.js";

const ONE: Member[] = [{ cidr: "10.0.0.1/32" as Cidr }];

describe("a port's share of the switch", () => {
  let crowd: Crowd;
  beforeEach(() => void (crowd = new Crowd()));
  const naming = (count: number) => crowd.group(times(count, () => ({ remote: crowd.remote(ONE) })));
  const membersIn = (...wirings: Parameters<Crowd["compile"]>[0]) => {
    const flows = crowd.compile(wirings).bridge("br-int").flows();
    return new Set(flows.flatMap(({ owner }) => (owner.startsWith("members/") ? owner : []))).size;
  };

  it("leaves nothing out up to the limits", () => {
    const config = crowd.wire(1, { groups: [naming(900), naming(98)] });
    expect([config.leftOut, config.curtailed, membersIn(config)]).to.deep.equal([undefined, undefined, 998]);
  });

  it("leaves out a group's remote groups beyond 900, and nothing else", () => {
    const config = crowd.wire(1, { groups: [naming(902)] });
    const excess = [...crowd.members.keys()].slice(900);
    expect(config.leftOut?.map(({ what }) => what)).to.deep.equal([`ingress rules that name ${excess.join(", ")}`]);
    expect(crowd.compile([config]).quarantined).to.be.empty;
    expect(membersIn(config)).to.equal(900);
  });

  it("bounds the sum over a port's groups, in that direction and for that port alone", () => {
    const groups = [naming(600), naming(600)];
    const [greedy, modest] = [crowd.wire(1, { groups }), crowd.wire(2, { groups: groups.slice(1) })];
    expect(greedy.curtailed?.ingress.get(groups[1]!)).to.have.length(398);
    expect(greedy.curtailed?.egress).to.be.empty;
    expect(modest.leftOut).to.equal(undefined);
    expect([membersIn(greedy), membersIn(greedy, modest)]).to.deep.equal([998, 1200]);
  });

  it("leaves out the groups beyond 1,000", () => {
    const groups = times(1002, () => naming(0));
    const config = crowd.wire(1, { groups });
    expect(config.groupIds).to.deep.equal(groups.slice(0, 1000));
    expect(config.leftOut?.[0]?.what).to.equal(`security groups ${groups.slice(1000).join(", ")}`);
  });

  describe("of addresses", () => {
    const big = () => crowd.remote(Array<Member>(60_000).fill(ONE[0]!), "address-group");

    it("leaves out the address group that does not fit, and takes a later one that does", () => {
      const remotes = [big(), big(), crowd.remote(ONE, "address-group")];
      const group = crowd.group(remotes.map((remote) => ({ remote })));
      expect(crowd.wire(1, { groups: [group] }).curtailed?.ingress.get(group)).to.deep.equal([
        remotes[0]!.id,
        remotes[2]!.id,
      ]);
    });

    it("waits for an address group, but not once those that are known fill the share", () => {
      const late = big();
      crowd.members.delete(late.id);
      const groups = [late, ...times(4, big)].map((remote) => crowd.group([{ remote }]));
      expect(crowd.verdict(1, { groups: groups.slice(0, 4) }).kind).to.equal("unknown");
      expect(crowd.verdict(1, { groups }).kind).to.equal("wire");
    });

    it("goes without an address group that the server fails on", () => {
      const remote = big();
      crowd.members.set(remote.id, { kind: "unreadable", reason: "MemoryError" });
      const config = crowd.wire(1, { groups: [crowd.group([{ remote }])] });
      expect(leftOutOf(undefined, config, crowd)).to.deep.equal([
        { what: `the members of ${remote.id}`, reason: "MemoryError" },
      ]);
    });
  });

  it("bounds addresses times MACs under noop", () => {
    crowd = new Crowd(settingsWith("[securitygroup]\nfirewall_driver = noop"));
    const pairs = times(250, (n) => ({ mac: `fa:16:3e:01:00:${n.toString(16)}`, cidr: `10.9.0.${n}` }));
    const config = crowd.wire(1, { pairs });
    const claims = crowd
      .compile([config])
      .bridge("br-int")
      .flows()
      .filter(({ key }) => key.includes("arp_spa"));
    expect([config.addressPairs.length, claims.length]).to.deep.equal([99, 10_000]);
    expect(config.leftOut?.[0]?.what).to.match(/^address pairs .* and 146 more$/);
  });
});
