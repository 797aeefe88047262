import { expect } from "chai";
import type { Uuid } from "../../src/model/values.js";
import { ruleTag } from "../../src/features/firewall/security-groups.js";
import { ARP, ICMP, ICMPV6, packetBytes, SCTP, TCP, UDP } from "../differential/packet.js";
import * as lab from "../lab/index.js";
import { datagram, exchanges, frame, listen } from "../scenarios/filter/frames.js";
import { type Crossing, expectCrossings, withSctpChunk } from "./crossings.js";
import type { Stage } from "./stage.js";

const FAMILIES = [4, 6] as const;
type Family = (typeof FAMILIES)[number];
const DIRECTIONS = ["ingress", "egress"] as const;
type Direction = (typeof DIRECTIONS)[number];
const VRRP = 112;
/** Three fragments. */
const LONG = "x".repeat(4000);

const addressOf = (machine: lab.Machine, family: Family): string => (family === 4 ? machine.ip : machine.ip6);
const opposite = (direction: Direction): Direction => (direction === "ingress" ? "egress" : "ingress");
const anything = (direction: Direction, fields: lab.Fields = {}): lab.Fields[] =>
  FAMILIES.map((family) => ({ direction, ethertype: `IPv${family}`, ...fields }));
const toPort = (direction: Direction, port: number, protocol = "udp"): lab.Fields[] =>
  anything(direction, { protocol, port_range_min: port, port_range_max: port });

