import { expect } from "chai";
import { tunnelName } from "../../src/features/tunnels/rows.js";
import type { Ip } from "../../src/model/values.js";
import { obtainLease, startDhcpAgent } from "../lab/dhcp-agent.js";
import * as lab from "../lab/index.js";
import { findRows } from "../lab/rows.js";

/** The host's one VXLAN port, with its two addresses left out. */
async function tunnelOf(host: lab.Host) {
  const rows = await findRows(host, "Interface", "name,options", "type=vxlan");
  expect(rows).to.have.length(1);
  const { local_ip: local, remote_ip: remote, ...options } = rows[0]!.options as Record<string, string>;
  return { name: rows[0]!.name, ends: [local, remote], options };
}

/** What arrives on the peer's NIC while the guest talks to it. */
async function framesOn(nic: string, [peer, guest]: readonly [lab.Guest, lab.Guest]): Promise<lab.Frame[]> {
  const capture = await lab.Capture.start(peer.host, nic);
  await lab.waitAnswers(guest, peer);
  const mac = Buffer.from(guest.mac.replaceAll(":", ""), "hex");
  return (await capture.stop()).filter(({ source, payload }) => source === guest.mac || payload.includes(mac));
}

describe("a host beside the Python agent's", () => {
  const cloud = lab.useCloud();
  let scene: lab.Scene;
  let here: lab.Host, there: lab.Host;

  before(async () => {
    const config = {
      agent: { dscp: 10, tunnel_csum: true, dont_fragment: false, vxlan_udp_port: 8472 },
      ovs: {
        bridge_mappings: "physnet1:br-provider",
        vhostuser_socket_dir: "/run/vhost",
        igmp_snooping_enable: true,
        // What Neutron 21 always does.
        igmp_flood: true,
        igmp_flood_unregistered: true,
      },
    };
    scene = await lab.Scene.build(["vxlan", "vlan"], { config, physnets: ["physnet1", "physnet2"], proxy: true });
    ({ here, there } = scene);
  });

  it("gives its tunnels the same options, and they show on the wire", async () => {
    const [ours, theirs] = [await tunnelOf(here), await tunnelOf(there)];
    expect(ours.options).to.deep.equal(theirs.options);
    expect(ours.ends).to.deep.equal([here.localIp, there.localIp]);
    const { payload: outer } = (await framesOn("eth2", scene.pairs[0]!)).at(-1)!;
    expect({
      dscp: outer[1]! >> 2,
      dontFragment: (outer[6]! & 0x40) !== 0,
      port: outer.readUInt16BE(22),
      checksum: outer.readUInt16BE(26) !== 0,
    }).to.deep.equal({ dscp: 10, dontFragment: false, port: 8472, checksum: true });
  });

  it("snoops IGMP with the same rows, and keeps a group's traffic from a guest that has not joined", async () => {
    const snooping = async (host: lab.Host) => {
      const rows = [
        ...(await findRows(host, "Bridge", "mcast_snooping_enable,other_config", "name=br-int")),
        ...(await findRows(host, "Port", "other_config", "name=patch-tun")),
        ...(await findRows(host, "Port", "other_config", "name=int-br-provider")),
      ];
      return JSON.stringify(rows)
        .toLowerCase()
        .match(/mcast[\w-]+":"?\w+/g);
    };
    expect(await snooping(here)).to.have.length(6);
    expect(await snooping(here)).to.deep.equal(await snooping(there));

    const fields = { port_security_enabled: false };
    const network = scene.networks[1]!;
    const [sender, member, other] = await Promise.all([
      there.guest(network, { fields }),
      here.guest(network, { fields }),
      here.guest(network, { fields }),
    ]);
    await member.run("ip address add 239.1.2.3/32 dev eth0 autojoin");
    await here.agent.until("the switch to see it", async () =>
      (await here.appctl("mdb/show br-int")).includes("239.1.2.3"),
    );
    await sender.run("ip route add 224.0.0.0/4 dev eth0");
    const capture = await lab.Capture.start(other);
    const heard = await lab.Capture.start(member);
    const toGroup = ({ destination, payload }: lab.Frame) => destination === "01:00:5e:01:02:03" && payload[9] === 17;
    await lab.waitFor("the group's traffic", async () => {
      await lab.answers(sender, "239.1.2.3", { seconds: 0.1 });
      return heard.frames.some(toGroup);
    });
    await lab.waitAnswers(sender, other);
    expect((await capture.stop()).filter(toGroup)).to.deep.equal([]);
  });

  it("follows a network to another VLAN, and keeps its local VLAN and its connections", async () => {
    const pair = scene.pairs[1]!;
    const [tag, connection] = [await pair[1].tag(), await lab.Conversation.open("tcp", ...pair)];
    await cloud.update("networks", scene.networks[1]!, { "provider:segmentation_id": 777 });
    await here.vsctl(`wait-until Port ${pair[1].device} other_config:segmentation_id=777`);
    await lab.waitConnected([pair]);
    expect((await framesOn("eth1", pair)).at(-1)!.vlans).to.deep.equal([777]);
    expect([await pair[1].tag(), await connection.alive(30)]).to.deep.equal([tag, true]);
    expect((await here.allFlows()).filter((flow) => flow.includes(`dl_vlan=${scene.networks[1]!.segment}`))).to.be
      .empty;
  });

  it("wires each port of a network with several segments to the segment that it is bound to", async () => {
    const segments = [
      { "provider:network_type": "vlan", "provider:physical_network": "physnet2", "provider:segmentation_id": 778 },
      { "provider:network_type": "vxlan", "provider:segmentation_id": 778 },
    ];
    const network = await cloud.network("local", { fields: { "provider:network_type": undefined, segments } });
    const [tunnelled] = await scene.addPairs(network);
    here.configure({ ovs: { bridge_mappings: "physnet1:br-provider,physnet2:br-provider2" } });
    await here.restartAgent();
    const mapped = async () => JSON.stringify((await here.waitRegistered()).configurations).includes("physnet2");
    await here.agent.until("the new mapping to be reported", mapped);
    const [guest, outside] = await Promise.all([
      here.guest(network, { groups: [scene.group] }),
      lab.Outside.on({ ...network, physnet: "physnet2", segment: 778 }),
    ]);
    await lab.waitConnected([tunnelled!, [outside, guest]]);
    expect(await guest.tag()).not.to.equal(await tunnelled![1].tag());
  });

  it("reports the ports of an ancillary bridge up and down, and writes nothing there", async () => {
    await here.addBridge("br-other");
    await here.vsctl("br-set-external-id br-other bridge-id br-other");
    const flows = await here.flows("br-other");
    const [guest, second] = await Promise.all([0, 1].map(() => here.guest(scene.networks[1]!, { plug: false })));
    const plug = { bridge: "br-other", tag: null };
    for (const each of [guest!, second!]) await each.plug(plug);
    await cloud.waitStatus([guest!, second!], "ACTIVE");
    await lab.waitAnswers(guest!, second!);
    expect([await guest!.tag(), await here.flows("br-other")]).to.deep.equal([NaN, flows]);

    const reports = here.proxy.followReports(guest!);
    await here.vsctl(`del-port ${guest!.device}`, ...lab.plugClause(guest!.port, plug));
    await here.agent.until("a down and an up report", () => /down,.*up/.test(reports().join()));
    await guest!.waitStatus("ACTIVE");
    await guest!.unplug();
    await guest!.waitStatus("DOWN");

    await here.agent.stop();
    await second!.unplug();
    here.startAgent();
    await second!.waitStatus("DOWN");
  });

  it("lets Neutron's DHCP agent give leases to guests here and on another host", async () => {
    const [pair] = await scene.addPairs(await cloud.network("vxlan", { dhcp: true }));
    const agent = await startDhcpAgent(here);
    const active = async () => (await cloud.list("ports", "device_owner=network:dhcp&status=ACTIVE")).length > 0;
    await agent.until("its port to be ACTIVE", active);
    for (const guest of pair!) expect(await obtainLease(guest)).to.equal(guest.ip);
  });

  it("reports what makes the server choose vhost-user", async () => {
    const reported = async (host: lab.Host) => {
      const { datapath_type, ovs_capabilities, vhostuser_socket_dir } = (await host.waitRegistered())
        .configurations as lab.Fields;
      return { datapath_type, ovs_capabilities, vhostuser_socket_dir };
    };
    expect(await reported(here)).to.deep.equal(await reported(there));

    // The lab's switch has no DPDK. While it is stopped, the database can say what a switch with DPDK says.
    const config = { ovs: { vhostuser_socket_dir: "/run/vhost" } };
    const host = await cloud.host({ start: false, physnets: [], config });
    await host.vswitchd.kill();
    await host.vsctl("--no-wait add Open_vSwitch . iface_types dpdkvhostuserclient");
    host.startAgent();
    await host.waitRegistered();
    const [port] = await host.ports(scene.networks[0]!, 1);
    expect(port!["binding:vif_type"]).to.equal("vhostuser");
    expect(port!["binding:vif_details"]).to.include({
      vhostuser_mode: "server",
      vhostuser_socket: `/run/vhost/vhu${port!.id.slice(0, 11)}`,
    });
  });
});

