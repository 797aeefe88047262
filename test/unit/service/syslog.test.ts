import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { Syslog } from "../../../src/service/syslog.js";
import { waitFor } from "../../lab/wait.js";

// python-unit.test.ts has the real logger and the real journal.
describe("syslog", () => {
  const { PATH } = process.env;
  let folder: string, warnings: string[];
  const open = () => new Syslog(16, (message) => void warnings.push(message));
  const installLogger = (script: string) =>
    writeFileSync(join(folder, "logger"), `#!/bin/sh\nPATH=${PATH}\n${script}\n`, { mode: 0o755 });

  beforeEach(() => {
    process.env.PATH = folder = mkdtempSync(join(tmpdir(), "holdfast-syslog-"));
    warnings = [];
  });
  afterEach(() => {
    process.env.PATH = PATH;
    rmSync(folder, { recursive: true });
  });

  it("gets every line with the facility in its priority, even if it is closed at once", async () => {
    installLogger(`cat >${folder}/part; mv ${folder}/part ${folder}/all`);
    const syslog = open();
    for (const line of ["<6>one <3>\n", "<3>two\n"]) syslog.append(line);
    syslog.close();
    await waitFor("logger to end", () => existsSync(`${folder}/all`));
    expect([readFileSync(`${folder}/all`, "utf8"), warnings]).to.deep.equal(["<134>one <3>\n<131>two\n", []]);
  });

  for (const [what, script, reason] of [
    ["is missing", undefined, /ENOENT/],
    ["finds no daemon", "echo no /dev/log >&2; exit 1", /no \/dev\/log/],
  ] as const)
    it(`warns once if logger ${what}, and then turns lines down`, async () => {
      if (script) installLogger(script);
      const syslog = open();
      syslog.append("<6>one\n");
      await waitFor("the warning", () => warnings.length > 0);
      expect([syslog.append("<6>two\n"), warnings.length]).to.deep.equal([false, 1]);
      expect(warnings[0]).to.match(reason);
    });
});
