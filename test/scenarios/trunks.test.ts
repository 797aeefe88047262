import { expect } from "chai";
import { planOn, traceOn } from "../lab/commands.js";
import * as lab from "../lab/index.js";
import { findRows } from "../lab/rows.js";
import { TrunkGuest, type TrunkMember } from "../lab/trunk.js";

const AGENT_BRIDGES = ["br-int", "br-tun", "br-provider"];
const short = ({ port }: TrunkMember) => port.id.slice(0, 11);

describe("trunks", () => {
  const cloud = lab.useCloud();
  let scene: lab.Scene;
  let here: lab.Host;
  let parentNetwork: lab.Network, subNetwork: lab.Network;
  let parentPeer: lab.Guest, subPeer: lab.Guest;
  let guest: TrunkGuest;
  let sub: TrunkMember;
  let pairs: lab.Pair[];

  const filtered = () => ({ security_groups: [scene.group.id] });
  const trunkCalls = () =>
    here.proxy.sent.filter(({ routingKey, args }) => routingKey === "trunk" || args.resource_type === "Trunk");
  const patchesOf = async (...members: TrunkMember[]) => {
    const names = (await findRows(here, "Port", "name")).map(({ name }) => String(name));
    return names.filter((name) => /^[ts]p[it]-/.test(name) && members.some((member) => name.endsWith(short(member))));
  };
  const waitUnplugged = (...members: TrunkMember[]) =>
    here.agent.until("the patch ports to go", async () => (await patchesOf(...members)).length === 0);

  async function bootTrunk(version?: string): Promise<[TrunkGuest, TrunkMember]> {
    const booted = await TrunkGuest.boot(here, parentNetwork, [scene.group], version);
    const member = await booted.addSubPort(subNetwork, 100, filtered());
    await booted.plug();
    await booted.waitStatus("ACTIVE");
    return [booted, member];
  }

  before(async () => {
    scene = await lab.Scene.build(["vlan", "vxlan"], { proxy: true });
    here = scene.here;
    [parentNetwork, subNetwork] = scene.networks as [lab.Network, lab.Network];
    [parentPeer, subPeer] = scene.pairs.map(([there]) => there) as [lab.Guest, lab.Guest];
    expect(trunkCalls(), "trunk calls of a host without trunks").to.deep.equal([]);
    [guest, sub] = await bootTrunk("7");
    pairs = [
      [parentPeer, guest.parent],
      [subPeer, sub],
    ];
  });

  describe("of a running guest", () => {
    lab.useLab();

    it("carry the parent's and the subport's traffic, each behind its filter", async () => {
      await cloud.waitStatus([guest.parent.port, sub.port], "ACTIVE");
      expect(await cloud.show("ports", sub.port)).to.include({
        "binding:host_id": here.name,
        device_owner: "trunk:subport",
      });
      const neighbour = scene.pairs[1]![1];
      lab.expectUndisturbed(await lab.watch([...pairs, [neighbour, sub]], () => lab.sleep(100)));
    });

    it("are traced from the guest's own interface and back to it", async () => {
      const [inward, closed, outward] = await Promise.all([
        traceOn(here, sub.port.id, "--from", subPeer.ip, "--udp", lab.OPEN_PORT),
        traceOn(here, sub.port.id, "--from", subPeer.ip, "--udp", lab.CLOSED_PORT),
        traceOn(here, sub.port.id, "--to", subPeer.ip),
      ]);
      expect(inward.verdict).to.equal("allowed");
      expect(inward.outputs).to.deep.equal([
        { kind: "port", bridge: guest.bridge, interface: guest.device, portId: sub.port.id, peer: null, vlan: 100 },
      ]);
      expect(closed.reason).to.equal(`no ingress rule of port ${sub.port.id} allows it`);
      expect(outward.steps[0]).to.include({ bridge: guest.bridge, purpose: "sort the trunk's frames by VLAN" });
      expect(outward.outputs.map(({ peer }) => peer)).to.deep.equal([scene.there.localIp]);
      const toParent = await traceOn(here, guest.parent.port.id, "--from", parentPeer.ip, "--arp");
      expect(toParent.outputs.find(({ bridge }) => bridge === guest.bridge)).to.include({
        portId: guest.parent.port.id,
        vlan: null,
      });
    });

    it("show a tagged broadcast once, on its own network", async () => {
      const hex = (text: string) => Buffer.from(text.replaceAll(":", ""), "hex");
      const arp = ({ mac, ip }: TrunkMember, mark: number) => {
        const sender = [hex(mac), Buffer.from(ip.split(".").map(Number))];
        const payload = Buffer.concat([
          hex("0001080006040001"),
          ...sender,
          Buffer.alloc(6),
          Buffer.from([1, 1, 1, mark]),
        ]);
        return lab.buildFrame({ source: mac, ethertype: 0x0806, payload });
      };
      const listeners = scene.pairs.flat();
      const captures = await Promise.all(listeners.map((listener) => lab.Capture.start(listener)));
      const heard = () =>
        captures.map(({ frames }) =>
          frames
            .filter(({ payload }) => payload.length >= 28 && payload[24] === 1)
            .map((it) => [it.payload[27], ...it.vlans]),
        );
      await lab.waitConnected(pairs);
      await lab.inject(sub, arp(sub, 2));
      await lab.inject(guest.parent, arp(guest.parent, 1));
      await lab.waitFor("both broadcasts", () => heard().every((marks) => marks.length > 0));
      await lab.waitConnected(pairs);
      expect(heard()).to.deep.equal([[[1]], [[1]], [[2]], [[2]]]);
    });

    it("take a new subport, move it to another VLAN and let it go, while the others lose nothing", async () => {
      const changes = async () => {
        const added = await guest.addSubPort(subNetwork, 200, filtered());
        await guest.waitStatus("ACTIVE");
        expect(await lab.answers(subPeer, added, { seconds: 5 }), "an answer once the trunk is ACTIVE").to.equal(true);

        await guest.detach(added.port);
        await guest.attach(added.port, 201);
        await guest.waitStatus("ACTIVE");
        await lab.waitBlocked(subPeer, added);
        await guest.inside.vsctl(`set Port ${lab.deviceOf(added.port)} tag=201`);
        await lab.waitAnswers(subPeer, added);

        await guest.detach(added.port);
        await waitUnplugged(added);
        await cloud.waitStatus([added.port], "DOWN");
        await guest.waitStatus("ACTIVE");
      };
      lab.expectUndisturbed(await lab.watch(pairs, changes));
    });

    it("are DEGRADED by a subport that cannot be bound, and still wire the others", async () => {
      const stranded = await cloud.port(await cloud.network("vlan", { physnet: "physnet2" }));
      await here.agent.stop();
      await guest.attach(stranded, 300);
      const added = await guest.addSubPort(subNetwork, 301, filtered());
      const foretold = async () =>
        (await planOn(here)).changes.filter(
          (change) => change.includes(`-${short(added)} `) || change.endsWith(`-${short(added)}`),
        );
      expect(await foretold()).to.deep.equal([
        `add port spt-${short(added)} type=patch tag=301`,
        `add port spi-${short(added)} type=patch tag=4095`,
      ]);
      here.startAgent();
      await guest.waitStatus("DEGRADED");
      await lab.waitAnswers(subPeer, added);

      await here.agent.stop();
      await guest.detach(stranded);
      await guest.detach(added.port);
      expect(await foretold()).to.deep.equal(["spt", "spi"].map((end) => `remove port ${end}-${short(added)}`));
      here.startAgent();
      await waitUnplugged(added);
      await guest.waitStatus("ACTIVE");
    });

    it("stay as they are through a restart, also while the server does not describe them", async () => {
      const rows = () =>
        Promise.all([
          findRows(here, "Port", "name,_uuid,tag,vlan_mode,other_config"),
          findRows(here, "Interface", "name,_uuid,ofport,options,external_ids"),
        ]);
      await cloud.waitStatus([guest.parent.port, sub.port], "ACTIVE");
      await lab.waitConnected(pairs);
      const [before, known] = [await rows(), trunkCalls().length];
      const restart = async () => {
        await here.agent.kill();
        const trap = here.proxy.hold(lab.replyTo("bulk_pull", { resource_type: "Trunk" }));
        await here.restartAgent();
        await trap.waitCaught();
        await here.waitLog(/In sync/);
        trap.release();
      };
      lab.expectUndisturbed(await lab.watch(pairs, restart));
      expect(await rows()).to.deep.equal(before);
      const methods = trunkCalls().map(({ method }) => method);
      expect([...new Set(methods.slice(known))]).to.deep.equal(["bulk_pull"]);
    });

    it("go to the Python agent and come back with nothing lost, and the parent's patch ports are repaired", async () => {
      const parentEnd = `tpt-${short(guest.parent)}`;
      const subPortRows = async (member: TrunkMember) => {
        const rows = [];
        for (const end of ["spt", "spi"]) {
          const [row] = await findRows(here, "Interface", "type,options,external_ids", `name=${end}-${short(member)}`);
          const ids = row!.external_ids as lab.Fields;
          rows.push([row!.type, row!.options, ids["iface-id"], ids["attached-mac"]]);
        }
        const text = JSON.stringify(rows).replaceAll(member.port.id, "ID").replaceAll(member.mac, "MAC");
        return text.replaceAll(short(member), "SHORT");
      };
      const ours = await subPortRows(sub);
      const roundTrip = async () => {
        const protocols = () => Promise.all(AGENT_BRIDGES.map((name) => here.vsctl(`get Bridge ${name} protocols`)));
        const allowed = await protocols();
        await here.restartAgent({ agent: "python" });
        expect(await protocols(), "a change makes the bridge hang up on the Python agent").to.deep.equal(allowed);
        const added = await guest.addSubPort(subNetwork, 400, filtered());
        await cloud.waitStatus([added.port], "ACTIVE");
        await guest.waitStatus("ACTIVE");
        expect(await subPortRows(added)).to.equal(ours);

        // As Neutron 21 makes it.
        await here.vsctl(`clear Port ${parentEnd} tag vlan_mode`);
        const inner = `tpi-${short(guest.parent)}`;
        await here.vsctl(`remove Interface ${inner} external_ids iface-id-ver`);
        const takeOver = async () => {
          await here.restartAgent({ agent: "holdfast" });
          await here.vsctl(`wait-until Port ${parentEnd} tag=0 vlan_mode=access`);
          await here.vsctl(`wait-until Interface ${inner} external_ids:iface-id-ver=7`);
          expect(here.agent.log(), "a refusal of the parent").to.not.include("iface-id-ver");
        };
        lab.expectUndisturbed(await lab.watch([[subPeer, added]], takeOver));
        await guest.detach(added.port);
        await waitUnplugged(added);
      };
      lab.expectUndisturbed(await lab.watch(pairs, roundTrip));
      await guest.waitStatus("ACTIVE");
      expect((await findRows(here, "Interface", "external_ids", `name=${guest.device}`))[0]!.external_ids).to.include({
        bridge_name: guest.bridge,
        trunk_id: guest.trunk.id,
        subport_ids: JSON.stringify([sub.port.id]),
      });
    });

    it("report the parent down and up when the guest is plugged again in one transaction", async () => {
      const { port } = guest.parent;
      const reports = here.proxy.followReports(port);
      await cloud.waitStatus([port], "ACTIVE");
      await here.vsctl(`del-port ${guest.device}`, ...guest.plugClause);
      await here.agent.until("a down and an up report", () => /down,.*up/.test(reports().join()));
      await cloud.waitStatus([port], "ACTIVE");
      await lab.waitConnected(pairs);
    });

    it("get back either end of a patch that somebody deletes, which counts as a repair", async () => {
      const repairs = () => here.agent.log().split(`Repaired a patch port of ${guest.bridge}`).length - 1;
      expect(repairs(), "after the agent's own changes").to.equal(0);
      for (const [before, end] of ["spt", "spi"].entries()) {
        await here.vsctl(`del-port ${end}-${short(sub)}`);
        await here.agent.until("the repair", () => repairs() === before + 1);
        await lab.waitAnswers(subPeer, sub);
      }
    });

    it("come back after a restart of the switch", async () => {
      await here.vswitchd.kill();
      await here.startVswitchd();
      await lab.waitConnected(pairs);
      expect(await lab.answers(subPeer, sub, { port: lab.CLOSED_PORT })).to.equal(false);
    });
  });

  describe("of a guest that leaves", () => {
    lab.useLab();

    it("are unplugged, reported down, and lose their bridge when they are deleted", async () => {
      const [leaving, member] = await bootTrunk();
      await cloud.waitStatus([leaving.parent.port, member.port], "ACTIVE");
      await leaving.unplug();
      await waitUnplugged(leaving.parent, member);
      await cloud.waitStatus([leaving.parent.port, member.port], "DOWN");
      expect(await here.bridges()).to.include(leaving.bridge);

      await cloud.update("ports", leaving.parent.port, { "binding:host_id": "" });
      await cloud.delete("trunks", leaving.trunk);
      await here.agent.until("the bridge to go", async () => !(await here.bridges()).includes(leaving.bridge));
    });

    it("follow it to the target of a migration, and leave nothing on the source", async () => {
      const [[moving, member], target] = await Promise.all([bootTrunk(), cloud.host()]);
      const { port } = moving.parent;
      await cloud.update("ports", port, { "binding:profile": { migrating_to: target.name } });
      await target.vsctl("", ...lab.plugClause(port, { bridge: moving.bridge, tag: null, columns: ["type=dummy"] }));
      const hostOf = async () => (await cloud.show("ports", member.port))["binding:host_id"];
      await target.agent.until("the subport to be bound there", async () => (await hostOf()) === target.name);
      await moving.waitStatus("ACTIVE");

      await cloud.update("ports", port, { "binding:host_id": target.name, "binding:profile": {} });
      await here.vsctl(`del-br ${moving.bridge}`);
      await waitUnplugged(moving.parent, member);
      await cloud.waitStatus([port, member.port], "ACTIVE");
      await moving.waitStatus("ACTIVE");
      expect(await hostOf()).to.equal(target.name);
    });
  });
});
