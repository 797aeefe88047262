import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { RemoteSocket } from "../../lab/sockets.js";
import { associate, type Stage } from "./stage.js";

export function localIpScenarios(stage: () => Stage): void {
  const { cloud } = lab;

  it("leaves the true owner to the associated port, and to everybody once the association is gone", async () => {
    const { host, network, client, server } = stage();
    const owner = await host.guest(network, { groups: [await cloud.group([{ protocol: "udp" }])] });
    const made = await cloud.create("local_ips", { local_port_id: owner.id, local_ip_address: owner.ip });
    const path = `local_ips/${made.id}/port_associations`;
    // Only the true owner answers on this port.
    const ownersOnly = { port: lab.CLOSED_PORT };
    await lab.waitAnswers(client, owner, ownersOnly);
    await cloud.create(path, { fixed_port_id: server.id, fixed_ip: server.ip });
    await lab.waitBlocked(client, owner, ownersOnly);
    await lab.waitAnswers(client, owner);
    await lab.waitAnswers(server, owner, ownersOnly);
    await cloud.delete(path, server);
    await lab.waitFor("the true owner", async () => {
      await client.run("ip neighbour flush dev eth0");
      return lab.answers(client, owner, ownersOnly);
    });
  });

  it("translates pings and new TCP connections, beside traffic to the port's own address", async () => {
    const { host, client, server, localIp } = stage();
    const direct = await lab.Conversation.open("tcp", client, server);
    const translated = await lab.Conversation.open("tcp", client, localIp);
    expect([await translated.alive(), await direct.alive()]).to.deep.equal([true, true]);
    expect(await client.run(`ping -c 1 -W 10 ${localIp.ip}`)).to.include(`from ${localIp.ip}:`);
    const { stdout } = await host.holdfast("trace", client.id, "--to", localIp.ip, "--tcp", `${lab.OPEN_PORT}`);
    expect(stdout)
      .to.match(/ALLOWED/i)
      .and.include(`port ${server.id}`);
  });

  it("translates an answer that comes over 30 s after its question, if the client has asked again since", async () => {
    const { group, client, server, localIp } = stage();
    const port = 7003;
    await cloud.rule(group, { protocol: "udp", port_range_min: port, port_range_max: port });
    await lab.serveEcho(server, [port], 34);
    const hasRule = async () => (await server.host.flows("br-int")).join().includes(`tp_dst=${port}`);
    await lab.waitFor("the rule", hasRule);
    // A connected socket hears only what comes from the local IP.
    const answers: string[] = [];
    const onData = (data: Buffer) => void answers.push(data.toString());
    const socket = new RemoteSocket({ namespace: client.name, kind: "udp", address: localIp.ip, port }, { onData });
    await socket.opened;
    socket.send("first");
    await lab.sleep(15_000);
    socket.send("second");
    await lab.waitFor("an answer", () => answers.length > 0).finally(() => socket.close());
    expect(answers).to.deep.equal(["first"]);
  });

  it("is taken over and restarted under traffic with conntrack, and is not seen from another host", async () => {
    const { network, localIp: elsewhere } = stage();
    const config = { agent: { extensions: "local_ip" }, securitygroup: { firewall_driver: "noop" } };
    const host = await cloud.host({ agent: "python", config, proxy: true });
    const [client, server] = await Promise.all([host.guest(network), host.guest(network)]);
    const localIp = await associate(network, server);
    const tally = await watchLocalIp(client, localIp, async () => {
      await host.restartAgent({ agent: "holdfast" });
      await host.restartAgent({ signal: "SIGKILL" });
      const listing = lab.replyTo("bulk_pull", { resource_type: "LocalIPAssociation" });
      await host.agent.stop();
      const garbled = host.proxy.alter(listing, ({ body }) => ({ ...body, result: [{ id: 7 }] }));
      host.startAgent();
      await host.waitLog(/Cannot get the local IP associations yet: cannot read the reply/);
      garbled.release();
      await lab.waitInSync(host);
    });
    expect(tally).to.deep.equal({ lost: 0, alive: true });
    await lab.waitConnected([[client, server]]);
    expect(await lab.answers(client, elsewhere)).to.equal(false);
  });
}

/** Counts datagrams to a local IP, and keeps a TCP connection to it, while `action` runs. */
export async function watchLocalIp(client: lab.Source, localIp: lab.Target, action: () => Promise<unknown>) {
  await lab.waitAnswers(client, localIp);
  const connection = await lab.Conversation.open("tcp", client, localIp);
  const stream = new lab.Stream(client, localIp);
  await action();
  const { sent } = stream.counts;
  await lab.waitFor("more datagrams", () => stream.counts.sent > sent + 100);
  return { lost: (await stream.stop()).lost, alive: await connection.alive() };
}
