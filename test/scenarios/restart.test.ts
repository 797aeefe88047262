import { readFileSync } from "node:fs";
import { expect } from "chai";
import * as lab from "../lab/index.js";

const BRIDGES = ["br-int", "br-provider", "br-tun"];

/** Returns a function that lists the transactions since now, from ovsdb-server's own log of them. */
function recordWrites(host: lab.Host): () => string[] {
  const read = () => readFileSync(`${host.runDir}/conf.db`, "utf8");
  const start = read().length;
  return () =>
    read()
      .slice(start)
      .split("\n")
      .filter((line) => /"(Bridge|Controller|Port|Interface)":/.test(line));
}

/** Proof that the agent is at work, and has got past its start. */
async function expectServing(host: lab.Host, network: lab.Network, peer: lab.Guest) {
  const guest = await host.guest(network, { groups: [await lab.cloud.group()] });
  await lab.waitAnswers(guest, peer);
}

describe("a restart", () => {
  const cloud = lab.useCloud();
  let scene: lab.Scene, here: lab.Host;

  before(async () => {
    scene = await lab.Scene.build(["vlan", "flat", "vxlan"], { proxy: true });
    here = scene.here;
  });

  for (const signal of ["SIGTERM", "SIGKILL"] as const) {
    it(`after ${signal} loses no packet and changes nothing but cookies`, async () => {
      const [flows, cookies] = [await here.allFlows({ cookies: false }), await here.cookies()];
      const writes = recordWrites(here);

      lab.expectUndisturbed(await lab.watch(scene.pairs, () => here.restartAgent({ signal })));

      expect(await here.allFlows({ cookies: false })).to.deep.equal(flows);
      const fresh = await here.cookies();
      expect(fresh.map((cookie) => cookie.split(" ")[0])).to.have.members(BRIDGES);
      expect(fresh.filter((cookie) => cookies.includes(cookie))).to.be.empty;
      expect(writes()).to.be.empty;
      for (const [, guest] of scene.pairs) expect(await guest.status()).to.equal("ACTIVE");
    });
  }

  it("writes a first mark that was still owed, though its port was ACTIVE, and no other", async () => {
    const stamps = () => Promise.all(scene.pairs.map(([, near]) => near.externalId("holdfast-installed-ts")));
    const [before, network] = [await stamps(), await cloud.network("vxlan")];
    const replies = here.proxy.hold(lab.replyTo("update_device_list"));
    const near = await here.guest(network, { groups: [scene.group] });
    expect(await near.externalId("holdfast-installed")).to.equal(undefined);

    await here.agent.stop();
    replies.discard();
    const writes = recordWrites(here);
    await here.restartAgent();
    await lab.waitSettled(here, [near]);
    expect(writes().filter((write) => write.includes("holdfast-installed-ts"))).to.have.length(1);
    expect(await stamps()).to.deep.equal(before);
  });

  it("wires a new port under today's rules before the server has described the others, and disturbs nobody", async () => {
    const [network, group] = [scene.networks[0]!, await cloud.group(lab.OPEN_RULES)];
    const opening = (port: number) => ({ protocol: "udp", port_range_min: port, port_range_max: port });
    const revoked = await cloud.rule(group, opening(lab.CLOSED_PORT));
    const [far] = scene.pairs[0]!;
    const [old, guest] = await Promise.all([
      here.guest(network, { groups: [group] }),
      here.guest(network, { groups: [group], plug: false }),
    ]);
    await lab.waitSettled(here, [old]);
    const closed = { port: lab.CLOSED_PORT };

    const tally = await lab.watch(scene.pairs, async () => {
      await here.agent.stop();
      await cloud.delete("security-group-rules", revoked);
      const pull = lab.replyTo("bulk_pull");
      const replies = here.proxy.hold((reply) => pull(reply) && JSON.stringify(reply.args).includes(old.id));
      here.startAgent();
      await replies.waitCaught();
      await guest.plug();
      await lab.waitConnected([
        [far, guest],
        [old, guest],
      ]);
      expect([await lab.answers(far, guest, closed), await lab.answers(far, old, closed)]).to.deep.equal([false, true]);
      expect([await guest.externalId("holdfast-installed"), await guest.status()]).to.deep.equal([undefined, "DOWN"]);

      const own = await lab.watch([[far, guest]], async () => {
        replies.release();
        await guest.waitStatus("ACTIVE");
      });
      lab.expectUndisturbed(own);
    });
    lab.expectUndisturbed(tally);
    await lab.waitBlocked(far, old, closed);
  });

  it("is followed by ordinary work, which does write to the database", async () => {
    await here.restartAgent();
    const writes = recordWrites(here);
    await expectServing(here, scene.networks[0]!, scene.pairs[0]![0]);
    expect(writes()).not.to.be.empty;
  });

  describe("with a mistake in the configuration", () => {
    const mistakes: [option: string, lab.Ini][] = [
      ["local_ip", { ovs: { local_ip: "198.51.100.250" } }],
      ["datapath_type", { ovs: { datapath_type: "system" } }],
      ["bridge_mappings", { ovs: { bridge_mappings: "physnet1:br-missing" } }],
      ["firewall_driver", { securitygroup: { firewall_driver: "iptables" } }],
    ];
    let good: lab.Ini;

    before(() => void (good = here.config));
    afterEach(() => void (here.config = good));
    after(() => here.restartAgent());

    for (const [option, mistake] of mistakes) {
      it(`exits with 2 and names ${option}, while traffic goes on`, async () => {
        const [flows, writes] = [await here.allFlows(), recordWrites(here)];
        const tally = await lab.watch(scene.pairs, async () => {
          here.configure(mistake);
          await here.restartAgent({ wait: false });
          await lab.waitFor("the agent to give up", () => !here.agent.running);
        });

        lab.expectUndisturbed(tally);
        expect(await here.agent.exited).to.equal(2);
        const lines = readFileSync(here.configFile, "utf8").split("\n");
        const place = `${here.configFile}:${lines.findIndex((text) => text.startsWith(option)) + 1}`;
        expect(here.agent.log()).to.include(option).and.include(place);
        expect(here.agent.log(), "a stack trace").not.to.match(/^\s+at /m);
        expect(await here.allFlows()).to.deep.equal(flows);
        expect(writes()).to.be.empty;
      });
    }
  });

  it("works again and again on a host with no tunnels", async () => {
    const host = await cloud.host({
      config: {
        agent: { tunnel_types: undefined, l2_population: false, arp_responder: false },
        ovs: { local_ip: undefined },
      },
    });
    const [far, vlan] = [scene.pairs[0]![0], scene.networks[0]!];
    const guest = await host.guest(vlan, { groups: [scene.group] });
    const tally = await lab.watch([[far, guest]], async () => {
      await host.restartAgent();
      await host.restartAgent({ signal: "SIGKILL" });
    });
    lab.expectUndisturbed(tally);
    expect(await host.bridges()).not.to.include("br-tun");
    await expectServing(host, vlan, far);
  });

  it("is not needed after a minute's pause, since the bridges are in secure mode", async () => {
    const host = await cloud.host();
    const [far, vlan] = [scene.pairs[0]![0], scene.networks[0]!];
    const guest = await host.guest(vlan, { groups: [scene.group] });
    for (const bridge of BRIDGES) expect(await host.vsctl(`get-fail-mode ${bridge}`), bridge).to.equal("secure");
    const flows = await host.allFlows();

    host.agent.signalAll("SIGSTOP");
    await host.appctl("time/warp 60000 1000"); // The switch's clock, by which it gives up on a controller.
    expect(await host.allFlows()).to.deep.equal(flows);
    await lab.waitConnected([[far, guest]]);
    host.agent.signalAll("SIGCONT");
    await expectServing(host, vlan, far);
  });
});
