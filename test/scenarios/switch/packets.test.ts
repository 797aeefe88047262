import { expect } from "chai";
import { once } from "node:events";
import { PacketDispatch } from "../../../src/agent/packet-dispatch.js";
import { Meters } from "../../../src/ovs/openflow/meters.js";
import { Ofctl } from "../../../src/ovs/openflow/ofctl.js";
import { Packets, type PacketIn } from "../../../src/ovs/openflow/packets.js";
import { Listener, meterIdOf, sendTo } from "../../../src/pipeline/packet-in.js";
import { quiet, until, withSwitch, type LoneSwitch } from "./lone-switch.js";

const FRAME = `ffffffffffff00005e00530188b5${"ab".repeat(86)}`;

describe("packet-ins, against ovs-vswitchd", () => {
  let ovs: LoneSwitch;
  let packets: Packets;
  let dispatch: PacketDispatch;
  let heard: PacketIn[];
  let errors: string[];

  const send = (port: string, count = 1) =>
    ovs.run("ovs-appctl", "netdev-dummy/receive", port, ...Array<string>(count).fill(FRAME));
  const from = (ofport: number) => heard.filter(({ inPort }) => inPort === ofport);

  /** Port 1 is heard, port 2 is answered, and port 3 makes its handler throw. */
  async function program() {
    const meter = { unit: "pktps", rate: 1, burst: 5 } as const;
    const ids = [meterIdOf(Listener.drops, 1), meterIdOf(Listener.dhcp, 2), meterIdOf(Listener.log, 3)];
    const refused = await new Meters(ovs.directory, "br-int").apply(ids.map((id) => ({ kind: "add", id, meter })));
    expect(refused.size).to.equal(0);
    const flows = [
      `in_port=1,actions=set_field:7->reg5,controller,${sendTo(Listener.drops, { meter: 1, userdata: [9, 255] })}`,
      `priority=0,actions=${sendTo(Listener.dhcp, { meter: 2 })}`,
      `in_port=3,actions=${sendTo(Listener.log, { meter: 3 })}`,
    ];
    const ofctl = new Ofctl(ovs.directory, quiet);
    await ofctl.bundle(
      "br-int",
      flows.map((flow) => `add ${flow}`),
    );
    expect(await ofctl.diff("br-int", flows)).to.deep.equal({ missing: [], extra: [] });
  }

  afterEach(() => dispatch.stop());
  withSwitch(async (started) => {
    [ovs, heard, errors] = [started, [], []];
    for (const n of [1, 2, 3])
      await ovs.vsctl(`add-port br-int p${n} -- set Interface p${n} type=dummy ofport_request=${n}`);
    await program();
    packets = new Packets(ovs.directory, "br-int");
    const handlers = new Map([
      [Listener.drops, (packet: PacketIn) => void heard.push(packet)],
      [Listener.dhcp, (packet: PacketIn) => (heard.push(packet), { ofport: packet.inPort, frame: packet.frame })],
      [Listener.log, ({ frame }: PacketIn) => void frame.readUInt8(5000)],
    ]);
    dispatch = new PacketDispatch(packets, handlers, { ...quiet, error: (line) => errors.push(line) });
    dispatch.start();
    await once(packets, "up");
  });

  it("gives a feature the frame, the registers and its userdata", async () => {
    await send("p1");
    await until("the packet", () => heard.length > 0);
    const frame = Buffer.from(FRAME, "hex");
    expect(heard).to.deep.equal([{ frame, inPort: 1, registers: { reg5: 7 }, userdata: Buffer.from([9, 255]) }]);
  });

  it("sends its answer", async () => {
    await send("p2");
    await until("the answer", async () => /tx pkts=1, bytes=100\b/.test(await ovs.ofctl("dump-ports br-int 2")));
  });

  it("limits one port's flood, and hears the next port", async () => {
    await send("p1", 90);
    await until("the flood", async () => /rx pkts=90\b/.test(await ovs.ofctl("dump-ports br-int 1")));
    await send("p2");
    await until("the other port's packet", () => from(2).length > 0);
    expect(from(1).length).to.be.within(1, 45);
  });

  it("outlives a handler that throws", async () => {
    await send("p3", 2);
    await until("the complaint", () => errors.length > 0);
    await send("p1");
    await until("the next packet", () => heard.length > 0);
    expect(errors).to.have.length(1);
  });

  it("listens again after a restart of the switch", async () => {
    const up = once(packets, "up");
    await ovs.kill("ovs-vswitchd");
    ovs.startSwitch();
    await up;
    await program();
    await send("p1");
    await until("the packet", () => heard.length > 0);
  });
});