describe("tunnel endpoints on IPv6", () => {
  const cloud = lab.useCloud({ server: { ml2: { overlay_ip_version: 6 } } });

  it("reach the Python agent's, and are taken over from it as they are", async () => {
    const hosts = await Promise.all([cloud.host({ start: false }), cloud.host({ start: false, agent: "python" })]);
    for (const host of hosts) {
      host.configure({ ovs: { local_ip: host.localIp6 } });
      host.startAgent();
    }
    const [network, group] = await Promise.all([cloud.network("vxlan"), cloud.group(lab.OPEN_RULES)]);
    await Promise.all(hosts.map((host) => host.waitRegistered()));
    const [here, there] = hosts;
    const pair = await Promise.all([
      here.guest(network, { groups: [group] }),
      there.guest(network, { groups: [group] }),
    ]);
    await lab.waitConnected([pair]);

    const [ours, theirs] = [await tunnelOf(here), await tunnelOf(there)];
    expect(ours.options).to.deep.equal(theirs.options);
    expect(ours.ends).to.deep.equal([here.localIp6, there.localIp6]);
    // Later releases name it by another digest.
    const nameInZed = tunnelName("vxlan", here.localIp6 as Ip);
    expect(theirs.name === nameInZed).to.equal(lab.RELEASE === "zed");

    lab.expectUndisturbed(await lab.watch([pair], () => there.restartAgent({ agent: "holdfast" })));
    expect(await tunnelOf(there)).to.deep.equal(theirs);
  });
});
