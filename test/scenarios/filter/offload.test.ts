import { expect } from "chai";
import { hostCidr, type Ip } from "../../../src/model/values.js";
import { ICMP, UDP } from "../../differential/packet.js";
import * as lab from "../../lab/index.js";
import { uuid } from "../../unit/support/objects.js";
import { Bench, EVERYTHING, type RuleSpec, type Station } from "./bench.js";
import { datagram, exchanges, frame } from "./frames.js";
import { refusalsOf } from "./tc.js";

const FAMILIES = [4, 6] as const;
const CLUB = uuid(0xc1);

describe("the datapath's flows", () => {
  lab.useLab();
  let bench: Bench;
  let [guest, neighbour, outside] = [] as Station[] as [Station, Station, Station];
  let sourcePort = 4000;

  before(async () => {
    bench = await Bench.start();
    [guest, neighbour, outside] = await Promise.all([bench.guest([]), bench.guest(EVERYTHING), bench.outside()]);
    await Promise.all([guest, neighbour, outside].map((station) => station.silence()));
    // They must not expire before they are read.
    await bench.ovs.vsctl("set Open_vSwitch . other_config:max-idle=600000");
  });

  beforeEach(() => bench.ovs.appctl("dpctl/flush-conntrack"));

  async function give(rules: RuleSpec[], members: Station[]): Promise<void> {
    bench.setRules(guest, rules);
    bench.setMembers(CLUB, members);
    await bench.install();
    await bench.vswitchd.call("revalidator/purge");
  }

  async function cached(): Promise<string[]> {
    return (await bench.ovs.appctl("dpctl/dump-flows")).split("\n").filter((line) => line.includes("actions:"));
  }

  const REMOTES: Record<string, (peer: Station, family: 4 | 6) => RuleSpec["remote"]> = {
    "a remote group": () => ({ kind: "group", id: CLUB }),
    "an address group": () => ({ kind: "address-group", id: CLUB }),
    "a prefix": (peer, family) => ({ kind: "prefix", cidr: hostCidr(peer.address(family) as Ip) }),
  };

  for (const direction of ["ingress", "egress"] as const) {
    for (const [name, remoteFor] of Object.entries(REMOTES)) {
      it(`of what an ${direction} rule for ${name} allows have nothing that tc refuses`, async () => {
        for (const [peer, stranger] of [
          [neighbour, outside],
          [outside, neighbour],
        ] as const) {
          const all = FAMILIES.flatMap((family) => exchanges(family, ++sourcePort));
          const admit = (other: Station) =>
            give(
              all.map(({ rule }) => ({ ...rule, direction, remote: remoteFor(other, rule.family) })),
              [other],
            );
          const [client, server] = direction === "ingress" ? [peer, guest] : [guest, peer];
          const questions = all.map(({ question, rule }) => frame(client, server, rule.family, question));
          const answers = all.map(({ answer, rule }) => frame(server, client, rule.family, answer));
          const expectPassing = async (from: Station, frames: Buffer[], to: Station, passes: boolean) => {
            for (const sent of frames) expect(await bench.reaches(from, sent, to)).to.equal(passes);
          };

          await admit(peer);
          await expectPassing(client, questions, server, true);
          await expectPassing(server, answers, client, true);
          await expectPassing(client, questions, server, true);
          const flows = await cached();
          for (const state of ["+new", "-new", "+rpl"]) expect(flows.join(), "the states met").to.include(state);
          expect(flows.filter((flow) => refusalsOf(flow).length > 0)).to.deep.equal([]);

          // The answers stop first, although no question has been refused yet.
          await admit(stranger);
          await expectPassing(server, answers, client, false);
          await expectPassing(client, questions, server, false);
          expect((await cached()).join()).to.not.include("ct_tuple");
        }
      });
    }
  }

  it("do not multiply with the connections", async () => {
    await give(
      [{ direction: "ingress", protocol: UDP, min: 5000, max: 5000, remote: { kind: "group", id: CLUB } }],
      [outside],
    );
    const counts = new Set<number>();
    for (const port of [32768, 32769, 40001, 50000, 60999]) {
      expect(await bench.reaches(outside, frame(outside, guest, 4, { ports: [port, 5000] }), guest)).to.equal(true);
      expect(await bench.reaches(guest, frame(guest, outside, 4, { ports: [5000, port] }), outside)).to.equal(true);
      counts.add((await cached()).length);
    }
    expect([...counts]).to.deep.equal([4]);
  });

  it("match the original tuple for an ICMP error, which arrives with its own addresses", async () => {
    await give(
      [{ direction: "egress", protocol: UDP, min: 5000, max: 5000, remote: { kind: "group", id: CLUB } }],
      [outside],
    );
    expect(await bench.reaches(guest, frame(guest, outside), outside)).to.equal(true);
    const router = { mac: outside.mac, addresses: ["10.0.0.254"] };
    const error = frame(router, guest, 4, { protocol: ICMP, ports: [3, 4], quoted: datagram(guest, outside, 4) });
    expect(await bench.reaches(outside, error, guest)).to.equal(true);
    expect((await cached()).flatMap(refusalsOf)).to.deep.equal(["ct_tuple4"]);
  });
});
