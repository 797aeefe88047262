import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import { FLOOD_RULES } from "../lab/flood.js";
import * as lab from "../lab/index.js";
import { BOTH_WAYS, BULK, BULK_ALLOWED, type QosRule, qosPolicy, steadyRate } from "../lab/qos.js";
import { onTidy } from "../lab/tidy.js";
import { note, type Stage, TYPES } from "./stage.js";

/** What an upgrade does to the daemons, once the new files are unpacked. */
const APT_GET = `#!/bin/sh -e
  export DPKG_MAINTSCRIPT_PACKAGE=openvswitch-switch DPKG_MAINTSCRIPT_NAME=postinst
  /var/lib/dpkg/info/openvswitch-switch.postinst configure 1`;
/** These are meters, and let all of the test's traffic through. */
const PACKET_RATES = ["egress", "ingress"].map((direction): QosRule => [
  "packet_rate_limit",
  { max_kpps: 5, max_burst_kpps: 5, direction },
]);

/** The end of the wait empties the kernel's cache, and the emulator can take seconds over the upcalls that follow. */
const PATIENT = { everyMs: 100, seconds: 30 };

interface Counted {
  lostAt: Date[];
  stop(): Promise<{ sent: number; lost: number }>;
}

/**
 * One UDP conversation that goes on. A `Stream` sometimes reuses a source port, and its datagram then needs the
 * datapath flow of an established conversation, which only this keeps in the cache.
 */
async function chat([from, to]: lab.Pair): Promise<Counted> {
  const conversation = await lab.Conversation.open("udp", from, to);
  const [lostAt, over] = [[] as Date[], new AbortController()];
  const talking = (async () => {
    let sent = 0;
    for (; !over.signal.aborted; sent++) {
      const now = new Date();
      if (!(await conversation.alive(PATIENT.seconds))) lostAt.push(now);
      await lab.sleep(PATIENT.everyMs);
    }
    await conversation.close();
    return { sent, lost: lostAt.length };
  })();
  onTidy(() => over.abort());
  const stop = () => {
    over.abort();
    return talking;
  };
  return { lostAt, stop };
}

async function count(pairs: lab.Pair[]): Promise<Counted[]> {
  const ways = pairs.flatMap(([a, b]): lab.Pair[] => [
    [a, b],
    [b, a],
  ]);
  return [...(await Promise.all(ways.map(chat))), ...ways.map(([a, b]) => new lab.Stream(a, b, PATIENT))];
}

async function total(streams: Counted[]) {
  const counts = await Promise.all(streams.map((stream) => stream.stop()));
  const sum = (key: "sent" | "lost") => counts.reduce((n, each) => n + each[key], 0);
  const times = streams.flatMap(({ lostAt }) => lostAt.map((time) => time.toISOString())).sort();
  return { sent: sum("sent"), lost: sum("lost"), when: `from ${times[0]} to ${times.at(-1)}` };
}

