// With hw-offload=true, ovs-vswitchd translates each datapath flow for tc, and logs why if it cannot.
import { expect } from "chai";
import { Int } from "../../src/pipeline/tables.js";
import { IdleConnection } from "../lab/idle-connection.js";
import * as lab from "../lab/index.js";
import { KernelHost } from "../lab/kernel-host.js";
import { qosPolicy, type QosRule } from "../lab/qos.js";
import { serveEcho } from "../lab/traffic.js";
import { refusalsOf } from "../scenarios/filter/tc.js";
import { isConversation, type Offer, offersDuring } from "./offers.js";
import { note, PACE } from "./stage.js";

/** Each kind of rule admits a port of its own. */
const PORTS = { remoteGroup: 7101, addressGroup: 7102, prefix: 7103 };
const TRANSPORTS = ["tcp", "udp"] as const;

const toPort = (port: number): lab.Fields => ({ port_range_min: port, port_range_max: port });

export function describeOffload(): void {
  describe("hardware offload on the kernel datapath", () => {
    const cloud = lab.useCloud({ server: { DEFAULT: { service_plugins: "router,qos,trunk,log" } } });
    let here: KernelHost, there: lab.Host, vlan: lab.Network, club: lab.Resource;
    let near: lab.Guest, neighbour: lab.Guest, far: lab.Guest;
    let pairs: (readonly [lab.Guest, lab.Guest])[];
    const conversations = new Map<string, lab.Conversation>();

    async function admitMembers(networks: readonly lab.Network[]): Promise<void> {
      const cidrs = networks.flatMap(({ subnets }) => subnets.map(({ cidr }) => cidr));
      const addresses = await cloud.addressGroup(cidrs);
      const remotes = (ethertype: string): lab.Fields[] => [
        { ...toPort(lab.OPEN_PORT), remote_group_id: club.id },
        { ...toPort(PORTS.remoteGroup), remote_group_id: club.id },
        { ...toPort(PORTS.addressGroup), remote_address_group_id: addresses.id },
        { ...toPort(PORTS.prefix), remote_ip_prefix: ethertype === "IPv4" ? "10.0.0.0/8" : "fd00::/16" },
      ];
      for (const rule of await cloud.list("security-group-rules", `security_group_id=${club.id}`))
        await cloud.delete("security-group-rules", rule);
      const rules = ["ingress", "egress"].flatMap((direction) =>
        ["IPv4", "IPv6"].flatMap((ethertype) =>
          TRANSPORTS.flatMap((protocol) =>
            remotes(ethertype).map((rule) => ({ ...rule, security_group_id: club.id, direction, ethertype, protocol })),
          ),
        ),
      );
      await cloud.createMany("security-group-rules", rules);
    }

    async function boot(host: lab.Host, network: lab.Network): Promise<lab.Guest> {
      const fixed_ips = network.subnets.map(({ id }) => ({ subnet_id: id }));
      const guest = await host.guest(network, { groups: [club], fields: { fixed_ips } });
      await serveEcho(guest, Object.values(PORTS));
      return guest;
    }

    async function converse(client: lab.Guest, server: lab.Guest): Promise<void> {
      await client.know(server);
      for (const address of [server.ip, server.ip6])
        for (const port of Object.values(PORTS)) {
          await lab.waitAnswers(client, address, { port });
          for (const kind of TRANSPORTS)
            conversations.set(
              `${kind} from ${client.name} to ${address} port ${port}`,
              await lab.Conversation.open(kind, client, address, { port, seconds: 30 }),
            );
        }
    }

    before("boot the virtual machine", async () => {
      let vxlan: lab.Network;
      [here, there, club, vlan, vxlan] = await Promise.all([
        KernelHost.join(cloud, {}),
        cloud.host({ agent: "python" }),
        cloud.group(),
        cloud.network("vlan", { ipv6: true }),
        cloud.network("vxlan", { ipv6: true }),
      ]);
      await admitMembers([vlan, vxlan]);
      await here.vsctl("set Open_vSwitch . other_config:max-idle=120000");
      await here.vm.sh("echo 3600 | tee /proc/sys/net/netfilter/nf_conntrack_udp_timeout*");
      let tunnelled: [lab.Guest, lab.Guest];
      [near, neighbour, far, ...tunnelled] = await Promise.all([
        boot(here, vlan),
        boot(here, vlan),
        boot(there, vlan),
        boot(there, vxlan),
        boot(here, vxlan),
      ]);
      pairs = [[neighbour, near], [far, near], tunnelled];
      await lab.waitSettled(here, pairs.flat());
      for (const [a, b] of pairs) await Promise.all([a.know(b), b.know(a)]);
      for (const [a, b] of pairs) await Promise.all([converse(a, b), converse(b, a)]);
      // What the far agent rewrites on hearing of this one would be counted here.
      await there.agent.kill();
    });

    /** Empties the cache, so that it then has the flows of these conversations alone. */
    async function expectAlive(which = conversations): Promise<void> {
      await here.appctl("revalidator/purge");
      const silent: string[] = [];
      for (const [name, conversation] of which) if (!(await conversation.alive(20))) silent.push(name);
      expect(silent).to.deep.equal([]);
    }

    const refusedOf = (offers: readonly Offer[]): Offer[] => offers.filter(({ refusal }) => refusal !== undefined);

    async function expectOffloaded(): Promise<void> {
      const offers = await offersDuring(here, expectAlive);
      note(`${conversations.size} conversations: ${offers.length} flows, ${refusedOf(offers).length} refused`);
      expect(refusedOf(offers).slice(0, 3)).to.deep.equal([]);
      const flows = offers.map(({ flow }) => flow).join();
      for (const part of ["ct(zone", "push_vlan", "set(tunnel", "0x86dd"]) expect(flows).to.include(part);
    }

    async function expectUndisturbed(among: readonly lab.Pair[], action: () => Promise<unknown>): Promise<void> {
      const tally = await lab.watch(among, action, PACE);
      note(`${tally.lost} of ${tally.sent} lost, ${tally.leaked} let through`);
      lab.expectUndisturbed(tally);
    }

    async function takeOver(): Promise<void> {
      await here.restartAgent({ agent: "holdfast", signal: "SIGKILL" });
      await lab.waitInSync(here);
    }

    it("has nothing that tc refuses in a conversation's flows, even while it is off", async () => {
      await expectAlive();
      const flows = (await here.appctl("dpctl/dump-flows")).split("\n").filter(isConversation);
      expect(flows.join()).to.include("+rpl");
      // The tunnel ports clear the packet's mark until offload is on.
      expect(flows.flatMap(refusalsOf).filter((why) => why !== "set(skb_mark")).to.deep.equal([]);
    });

    it("keeps the conversations when it is turned on, and none of their flows is refused", async () => {
      await here.vsctl("set Open_vSwitch . other_config:hw-offload=true");
      await here.agent.until("the tunnel ports", async () => !(await here.vsctl("show")).includes("egress_pkt_mark"));
      await expectOffloaded();
    });

    it("keeps them through a restart", async () => {
      await expectUndisturbed(pairs, takeOver);
      await expectOffloaded();
    });

    it("keeps them through a hand-back, and none of the Python agent's flows is refused either", async () => {
      // The Python agent sweeps br-tun without waiting for l2population's entries.
      await expectUndisturbed(pairs.slice(0, 2), () => here.restartAgent({ agent: "python" }));
      await lab.waitConnected(pairs);
      await expectOffloaded();
    }).timeout(400_000);

    it("keeps them through a take-over", async () => {
      await here.agent.stop();
      await expectUndisturbed(pairs, takeOver);
      await expectOffloaded();
    });

    it("silences a server that only sends when the rule for its client is deleted", async () => {
      const port = 7200;
      const fields = { ...toPort(port), protocol: "tcp", remote_group_id: club.id };
      await cloud.rule(club, { ...fields, direction: "egress" });
      const rule = await cloud.rule(club, fields);
      const count = () => here.countFlows("br-int", `tcp,tp_src=${port}`);
      await lab.waitFor("both rules", async () => (await count()) === 2);
      const connection = await IdleConnection.open(neighbour, near, port);
      expect(await connection.serverSpeaks()).to.equal(true);
      await cloud.delete("security-group-rules", rule);
      await lab.waitFor("the rule to go", async () => (await count()) === 1);
      for (let round = 0; round < 2; round++) await here.appctl("revalidator/wait");
      expect(await connection.serverSpeaks(2)).to.equal(false);
      // Its retransmissions would show as dropped packets in the tests that follow.
      await cloud.rule(club, fields);
      expect(await connection.serverSpeaks(60)).to.equal(true);
    });

    /** Why flows are refused while the conversations between `near` and `far` go on, and `more` happens. */
    async function refusalsOnVlan(more?: () => Promise<unknown>): Promise<string[]> {
      const ends = [`${near.name} to ${far.ip} `, `${far.name} to ${near.ip} `];
      const some = new Map([...conversations].filter(([name]) => ends.some((end) => name.includes(end))));
      const offers = await offersDuring(here, () => expectAlive(some).then(more));
      expect(offers).to.not.be.empty;
      return [...new Set(refusedOf(offers).map(({ refusal }) => refusal!.replace(/:.*/, "")))];
    }

    describe("with the qos and log extensions", () => {
      before(async () => {
        const network_log = { local_output_log_base: `${lab.LOGS}/packets.log` };
        here.configure({ agent: { extensions: "qos,log" }, network_log });
        await takeOver();
      });

      const POLICIES: [rule: QosRule, action: string, refusals: string[]][] = [
        [["packet_rate_limit", { max_kpps: 100, direction: "egress" }], "meter:", []],
        [["dscp_marking", { dscp_mark: 26 }], "ip_dscp", []],
        [["minimum_bandwidth", { min_kbps: 100 }], "set_queue", ["offloading attribute skb_priority isn't supported"]],
      ];
      for (const [rule, action, refusals] of POLICIES) {
        it(`${refusals.length > 0 ? "leaves out" : "takes"} a port with a ${rule[0]} rule`, async () => {
          const installed = async () => (await here.flows("br-int")).join().includes(action);
          await near.update({ qos_policy_id: (await qosPolicy(cloud, rule)).id });
          await lab.waitFor("the policy", installed);
          const found = await refusalsOnVlan();
          await near.update({ qos_policy_id: null });
          await lab.waitFor("the policy to go", async () => !(await installed()));
          expect(found).to.deep.equal(refusals);
        });
      }

      it("takes the flows of a network that learns MACs", async () => {
        const open = await here.guest(vlan, { fields: { port_security_enabled: false } });
        const outside = await lab.Outside.on(vlan);
        await lab.waitAnswers(outside, open);
        expect(await refusalsOnVlan(() => lab.waitAnswers(outside, open))).to.deep.equal([]);
      });

      it("leaves out a dropped packet, for its sample", async () => {
        const knock = () => lab.waitBlocked(near, far, { port: lab.CLOSED_PORT });
        expect(await refusalsOnVlan(knock)).to.deep.equal(["unsupported put action type"]);
      });

      it("leaves out only the first packet of a logged connection", async () => {
        await cloud.create("log/logs", { resource_type: "security_group", event: "ACCEPT", resource_id: club.id });
        await lab.waitFor("the log's flows", () => here.countFlows("br-int", `table=${Int.acceptLogging.id}`));
        expect(await refusalsOnVlan()).to.deep.equal([]);
        expect(await refusalsOnVlan(() => lab.waitAnswers(near, far))).to.deep.equal(["unsupported put action type"]);
      });
    });

    // Mocha runs a block's own tests before its inner blocks.
    describe("in the end", () => {
      it("keeps the conversations when it is turned off, which takes a restart of ovs-vswitchd", async () => {
        await here.vsctl("remove Open_vSwitch . other_config hw-offload");
        await here.vm.sh("systemctl restart ovs-vswitchd");
        await lab.waitConnected(pairs);
        await lab.waitInSync(here);
        expect(await offersDuring(here, expectAlive)).to.deep.equal([]);
      }).timeout(400_000);
    });
  });
}
