import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { frame } from "./frames.js";

const EVERYBODY = { mac: lab.BROADCAST, addresses: ["10.255.255.255"] };

describe("the filter of a running agent", () => {
  const cloud = lab.useCloud();
  let host: lab.Host;
  let network: lab.Network;
  let clients: lab.Resource;
  let servers: lab.Resource[];
  let client: lab.Guest;
  let server: lab.Guest;

  before(async () => {
    [host, network, clients] = await Promise.all([cloud.host(), cloud.network("vlan"), cloud.group(lab.OPEN_RULES)]);
    const fromClients = (rule: lab.Fields) => ({ ...rule, remote_group_id: clients.id });
    // Each range takes about 20 flows.
    const ranges = [1, 2, 3].map((n) => ({
      protocol: "tcp",
      port_range_min: n * 10001,
      port_range_max: n * 10001 + 9000,
    }));
    servers = await Promise.all([
      cloud.group(lab.OPEN_RULES.map(fromClients)),
      cloud.group(ranges.map(fromClients)),
      cloud.group(ranges.map((rule) => ({ ...rule, remote_group_id: "self" }))),
    ]);
    [client, server] = await Promise.all([
      host.guest(network, { groups: [clients] }),
      host.guest(network, { groups: servers }),
    ]);
  });

  it("loses no packet of one a millisecond while its group changes 200 times", async () => {
    await lab.waitAnswers(client, server);
    const probe = new lab.Stream(client, server, { everyMs: 1, seconds: 20 });
    const intruder = new lab.Stream(client, server, { everyMs: 10, port: lab.CLOSED_PORT, seconds: 0.5 });
    const installed = async (port: number) => (await host.countFlows("br-int", `udp,tp_dst=${port}`)) > 0;
    const toggle = async (port: number): Promise<void> => {
      for (let round = 0; round < 25; round++) {
        const fields = { protocol: "udp", port_range_min: port, port_range_max: port, remote_group_id: "self" };
        const rule = await cloud.rule(servers[0]!, fields);
        await lab.waitFor("the rule's flow", () => installed(port));
        await cloud.delete("security-group-rules", rule);
        await lab.waitFor("the rule's flow to go", async () => !(await installed(port)));
      }
    };
    for (const ports of [
      [81, 82],
      [83, 84],
    ])
      await Promise.all(ports.map(toggle));
    const [{ sent, lost }, { arrived }] = await Promise.all([probe.stop(), intruder.stop()]);
    expect(sent).to.be.above(200);
    expect({ lost, leaked: arrived }, `of ${sent}`).to.deep.equal({ lost: 0, leaked: 0 });
  });

  it("keeps 30 busy connections that a remote group admits through 10 restarts", async () => {
    const connections = await Promise.all(
      Array.from({ length: 30 }, () => lab.Conversation.open("tcp", client, server)),
    );
    let restarting = true;
    const survivors = connections.map(async (connection) => {
      while (restarting && (await connection.alive(60))) await lab.sleep(50);
      return connection.alive(60);
    });
    const flows = await host.allFlows({ cookies: false });
    const tally = await lab
      .watch([[client, server]], async () => {
        for (let round = 0; round < 10; round++) await host.restartAgent({ signal: round % 2 ? "SIGTERM" : "SIGKILL" });
      })
      .finally(() => (restarting = false));
    lab.expectUndisturbed(tally);
    expect(await Promise.all(survivors)).to.not.include(false);
    expect(await host.allFlows({ cookies: false })).to.deep.equal(flows);
  });

  it("shuts out a member that leaves the remote group, and leaves the flows of a fresh start", async () => {
    const [leaver, elsewhere] = await Promise.all([host.guest(network, { groups: [clients] }), cloud.group()]);
    await lab.waitAnswers(leaver, server);
    const conversation = await lab.Conversation.open("tcp", leaver, server);
    await server.update({ allowed_address_pairs: [{ ip_address: "192.0.2.200" }] });
    await lab.waitFor("the update", () => host.countFlows("br-int", "ip,nw_src=192.0.2.200"));

    await leaver.update({ security_groups: [elsewhere.id] });
    await lab.waitBlocked(leaver, server);
    expect(await conversation.alive(1)).to.equal(false);
    await lab.waitAnswers(client, server);
    // It leaves the old group's members before its new group has been pulled.
    await lab.waitFor("the leaver's new filter", async () => {
      const { ports } = JSON.parse((await host.holdfast("ports", leaver.id, "--json")).stdout);
      return ports[0].state === "up" && ports[0].groups.join() === elsewhere.id;
    });
    const flows = await host.allFlows({ cookies: false });
    await host.restartAgent();
    expect(await host.allFlows({ cookies: false })).to.deep.equal(flows);
  });

  it("lets no port send before it is wired, however it was plugged, and wires it later", async () => {
    // Down from the start: told later, a resuming agent could wire them from its record before it heard.
    const boot = () => host.guest(network, { groups: [clients], plug: false, fields: { admin_state_up: false } });
    const [untagged, ...dead] = await Promise.all([boot(), boot(), boot()]);
    const unwired = [untagged, ...dead];
    const [outside, vlan] = await Promise.all([lab.Outside.on(network), client.tag()]);
    const listeners = [...unwired, client, outside];
    const captures = await Promise.all(listeners.map((machine) => lab.Capture.start(machine)));
    const heardBy = (machine: lab.Machine) => captures[listeners.indexOf(machine as lab.Guest)]!.frames;

    /** Returns once two broadcasts of a wired guest, sent after theirs, have been heard. */
    async function allSpeak(): Promise<void> {
      for (const { frames } of captures) frames.length = 0;
      for (const from of unwired) {
        const tags = [undefined, vlan, network.segment, 4095];
        const targets = [EVERYBODY, ...listeners];
        await lab.inject(
          from,
          tags.flatMap((vlan) => targets.map((to) => frame(from, to, 4, { vlan }))),
        );
      }
      const marks = () =>
        heardBy(outside).filter(({ source, ethertype }) => source === client.mac && ethertype === 0x800);
      for (const count of [1, 2]) {
        await lab.inject(client, frame(client, EVERYBODY));
        await lab.waitFor("a wired guest's broadcast", () => marks().length >= count);
      }
      const leaks = listeners.flatMap(heardBy).filter(({ source }) => unwired.some(({ mac }) => mac === source));
      expect(leaks, "frames from ports that are not wired").to.deep.equal([]);
    }

    host.agent.signal("SIGSTOP");
    try {
      await untagged.plug({ tag: null });
      for (const guest of dead) await guest.plug();
      await allSpeak();
      expect(dead.flatMap(heardBy), "frames to ports on the dead VLAN").to.deep.equal([]);
    } finally {
      host.agent.signal("SIGCONT");
    }
    const sealed = async ({ device }: lab.Guest) => (await host.vsctl(`get Port ${device} trunks`)) === "[4095]";
    await lab.waitFor("the ports to be sealed", async () => !(await Promise.all(unwired.map(sealed))).includes(false));
    await host.appctl("revalidator/purge");
    await allSpeak();
    expect(unwired.flatMap(heardBy), "frames to ports that the agent has seen").to.deep.equal([]);

    for (const guest of unwired) await guest.update({ admin_state_up: true });
    await Promise.all(unwired.map((guest) => lab.waitAnswers(guest, server)));
  });
});
