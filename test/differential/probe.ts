/** Puts packets through one host's switch, over connections that stay open. */
import { readFileSync, statSync } from "node:fs";
import { connect } from "node:net";
import { Channel } from "../../src/ovs/openflow/channel.js";
import { BARRIER } from "../../src/ovs/openflow/messages.js";
import { RpcPeer } from "../../src/ovs/ovsdb/rpc.js";
import { type Host, type Network, parseFrame } from "../lab/index.js";
import { type Case, CT_STATES } from "./cases.js";
import { describeOutput, type Header, type Outputs, readTrace } from "./outputs.js";
import { IPV4, IPV6, originFields, packetBytes, packetFields } from "./packet.js";
import { innerNameOf, isLocal, nameOf, type World } from "./world.js";

/** The device that stands for the physical network. */
export const WIRE = "wire";
const UNUSED_OFPORT = 4000;
const PCAP_RECORD_HEADER = 16;

const captureOf = (host: Host, device: string): string => `${host.runDir}/${device}.pcap`;

/** A device that the switch itself can feed, and that writes down what it is sent. */
export function dummyColumns(host: Host, device: string): string[] {
  return ["type=dummy", `options:tx_pcap=${captureOf(host, device)}`];
}

export class Probe {
  private readonly control: RpcPeer;
  private readonly channel: Channel;
  /** By datapath port. */
  private readonly devices = new Map<string, string>();
  private readonly localVlans = new Map<Network, number>();
  private tunnel = "";

  private constructor(
    private readonly host: Host,
    private readonly world: World,
  ) {
    const pid = readFileSync(`${host.runDir}/ovs-vswitchd.pid`, "utf8").trim();
    this.control = new RpcPeer(connect(`${host.runDir}/ovs-vswitchd.${pid}.ctl`));
    this.channel = Channel.open(host.runDir, "br-int", 60_000);
  }

  static async open(host: Host, world: World, peerIp: string): Promise<Probe> {
    const probe = new Probe(host, world);
    const ports = await probe.call("dpif/show");
    for (const [, name, number] of ports.matchAll(/^\s+(tap\S+|wire) \d+\/(\d+):/gm)) probe.devices.set(number!, name!);
    probe.tunnel = /^\s+(vxlan-\S+) /m.exec(ports)![1]!;
    for (const network of world.networks) {
      const station = world.stations.find((station) => station.network === network)!;
      probe.localVlans.set(network, Number(await host.vsctl(`get Port ${innerNameOf(station)} tag`)));
    }
    await probe.call("tnl/neigh/set", "br-underlay", peerIp, "02:00:00:00:00:01");
    return probe;
  }

  close(): void {
    this.control.close();
    this.channel.close();
  }

  async trace(sent: Case): Promise<Outputs> {
    return this.byPort(readTrace(await this.explain(sent), this.headerOf(sent), this.devices));
  }

  /** The whole trace. With `--generate` the switch also learns from the packet. */
  explain(sent: Case, ...options: string[]): Promise<string> {
    const { bridge, fields, vlan } = this.entrance(sent);
    const flow = [
      ...fields,
      ...(vlan ? [`dl_vlan=${vlan}`] : []),
      ...packetFields(sent.packet),
      ...(sent.opening ? originFields(sent.opening.packet.ip!) : []),
      ...(sent.marked ? ["ct_mark=1"] : []),
    ];
    return this.call("ofproto/trace", bridge, flow.join(), ...options, "--ct-next", CT_STATES[sent.state]);
  }

  /** Sends real frames through the datapath and an empty conntrack: the opening, if there is one, and then the packet. */
  async send(sent: Case): Promise<Outputs> {
    await this.call("dpctl/flush-conntrack");
    if (sent.opening) await this.inject(sent.opening);
    const captures = [...this.devices.values()].map((device) => {
      const file = captureOf(this.host, device);
      return { device, file, start: statSync(file).size };
    });
    await this.inject(sent);
    const outputs: string[] = [];
    for (const { device, file, start } of captures) {
      if (statSync(file).size === start) continue;
      for (let rest = readFileSync(file).subarray(start); rest.length > 0;) {
        const end = PCAP_RECORD_HEADER + rest.readUInt32LE(8);
        const frame = parseFrame(rest.subarray(PCAP_RECORD_HEADER, end));
        const shift = { [IPV4]: 2, [IPV6]: 6 }[frame.ethertype];
        const dscp = shift && (frame.payload.readUInt16BE(0) >> shift) & 0x3f;
        outputs.push(describeOutput(device, { ...frame, dscp }, this.headerOf(sent)));
        rest = rest.subarray(end);
      }
    }
    return this.byPort(outputs);
  }

  private headerOf(sent: Case): Header {
    const { vlan } = this.entrance(sent);
    return { vlans: vlan ? [vlan] : [], source: sent.packet.srcMac, destination: sent.packet.dstMac };
  }

  /** What reaches a trunk's guest with a subport's VLAN has reached that subport. */
  private byPort(outputs: Outputs): Outputs {
    const named = (output: string): string => {
      for (const station of this.world.stations) {
        const tagged = station.trunk && `${nameOf(station.trunk.parent)} vlan=${station.trunk.vlan}`;
        if (tagged && `${output} `.startsWith(`${tagged} `)) return output.replace(tagged, nameOf(station));
      }
      return output;
    };
    return outputs.map(named).sort();
  }

  private async inject({ from, packet }: Case): Promise<void> {
    const [device, vlan] = isLocal(from)
      ? [nameOf(from.trunk?.parent ?? from), packet.vlan ?? from.trunk?.vlan]
      : [WIRE, from.network.segment];
    await this.call("netdev-dummy/receive", device, packetBytes(packet, vlan).toString("hex"));
    // Each turn of the switch's main loop forwards what has been received before it serves OpenFlow.
    await this.channel.request(BARRIER);
  }

  private entrance({ from, packet, opening, stray }: Case): { bridge: string; fields: string[]; vlan?: number } {
    const { trunk } = from;
    const { type, segment } = from.network;
    const at = (bridge: string, port: string | number, vlan?: number) => ({
      bridge,
      fields: [`in_port=${port}`],
      vlan,
    });
    if (stray) return at("br-int", UNUSED_OFPORT, this.localVlans.get(from.network));
    // A patch port clears the conntrack fields, so a packet that needs them starts behind it.
    if (trunk && !opening) return at(trunk.bridge!, nameOf(trunk.parent), packet.vlan ?? trunk.vlan);
    if (isLocal(from)) return at("br-int", innerNameOf(from), packet.vlan);
    if (type !== "vxlan") return opening ? at("br-int", "int-br-provider", segment) : at("br-provider", WIRE, segment);
    if (opening) return at("br-int", "patch-tun", this.localVlans.get(from.network));
    return { bridge: "br-tun", fields: [`in_port=${this.tunnel}`, `tun_id=${segment}`] };
  }

  private call(command: string, ...args: string[]): Promise<string> {
    return this.control.call(command, args, (result) => (typeof result === "string" ? result : ""));
  }
}
