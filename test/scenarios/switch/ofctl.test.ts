import { expect } from "chai";
import { execa } from "execa";
import { existsSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { Ofctl } from "../../../src/ovs/openflow/ofctl.js";
import { SwitchError, FlowRejected } from "../../../src/ovs/openflow/errors.js";
import { failureOf, manyFlows, quiet, until, withSwitch, type LoneSwitch } from "./lone-switch.js";

const FLOWS = [
  "cookie=0xfedcba9876543210,table=3,priority=5,arp,arp_tpa=10.0.0.1,actions=load:0x2->NXM_OF_ARP_OP[],in_port",
  "cookie=0x1,priority=0,actions=drop",
  "cookie=0x1,table=1,vlan_tci=0,actions=mod_vlan_vid:5,load:1->NXM_NX_REG0[],load:1->NXM_NX_REG1[3],normal",
  "table=2,priority=1,hard_timeout=300,idle_timeout=200,dl_vlan=5,actions=strip_vlan,set_tunnel:9,output:1",
  "cookie=0x1,table=4,priority=1,tcp6,ipv6_src=2001:db8:0::1/64,tp_dst=0x100/0xff00,actions=conjunction(1,1/2)",
  "cookie=0x1,table=4,priority=2,ip,ct_state=+new+trk,actions=ct(commit,zone=reg6[0..15],exec(set_field:1->ct_mark))",
  "cookie=0x1,table=10,actions=learn(table=20,cookie=0x2,hard_timeout=300,priority=1,eth_dst=eth_src,output:in_port)",
];

function procFile(pid: number, name: string) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

function childrenOf(pid: number) {
  return procFile(pid, `task/${pid}/children`).split(" ").filter(Boolean).map(Number);
}

describe("Ofctl, against ovs-vswitchd", () => {
  let ovs: LoneSwitch;
  let ofctl: Ofctl;
  const install = (flows: string[]) =>
    ofctl.bundle(
      "br-int",
      flows.map((flow) => `add ${flow}`),
    );
  withSwitch((started) => {
    ovs = started;
    ofctl = new Ofctl(ovs.directory, quiet);
  });

  it("adds, dumps, counts and deletes", async () => {
    await install(FLOWS);
    const [arp] = await ofctl.dump("br-int", "table=3");
    expect(arp).to.include({ table: 3, priority: 5, cookie: 0xfedcba9876543210n });
    expect(Object.fromEntries(arp!.match)).to.deep.equal({ arp: "", arp_tpa: "10.0.0.1" });
    expect((await ofctl.dump("br-int", "table=2"))[0]).to.include({ hardTimeout: 300, cookie: 0n });
    expect(await ofctl.countByCookie("br-int")).to.deep.equal(
      new Map([
        [0xfedcba9876543210n, 1],
        [1n, 5],
        [0n, 1],
      ]),
    );

    await ofctl.bundle("br-int", ["delete cookie=0x1/-1", "delete_strict table=2,priority=1,dl_vlan=5"]);
    expect(await ofctl.dump("br-int")).to.deep.equal([arp]);
  });

  it("reads a table that takes many messages", async () => {
    await ofctl.bundle("br-int", manyFlows(10_000, 7));
    expect(await ofctl.countByCookie("br-int")).to.deep.equal(new Map([[7n, 10_000]]));
    expect(new Set((await ofctl.dump("br-int")).map((flow) => flow.match.get("reg0"))).size).to.equal(10_000);
  });

  it("finds differences of meaning, and none of spelling", async () => {
    const nothing = { missing: [], extra: [] };
    expect(await ofctl.diff("br-int", [])).to.deep.equal(nothing);
    await install(FLOWS);
    expect(await ofctl.diff("br-int", FLOWS)).to.deep.equal(nothing);
    expect(
      await ofctl.diff(
        "br-int",
        (await ofctl.dump("br-int")).map(({ text }) => text),
      ),
    ).to.deep.equal(nothing);

    await install(["cookie=0x9,priority=0,actions=drop"]);
    expect((await ofctl.diff("br-int", FLOWS)).missing).to.deep.equal([FLOWS[1]]);
    expect(await ofctl.diff("br-int", FLOWS, { ignoreCookies: true })).to.deep.equal(nothing);

    await ofctl.bundle("br-int", [
      "delete table=3",
      "add cookie=1,priority=0,actions=normal",
      "add table=9,actions=drop",
    ]);
    const { missing, extra } = await ofctl.diff("br-int", FLOWS);
    expect(missing).to.deep.equal(FLOWS.slice(0, 2));
    expect(extra.map(({ table, actions }) => `${table} ${actions}`)).to.have.members(["0 NORMAL", "9 drop"]);
    const few = await ofctl.diff("br-int", FLOWS, { few: true });
    expect([few.missing, few.extra.map(({ actions }) => actions)]).to.deep.equal([missing, ["NORMAL"]]);
    const others = await ofctl.diff("br-int", FLOWS, { changing: new Set(["table=0,priority=0"]) });
    expect([others.missing, others.extra.map(({ table }) => table)]).to.deep.equal([[FLOWS[0]], [9]]);
  });

  for (const [what, bad] of Object.entries({
    "cannot be parsed": "add nonsense=1,actions=drop",
    "names a group that is not there": "add actions=group:9",
    "names a meter that is not there": "add actions=meter:9,normal",
    "is for a read-only table": "add table=254,actions=drop",
    "holds a second flow": "add actions=drop\nadd priority=1,actions=normal",
    "is too long for OpenFlow": `add actions=${Array.from({ length: 5000 }, (_, n) => `conjunction(${n},1/2)`).join()}`,
  })) {
    it(`changes nothing and names the line if a flow ${what}`, async () => {
      await install(["cookie=1,actions=drop"]);
      for (const line of [0, 150]) {
        const lines = [...manyFlows(200, 7), "delete cookie=1/-1"].toSpliced(line, 0, bad);
        const error = await failureOf(ofctl.bundle("br-int", lines));
        expect(error, error.message).to.be.instanceOf(FlowRejected).and.include({ line });
      }
      expect(await ofctl.countByCookie("br-int")).to.deep.equal(new Map([[1n, 1]]));
    });
  }

  async function expectEachToFail(client: Ofctl, bridge: string, reason: RegExp) {
    const calls = [client.bundle(bridge, manyFlows(1, 7)), client.dump(bridge), client.countByCookie(bridge)];
    for (const error of await Promise.all(calls.map(failureOf))) {
      expect(error).to.be.instanceOf(SwitchError).and.not.instanceOf(FlowRejected);
      expect(error.message).to.match(reason).and.not.contain("\n");
    }
  }

  it("says so when the bridge is missing or the switch is down", async () => {
    await expectEachToFail(ofctl, "br-absent", /No such file|ENOENT/);
    await ovs.kill("ovs-vswitchd");
    await expectEachToFail(ofctl, "br-int", /refused/i);
  });

  it("kills an ovs-ofctl that hangs", async () => {
    const before = childrenOf(process.pid);
    await ovs.frozen("ovs-vswitchd", async () => {
      await expectEachToFail(new Ofctl(ovs.directory, quiet, 300), "br-int", /0\.3 s/);
      expect(before).to.include.members(childrenOf(process.pid));
    });
    expect(await ofctl.countByCookie("br-int")).to.be.empty;
  });

  describe("when the writer alone is killed", () => {
    const writer = fileURLToPath(new URL("bundle-writer.ts", import.meta.url));
    const hasEnded = (pid: number) => !/State:\s[^ZX]/.test(procFile(pid, "status"));

    /** ovs-ofctl connects once it has read all its input. */
    function hasConnected(pid: number) {
      try {
        const opened = readdirSync(`/proc/${pid}/fd`).filter((fd) => Number(fd) > 2);
        return opened.some((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`).startsWith("socket:"));
      } catch {
        return false;
      }
    }

    /** Kills the writer once it has a child of this name. The frozen switch keeps the bundle from finishing first. */
    async function orphan(name: string, env = {}, awaitedFile = "/") {
      return ovs.frozen("ovs-vswitchd", async () => {
        const parent = execa(process.execPath, ["--import", "tsx", writer, ovs.directory], {
          env,
          stdio: "ignore",
          reject: false,
        });
        const find = () => childrenOf(parent.pid!).find((pid) => procFile(pid, "comm") === `${name}\n` && isReady(pid));
        const isReady = (pid: number) =>
          /State:\sS/.test(procFile(pid, "status")) && (name !== "ovs-ofctl" || hasConnected(pid));
        const child = await until(`${name} waits`, find);
        await until(`${awaitedFile} is there`, () => existsSync(awaitedFile));
        parent.kill("SIGKILL");
        await parent;
        return child;
      });
    }

    /** A `setpriv` that runs `first`, and waits for the word before it runs `rest`. */
    function delayedSetpriv(rest: string, first = "") {
      const script = `#!/bin/sh\n${first}\nuntil [ -e ${ovs.directory}/go ]; do sleep 0.02; done\nPATH=\${PATH#*:}\n${rest}\n`;
      writeFileSync(`${ovs.directory}/setpriv`, script, { mode: 0o755 });
      return { PATH: `${ovs.directory}:${process.env.PATH}` };
    }

    it("its ovs-ofctl commits nothing, though it has read all its input", async () => {
      const child = await orphan("ovs-ofctl");
      await until("the orphan has ended", () => hasEnded(child));
      expect(await ofctl.countByCookie("br-int")).to.be.empty;
    });

    it("nor does one that was orphaned before it could ask to die with its parent", async () => {
      const child = await orphan("setpriv", delayedSetpriv('exec setpriv "$@"'));
      writeFileSync(`${ovs.directory}/go`, "");
      await until("the orphan has ended", () => hasEnded(child));
      expect(await ofctl.countByCookie("br-int")).to.be.empty;
    });

    /** The orphan gets whole lines, though not all. `rewrite` is a sed script for its arguments. */
    async function readHalf(rewrite: string) {
      const first = `head -n 100 >${ovs.directory}/half; touch ${ovs.directory}/read`;
      const rest = `shift 2; exec $(echo "$@" | sed '${rewrite}') <${ovs.directory}/half 2>${ovs.directory}/said`;
      const child = await orphan("setpriv", delayedSetpriv(rest, first), `${ovs.directory}/read`);
      writeFileSync(`${ovs.directory}/go`, "");
      await until("the orphan has ended", () => hasEnded(child));
      return ofctl.countByCookie("br-int");
    }

    it("nor one whose input was cut short between two flows, even if no signal reaches it", async () => {
      expect(await readHalf("")).to.be.empty;
      expect(readFileSync(`${ovs.directory}/said`, "utf8")).to.match(/br-int\.mgmt.*No such file/);
    });

    it("control: by the bridge's ordinary path that one does commit half a table", async () => {
      expect(await readHalf(`s,/proc/[0-9]*/fd/[0-9]*,${ovs.directory},`)).to.deep.equal(new Map([[7n, 100]]));
    });

    it("control: without the parent-death signal the orphan does commit", async () => {
      writeFileSync(`${ovs.directory}/go`, "");
      const child = await orphan("ovs-ofctl", delayedSetpriv('shift 2; exec "$@"'));
      await until("the orphan has ended", () => hasEnded(child));
      expect(await ofctl.countByCookie("br-int")).to.deep.equal(new Map([[7n, 60_000]]));
    });
  });
});
