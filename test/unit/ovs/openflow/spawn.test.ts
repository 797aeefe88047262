import { spawnSync } from "node:child_process";
import { expect } from "chai";

const source = (path: string) => new URL(`../../../../src/${path}.ts`, import.meta.url).href;

/** The lines that a script prints. It may call `attempt`, which prints how a bundle and a notification fare. */
function outcomesOf(script: string): string[] {
  const program = `
    import fs from "node:fs";
    import os from "node:os";
    import { Ofctl } from "${source("ovs/openflow/ofctl")}";
    import { Notifier } from "${source("service/notify")}";
    const say = (text) => fs.writeSync(1, String(text).replaceAll("\\n", " ") + "\\n");
    const log = { warn: say };
    process.env.PATH = "/nonexistent";
    async function attempt() {
      await new Ofctl("/", log).bundle("br-int", ["add actions=drop"]).catch((error) => say(error));
      await new Notifier(log, { NOTIFY_SOCKET: "/nonexistent" }).ready();
    }
    ${script}`;
  const node = [process.execPath, "--import=tsx", "--input-type=module", "--eval", program];
  const { status, stdout, stderr } = spawnSync("sh", ["-c", 'ulimit -n 256; exec "$@"', "sh", ...node], {
    encoding: "utf8",
  });
  expect(status, stderr).to.equal(0);
  return stdout.trim().split("\n");
}

describe("a program that cannot be started", () => {
  it("is a fault to retry, however few descriptors are left", () => {
    const lines = outcomesOf(`
      const held = [];
      try { for (;;) held.push(fs.openSync("/dev/null")); } catch {}
      for (let round = 0; round < 30; round++) { await attempt(); fs.closeSync(held.pop()); }`);
    expect(lines).to.have.length(60);
    for (const line of lines) expect(line).to.match(/^(SwitchError|Cannot notify systemd): /);
    expect(lines[2]).to.contain("br-int: cannot start ovs-ofctl: EMFILE");
    expect(lines.at(-2), "with descriptors again, it gets as far as the search").to.contain("ENOENT");
  });

  it("is not blamed on a working directory that is gone", () => {
    const [bundle] = outcomesOf(`
      process.chdir(fs.mkdtempSync(os.tmpdir() + "/holdfast-"));
      fs.rmdirSync(process.cwd());
      await attempt();`);
    expect(bundle).to.match(/^SwitchError: .*spawn setpriv ENOENT/);
  });
});
