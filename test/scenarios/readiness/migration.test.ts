// A guest that migrates is two machines with one port: the copy on the target is silent until it resumes.
import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { useCloudWithNova } from "../../lab/nova.js";
import { TrunkGuest } from "../../lab/trunk.js";
import { firstPacket, Marks, reportsFlushed } from "./plugger.js";

const RARP = 0x8035;

/** What QEMU sends when a guest resumes. */
function announcement(mac: string): Buffer {
  const addresses = `${mac.replaceAll(":", "")}00000000`.repeat(2);
  const payload = Buffer.from(`0001080006040003${addresses}`.padEnd(92, "0"), "hex");
  return lab.buildFrame({ source: mac, ethertype: RARP, payload });
}

describe("live migration", () => {
  const { cloud, nova } = useCloudWithNova();
  let ours: lab.Host, python: lab.Host, group: lab.Resource, marks: Marks, bystander: lab.Guest;
  let tunnel: lab.Pair;

  before(async () => {
    const scene = await lab.Scene.build(["vxlan"], { proxy: true });
    ({ here: ours, there: python, group } = scene);
    // This pair keeps a tunnel between the hosts: an agent takes tunnelled frames only from hosts that it knows.
    tunnel = scene.pairs[0]!;
    [marks, bystander] = await Promise.all([Marks.on(ours), cloud.network("vlan").then((it) => running(ours, it))]);
  });

  async function running(host: lab.Host, network: lab.Network, fields: lab.Fields = {}) {
    const guest = await host.guest(network, { groups: [group], fields: { ...nova.instance(), ...fields } });
    await nova.waitEvent(guest, "plugged");
    nova.forget(guest);
    return guest;
  }

  /** A guest, its paused copy, and a witness on the Python agent's host. Nothing else is on their network. */
  async function stage(type: lab.NetworkType, source: lab.Host, target: lab.Host, fields?: lab.Fields) {
    const network = await cloud.network(type);
    const [guest, witness] = await Promise.all([running(source, network, fields), running(python, network)]);
    const copy = await lab.Guest.boot(target, guest.port);
    await pause(copy);
    await lab.waitConnected([[witness, guest], tunnel]);
    return { network, guest, copy, witness };
  }

  // Its link stays up: a change of link would make the userspace datapath drop tunnelled packets for a moment.
  const pause = (guest: lab.Guest) => guest.run("ip address flush dev eth0");
  const resume = (guest: lab.Guest) => guest.run(`ip address add ${guest.ip}/16 dev eth0`);

  const reportsOf = (guest: lab.Guest, way: "devices_up" | "devices_down") =>
    ours.proxy
      .calls("update_device_list")
      .filter(({ args }) => args.host === ours.name && (args[way] as string[]).includes(guest.id)).length;

  const flowsOf = async (guest: lab.Guest) =>
    (await ours.flows("br-int")).filter((flow) => flow.includes("reg5") && flow.includes(guest.mac));

  /** Returns a function that sends one RARP, and waits until the witness has heard it. */
  async function announcer(copy: lab.Guest, witness: lab.Guest) {
    const [mouth, ear] = await Promise.all([lab.Capture.start(copy), lab.Capture.start(witness)]);
    return async () => {
      mouth.send(announcement(copy.mac));
      const heard = () => ear.frames.some(({ ethertype, source }) => ethertype === RARP && source === copy.mac);
      await lab.waitFor("the RARP", heard, { seconds: 15 });
    };
  }

  for (const type of ["vlan", "vxlan"] as const) {
    describe(`on ${type}`, () => {
      it("loses no packet to a write to a running port's profile, and reports the port up again", async () => {
        const network = await cloud.network(type);
        const [guest, witness] = await Promise.all([running(ours, network), running(python, network)]);
        await marks.given(guest);
        const mark = marks.of(guest);
        const write = async () => {
          for (const colour of ["red", "green"]) {
            nova.forget(guest);
            await guest.update({ "binding:profile": { colour } });
            await nova.waitEvent(guest, "plugged");
          }
        };
        lab.expectUndisturbed(await lab.watch([[witness, guest]], write));
        expect([marks.of(guest), reportsOf(guest, "devices_down")]).to.deep.equal([mark, 0]);
      });

      it("takes a guest from the Python agent onto a host that lacks its network", async () => {
        const { guest, copy, witness } = await stage(type, python, ours);
        const announce = await announcer(copy, witness);
        await nova.beginMigration(guest, ours);
        // The Python agent may report the rebound port, which Nova cannot tell from the target's report.
        await copy.plug();
        await lab.waitFor("the target's report", () => reportsOf(guest, "devices_up"), { everyMs: 1 });
        await announce();
        await Promise.all([marks.given(copy), nova.waitEvent(guest, "plugged")]);

        await pause(guest);
        await resume(copy);
        await nova.activate(guest, ours);
        await lab.waitFor(
          "the source to let go",
          async () => !(await python.vsctl("list-ports br-int")).includes(guest.device),
        );
        await nova.deleteBinding(guest, python);
        await guest.waitStatus("ACTIVE");
        await lab.waitConnected([[witness, copy]]);
        await lab.waitFor("the report after the activation", () => reportsOf(guest, "devices_up") > 1);
        expect(reportsOf(guest, "devices_down")).to.equal(0);
      });

      it("hands a guest to the Python agent, tells Nova nothing, and cleans up", async () => {
        // The Python agent's firewall has no flow for RARP in Zed, so this guest has no filter.
        const open = { port_security_enabled: false, security_groups: [] };
        const { network, guest, copy, witness } = await stage(type, ours, python, open);
        const neighbour = await running(ours, network);
        await lab.waitConnected([[witness, neighbour]]);
        const announce = await announcer(copy, neighbour);
        const ups = reportsOf(guest, "devices_up");
        const begin = async () => {
          await nova.beginMigration(guest, python);
          await reportsFlushed(bystander, nova);
        };
        lab.expectUndisturbed(await lab.watch([[witness, guest]], begin, { filtered: false }));
        expect(nova.events(guest)).not.to.include("plugged");

        await copy.plug();
        await nova.waitEvent(guest, "plugged");
        await pause(guest);
        await resume(copy);
        await announce();
        expect(await flowsOf(guest)).not.to.deep.equal([]);
        await nova.activate(guest, python);
        await Promise.all([guest.waitStatus("ACTIVE"), marks.gone(guest)]);
        await guest.unplug();
        await nova.deleteBinding(guest, ours);
        await reportsFlushed(bystander, nova);
        expect(await flowsOf(guest)).to.deep.equal([]);
        expect([reportsOf(guest, "devices_up"), reportsOf(guest, "devices_down")]).to.deep.equal([ups, 0]);
        await lab.waitConnected([
          [witness, copy],
          [neighbour, copy],
        ]);
      });
    });
  }

  describe("in Nova's order, which starts the guest only after the target's report", () => {
    let source: lab.Host;
    before(async () => void (source = await cloud.host()));

    /** Plugs the port as os-vif does, before there is a tap, and returns when Nova may start the guest. */
    async function prepare(port: lab.Port, bridge?: string): Promise<void> {
      nova.forget(port);
      await nova.beginMigration(port, ours);
      await ours.vsctl("", ...lab.plugClause(port, { tag: null, bridge }));
      expect(await ours.ofport(lab.deviceOf(port))).to.equal(-1);
      await nova.waitEvent(port, "plugged");
    }

    for (const type of ["vlan", "vxlan"] as const) {
      it(`prepares a ${type} network without the device, and marks the port when the tap comes`, async () => {
        const network = await cloud.network(type);
        const [guest, witness] = await Promise.all([running(source, network), running(python, network)]);
        await lab.waitConnected([[witness, guest], tunnel]);

        await prepare(guest.port);
        const tag = await ours.vsctl(`get Port ${guest.device} tag`);
        const [bridge, table] = type === "vlan" ? ["br-provider", 0] : ["br-tun", 22];
        expect(await ours.countFlows(bridge, `table=${table},dl_vlan=${tag}`), "the way out").to.equal(1);
        expect(marks.has(guest)).to.equal(false);
        expect((await ours.holdfast("wait-port", guest.id, "--timeout", "0")).stderr).to.include("device");

        const copy = await lab.Guest.boot(ours, guest.port);
        await marks.given(copy);
        expect(String(await copy.tag())).to.equal(tag);
        await pause(guest);
        await nova.activate(guest, ours);
        await guest.unplug();
        await nova.deleteBinding(guest, source);
        await guest.waitStatus("ACTIVE");
        await lab.waitConnected([[copy, witness]]);
        expect(reportsOf(guest, "devices_down")).to.equal(0);
      });
    }

    it("turns the port ACTIVE again, so that a host that joins its network meanwhile reaches the source", async () => {
      const network = await cloud.network("vxlan");
      const guest = await running(source, network);
      await prepare(guest.port);
      await guest.waitStatus("ACTIVE");
      const third = await cloud.host();
      await lab.waitConnected([[await running(third, network), guest]]);
      // The server lists the port at both hosts, in no fixed order. The Python agent takes the last.
      const entries = (host: lab.Host) => host.flows("br-tun", `table=20,dl_dst=${guest.mac}`);
      expect((await entries(third)).filter((flow) => flow.includes("priority=2"))).to.deep.equal([]);
      await running(python, network);
      await lab.waitFor("the Python agent's entry", async () => (await entries(python)).length > 0);
    });

    it("joins a trunk's bridge to br-int without the device", async () => {
      const network = await cloud.network("vlan");
      const guest = await TrunkGuest.boot(source, network, [group]);
      const { port } = guest.parent;
      await cloud.update("ports", port, nova.instance());
      const sub = await guest.addSubPort(await cloud.network("vlan"), 7, { security_groups: [group.id] });
      await guest.plug();
      await Promise.all([guest.waitStatus("ACTIVE"), nova.waitEvent(port, "plugged")]);

      await prepare(port, guest.bridge);
      for (const { id } of [port, sub.port]) expect((await ours.holdfast("wait-port", id)).exitCode).to.equal(0);
    });

    it("says nothing to Nova of a new guest's port until its tap is there", async () => {
      const [port] = await ours.ports(await cloud.network("vlan"), 1, { groups: [group], fields: nova.instance() });
      await ours.vsctl("", ...lab.plugClause(port!, { tag: null }));
      await reportsFlushed(bystander, nova);
      expect(nova.events(port!)).not.to.include("plugged");
      await lab.Guest.boot(ours, port!);
      await nova.waitEvent(port!, "plugged");
    });
  });

  it("lets the guest's first packet out of the target before the binding is activated", async () => {
    const { guest, copy, witness } = await stage("vxlan", python, ours);
    await nova.beginMigration(guest, ours);
    await pause(guest);
    await resume(copy);
    const ear = await lab.Capture.start(witness);
    const send = await firstPacket(copy, witness);
    await Promise.all([copy.plug(), marks.given(copy).then(() => send(0))]);
    // The echo still goes to the source.
    const heard = () => ear.frames.some(({ source, ethertype }) => source === copy.mac && ethertype === 0x0800);
    await lab.waitFor("the packet", heard, { seconds: 15 });
  });

  it("leaves the source working after an abort", async () => {
    const { network, guest, copy } = await stage("vlan", ours, python);
    const neighbour = await lab.Outside.on(network);
    const attempt = async () => {
      await nova.beginMigration(guest, python);
      await copy.plug();
      await nova.waitEvent(guest, "plugged");
      await copy.unplug();
      await nova.abortMigration(guest, python);
      await guest.waitStatus("ACTIVE");
    };
    lab.expectUndisturbed(await lab.watch([[neighbour, guest]], attempt));
    expect(marks.has(guest)).to.equal(true);
  });

  it("lets go on the target after an abort, and its guests reach the source throughout", async () => {
    const { network, guest, copy } = await stage("vxlan", await cloud.host(), ours);
    const neighbour = await running(ours, network);
    await Promise.all([neighbour.know(guest), guest.know(neighbour)]);
    const attempt = async () => {
      await nova.beginMigration(guest, ours);
      await copy.plug();
      await marks.given(copy);
      await nova.abortMigration(guest, ours);
      await marks.gone(copy);
      await copy.unplug();
      await Promise.all([guest.waitStatus("ACTIVE"), reportsFlushed(bystander, nova)]);
    };
    lab.expectUndisturbed(await lab.watch([[neighbour, guest]], attempt));
    expect([await flowsOf(guest), reportsOf(guest, "devices_down")]).to.deep.equal([[], 0]);
  });

  it("does not report down a port that migrated away while the agent was stopped", async () => {
    const { network, guest, copy, witness } = await stage("vxlan", ours, python);
    const left = await running(ours, network);
    await ours.agent.kill();
    try {
      await nova.beginMigration(guest, python);
      await copy.plug();
      await nova.waitEvent(guest, "plugged");
      await Promise.all([guest.unplug(), left.unplug(), resume(copy), nova.activate(guest, python)]);
      await guest.waitStatus("ACTIVE");
    } finally {
      // The source's inactive binding is still there, so the server lists the port for this host.
      ours.startAgent();
    }
    await nova.waitEvent(left, "unplugged");
    await reportsFlushed(bystander, nova);
    expect([await flowsOf(guest), reportsOf(guest, "devices_down")]).to.deep.equal([[], 0]);
    await lab.waitConnected([[witness, copy]]);
  });
});
