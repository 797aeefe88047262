import { expect } from "chai";
import { Listener, meterIdOf } from "../../../../src/pipeline/packet-in.js";
import { flood } from "../../../lab/flood.js";
import * as lab from "../../../lab/index.js";
import { BULK, LIMIT, qosPolicy } from "../../../lab/qos.js";
import {
  a,
  b,
  cloud,
  dropsOf,
  far,
  group,
  history,
  host,
  json,
  metrics,
  near,
  obey,
  send,
  text,
  vlan,
  waitDrops,
  waitHistory,
} from "./stage.js";

export function dropTickets(): void {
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
      const drops = await waitDrops(near, "no-ingress-rule", ({ packets, samples }) => packets >= 3 && samples.length);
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
}
