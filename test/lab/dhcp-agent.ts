import { randomBytes } from "node:crypto";
import { buildFrame, Capture } from "./frames.js";
import type { Host } from "./host.js";
import { mergeIni, writeIni } from "./ini.js";
import type { Machine } from "./machine.js";
import { LOGS } from "./place.js";
import type { Service } from "./service.js";
import { waitFor } from "./wait.js";

/** Its namespaces and its dnsmasq end with it. */
const APART = [
  ...["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"],
  ...["sh", "-c", 'mount -t tmpfs none /run/netns && "$@"', "sh"],
];
const Kind = { discover: 1, offer: 2, request: 3, ack: 5 } as const;
const [HEADERS, OPTIONS] = [28, 240];

/** Starts Neutron's own DHCP agent. The lab's server sends it no notices, so it serves the ports that exist by now. */
export async function startDhcpAgent(host: Host): Promise<Service> {
  const file = `${LOGS}/${host.name}-dhcp.ini`;
  writeIni(file, mergeIni(host.config, { DEFAULT: { interface_driver: "openvswitch" } }));
  const agent = host.service("dhcp", [...APART, "neutron-dhcp-agent", "--config-file", file]).start();
  const known = async () => (await host.cloud.list("agents", `host=${host.name}&binary=neutron-dhcp-agent`)).length > 0;
  await agent.until("its first report", known, { everyMs: 500 });
  // It asks for its networks once, and gets none if that comes before the server has taken its first report.
  await agent.kill();
  return agent.start();
}

function question(mac: string, id: Buffer, options: number[]): Buffer {
  const bootp = Buffer.alloc(OPTIONS + 60);
  bootp.set([1, 1, 6, 0, ...id]);
  bootp.write(mac.replaceAll(":", ""), 28, "hex");
  bootp.set([99, 130, 83, 99, ...options, 255], OPTIONS - 4);
  const headers = Buffer.from("45000000000000004011000000000000ffffffff0044004300000000", "hex");
  headers.writeUInt16BE(HEADERS + bootp.length, 2);
  headers.writeUInt16BE(8 + bootp.length, 24);
  let sum = 0;
  for (let at = 0; at < 20; at += 2) sum += headers.readUInt16BE(at);
  headers.writeUInt16BE(0xffff - (sum % 0xffff), 10);
  return buildFrame({ source: mac, ethertype: 0x0800, payload: Buffer.concat([headers, bootp]) });
}

function optionOf(bootp: Buffer, code: number): number[] {
  for (let at = OPTIONS; at + 1 < bootp.length; at += 2 + bootp[at + 1]!) {
    if (bootp[at] === code) return [...bootp.subarray(at + 2, at + 2 + bootp[at + 1]!)];
  }
  return [];
}

/** Asks for a lease as a booting guest does, and returns the address that the server acknowledges. */
export async function obtainLease(guest: Machine): Promise<string> {
  const [capture, id] = [await Capture.start(guest), randomBytes(4)];
  const ask = (options: number[], answer: number): Promise<Buffer> => {
    const answered = () => {
      capture.send(question(guest.mac, id, options));
      const replies = capture.frames.map(({ payload }) => payload.subarray(HEADERS));
      return replies.find((bootp) => bootp.subarray(4, 8).equals(id) && optionOf(bootp, 53)[0] === answer);
    };
    return waitFor(`a DHCP answer of type ${answer} for ${guest.name}`, answered);
  };
  const offer = await ask([53, 1, Kind.discover], Kind.offer);
  const ack = await ask(
    [53, 1, Kind.request, 50, 4, ...offer.subarray(16, 20), 54, 4, ...optionOf(offer, 54)],
    Kind.ack,
  );
  await capture.stop();
  return ack.subarray(16, 20).join(".");
}