export function describeFiltering(stage: Stage): void {
  describe("filtering", () => {
    let lan: lab.Network, own: lab.Resource, ownStateless: lab.Resource, open: lab.Resource, club: lab.Resource;
    let guest: lab.Guest, neighbour: lab.Guest, outside: lab.Machine, stateless: lab.Guest;
    /** These answer nothing by themselves. */
    let quiet: lab.Guest, quietNeighbour: lab.Guest, quietOutside: lab.Machine;
    /** A new one for each conversation, so that none meets an old conntrack entry. */
    let sourcePort = 4000;

    /** Returns once the group has these rules and no others, down to the kernel's cache. */
    async function give(rules: lab.Fields[], group = own): Promise<void> {
      const old = await lab.cloud.list("security-group-rules", `security_group_id=${group.id}`);
      for (const rule of old) await lab.cloud.delete("security-group-rules", rule);
      const made: lab.Resource[] = [];
      for (const rule of rules) made.push(await lab.cloud.rule(group, rule));
      const has = (flows: string) => (rule: lab.Resource) =>
        flows.includes(`0x${ruleTag(rule.id as Uuid).toString(16)}->`);
      await stage.waitFlows("the rules", (flows) => made.every(has(flows)) && !old.some(has(flows)));
    }

    /** For each protocol and family, a first packet and its answer. */
    function conversations(client: lab.Machine, server: lab.Machine): [Crossing, Crossing][] {
      const port = ++sourcePort;
      const both = (what: string, question: Buffer, answer: Buffer): [Crossing, Crossing] => [
        { what: `${what}, question`, from: client, to: server, frame: question },
        { what: `${what}, answer`, from: server, to: client, frame: answer },
      ];
      const portless = { protocol: VRRP };
      const sctp = both(
        "SCTP",
        withSctpChunk(frame(client, server, 6, { protocol: SCTP, ports: [port, 5000] }), "init"),
        withSctpChunk(frame(server, client, 6, { protocol: SCTP, ports: [5000, port] }), "init-ack"),
      );
      const others = FAMILIES.flatMap((family) =>
        [...exchanges(family, port), { question: portless, answer: portless }].map(({ question, answer }) =>
          both(
            `protocol ${question.protocol} over IPv${family}`,
            frame(client, server, family, question),
            frame(server, client, family, answer),
          ),
        ),
      );
      return [...others, sctp];
    }

    /** The narrowest rules that admit those first packets. */
    function rulesFor(direction: Direction): lab.Fields[] {
      const narrow = FAMILIES.flatMap((family) => exchanges(family, 0).map(({ rule }) => rule));
      return [...narrow, { family: 6, protocol: SCTP, min: 5000, max: 5000 }]
        .map(({ family, protocol, min, max }): lab.Fields => {
          const service = { protocol: String(protocol), port_range_min: min, port_range_max: max };
          return { direction, ethertype: `IPv${family}`, ...service };
        })
        .concat(anything(direction, { protocol: String(VRRP) }));
    }

    async function expectTalk(pairs: [Crossing, Crossing][], pass: boolean): Promise<void> {
      const [questions, answers] = [pairs.map(([question]) => question), pairs.map(([, answer]) => answer)];
      if (pass) await expectCrossings(questions, true);
      // Blocked answers come first: they must stop although no question has been refused yet.
      await expectCrossings(pass ? answers : [...answers, ...questions], pass);
    }

    const withPeer = (direction: Direction, peer: lab.Machine) =>
      direction === "ingress" ? conversations(peer, quiet) : conversations(quiet, peer);

    before(async () => {
      const { cloud } = lab;
      lan = await cloud.network("vlan", { ipv6: true });
      [own, club, open] = [await cloud.group(), await cloud.group(), await cloud.group(anything("ingress"))];
      ownStateless = await cloud.group([], { stateful: false });
      const fixed_ips = lan.subnets.map(({ id }) => ({ subnet_id: id }));
      const boot = async (...groups: lab.Resource[]) => {
        const booted = await stage.here.guest(lan, { groups, fields: { fixed_ips } });
        booted.addresses = [booted.ip, booted.ip6];
        return booted;
      };
      [guest, quiet, neighbour, quietNeighbour, stateless, outside, quietOutside] = await Promise.all([
        boot(own),
        boot(own),
        boot(open),
        boot(open),
        boot(ownStateless),
        lab.Outside.on(lan),
        lab.Outside.on(lan),
      ]);
      for (const machine of [quiet, quietNeighbour, quietOutside]) await machine.run("ip address flush dev eth0");
      // Half-open conversations must outlast a change of rules.
      await stage.here.vm.sh(`
        cd /proc/sys/net/netfilter
        for name in sctp_timeout_closed sctp_timeout_cookie_wait udp_timeout icmp_timeout icmpv6_timeout; do
          echo 120 >nf_conntrack_$name
        done`);
    });

    // A protocol without ports has one conversation between two addresses, whoever opened it.
    beforeEach(async () => stage.here.appctl(`dpctl/flush-conntrack zone=${await quiet.tag()}`));

    for (const direction of DIRECTIONS) {
      it(`stops a conversation of any protocol both ways when its ${direction} rule is revoked, until that is restored`, async () => {
        const talk = [quietOutside, quietNeighbour].flatMap((peer) => withPeer(direction, peer));
        await give(rulesFor(direction));
        await expectTalk(talk, true);
        // Whatever would be new in the other direction is allowed, and must not keep the answers flowing.
        await give(anything(opposite(direction)));
        await expectTalk(talk, false);
        await give(rulesFor(direction));
        await expectTalk(talk, true);
      });

      it(`judges both ways by the ${direction} rule's remote group or prefix`, async () => {
        const [member, stranger] = [withPeer(direction, quietNeighbour), withPeer(direction, quietOutside)];
        const waitMember = (wanted: boolean) =>
          stage.waitFlows("the members", (flows) =>
            quietNeighbour.addresses.every((ip) => new RegExp(`table=142,.*=${ip}[, ]`).test(flows) === wanted),
          );
        await quietNeighbour.update({ security_groups: [open.id, club.id] });
        await give(anything(direction, { remote_group_id: club.id }));
        await waitMember(true);
        await expectTalk(member, true);
        await expectCrossings(
          stranger.map(([question]) => question),
          false,
        );
        await quietNeighbour.update({ security_groups: [open.id] });
        await waitMember(false);
        await expectTalk(member, false);

        await give(anything(direction).map((rule, i) => ({ ...rule, remote_ip_prefix: quietOutside.addresses[i] })));
        await expectTalk(stranger, true);
        await expectTalk(member, false);
      });
    }

    it("pauses real connections while their rule is revoked", async () => {
      const rules = ["tcp", "udp"].flatMap((protocol) => toPort("ingress", lab.OPEN_PORT, protocol));
      await give(rules);
      const opened = FAMILIES.flatMap((family) =>
        (["tcp", "udp"] as const).map((kind) => lab.Conversation.open(kind, outside, addressOf(guest, family))),
      );
      const all = await Promise.all(opened);
      const alive = (seconds: number) => Promise.all(all.map((each) => each.alive(seconds)));
      expect(await alive(20)).to.not.include(false);
      await give([]);
      expect(await alive(1)).to.not.include(true);
      await give(rules);
      expect(await alive(20)).to.not.include(false);
    });

    for (const direction of DIRECTIONS) {
      it(`passes the ICMP errors about either half of a conversation that an ${direction} rule admits, and no others`, async () => {
        const [client, server] = direction === "ingress" ? [quietOutside, quiet] : [quiet, quietOutside];
        const [port, unused] = [++sourcePort, ++sourcePort];
        const error = (from: lab.Machine, to: lab.Machine, family: Family, ports: [number, number]): Crossing => {
          const tooBig =
            family === 4 ? { protocol: ICMP, ports: [3, 4] as const } : { protocol: ICMPV6, ports: [2, 0] as const };
          // From outside it is a router that complains.
          const sender = from === quiet ? from : { mac: from.mac, addresses: ["10.0.0.254", "fd00::254"] };
          const quoted = datagram(to, from, family, { ports });
          return { what: `IPv${family}`, from, to, frame: frame(sender, to, family, { ...tooBig, quoted }) };
        };
        const errorsAbout = (source: number) =>
          FAMILIES.flatMap((family) => [
            error(server, client, family, [source, 5000]),
            error(client, server, family, [5000, source]),
          ]);
        await give(toPort(direction, 5000));
        const questions = FAMILIES.map((family) => frame(client, server, family, { ports: [port, 5000] }));
        await expectCrossings(
          questions.map((frame) => ({ what: "a question", from: client, to: server, frame })),
          true,
        );
        await expectCrossings(errorsAbout(port), true);
        await expectCrossings(errorsAbout(unused), false);
        await give(toPort(direction, 5001));
        // No rule can judge the others: see "Limits" in docs/compatibility.md.
        await expectCrossings(
          errorsAbout(port).filter(({ from }) => from === server),
          false,
        );
      });

      it(`judges a datagram in fragments by its ports, in a conversation that an ${direction} rule admits`, async () => {
        await give(toPort(direction, 5000));
        const talks = [outside, neighbour].flatMap((peer) =>
          FAMILIES.map((family) => {
            const [[client, server], port] = [direction === "ingress" ? [peer, guest] : [guest, peer], ++sourcePort];
            return [
              listen(client!, addressOf(server!, family), 5000, port),
              listen(server!, addressOf(client!, family), port, 5000),
            ] as const;
          }),
        );
        await Promise.all(talks.flat().map(({ socket }) => socket.opened));
        for (const [client, server] of talks) {
          client.socket.send(LONG);
          await lab.waitFor("the question", () => server.heard.includes(LONG));
          server.socket.send(LONG);
          await lab.waitFor("the answer", () => client.heard.includes(LONG));
        }
        await give(toPort(direction, 5001));
        for (const { socket } of talks.flat()) socket.send(LONG);
        await lab.sleep(1000);
        expect(talks.flat().map(({ heard }) => heard.length)).to.deep.equal(talks.flat().map(() => 1));
        await Promise.all(talks.flat().map(({ socket }) => socket.close()));
      });
    }

    it("carries fragments through a tunnel", async () => {
      const { there, networks, pairs } = stage.scene;
      // Without a filter there, since the userspace datapath's would judge each fragment by itself.
      const far = await there.guest(networks[2]!, { fields: { port_security_enabled: false } });
      await lab.waitAnswers(far, pairs[2]![1]);
      const { socket, heard } = listen(far, pairs[2]![1].ip, lab.OPEN_PORT);
      socket.send(LONG);
      await lab.waitFor("the echo", () => heard.includes(LONG));
    });

    it("drops what a guest sends under another's address, as a router, or out of turn", async () => {
      await give(anything("egress"));
      const sent = (what: string, frame: Buffer): Crossing[] => [{ what, from: quiet, to: quietOutside, frame }];
      const as = (mac: string, { addresses }: lab.Machine) => [
        ...FAMILIES.flatMap((family) =>
          sent(`IPv${family} from ${mac}`, frame({ mac, addresses }, quietOutside, family)),
        ),
        ...sent("ARP", packetBytes({ srcMac: mac, dstMac: quietOutside.mac, ethertype: ARP, claim: addresses[0] })),
      ];
      const advertising = (type: number, target?: string) =>
        sent(`ICMPv6 ${type}`, frame(quiet, quietOutside, 6, { protocol: ICMPV6, ports: [type, 0], target }));
      await expectCrossings([...as(quiet.mac, quiet), ...advertising(136, quiet.ip6)], true);
      const stray = { protocol: TCP, ports: [++sourcePort, 5000], ack: true } as const;
      await expectCrossings(
        [
          ...as(quiet.mac, neighbour),
          ...as("02:00:00:00:00:99", quiet),
          ...advertising(136, neighbour.ip6),
          ...advertising(134),
          ...FAMILIES.flatMap((family) => sent("a SYN-ACK with no SYN", frame(quiet, quietOutside, family, stray))),
        ],
        false,
      );
    });

    it("lets a guest in a stateless group advertise no address but its own", async () => {
      await give(anything("egress"), ownStateless);
      const advertising = (target: string): Crossing[] => {
        const bytes = frame(stateless, quietOutside, 6, { protocol: ICMPV6, ports: [136, 0], target });
        return [{ what: target, from: stateless, to: quietOutside, frame: bytes }];
      };
      await expectCrossings(advertising(stateless.ip6), true);
      await expectCrossings(advertising(neighbour.ip6), false);
    });

    it("lets no guest act as a DHCP server, even in fragments", async () => {
      await give(anything("egress"));
      const heardFrom = async (family: Family, from: number, to: number, text: string): Promise<boolean> => {
        const client = listen(outside, addressOf(guest, family), from, to);
        const server = listen(guest, addressOf(outside, family), to, from);
        await client.socket.opened;
        server.socket.send(text);
        await lab.sleep(1000);
        await Promise.all([client.socket.close(), server.socket.close()]);
        return client.heard.includes(text);
      };
      await guest.know(outside);
      const inBoth = (offset: number, text: string) =>
        Promise.all([heardFrom(4, 67 + offset, 68, text), heardFrom(6, 547 + offset, 546, text)]);
      expect(await inBoth(1000, LONG), "from another port").to.deep.equal([true, true]);
      expect(await inBoth(0, "an offer"), "whole").to.deep.equal([false, false]);
      expect(await inBoth(0, LONG), "in fragments").to.deep.equal([false, false]);
    });

    it("needs a rule for each direction in a stateless group, and leaves conntrack out", async () => {
      const port = ++sourcePort;
      const asked = (peer: lab.Machine, family: Family) =>
        lab.answers(peer, addressOf(stateless, family), { sourcePort: port, seconds: 2 });
      const inBoth = (peer: lab.Machine) => Promise.all(FAMILIES.map((family) => asked(peer, family)));
      await give([...toPort("ingress", lab.OPEN_PORT), ...toPort("egress", port)], ownStateless);
      for (const peer of [outside, neighbour]) await Promise.all([peer.know(stateless), stateless.know(peer)]);
      expect(await inBoth(outside)).to.deep.equal([true, true]);
      expect(await stage.here.appctl("dpctl/dump-conntrack")).to.not.include(`port=${port},dport=${lab.OPEN_PORT}`);
      expect(await inBoth(neighbour)).to.deep.equal([true, true]);

      await give(toPort("ingress", lab.OPEN_PORT), ownStateless);
      expect((await Promise.all([inBoth(outside), inBoth(neighbour)])).flat()).to.not.include(true);
      const question = frame(outside, stateless, 4, { protocol: UDP, ports: [port, lab.OPEN_PORT] });
      await expectCrossings([{ what: "the question", from: outside, to: stateless, frame: question }], true);
    });
  });
}
