import { expect } from "chai";
import { DhcpClient } from "../../lab/dhcp-clients.js";
import * as lab from "../../lab/index.js";
import { frameOf, messageV4 } from "../../unit/features/dhcp-client.js";
import type { Stage } from "./stage.js";

export function dhcpScenarios(stage: () => Stage): void {
  const { cloud } = lab;
  const offered = (guest: lab.Guest) => DhcpClient.udhcpc(guest).once("bound");

  it("follows the subnet, the network and the port's own options, and leaves out a bad one", async () => {
    const { host, network, server } = stage();
    const options = { "ntp-server": "203.0.113.123", "67": "boot.efi", "domain-search": "a.test,b.test", router: "x" };
    await cloud.update("subnets", network.subnets[0]!, { dns_nameservers: ["203.0.113.55", "203.0.113.54"] });
    await cloud.update("networks", network, { mtu: 1390 });
    await server.update({
      extra_dhcp_opts: Object.entries(options).map(([opt_name, opt_value]) => ({ opt_name, opt_value })),
    });
    await host.waitLog(/Left out of port .*the DHCP option "router"/);
    await lab.waitFor("the new MTU", async () => (await offered(server)).mtu === "1390");
    expect(await offered(server)).to.include({
      ip: server.ip,
      router: network.subnets[0]!.gateway_ip,
      dns: "203.0.113.55 203.0.113.54",
      ntpsrv: "203.0.113.123",
      bootfile: "boot.efi",
      search: "a.test b.test",
    });
  });

  it("refuses dhclient an address that is not the port's, and gives it the right one", async () => {
    const { server } = stage();
    const stale = `lease { interface "eth0"; fixed-address 10.250.0.9; renew never; rebind never; expire never; }`;
    const dhclient = DhcpClient.dhclient(server, ["-4"], stale);
    expect(await dhclient.once("BOUND")).to.include({ new_ip_address: server.ip, new_subnet_mask: "255.255.0.0" });
    expect(dhclient.service.log()).to.include("DHCPNAK");
  });

  it("serves DHCPv6, with and without an address", async () => {
    const { server, client, network } = stage();
    const [stateful, stateless] = await Promise.all([
      DhcpClient.dhclient(server, ["-6"]).once("BOUND6"),
      DhcpClient.dhclient(client, ["-6", "-S"]).once("RENEW6"),
    ]);
    expect(stateful).to.include({ new_ip6_address: server.ip6, new_max_life: "86400" });
    const settings = {
      new_dhcp6_name_servers: network.subnets[1]!.gateway_ip,
      new_dhcp6_domain_search: "openstacklocal.",
    };
    for (const event of [stateful, stateless]) expect(event).to.include(settings);
  });

  it("calls a port ready only once it can answer, and wires it even if the server cannot send its subnet", async () => {
    const { host, group } = stage();
    const network = await cloud.network("local", { dhcp: true });
    const subnets = ({ kind, args }: lab.Message) => kind === "reply" && args.resource_type === "Subnet";
    const failing = host.proxy.fail(subnets);
    const guest = await host.guest(network, { groups: [group] });
    await host.waitLog(/Left out of port .*DHCP for subnet/);
    failing.release();
    expect(await offered(guest)).to.include({ ip: guest.ip });

    const second = await cloud.network("local", { dhcp: true });
    const held = host.proxy.hold(subnets);
    const waiting = await host.guest(second, { groups: [group], wait: false });
    await held.waitCaught();
    expect((await host.holdfast("ports")).stdout).to.include(`describe subnet ${second.subnets[0]!.id}`);
    expect(await waiting.externalId("holdfast-installed")).to.equal(undefined);
    held.release();
    await waiting.waitStatus("ACTIVE");
  });

  it("answers only a part of one guest's flood of requests, and another guest meanwhile", async () => {
    const { client, server } = stage();
    const discover = frameOf(4, messageV4(1));
    discover.write(client.mac.replaceAll(":", ""), 6, "hex");
    const capture = await lab.Capture.start(client);
    const offers = () => capture.frames.filter(({ source }) => source === "fa:16:3e:00:00:00").length;
    let sent = 0;
    const timer = setInterval(() => {
      for (let i = 0; i < 10; i++, sent++) capture.send(discover);
    }, 10);
    lab.onTidy(() => clearInterval(timer));
    await lab.waitFor("the flood", () => sent >= 1000 && offers() > 0);
    expect(await offered(server)).to.include({ ip: server.ip });
    clearInterval(timer);
    await capture.stop();
    expect(offers()).to.be.below(sent / 4);
  });

  it("shows in a trace that the agent answers", async () => {
    const { host, server, client } = stage();
    const { stdout } = await host.holdfast("trace", server.id, "--to", client.ip, "--udp", "67", "--source-port", "68");
    expect(stdout)
      .to.match(/ALLOWED/i)
      .and.include("the agent's dhcp extension");
  });
}
