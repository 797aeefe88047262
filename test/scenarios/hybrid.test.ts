// A host with firewall_driver = iptables_hybrid, from the Python agent to holdfast, back, and away from that driver.
// The tests share one host and run in that order. test/kernel/hybrid.ts has those that need the kernel's conntrack.
import { mkdirSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import type { Plan, PortStatus, Trace } from "../../src/control/shapes.js";
import { IPV4, packetBytes, UDP } from "../differential/packet.js";
import { enableIpv6, HYBRID, zonesOf } from "../lab/hybrid.js";
import { IdleConnection } from "../lab/idle-connection.js";
import * as lab from "../lab/index.js";
import { useCloudWithNova } from "../lab/nova.js";

const CLASS_PATH = "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver";
const CLOSED = { protocol: "udp", port_range_min: lab.CLOSED_PORT, port_range_max: lab.CLOSED_PORT };
const DOWNLOAD_PORT = 7100;
const POWERLESS = ["setpriv", "--bounding-set=-net_admin,-net_raw", ...lab.HOLDFAST];

describe("a host with the hybrid firewall", () => {
  const { cloud, nova } = useCloudWithNova();
  let scene: lab.Scene, here: lab.Host, network: lab.Network, pairs: lab.Pair[];
  let far: lab.Guest, near: lab.Guest, late: lab.Guest;

  const boot = (host = here) => host.guest(network, { groups: [scene.group], fields: nova.instance() });
  const rules = async (suffix = "") =>
    (await here.sh(`iptables${suffix}-save; ip6tables${suffix}-save`)).replace(/^#.*|\[\d+:\d+\]/gm, "");
  const json = async <T>(...args: string[]) => JSON.parse((await here.holdfast(...args, "--json")).stdout) as T;
  const traceIn = (guest: lab.Guest) => json<Trace>("trace", guest.id, "--from", far.ip, "--udp", `${lab.OPEN_PORT}`);
  const reported = async () => ((await here.waitRegistered()).configurations as lab.Fields).ovs_hybrid_plug;

  async function startHoldfast(): Promise<void> {
    await here.restartAgent({ signal: "SIGKILL", agent: "holdfast", wait: false });
    await lab.waitInSync(here);
  }

  async function expectToFollowRules(guest: lab.Guest): Promise<void> {
    expect(await lab.answers(far, guest, { port: lab.CLOSED_PORT })).to.equal(false);
    const rule = await cloud.rule(scene.group, CLOSED);
    await lab.waitAnswers(far, guest, { port: lab.CLOSED_PORT });
    await cloud.delete("security-group-rules", rule);
    await lab.waitBlocked(far, guest, { port: lab.CLOSED_PORT });
  }

  /** Whether a broadcast for the closed port arrives ahead of one for the open port, which must arrive. */
  async function hearsClosedBroadcast(guest: lab.Guest): Promise<boolean> {
    const ear = await lab.Capture.start(guest);
    const heard = (port: number) =>
      ear.frames.some(({ ethertype, payload }) => ethertype === IPV4 && payload.readUInt16BE(22) === port);
    const frame = (port: number) => {
      const ip = { src: far.ip, dst: "255.255.255.255", protocol: UDP, ports: [40000, port] } as const;
      return packetBytes({ srcMac: far.mac, dstMac: lab.BROADCAST, ethertype: IPV4, ip });
    };
    for (const port of [lab.CLOSED_PORT, lab.OPEN_PORT]) await lab.inject(far, frame(port));
    await lab.waitFor("the broadcast for the open port", () => heard(lab.OPEN_PORT));
    await ear.stop();
    return heard(lab.CLOSED_PORT);
  }

  before(async () => {
    const join = async (options: lab.HostOptions) => {
      const config = { securitygroup: { firewall_driver: CLASS_PATH } };
      here = await cloud.host({ ...options, agent: "python", config, start: false });
      await enableIpv6(here);
      // As Docker leaves a host.
      await here.sh("iptables -P FORWARD DROP; iptables -t nat -A PREROUTING -p udp --dport 7999 -j REDIRECT");
      here.startAgent();
      await here.waitRegistered();
      return here;
    };
    scene = await lab.Scene.build(["vlan", "flat"], {}, join);
    [[far, near], network] = [scene.pairs[0]!, scene.networks[0]!];
    await cloud.rule(scene.group, { protocol: "tcp", port_range_min: 22, port_range_max: 22, remote_group_id: "self" });
    await cloud.rule(scene.group, { protocol: "tcp", port_range_min: DOWNLOAD_PORT, port_range_max: DOWNLOAD_PORT });
    pairs = [...scene.pairs, [await boot(), near]];
    await lab.waitFor("the Python agent's ipset", async () => (await here.run("ipset list -name")).includes("NIPv4"));
  });

  it("passes check, and plan says what a start would do to iptables without doing it", async () => {
    expect(near.onSwitch).to.match(/^qvo/);
    expect(await hearsClosedBroadcast(near)).to.equal(false);
    const before = await rules();
    const config = ["--config-file", here.configFile];
    expect((await here.holdfast("check", ...config)).exitCode).to.equal(0);
    const plan = await json<Plan>("plan", ...config);
    expect(plan.notes.join()).to.include("bypasses the Python agent's chains in iptables");
    expect(plan.ports.map(({ action }) => action)).to.deep.equal(["keep", "keep", "keep"]);
    expect(await rules()).to.equal(before);
  });

  it("is refused without CAP_NET_ADMIN under either driver, before anything is written", async () => {
    await here.agent.kill();
    const [flows, good] = [await here.allFlows(), here.config];
    for (const firewall_driver of [CLASS_PATH, "openvswitch"]) {
      here.configure({ securitygroup: { firewall_driver } });
      const check = await here.attempt("", ...POWERLESS, "check", "--config-file", here.configFile);
      expect([check.exitCode, check.stdout]).to.satisfy(
        ([code, text]: [number, string]) => code === 2 && text.includes("hybrid.conf"),
      );
      here.startAgent([...POWERLESS, "run"]);
      expect(await here.agent.exited).to.equal(2);
      expect(here.agent.log()).to.include("CAP_NET_ADMIN");
    }
    here.config = good;
    expect(await here.allFlows()).to.deep.equal(flows);
  });

  it("is taken over under traffic, although holdfast is killed after each step", async () => {
    const zones = await zonesOf(here);
    // A download: the guest has opened it, and sends nothing but acknowledgements.
    const download = await IdleConnection.open(near, far, DOWNLOAD_PORT);
    let taken = false;
    const stalled = (async () => {
      while (!taken) if (!(await download.serverSpeaks(20))) return true;
      return false;
    })();
    const tally = await lab.watch(pairs, async () => {
      for (const step of [
        /Found \d+ Neutron ports/,
        /br-int.*flows under cookie|flows under cookie.*br-int/,
        /bypasses/,
      ]) {
        await here.restartAgent({ signal: "SIGKILL", agent: "holdfast", wait: false });
        const done = async () => step.test(here.agent.log()) || /in sync/i.test(here.agent.log());
        await here.agent.until(String(step), done, { everyMs: 2 });
      }
      await startHoldfast();
    });
    taken = true;
    lab.expectUndisturbed(tally);
    expect(await stalled, "the download has stalled").to.equal(false);
    expect(await zonesOf(here)).to.deep.equal(zones);
    expect(await reported()).to.equal(true);
    const [port] = (await json<{ ports: PortStatus[] }>("ports", near.id)).ports;
    const qbr = near.device.replace("tap", "qbr");
    expect(port).to.include({ linuxBridge: qbr, conntrackZone: zones[qbr.replace("qbr", "qvb")] });
  });

  it("follows the rules, also for broadcasts", async () => {
    await expectToFollowRules(near);
    expect(await hearsClosedBroadcast(near)).to.equal(false);
  });

  it("calls a new guest ready only once iptables has its zone", async () => {
    late = await here.guest(network, { groups: [scene.group], plug: false });
    await Promise.all([late.know(far), far.know(late)]);
    await late.plug();
    await here.vsctl(`wait-until Interface ${late.onSwitch} external_ids:holdfast-installed=true`);
    expect(await zonesOf(here, "ip6tables")).to.have.property(late.device.replace("tap", "qvb"));
    expect(await lab.answers(far, late, { seconds: 10 })).to.equal(true);
  });

  it("writes nothing to iptables at a restart", async () => {
    const before = await rules();
    lab.expectUndisturbed(await lab.watch(pairs, startHoldfast));
    expect(await rules()).to.equal(before);
    expect(here.agent.log()).not.to.include("iptables");
  });

  it("does not say ALLOWED while an old chain filters, and puts its rules back", async () => {
    expect((await traceIn(near)).verdict).to.equal("allowed");
    const before = await rules();
    // An audit may come between the two, and then the trace is right to say ALLOWED.
    const traced = await lab.waitFor("a trace ahead of the repair", async () => {
      await here.run("iptables -D neutron-openvswi-FORWARD 1");
      const trace = await traceIn(near);
      return (await rules()) !== before && trace;
    });
    expect(traced.verdict).to.equal("unknown");
    expect(traced.reason).to.include(`neutron-openvswi-i${near.id.slice(0, 10)}`);
    await here.waitLog(/Repaired the rules of iptables/);
    expect(await rules()).to.equal(before);
  });

  it("takes a guest from a host with the openvswitch driver, and gives it back", async () => {
    let guest = await boot(scene.there);
    for (const target of [here, scene.there]) {
      await nova.waitEvent(guest, "plugged");
      await nova.beginMigration(guest, target);
      const binding = await cloud.request("GET", `ports/${guest.id}/bindings/${target.name}`);
      const copy = await lab.Guest.boot(target, { ...guest.port, "binding:vif_details": binding.vif_details });
      expect(copy.onSwitch).to.match(target === here ? /^qvo/ : /^tap/);
      await copy.plug();
      if (target === here)
        await here.vsctl(`wait-until Interface ${copy.onSwitch} external_ids:holdfast-installed=true`);
      await guest.silence();
      await nova.activate(guest, target);
      await guest.unplug();
      await nova.deleteBinding(guest, guest.host);
      await guest.host.run(`ip link delete ${guest.device}`);
      await lab.waitConnected([
        [far, copy],
        [near, copy],
      ]);
      // The Python agent forwards for a moment before its filter is in force.
      if (target !== here) await lab.waitBlocked(far, copy, { port: lab.CLOSED_PORT });
      expect(await lab.answers(far, copy, { port: lab.CLOSED_PORT })).to.equal(false);
      guest = copy;
    }
    await lab.waitFor("its zone to go", async () => !(await rules()).includes(`qvb${guest.id.slice(0, 11)}`));
  });

  it("is handed back under traffic, with the same zones, and the guest booted meanwhile is filtered", async () => {
    const zones = await zonesOf(here);
    const handBack = () => here.restartAgent({ signal: "SIGKILL", agent: "python" });
    lab.expectUndisturbed(await lab.watch([...pairs, [far, late]], handBack));
    expect(await zonesOf(here)).to.deep.equal(zones);
    expect(await here.run("iptables-save -t filter")).not.to.include("holdfast");
    await expectToFollowRules(late);
  });

  it("leaves the driver for good with no instant unfiltered", async () => {
    here.configure({ securitygroup: { firewall_driver: "openvswitch" } });
    const check = await here.holdfast("check", "--config-file", here.configFile);
    expect([check.exitCode, /warning: .*for good/.test(check.stdout)]).to.deep.equal([0, true]);
    lab.expectUndisturbed(await lab.watch(pairs, startHoldfast, { everyMs: 10 }));
    expect(await rules()).not.to.include("neutron");
    await lab.waitFor("the ipsets to go", async () => (await here.run("ipset list -name")) === "");
    await expectToFollowRules(near);
    expect((await traceIn(near)).verdict).to.equal("allowed");
  });

  it("then runs hybrid and direct guests side by side, and filters broadcasts only if asked to", async () => {
    await lab.waitFor("the report", async () => !(await reported()));
    const direct = await boot();
    expect(direct.onSwitch).to.equal(direct.device);
    expect(await hearsClosedBroadcast(direct)).to.equal(true);
    const reply = await json<Trace>("trace", direct.id, "--to", near.ip, "--udp", `${lab.OPEN_PORT}`, "--reply");
    expect(reply.verdict, reply.reason).to.equal("allowed");
    here.configure({ holdfast: { filter_multicast: true } });
    lab.expectUndisturbed(await lab.watch([...pairs, [direct, near], [near, direct]], startHoldfast));
    expect([await hearsClosedBroadcast(direct), await hearsClosedBroadcast(near)]).to.deep.equal([false, false]);
  });

  it("then runs without CAP_NET_ADMIN, but cannot vouch for a Linux bridge", async () => {
    await here.restartAgent({ agent: [...POWERLESS, "run"] });
    await lab.waitInSync(here);
    expect(here.agent.log()).to.include("cannot see iptables");
    expect((await traceIn(near)).verdict).to.equal("unknown");
    await startHoldfast();
  });

  it("removes its own rules with the last such guest", async () => {
    for (const device of (await here.vsctl("list-ports br-int")).match(/^qvo.*/gm)!)
      await here.vsctl(`del-port ${device}`);
    await lab.waitFor("the rules to go", async () => !(await rules()).includes("holdfast"));
  });

  describe("whose Python agent used the other back end of iptables", () => {
    before(async () => {
      const folder = lab.scratch("legacy");
      mkdirSync(folder, { recursive: true });
      for (const name of ["iptables", "ip6tables"].flatMap((it) => [it, `${it}-save`, `${it}-restore`]))
        symlinkSync("/usr/sbin/xtables-legacy-multi", `${folder}/${name}`);
      here = await cloud.host({ agent: "python", config: HYBRID, start: false });
      here.env.PATH = `${folder}:${process.env.PATH}`;
      here.startAgent();
      await here.waitRegistered();
      near = await boot();
      delete here.env.PATH;
    });

    it("is taken over in that back end, and leaves the driver there", async () => {
      const zones = await zonesOf(here, "iptables-legacy");
      expect(Object.keys(zones)).to.have.length(1);
      lab.expectUndisturbed(await lab.watch([[far, near]], startHoldfast));
      await expectToFollowRules(near);
      expect([await zonesOf(here, "iptables-legacy"), (await rules("-nft")).trim()]).to.deep.equal([zones, ""]);
      await startHoldfast();
      expect(here.agent.log()).not.to.include("iptables");

      here.configure({ securitygroup: { firewall_driver: "openvswitch" } });
      lab.expectUndisturbed(await lab.watch([[far, near]], startHoldfast));
      expect(await rules("-legacy"))
        .to.include("holdfast")
        .and.not.to.include("neutron");
    });
  });
});
