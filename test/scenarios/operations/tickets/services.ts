import { writeFileSync } from "node:fs";
import { expect } from "chai";
import type { Plan, PortStatus, UnpluggedPort } from "../../../../src/control/shapes.js";
import * as lab from "../../../lab/index.js";
import {
  a,
  b,
  cloud,
  files,
  host,
  INSTANCE,
  json,
  NAME,
  obey,
  send,
  text,
  trace,
  vlan,
  waitDrops,
  waitHistory,
} from "./stage.js";

export function serviceTickets(): void {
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
}
