import { writeFileSync } from "node:fs";
import { expect } from "chai";
import { DhcpClient, type DhcpEvent } from "../../lab/dhcp-clients.js";
import * as lab from "../../lab/index.js";
import { dhcpScenarios } from "./dhcp.js";
import { fdbScenarios } from "./fdb.js";
import { localIpScenarios, watchLocalIp } from "./local-ip.js";
import { logScenarios } from "./log.js";
import { smartnicScenarios } from "./smartnic.js";
import { buildStage, entriesOf, SERVER, SLOW_PORT, waitLogged, type Stage } from "./stage.js";

const LEASE = ["ip", "serverid", "subnet", "broadcast", "router", "dns", "domain", "mtu", "lease", "staticroutes"];

describe("the extensions", () => {
  lab.useCloud({ server: SERVER });
  let stage: Stage;
  before(async () => void (stage = await buildStage()));

  const leaseIn = (event: DhcpEvent) => [...LEASE, "hostname"].map((name) => `${name}=${event[name]}`);
  /** Without what differs from packet to packet, and without the payload that only the Python agent shows. */
  const formOf = (line: string) =>
    line
      .replace(/^[\d: .-]+/, (stamp) => stamp.replace(/\d+ $/, "").replace(/\d/g, "0"))
      .replace(/\[(-|None)[^\]]*\]|, b'.*|(csum|identification|src_port)=\d+/g, "");

  /** Waits until a DHCP client, the packet log, the local IP and the NIC all show their extension at work. */
  async function waitServing(): Promise<void> {
    const { host, client, server, localIp } = stage;
    expect(await DhcpClient.udhcpc(server).once("bound")).to.include({ ip: server.ip });
    await waitLogged(stage, [client, server], "DROP");
    await lab.waitAnswers(client, localIp);
    expect(await entriesOf(host)).to.include.members([client.mac, server.mac]);
  }

  it("are named by a check whose files would switch them off", async () => {
    const { host } = stage;
    const without = `${lab.scratch("extensions")}/without.ini`;
    writeFileSync(without, "[agent]\nextensions =\n");
    const { stdout } = await host.holdfast("check", "--config-file", host.configFile, "--config-file", without);
    for (const name of ["dhcp", "log", "local_ip"]) expect(stdout).to.include(`it lacks ${name}: `);
  });

  it("are taken over under traffic, with the Python agent's lease, lines and entries", async () => {
    const { host, client, server, localIp, network } = stage;
    const udhcpc = DhcpClient.udhcpc(client);
    const bound = await udhcpc.next("bound");
    const logged = async () => [
      formOf(await waitLogged(stage, [client, server], "DROP")),
      formOf(await waitLogged(stage, [client, server], "ACCEPT")),
    ];
    const [lines, entries] = [await logged(), await entriesOf(host)];
    expect(entries).to.have.members([client.mac, server.mac]);

    // Only slow answers are sure to include some whose questions the Python agent's flows have translated.
    await lab.serveEcho(server, [SLOW_PORT], 0.5);
    const slow = new lab.Stream(client, localIp, { port: SLOW_PORT });
    const tally = await watchLocalIp(client, localIp, () => host.restartAgent({ agent: "holdfast" }));
    expect(tally).to.deep.equal({ lost: 0, alive: true });
    expect(await slow.stop()).to.include({ lost: 0, duplicates: 0 });
    await lab.waitInSync(host);
    expect(await logged()).to.deep.equal(lines);
    expect(await entriesOf(host)).to.have.members(entries);

    await client.know({ mac: "02:00:00:00:00:01", addresses: [network.subnets[0]!.gateway_ip] });
    udhcpc.service.signal("SIGUSR1");
    expect(leaseIn(await udhcpc.once("renew"))).to.deep.equal(leaseIn(bound));
    expect(udhcpc.service.log()).to.not.include("broadcasting renew");
  });

  for (const scenarios of [dhcpScenarios, logScenarios, fdbScenarios, localIpScenarios]) scenarios(() => stage);

  it("go on serving after a crash while the server is away, and plan no change", async () => {
    const { host, client, localIp } = stage;
    const tally = await watchLocalIp(client, localIp, async () => {
      host.proxy.cut();
      await host.restartAgent({ signal: "SIGKILL", wait: false });
      await waitServing();
      expect((await lab.statusOf(host)).phase).to.not.equal("in-sync");
      host.proxy.mend();
      await lab.waitInSync(host);
    });
    expect(tally).to.deep.equal({ lost: 0, alive: true });
    const { stdout } = await host.holdfast("plan", "--json", "--config-file", host.configFile);
    const { bridges } = JSON.parse(stdout) as { bridges: { add: string[]; remove: string[] }[] };
    expect(bridges.flatMap(({ add, remove }) => [...add, ...remove])).to.deep.equal([]);
  });

  it("come back after a restart of the switch, while the server is away", async () => {
    const { host } = stage;
    host.proxy.cut();
    await host.vswitchd.kill();
    await host.startVswitchd();
    await waitServing();
    host.proxy.mend();
    await lab.waitInSync(host);
  });

  it("are handed back to the Python agent", async () => {
    const { host, server, localIp } = stage;
    await host.restartAgent({ agent: "python" });
    // At any start, that agent forgets the associations of the first port that it wires on each network.
    const path = `local_ips/${localIp.id}/port_associations`;
    await lab.cloud.delete(path, server);
    // If both changes reach it within one polling interval, it applies the deletion last.
    await host.waitLog(/Local IP deleted from port/);
    await lab.cloud.create(path, { fixed_port_id: server.id, fixed_ip: server.ip });
    await waitServing();
  });

  describe("SmartNIC ports", () => {
    before(() => stage.host.agent.kill());
    smartnicScenarios();
  });
});
