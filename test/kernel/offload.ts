// With hw-offload=true, ovs-vswitchd offers each datapath flow to tc, and keeps those that tc cannot take. The virtual
// machine's NICs offload nothing, so its kernel runs tc's flows itself.
import { writeFileSync } from "node:fs";
import { expect } from "chai";
import { IdleConnection } from "../lab/idle-connection.js";
import * as lab from "../lab/index.js";
import { KernelHost } from "../lab/kernel-host.js";
import { qosPolicy, type QosRule } from "../lab/qos.js";
import { serveEcho } from "../lab/traffic.js";
import { refusalsOf } from "../scenarios/filter/tc.js";
import { note, PACE } from "./stage.js";

/** Each kind of rule admits a port of its own. */
const PORTS = { remoteGroup: 7101, addressGroup: 7102, prefix: 7103 };
const TRANSPORTS = ["tcp", "udp"] as const;
const config = { agent: { extensions: "qos,log" } };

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
        KernelHost.join(cloud, { config }),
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

    /** The flows for IP that tc runs, or those that Open vSwitch has kept. Neighbour discovery is no conversation. */
    async function cached(type: "tc" | "ovs"): Promise<string[]> {
      const flows = (await here.appctl(`dpctl/dump-flows type=${type}`)).split("\n");
      return flows.filter((flow) => /eth_type\(0x(0800|86dd)\)/.test(flow) && !flow.includes("proto=58"));
    }

    /** Empties the cache, so that it then has the flows of these conversations alone. */
    async function expectAlive(which = conversations): Promise<void> {
      await here.appctl("revalidator/purge");
      const silent: string[] = [];
      for (const [name, conversation] of which) if (!(await conversation.alive(20))) silent.push(name);
      expect(silent).to.deep.equal([]);
    }

    async function expectOffloaded(name: string): Promise<void> {
      await expectAlive();
      const [offloaded, kept] = [await cached("tc"), await cached("ovs")];
      writeFileSync(`${lab.LOGS}/offload-${name}.txt`, [...offloaded, "", ...kept].join("\n"));
      note(`${conversations.size} conversations: ${offloaded.length} flows in tc, ${kept.length} not`);
      expect(kept).to.deep.equal([]);
      for (const part of ["+rpl", "push_vlan", "set(tunnel", "0x86dd"]) expect(offloaded.join()).to.include(part);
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
      const flows = await cached("ovs");
      expect(flows.join()).to.include("+rpl");
      // The tunnel ports clear the mark until offload is on.
      expect(flows.filter((flow) => refusalsOf(flow).some((why) => !why.includes("skb_mark")))).to.deep.equal([]);
    });

    it("keeps the conversations when it is turned on, and tc takes all their flows", async () => {
      await here.vsctl("set Open_vSwitch . other_config:hw-offload=true");
      await here.agent.until("the tunnel ports", async () => !(await here.vsctl("show")).includes("egress_pkt_mark"));
      await expectOffloaded("turned-on");
    });

    it("keeps them through a restart", async () => {
      await expectUndisturbed(pairs, takeOver);
      await expectOffloaded("restarted");
    });

    it("keeps them through a hand-back, and tc takes all the Python agent's flows too", async () => {
      // The Python agent sweeps br-tun without waiting for l2population's entries.
      await expectUndisturbed(pairs.slice(0, 2), () => here.restartAgent({ agent: "python" }));
      await lab.waitConnected(pairs);
      await expectOffloaded("python");
    }).timeout(400_000);

    it("keeps them through a take-over", async () => {
      await here.agent.stop();
      await expectUndisturbed(pairs, takeOver);
      await expectOffloaded("taken-over");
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
    });

    /** Why tc has refused flows of the conversations between `near` and `far`. */
    async function refusedOnVlan(): Promise<string[]> {
      const ends = [`${near.name} to ${far.ip} `, `${far.name} to ${near.ip} `];
      await expectAlive(new Map([...conversations].filter(([name]) => ends.some((end) => name.includes(end)))));
      return [...new Set((await cached("ovs")).map((flow) => refusalsOf(flow).join() || flow))];
    }

    const POLICIES: [rule: QosRule, action: string, refused: string[]][] = [
      [["packet_rate_limit", { max_kpps: 100, direction: "egress" }], "meter:", []],
      [["dscp_marking", { dscp_mark: 26 }], "ip_dscp", []],
      [["minimum_bandwidth", { min_kbps: 100 }], "set_queue", ["set(skb_priority"]],
    ];
    for (const [rule, action, refused] of POLICIES) {
      it(`${refused.length > 0 ? "leaves out" : "takes"} a port with a ${rule[0]} rule`, async () => {
        const installed = async () => (await here.flows("br-int")).join().includes(action);
        await near.update({ qos_policy_id: (await qosPolicy(cloud, rule)).id });
        await lab.waitFor("the policy", installed);
        const found = await refusedOnVlan();
        await near.update({ qos_policy_id: null });
        await lab.waitFor("the policy to go", async () => !(await installed()));
        expect(found).to.deep.equal(refused);
      });
    }

    it("takes the flows of a network that learns MACs", async () => {
      const open = await here.guest(vlan, { fields: { port_security_enabled: false } });
      const outside = await lab.Outside.on(vlan);
      await lab.waitAnswers(outside, open);
      expect(await refusedOnVlan()).to.deep.equal([]);
      await lab.waitAnswers(outside, open);
      expect(await cached("ovs")).to.deep.equal([]);
    });

    it("leaves out only the first packet of a logged connection, and dropped packets", async () => {
      await cloud.create("log/logs", { resource_type: "security_group", event: "ALL", resource_id: club.id });
      await lab.waitFor("the log's flows", () => here.countFlows("br-int", "table=144"));
      expect(await refusedOnVlan()).to.deep.equal([]);
      await lab.waitAnswers(near, far);
      await lab.waitBlocked(near, far, { port: lab.CLOSED_PORT });
      const kept = await cached("ovs");
      expect(kept).to.not.be.empty;
      for (const flow of kept) expect(flow).to.match(/ct_state\(\+new.*userspace\(/);
    });

    it("keeps the conversations when it is turned off, which takes a restart of ovs-vswitchd", async () => {
      await here.vsctl("remove Open_vSwitch . other_config hw-offload");
      await here.vm.sh("systemctl restart ovs-vswitchd");
      await lab.waitConnected(pairs);
      await lab.waitInSync(here);
      await expectAlive();
      expect(await cached("tc")).to.deep.equal([]);
    }).timeout(400_000);
  });
}
