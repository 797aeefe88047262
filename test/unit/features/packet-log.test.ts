import { install, type Clock } from "@sinonjs/fake-timers";
import { expect } from "chai";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { promisify } from "node:util";
import type { Machine } from "../../../src/dataplane/machine.js";
import { write, type Entry } from "../../../src/features/log/output.js";
import { renderFrame } from "../../../src/features/log/render.js";
import { Writer } from "../../../src/features/log/writer.js";
import { Retryable } from "../../../src/util/errors.js";

const LIMITS = { rate: 100, burst: 25, journal: false };
const MACS = "fa163e000002fa163e000001";
const ethernet = (type: number) => `ethernet(dst='fa:16:3e:00:00:02',ethertype=${type},src='fa:16:3e:00:00:01')`;

describe("the packet log", () => {
  it("shows TCP's options and ICMPv6 as os-ken does", () => {
    const syn = "08004500003c00074000400626b30a0000010a0000029c4000160000000500000000a002faf09cb00000";
    expect(renderFrame(Buffer.from(`${MACS}${syn}020405b40402080a000000010000000001030307`, "hex"))).to.equal(
      `${ethernet(2048)}, ipv4(csum=9907,dst='10.0.0.2',flags=2,header_length=5,identification=7,offset=0,option=None,` +
        "proto=6,src='10.0.0.1',tos=0,total_length=60,ttl=64,version=4), tcp(ack=0,bits=2,csum=40112,dst_port=22," +
        "offset=10,option=[TCPOptionMaximumSegmentSize(kind=2,length=4,max_seg_size=1460), " +
        "TCPOptionSACKPermitted(kind=4,length=2), TCPOptionTimestamps(kind=8,length=10,ts_ecr=0,ts_val=1), " +
        "TCPOptionNoOperation(kind=1,length=1), TCPOptionWindowScale(kind=3,length=3,shift_cnt=7)],seq=5," +
        "src_port=40000,urgent=0,window_size=64240)",
    );
    const ends = ["01", "02"].map((last) => `fd${"00".repeat(14)}${last}`).join("");
    expect(renderFrame(Buffer.from(`${MACS}86dd60000009000b3aff${ends}8000c14f00010002616263`, "hex"))).to.equal(
      `${ethernet(34525)}, ipv6(dst='fd00::2',ext_hdrs=[],flow_label=9,hop_limit=255,nxt=58,payload_length=11,` +
        "src='fd00::1',traffic_class=0,version=6), icmpv6(code=0,csum=49487,data=echo(data=None,id=1,seq=2),type_=128)",
    );
  });

  describe("with a clock of its own", () => {
    let clock: Clock;
    beforeEach(() => (clock = install({ toFake: ["setTimeout", "clearTimeout", "performance"] })));
    afterEach(() => clock.uninstall());

    it("keeps to the rate and the burst, and gives a quiet port all its lines beside busy ones", async () => {
      const written: Entry[] = [];
      const writer = new Writer(
        LIMITS,
        async (entries) => void written.push(...entries),
        () => {},
      );
      for (let at = 0; at < 10_000; at += 5) {
        for (const text of ["busy1", "busy2", ...(at % 100 === 0 ? ["quiet"] : [])]) writer.add(text, { at, text });
        await clock.tickAsync(5);
      }
      expect(written.length).to.be.within(990, 1025);
      await clock.tickAsync(1000);
      expect(written.filter(({ text }) => text === "quiet")).to.have.length(100);
    });

    it("keeps the lines that it cannot write, and says why until it can", async () => {
      const [written, said] = [new Array<Entry>(), new Array<string | undefined>()];
      let full = true;
      const output = async (entries: Entry[]) => {
        if (full) throw new Retryable("no space left");
        written.push(...entries);
      };
      const writer: Writer = new Writer(LIMITS, output, () => said.push(writer.failure));
      writer.add("port", { at: 0, text: "first" });
      await clock.tickAsync(5000);
      full = false;
      await clock.tickAsync(5000);
      expect([written, said]).to.deep.equal([[{ at: 0, text: "first" }], ["no space left", undefined]]);
    });
  });

  describe("in a folder of its own", () => {
    let folder: string;
    beforeEach(() => (folder = mkdtempSync(`${tmpdir()}/holdfast-log-`)));
    afterEach(() => rmSync(folder, { recursive: true }));

    it("starts a new file after a rotation", async () => {
      const settings = { ...LIMITS, file: `${folder}/packets` };
      await write(settings, {} as Machine, [{ at: 0, text: "old" }]);
      renameSync(settings.file, `${settings.file}.1`);
      await write(settings, {} as Machine, [{ at: 0, text: "new" }]);
      expect(readFileSync(settings.file, "utf8")).to.match(/^19\d\d-\d\d-\d\d [\d:]{8}\.000 \d+ INFO \S+ \[-\] new\n$/);
    });

    it("gives syslog each line whole, under the Python agent's name", async () => {
      const path = `${folder}/syslog`;
      const server = createServer().listen(path);
      const heard = once(server, "connection").then(async ([socket]) => (await socket.toArray()).join(""));
      const run = async ([name, ...args]: readonly string[], input?: string) => {
        const running = promisify(execFile)(name!, [...args, "--socket", path]);
        running.child.stdin!.end(input);
        return (await running).stdout;
      };
      const long = "x".repeat(3000);
      await write(
        LIMITS,
        { run } as Machine,
        [long, "second"].map((text) => ({ at: 0, text })),
      ).finally(() => server.unref());
      expect(await heard).to.match(new RegExp(`^<14>.* neutron-openvswitch-agent: ${long}\n<14>.*: second\n$`));
      server.close();
    });
  });
});