export function describeSwitchRestarts(stage: Stage): void {
  describe("the switch's restart", () => {
    /** These do not speak before a restart, so the kernel has no flow for them. */
    let idle: lab.Guest, outside: lab.Machine;
    let metered: lab.Pair, path: string, oldPid: string, remakesTunnels: boolean;

    async function followRunbook(): Promise<void> {
      const page = readFileSync(`${lab.CHECKOUT}/docs/runbooks/open-vswitch.md`, "utf8");
      for (const line of /^```sh\n(.*?)\n```/ms.exec(page)![1]!.split("\n"))
        await stage.here.run("env", `PATH=${path}`, ...lab.HOLDFAST, ...line.split(" ").slice(1));
    }

    async function reload(): Promise<void> {
      await stage.here.vm.sh("systemctl reload openvswitch-switch");
      await lab.waitInSync(stage.here);
    }

    /** How long a conversation waits that begins as ovs-vswitchd ends. */
    async function timeNewcomer(): Promise<number> {
      const { agent, vm } = stage.here;
      const logged = agent.log().length;
      await agent.until("the switch to go", () => agent.log().includes("Lost the connection to a bridge", logged), {
        seconds: 240,
      });
      const began = performance.now();
      await vm.sh(`while kill -0 ${oldPid}; do sleep 1; done`);
      await lab.waitAnswers(outside, idle, { seconds: 180 });
      return (performance.now() - began) / 1000;
    }

    async function expectNoPause(action: () => Promise<void>): Promise<void> {
      const { here, scene } = stage;
      const pid = () => here.vm.sh("cat /run/openvswitch/ovs-vswitchd.pid");
      const state = async () => [
        ...(await here.allFlows()),
        ...(await here.ofctl("dump-meters br-int")).split("\n"),
        await here.vsctl("get Open_vSwitch . other_config"),
        await here.vsctl("--columns=type,external_ids list Controller"),
      ];
      const before = await state();
      oldPid = await pid();
      const isTunnel = (_: unknown, i: number) => TYPES[i] !== "vlan" && TYPES[i] !== "flat";
      const tunnels = scene.pairs.filter(isTunnel);
      const others = [...scene.pairs.filter((pair) => !tunnels.includes(pair)), metered];
      await lab.waitConnected([...others, ...tunnels]);
      const streams = await Promise.all([others, tunnels].map(count));
      let waited = 0;
      const restart = async () => {
        [waited] = await Promise.all([timeNewcomer(), action()]);
        await lab.waitConnected(tunnels);
      };
      const hasty = await lab.watch([...others, ...tunnels], restart, { everyMs: 200 });
      const [rest, tunnel] = await Promise.all([total(streams[0]!), total(streams[1]!)]);
      note(`${rest.lost} of ${rest.sent} lost, and in tunnels ${tunnel.lost} of ${tunnel.sent}`);
      note(`${hasty.lost} of ${hasty.sent} others had no echo within 5 s. A new pair waited ${waited.toFixed(1)} s`);
      writeFileSync(`${lab.LOGS}/vm-vswitchd.log`, await here.vm.sh("cat /var/log/openvswitch/ovs-vswitchd.log"));

      expect(await pid(), "ovs-vswitchd").to.not.equal(oldPid);
      expect(hasty).to.include({ leaked: 0, broken: 0 });
      for (const { sent, lost, when } of remakesTunnels ? [rest] : [rest, tunnel]) {
        expect(sent).to.be.above(0);
        expect(lost, `datagrams lost, ${when}`).to.equal(0);
      }
      expect(await state()).to.have.members(before);
      const rates = await Promise.all([steadyRate(idle, outside, BULK), steadyRate(outside, idle, BULK)]);
      for (const rate of rates) expect(rate).to.be.closeTo(BULK_ALLOWED.perSecond, BULK_ALLOWED.perSecond / 10);
    }

    before(async () => {
      const { here, scene } = stage;
      const [lan] = scene.networks;
      const groups = [scene.group, await lab.cloud.group(FLOOD_RULES)];
      const limited = async (rules: QosRule[]) =>
        here.guest(lan!, { groups, fields: { qos_policy_id: (await qosPolicy(lab.cloud, ...rules)).id } });
      [idle, outside] = await Promise.all([limited(BOTH_WAYS), lab.Outside.on(lan!)]);
      metered = [scene.pairs[0]![0], await limited(PACKET_RATES)];
      await lab.waitInSync(here);
      expect(await here.flows("br-int")).to.satisfy((flows: string[]) => flows.some((flow) => flow.includes("meter:")));
      await here.vm.sh(`cat >/usr/local/bin/apt-get <<'END'\n${APT_GET}\nEND\nchmod +x /usr/local/bin/apt-get`);
      path = `${here.vm.offer(["apt-get"])}:${process.env.PATH}`;
      // Before 3.1.1, ovs-vswitchd deletes the kernel's tunnel devices as it starts.
      remakesTunnels = / 3\.(0\.\d+|1\.0)$/m.test(await here.appctl("version"));
    });

    it("as the runbook has it costs running conversations nothing, and brings back every flow and limit", () =>
      expectNoPause(followRunbook)).timeout(400_000);

    it("by the distribution's reload does the same, although ovs-save cannot restore a flow with a meter", () =>
      expectNoPause(reload)).timeout(400_000);
  });
}
