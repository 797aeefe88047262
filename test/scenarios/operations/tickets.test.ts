// Each test breaks something, and finds the cause with holdfast's commands alone, as docs/runbooks/tickets.md does.
import { appendFileSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import type { Drops, HistoryEntry, PeerProbe, Plan, PortStatus } from "../../../src/control/shapes.js";
import type { Status, Trace, UnpluggedPort } from "../../../src/control/shapes.js";
import { Listener, meterIdOf } from "../../../src/pipeline/packet-in.js";
import { flood, FLOOD_RULES } from "../../lab/flood.js";
import * as lab from "../../lab/index.js";
import { BULK, LIMIT, qosPolicy } from "../../lab/qos.js";

const METRICS_PORT = 9697;
const PROMETHEUS = "127.0.0.1:9790";
/** What a tenant may call a port. */
const NAME = 'web "1"\u001b[2J\n$(reboot)';
const INSTANCE = "7d0c9a5e-3b1f-4c6d-8e2a-5f4b3c2d1e0f";
const SENDER = `
import socket, sys
source, target, port, count = sys.argv[1:]
out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
out.bind((source, 0))
for _ in range(int(count)): out.sendto(b"?", (target, int(port)))`;

describe("a night's tickets", () => {
  const cloud = lab.useCloud();
  let host: lab.Host, python: lab.Host, vlan: lab.Network, vxlan: lab.Network, group: lab.Resource;
  let a: lab.Guest, b: lab.Guest, near: lab.Guest, far: lab.Guest;
  let prometheus: lab.Service;

  async function json<T>(exitCode: number, ...args: string[]): Promise<T> {
    const outcome = await host.holdfast(...args, "--json");
    expect(outcome.exitCode, outcome.stdout + outcome.stderr).to.equal(exitCode);
    return JSON.parse(outcome.stdout) as T;
  }
  const text = async (...args: string[]) => (await host.holdfast(...args)).stdout;
  const trace = (exitCode: number, ...args: string[]) => json<Trace>(exitCode, "trace", ...args);
  const files = () => ["--config-file", host.configFile];
  const metrics = async () => (await fetch(`http://${host.address}:${METRICS_PORT}/metrics`)).text();
  const send = (from: lab.Guest, to: string, port: number, count: number, source = from.ip) =>
    from.run("/usr/bin/python3 -IS -c", SENDER, source, to, String(port), String(count));
  const history = async (...args: string[]) => (await json<{ events: HistoryEntry[] }>(0, "history", ...args)).events;
  const waitHistory = (part: string, ...args: string[]) =>
    lab.waitFor(`"${part}" in the history`, async () =>
      (await history(...args)).find(({ message }) => message.includes(part)),
    );
  const dropsOf = async ({ id }: { id: string }, reason: string) =>
    (await json<{ drops: Drops[] }>(0, "drops", id)).drops.find((each) => each.reason === reason);
  const waitDrops = (port: { id: string }, reason: string, holds: (drops: Drops) => unknown) =>
    lab.waitFor(`drops for ${reason}`, async () => {
      const drops = await dropsOf(port, reason);
      return drops && holds(drops) ? drops : undefined;
    });
  const waitTroubles = (...expected: string[]) =>
    lab.waitFor(`the troubles ${expected.join()}`, async () => {
      const { troubles } = await json<Status>(0, "status", "--wait", "30");
      return troubles.map(({ kind, subject }) => `${kind} ${subject}`).join() === expected.join() && troubles;
    });

  /** Does what an `openstack` command of holdfast's says, and returns a function that undoes it. */
  async function obey(command: string | null): Promise<() => Promise<unknown>> {
    const pair = /^openstack port set --allowed-address ip-address=(\S+) (\S+)$/.exec(command ?? "");
    if (pair) {
      await cloud.update("ports", { id: pair[2]! }, { allowed_address_pairs: [{ ip_address: pair[1] }] });
      return () => cloud.update("ports", { id: pair[2]! }, { allowed_address_pairs: [] });
    }
    const pattern =
      /^openstack security group rule create --(\w+) --protocol (\w+) --dst-port (\d+) --remote-ip (\S+) (\S+)$/;
    expect(command).to.match(pattern);
    const [, direction, protocol, port, remote_ip_prefix, id] = pattern.exec(command!)!;
    const rule = await cloud.rule(
      { id: id! },
      { direction, protocol, port_range_min: port, port_range_max: port, remote_ip_prefix },
    );
    return () => cloud.delete("security-group-rules", rule);
  }

  before(async () => {
    const config = {
      DEFAULT: { log_file: `${lab.scratch("tickets")}/agent.log` },
      agent: { extensions: "qos" },
      holdfast: { metrics_address: `0.0.0.0:${METRICS_PORT}` },
    };
    [host, python, vlan, vxlan, group] = await Promise.all([
      cloud.host({ config }),
      cloud.host({ agent: "python" }),
      cloud.network("vlan"),
      cloud.network("vxlan"),
      cloud.group([...lab.OPEN_RULES, ...FLOOD_RULES]),
    ]);
    const groups = [group];
    [a, b, near, far] = await Promise.all([
      host.guest(vlan, { groups }),
      host.guest(vlan, { groups, fields: { name: NAME, device_id: INSTANCE } }),
      host.guest(vxlan, { groups }),
      python.guest(vxlan, { groups }),
    ]);
    await lab.waitConnected([
      [a, b],
      [near, far],
    ]);
    await lab.waitSettled(host, [a, b, near, far]);
    await Promise.all([a.know(b), b.know(a), far.know(near)]);

    const folder = lab.scratch("prometheus");
    const scrape = { job_name: "holdfast", static_configs: [{ targets: [`${host.address}:${METRICS_PORT}`] }] };
    writeFileSync(
      `${folder}/config.yml`,
      JSON.stringify({ global: { scrape_interval: "1s" }, scrape_configs: [scrape] }),
    );
    const flags = [
      `--config.file=${folder}/config.yml`,
      `--storage.tsdb.path=${folder}/data`,
      `--web.listen-address=${PROMETHEUS}`,
    ];
    prometheus = new lab.Service("prometheus", ["prometheus", ...flags]).start();
    lab.onTidy(() => prometheus.kill());
  });

  beforeEach(async () => {
    if (!host.agent.running) host.startAgent();
    await lab.waitInSync(host);
  });

  describe("traffic was dropped", () => {
    it("because a rule was removed, and a restart loses neither the counts nor the history", async () => {
      const rule = await cloud.rule(group, {
        protocol: "udp",
        port_range_min: lab.CLOSED_PORT,
        port_range_max: lab.CLOSED_PORT,
      });
      await lab.waitAnswers(a, b, { port: lab.CLOSED_PORT });
      await cloud.delete("security-group-rules", rule);
      const removal = await waitHistory(`(ingress IPv4 udp ${lab.CLOSED_PORT} from anywhere) is removed`, b.ip);
      expect(removal).to.include({ event: "rule-removed", groupId: group.id });
      await host.waitLog(new RegExp(`rule ${rule.id} .* is removed`));
      await host.appctl("revalidator/purge");

      const known = (await dropsOf(b, "no-ingress-rule"))?.packets ?? 0;
      await send(a, b.ip, lab.CLOSED_PORT, 25);
      const drops = await waitDrops(
        b,
        "no-ingress-rule",
        ({ packets, samples }) => packets >= known + 25 && samples.length,
      );
      expect(drops.packets).to.equal(known + 25);
      expect(drops.samples[0]!.packet.source).to.include({ address: a.ip, mac: a.mac });
      expect(await text("drops", "--since", "5m"))
        .to.match(/no ingress rule +\d+ /)
        .and.contain(drops.samples[0]!.toAllow);
      expect(await json(0, "drops", "--until", "1h")).to.deep.equal({ live: true, drops: [] });
      expect(await metrics()).to.contain(`holdfast_dropped_packets_total{reason="no-ingress-rule"} ${known + 25}\n`);

      await host.agent.stop();
      expect(await text("drops", b.ip))
        .to.contain("The agent is not running")
        .and.contain(a.ip);
      expect(await history(b.device)).to.deep.include(removal);
      await send(a, b.ip, lab.CLOSED_PORT, 5);
      host.startAgent();
      await lab.waitInSync(host);
      expect((await waitDrops(b, "no-ingress-rule", ({ packets }) => packets >= known + 30)).packets).to.equal(
        known + 30,
      );
      const events = (await history(b.id, "--since", removal.time)).map(({ event }) => event);
      expect(events).to.include.members(["rule-removed", "stopped", "started"]);

      const undo = await obey(drops.samples[0]!.toAllow);
      await lab.waitAnswers(a, b, { port: lab.CLOSED_PORT });
      await undo();
    });

    it("at one port while another is flooded, and a new port is wired meanwhile", async () => {
      const follower = host.service("follow", [...lab.HOLDFAST, "drops", near.id, "--follow"]).start();
      await follower.waitLog(/Waiting for drops/);
      const flooder = a.service("flooder", ["ping", "-qf", "-l", "20", "-i", "0.002", b.ip]).start();
      try {
        await waitDrops(b, "no-ingress-rule", ({ packets }) => packets > 200);
        await send(far, near.ip, 53, 3);
        const drops = await waitDrops(
          near,
          "no-ingress-rule",
          ({ packets, samples }) => packets >= 3 && samples.length,
        );
        expect([drops.packets, drops.samples[0]!.packet.destination.port]).to.deep.equal([3, 53]);
        await follower.waitLog(/To allow: .* --dst-port 53 /);
        const [port] = await host.ports(vlan, 1);
        await host.plugIdle([port!]);
        await json(0, "wait-port", port!.id);
        await cloud.delete("ports", port!);
        await host.vsctl(`del-port ${lab.deviceOf(port!)}`);
      } finally {
        await Promise.all([flooder.kill(), follower.kill()]);
      }
    });

    it("and is sampled behind a meter, which is put back if somebody deletes it", async () => {
      const meters = async () => (await host.ofctl("dump-meters br-int")).match(/meter=\d+/g)?.sort() ?? [];
      const before = await meters();
      await host.ofctl("del-meters br-int");
      await waitHistory(`Repaired ${before.length} meters`);
      await lab.waitInSync(host);
      expect(await meters()).to.deep.equal(before);
      await host.appctl("revalidator/purge");
      await send(a, b.ip, lab.CLOSED_PORT, 100);
      const own = `meter-stats br-int meter=${meterIdOf(Listener.drops, await b.ofport())}`;
      await lab.waitFor("the port's own meter to drop samples", async () =>
        /^0: packet_count:[1-9]/m.test(await host.ofctl(own)),
      );
    });

    it("because the port was disabled, or the packet was invalid or forbidden", async () => {
      await a.update({ admin_state_up: false });
      await waitHistory("is not wired: it is administratively down", a.id);
      await host.appctl("revalidator/purge");
      await send(a, b.ip, lab.OPEN_PORT, 4);
      await waitDrops(a, "not-wired", ({ packets }) => packets >= 4);
      await a.update({ admin_state_up: true });
      await lab.waitAnswers(a, b);
      const changes = (await history(a.id)).filter(({ event }) => event === "port-changed");
      expect(changes.map(({ message }) => message.split(": ")[1])).to.deep.equal([
        "administratively disabled",
        "administratively enabled",
      ]);
      expect((await history(b.id)).filter(({ portId }) => portId === a.id)).to.deep.equal([]);

      // An echo reply that answers nothing, and a frame with a tag of the guest's own.
      const ip = Buffer.from([0x45, 0, 0, 28, 0, 0, 0, 0, 64, 1, 0, 0, ...`${a.ip}.${b.ip}`.split(".").map(Number)]);
      const sum = Array.from({ length: 10 }, (_, i) => ip.readUInt16BE(2 * i)).reduce((all, word) => all + word);
      ip.writeUInt16BE(0xffff - (sum % 0xffff), 10);
      const frame = { source: a.mac, destination: b.mac };
      const payload = Buffer.concat([ip, Buffer.from("0000ffff00000000", "hex")]);
      await lab.inject(a, [
        lab.buildFrame({ ...frame, ethertype: 0x0800, payload }),
        lab.buildFrame({ ...frame, vlans: [5] }),
      ]);
      for (const [reason, protocol] of [
        ["invalid-connection", "icmp/0"],
        ["forbidden", "ethertype 0x88b5"],
      ] as const) {
        const drops = await waitDrops(a, reason, ({ packets, samples }) => packets && samples.length);
        expect([drops.packets, drops.samples[0]!.packet.protocol]).to.deep.equal([1, protocol]);
      }
    });

    it("over a limit, whether a meter or the kernel enforces it", async () => {
      // With a longer queue, the userspace datapath's socket would overflow before the kernel's queue does.
      await host.run(`ip link set ${b.device} txqueuelen 5`);
      for (const [direction, guest] of [
        ["egress", a],
        ["ingress", b],
      ] as const) {
        const policy = await qosPolicy(cloud, ["bandwidth_limit", { ...LIMIT, direction }]);
        await guest.update({ qos_policy_id: policy.id });
        await waitHistory(`QoS policy set to ${policy.id}`, guest.id);
        await flood(a, b, { ...BULK, perSecond: 2000 }, () =>
          waitDrops(guest, "over-limit", ({ packets }) => packets > 0),
        );
        await guest.update({ qos_policy_id: null });
        await waitHistory("QoS policy set to none", guest.id);
      }
      await lab.waitAnswers(a, b);
    });
  });

  describe("A cannot reach B", () => {
    it("because the uplink is down or has left its bridge", async () => {
      const lost = async () => (await trace(0, a.id, "--to", "192.0.2.99")).lost;
      expect(await lost()).to.equal(null);
      await host.run("ip link set eth1 down");
      try {
        await waitTroubles("uplink br-provider");
        expect(await text("status")).to.match(
          /^TROUBLE +br-provider \(physnet1\) has no working uplink: the link of eth1 is down$/m,
        );
        expect(await metrics()).to.contain('holdfast_trouble_info{kind="uplink",subject="br-provider"} 1');
        expect(await lost()).to.contain("the link of eth1 is down");
        expect((await trace(0, a.id, "--to", b.id, "--udp", String(lab.OPEN_PORT))).lost).to.equal(null);
        await host.vsctl("del-port eth1");
        expect(await lost()).to.contain("no NIC is on the bridge");
      } finally {
        await host.run("ip link set eth1 up");
        await host.vsctl("--may-exist add-port br-provider eth1");
      }
      await waitTroubles();
      expect(await metrics()).to.not.contain("holdfast_trouble_info{");
      await waitHistory("No longer so: br-provider");
    });

    it("because B's device is down", async () => {
      await host.run(`ip link set ${b.device} down`);
      try {
        await waitHistory("its link is down", b.id);
        expect(await text("trace", a.id, "--to", b.ip, "--udp", String(lab.OPEN_PORT))).to.match(
          new RegExp(`^ALLOWED: .*\nBUT LOST: the link of ${b.device}`),
        );
      } finally {
        await host.run(`ip link set ${b.device} up`);
      }
      await lab.waitAnswers(a, b);
    });

    it("because the underlay is dead, or has no route to the peer", async () => {
      const lost = async () => JSON.parse(await text("trace", near.id, "--to", far.ip, "--json")).lost as string | null;
      await host.run(`ip route add unreachable ${python.localIp}`);
      try {
        await waitTroubles(`route ${python.localIp}`);
        expect(await lost()).to.contain(`no route from ${host.localIp} to the tunnel peer ${python.localIp}`);
      } finally {
        await host.run(`ip route del unreachable ${python.localIp}`);
      }
      await host.run("ip link set eth2 down");
      try {
        await waitTroubles(`underlay ${host.localIp}`);
        expect(await lost()).to.contain("the link of eth2 is down");
      } finally {
        await host.run("ip link set eth2 up");
      }
      await waitTroubles();
      await lab.waitAnswers(near, far);
    });

    it("because the way to the Python agent's host takes only small packets, or none", async () => {
      type Probed = { mtu: number; peers: PeerProbe[] };
      const good = await json<Probed>(0, "probe");
      expect(good.peers.map(({ address, pathMtu }) => [address, pathMtu])).to.deep.equal([[python.localIp, good.mtu]]);
      await python.run("ip link set eth2 mtu 1300");
      try {
        const [peer] = (await json<Probed>(1, "probe")).peers;
        // A veth leaves room for a VLAN tag.
        expect(peer).to.include({ verdict: "small-mtu" }).and.have.property("pathMtu").within(1300, 1304);
      } finally {
        await python.run("ip link set eth2 mtu 1600");
      }
      expect(await text("probe", "198.51.100.250")).to.contain("UNREACHABLE");
      await json(2, "probe", "compute2");
    });

    it("because of B's host, which trace names with the command to run there", async () => {
      const { remote } = await trace(0, near.id, "--to", far.ip, "--tcp", "22");
      expect(remote).to.include({ portId: far.id, host: python.name, status: "ACTIVE" });
      await python.restartAgent({ agent: "holdfast" });
      await lab.waitInSync(python);
      const there = await python.holdfast(...remote!.command.slice(1));
      expect(there.stdout)
        .to.contain(`DROPPED: no ingress rule of port ${far.id}`)
        .and.contain(`port ${near.id} on ${host.name}`);
    });

    it("because only the reply is dropped", async () => {
      const open = ["--udp", String(lab.OPEN_PORT), "--reply"];
      for (const [port, ...packet] of [
        [b.id, "--from", a.id],
        [near.id, "--from", far.ip],
        [near.id, "--to", far.ip],
      ]) {
        const reply = await trace(0, port!, ...packet, ...open);
        expect(reply.packet.source.port).to.equal(lab.OPEN_PORT);
        expect(reply.filters).to.not.be.empty;
      }
      expect((await trace(0, near.id, "--to", far.ip, "--icmp", "--reply")).packet.protocol).to.equal("icmp/0");
      expect((await trace(1, b.id, "--from", a.id, "--tcp", "22", "--reply")).toAllow).to.match(
        /--ingress .* --dst-port 22 /,
      );

      const stateless = await cloud.group([], { stateful: false });
      await a.update({ security_groups: [stateless.id] });
      await waitHistory(`security group ${stateless.id} added`, a.id);
      await lab.waitBlocked(a, b);
      await trace(0, a.id, "--to", b.id, "--udp", String(lab.OPEN_PORT));
      expect((await trace(1, a.id, "--to", b.id, ...open)).reason).to.equal(
        `no ingress rule of port ${a.id} allows it`,
      );
      await a.update({ security_groups: [group.id] });
      await lab.waitAnswers(a, b);
    });
  });

  describe("a service does not work", () => {
    it("no DHCP lease: the DHCP port is bound here and not plugged", async () => {
      expect((await trace(0, a.id, "--dhcp")).lost).to.equal("the network has no DHCP port");
      const [dhcp] = await host.ports(vlan, 1, { fields: { device_owner: "network:dhcp", name: `${NAME}2` } });
      const fault = `DHCP port ${dhcp!.id} is bound to this host, but not plugged`;
      expect(await trace(0, a.id, "--dhcp")).to.include({
        lost: fault,
        toAllow: null,
        reason: "this kind of packet needs no rule",
      });
      expect((await trace(0, a.id, "--metadata")).lost).to.equal(fault);
      const unplugged = async () => (await json<{ ports: UnpluggedPort[] }>(0, "ports", "--unplugged")).ports;
      expect((await unplugged()).map(({ id, name }) => [id, name])).to.deep.equal([[dhcp!.id, `${NAME}2`]]);
      expect((await text("ports", "--unplugged")).split("\n")).to.have.length(2);

      await host.plugIdle([dhcp!]);
      await json(0, "wait-port", dhcp!.id);
      expect(await unplugged()).to.deep.equal([]);
      const address = dhcp!.fixed_ips[0]!.ip_address;
      for (const [receiver, ...packet] of [
        [dhcp!.id, "--dhcp"],
        [a.id, "--dhcp", "--reply"],
        [a.id, "--from", address, "--udp", "68"],
        [dhcp!.id, "--metadata"],
        [a.id, "--metadata", "--reply"],
      ]) {
        const { lost, outputs } = await trace(0, a.id, ...packet);
        expect([lost, outputs.some(({ portId }) => portId === receiver)], packet.join(" ")).to.deep.equal([null, true]);
      }
    });

    it("my VIP does not work: its port lacks the address pair", async () => {
      const vip = (await cloud.port(vlan)).fixed_ips[0]!.ip_address;
      const open = ["--udp", String(lab.OPEN_PORT)];
      await b.run(`ip address add ${vip}/32 dev eth0`);
      expect((await trace(0, a.id, "--to", vip, ...open)).lost).to.contain(
        "no port of the network lists it as an address pair",
      );
      const toVip = await trace(0, b.id, "--from", a.id, "--address", vip, ...open);
      expect(toVip.lost).to.contain(`may not answer from ${vip}`);
      await send(b, a.ip, lab.OPEN_PORT, 1, vip);
      const { samples } = await waitDrops(b, "spoofed-source", (drops) => drops.samples.length);
      const fromVip = await trace(1, b.id, "--to", a.id, "--address", vip, ...open);
      expect([samples[0]!.toAllow, fromVip.toAllow]).to.deep.equal([toVip.toAllow, toVip.toAllow]);

      await obey(toVip.toAllow);
      await lab.waitAnswers(b, a, { sourceAddress: vip });
      await waitHistory(`address pair ${vip}/32 at ${b.mac} added`, b.id);
      const mended = await trace(0, a.id, "--to", vip, ...open);
      expect([mended.lost, mended.outputs.map(({ portId }) => portId)]).to.deep.equal([null, [b.id]]);
      for (const name of [vip, INSTANCE, NAME])
        expect((await json<{ ports: PortStatus[] }>(0, "ports", name)).ports.map(({ id }) => id)).to.deep.equal([b.id]);
      expect(await text("ports", vip)).to.contain('web "1"\\u001b[2J\\n$(reboot)');

      const vrrp = await trace(0, b.id, "--from", a.id, "--address", "224.0.0.18", "--protocol", "112");
      expect(vrrp).to.include({ lost: null }).and.have.nested.property("packet.destination.mac", "01:00:5e:00:00:12");
      expect(
        (await trace(0, a.id, "--to", "224.0.0.18", "--protocol", "112")).outputs.map(({ portId }) => portId),
      ).to.include(b.id);
    });

    it("a flow that was added by hand stands apart in the plan", async () => {
      const flow = "table=60,priority=9,tcp";
      await host.ofctl(`add-flow br-int ${flow},actions=drop`);
      try {
        const changed = `${lab.scratch("tickets")}/changed.ini`;
        writeFileSync(changed, "[holdfast]\ndrop_samples = false\n");
        const [integration] = (await json<Plan>(0, "plan", ...files(), "--config-file", changed)).bridges;
        expect(integration!.remove.length).to.be.above(3);
        expect(integration!.handAdded).to.deep.equal(["table=60, priority=9,tcp actions=drop"]);
        expect(await text("plan", "--flows", ...files())).to.contain(
          "1 flow that no agent has written:\n! br-int table=60",
        );
      } finally {
        await host.ofctl(`--strict del-flows br-int ${flow}`);
      }
    });
  });

  describe("for the next person", () => {
    it("every query of the dashboard has had an answer tonight", async () => {
      const { panels } = JSON.parse(readFileSync(`${lab.CHECKOUT}/etc/grafana-dashboard.json`, "utf8"));
      const ask = async (expr: string) => {
        const query = expr.replaceAll("$instance", ".*").replaceAll("$__rate_interval", "10m");
        const end = Date.now() / 1000;
        const search = new URLSearchParams({ query, start: String(end - 600), end: String(end), step: "0.5" });
        const answer = (await (await fetch(`http://${PROMETHEUS}/api/v1/query_range?${search}`)).json()) as {
          status: string;
          data: { result: { values: [number, string][] }[] };
        };
        expect(answer.status, query).to.equal("success");
        return answer.data.result.some(({ values }) => values.some(([, value]) => value !== "NaN"));
      };
      await host.run("ip link set eth1 down");
      try {
        for (const { title, targets } of panels as { title: string; targets: { expr: string }[] }[])
          for (const { expr } of targets) await prometheus.until(`an answer for "${title}"`, () => ask(expr));
      } finally {
        await host.run("ip link set eth1 up");
      }
    });

    it("the next person gets a bundle without a secret, also of a dead agent", async () => {
      const folder = lab.scratch("bundles");
      const url = String(host.config.DEFAULT!.transport_url);
      appendFileSync(
        String(host.config.DEFAULT!.log_file),
        `DEBUG transport_url = ${url}\nDEBUG shared_secret = sesame\n`,
      );
      await host.vsctl("set Interface eth2 options:psk=sesame");
      async function bundle(name: string): Promise<Record<string, string>> {
        await json(0, "support-bundle", `${folder}/${name}.tar.gz`, ...files());
        expect(statSync(`${folder}/${name}.tar.gz`).mode & 0o777).to.equal(0o600);
        await lab.sh(`cd ${folder}; mkdir ${name}; tar -xzf ${name}.tar.gz -C ${name} --strip-components=1`);
        const parts = readdirSync(`${folder}/${name}`).map((file) => [
          file,
          readFileSync(`${folder}/${name}/${file}`, "utf8"),
        ]);
        for (const [file, content] of parts) {
          expect(content, file)
            .to.not.contain("sesame")
            .and.not.contain(`:${new URL(url).password}@`);
          if (file!.endsWith(".json")) JSON.parse(content!);
        }
        return Object.fromEntries(parts);
      }
      const live = await bundle("live");
      expect(JSON.parse(live["ports.json"]!).ports.map(({ name }: PortStatus) => name)).to.include(NAME);
      expect(JSON.parse(live["settings.json"]!)).to.have.nested.property("settings.messaging.hosts[0].password", "***");
      expect(live).to.include.keys("status.json", "flows.json", "versions.json");
      await json(2, "support-bundle", `${folder}/live.tar.gz`, ...files());

      await host.agent.stop();
      const dead = await bundle("dead");
      for (const file of ["rows.json", "history.json", "drops.json", "log.txt"])
        expect(dead[file], file).to.contain(b.id);
      expect(dead["flows-br-int.txt"]).to.contain(b.mac);
      expect(dead["manifest.json"]).to.contain("The agent is not running");
    });

    it("a state directory that is damaged or cannot be written harms nothing else", async () => {
      await host.agent.kill();
      writeFileSync(`${host.stateDir}/drops.json`, '{"format":1,"series":[{');
      appendFileSync(`${host.stateDir}/history.jsonl`, '{"format":1,"time":"20');
      const since = new Date().toISOString();
      host.startAgent();
      await lab.waitInSync(host);
      await waitHistory("starts on", "--since", since);

      rmSync(host.stateDir, { recursive: true });
      writeFileSync(host.stateDir, "");
      await b.update({ admin_state_up: false });
      await host.waitLog(/Cannot keep history.jsonl yet/);
      await b.update({ admin_state_up: true });
      await lab.waitAnswers(a, b);
      rmSync(host.stateDir);
      await b.update({ allowed_address_pairs: [] });
      await waitHistory("administratively disabled", b.id);
    });
  });
});
