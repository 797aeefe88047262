import { expect } from "chai";
import { ICMP, ICMPV6, TCP, UDP } from "../../differential/packet.js";
import * as lab from "../../lab/index.js";
import { ALL_EGRESS, Bench, EVERYTHING, type RuleSpec, type Station } from "./bench.js";
import { datagram, exchanges, frame, listen } from "./frames.js";

const FAMILIES = [4, 6] as const;
/** Three fragments. */
const LONG = "x".repeat(4000);
const PATIENT = { seconds: 20 };

const toPort = (direction: RuleSpec["direction"], port: number, protocols = [TCP, UDP]): RuleSpec[] =>
  protocols.map((protocol) => ({ direction, protocol, min: port, max: port }));

describe("a conversation", () => {
  lab.useLab();
  let bench: Bench;
  let [guest, neighbour, outside] = [] as Station[] as [Station, Station, Station];
  let [quietGuest, quietNeighbour, quietOutside] = [] as Station[] as [Station, Station, Station];
  let stateless: Station;

  before(async () => {
    bench = await Bench.start();
    const three = () => Promise.all([bench.guest([]), bench.guest(EVERYTHING), bench.outside()]);
    [guest, neighbour, outside] = await three();
    [quietGuest, quietNeighbour, quietOutside] = await three();
    await Promise.all([quietGuest, quietNeighbour, quietOutside].map((station) => station.silence()));
    stateless = await bench.guest([], "stateless");
  });

  beforeEach(() => bench.ovs.appctl("dpctl/flush-conntrack"));

  async function give(station: Station, rules: RuleSpec[]): Promise<void> {
    bench.setRules(station, rules);
    await bench.install();
  }

  for (const direction of ["ingress", "egress"] as const) {
    it(`stops both ways when its ${direction} rule is revoked, and goes on when that is restored`, async () => {
      const all = FAMILIES.flatMap((family) => exchanges(family, 4000));
      const rules = all.map(({ rule }) => ({ ...rule, direction }));
      // Whatever would be new in the other direction is allowed throughout, and must not keep the answers flowing.
      const opposite: RuleSpec = { direction: direction === "ingress" ? "egress" : "ingress" };
      const passing = async (): Promise<boolean[]> => {
        const results: boolean[] = [];
        for (const peer of [quietOutside, quietNeighbour]) {
          const [client, server] = direction === "ingress" ? [peer, quietGuest] : [quietGuest, peer];
          for (const { question, answer, rule } of all) {
            results.push(await bench.reaches(client, frame(client, server, rule.family, question), server));
            results.push(await bench.reaches(server, frame(server, client, rule.family, answer), client));
          }
        }
        return results;
      };
      const each = (verdict: boolean) => Array<boolean>(4 * all.length).fill(verdict);

      await give(quietGuest, rules);
      expect(await passing(), "allowed").to.deep.equal(each(true));
      await give(quietGuest, [opposite]);
      expect(await passing(), "revoked").to.deep.equal(each(false));
      await give(quietGuest, rules);
      expect(await passing(), "restored").to.deep.equal(each(true));
    });
  }

  it("between real sockets outlives the revocation of its rule", async () => {
    await give(guest, toPort("ingress", lab.OPEN_PORT));
    const opened = FAMILIES.flatMap((family) =>
      (["tcp", "udp"] as const).map((kind) => lab.Conversation.open(kind, outside, guest.address(family), PATIENT)),
    );
    const conversations = await Promise.all(opened);
    const alive = (seconds: number) => Promise.all(conversations.map((each) => each.alive(seconds)));
    expect(await alive(20)).to.not.include(false);
    await give(guest, []);
    expect(await alive(0.3)).to.not.include(true);
    await give(guest, toPort("ingress", lab.OPEN_PORT));
    expect(await alive(20)).to.not.include(false);
  });

  for (const family of FAMILIES) {
    it(`over IPv${family} gets the ICMP errors about it, and no others, while its rule stands`, async () => {
      const [from, to] = [quietGuest, quietOutside];
      const tooBig =
        family === 4 ? { protocol: ICMP, ports: [3, 4] as const } : { protocol: ICMPV6, ports: [2, 0] as const };
      const router = { mac: to.mac, addresses: ["10.0.0.254", "fd00::254"] };
      const errorAbout = (port: number): Promise<boolean> => {
        const quoted = datagram(from, to, family, { ports: [port, 5000] });
        return bench.reaches(to, frame(router, from, family, { ...tooBig, quoted }), from);
      };
      await give(from, toPort("egress", 5000));
      expect(await bench.reaches(from, frame(from, to, family), to)).to.equal(true);
      expect(await errorAbout(4000), "about the conversation").to.equal(true);
      expect(await errorAbout(4001), "about another").to.equal(false);
      await give(from, toPort("egress", 5001));
      expect(await errorAbout(4000), "after the revocation").to.equal(false);
    });

    it(`over IPv${family} may be in fragments if its rule asks for nothing that they lack`, async () => {
      await give(guest, [{ direction: "ingress", protocol: family === 4 ? UDP : undefined }]);
      for (const from of [outside, neighbour]) {
        await lab.waitAnswers(from, guest.address(family));
        const { socket, heard } = listen(from, guest.address(family), lab.OPEN_PORT);
        socket.send(LONG);
        await lab.waitFor(`an echo to ${from.name}`, () => heard.includes(LONG), PATIENT);
      }
    });

    it(`over IPv${family} may be answered in fragments while the rule for its port stands`, async () => {
      await give(guest, [...toPort("egress", 53), ...toPort("egress", lab.OPEN_PORT)]);
      await lab.waitAnswers(guest, outside.address(family));
      const port = 4000 + family;
      const [client, server] = [
        listen(guest, outside.address(family), 53, port),
        listen(outside, guest.address(family), port, 53),
      ];
      await server.socket.opened;
      client.socket.send("question");
      await lab.waitFor("the question", () => server.heard.length, PATIENT);
      server.socket.send(LONG);
      await lab.waitFor("the answer", () => client.heard.includes(LONG), PATIENT);

      await give(guest, toPort("egress", lab.OPEN_PORT));
      server.socket.send(LONG);
      await lab.waitAnswers(guest, outside.address(family));
      expect(client.heard).to.have.length(1);
    });

    it(`over IPv${family} with a stateless group needs a rule for each direction`, async () => {
      const asked = { sourcePort: 4000 + family };
      for (const peer of [outside, neighbour]) {
        await give(stateless, [...toPort("ingress", lab.OPEN_PORT), ...toPort("egress", asked.sourcePort)]);
        await lab.waitAnswers(peer, stateless.address(family), asked);
        if (peer === outside) expect(await bench.ovs.appctl("dpctl/dump-conntrack")).to.not.include("port=7000");

        await give(stateless, toPort("ingress", lab.OPEN_PORT));
        const question = frame(peer, stateless, family, { ports: [asked.sourcePort, lab.OPEN_PORT] });
        const answer = frame(stateless, peer, family, { ports: [lab.OPEN_PORT, asked.sourcePort] });
        expect(await bench.reaches(peer, question, stateless), "the question").to.equal(true);
        expect(await bench.reaches(stateless, answer, peer), "the answer").to.equal(false);
      }
      await give(stateless, [ALL_EGRESS]);
      const stray = frame(stateless, outside, family, { protocol: TCP, ack: true });
      expect(await bench.reaches(stateless, stray, outside), "what conntrack would find invalid").to.equal(true);
      const spoofed = frame({ mac: stateless.mac, addresses: guest.addresses }, outside, family);
      expect(await bench.reaches(stateless, spoofed, outside), "a spoofed source").to.equal(false);
      const claim = frame(stateless, outside, 6, { protocol: ICMPV6, ports: [136, 0], target: guest.ip6 });
      expect(await bench.reaches(stateless, claim, outside), "a false advertisement").to.equal(false);
    });
  }
});
