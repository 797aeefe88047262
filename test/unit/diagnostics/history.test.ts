import { mkdtempSync, readdirSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { History, portsNamed, readHistory, selectHistory } from "../../../src/diagnostics/history.js";
import { StateFolder } from "../../../src/diagnostics/state-folder.js";

const quiet = { debug() {}, info() {}, warn() {}, error() {} };

describe("the history", () => {
  let folder: string;
  let history: History;
  beforeEach(() => {
    folder = mkdtempSync(join(tmpdir(), "holdfast-"));
    history = new History(new StateFolder(folder, quiet), 1000);
  });
  afterEach(() => rmSync(folder, { recursive: true }));

  it("keeps the newest events, in two files of bounded size", async () => {
    for (let n = 0; n < 100; n++) {
      history.add(String(n), { event: "repaired", what: "" });
      await history.flush();
    }
    const kept = (await readHistory(folder)).map(({ message }) => Number(message));
    expect(kept)
      .to.deep.equal(Array.from(kept, (_, i) => 100 - kept.length + i))
      .and.have.length.above(10);
    expect(readdirSync(folder).map((name) => statSync(join(folder, name)).size < 1100)).to.deep.equal([true, true]);
  });

  it("gives a port that has left its own events, its groups' and the host's", async () => {
    const wired = { event: "port-wired", interface: "tap1", localVlan: 1 } as const;
    history.add("own", { ...wired, port: "aa", addresses: ["10.0.0.1"], groups: ["g1"] });
    history.add("another's", { ...wired, port: "bb", addresses: ["10.0.0.2"], groups: ["g2"] });
    for (const group of ["g1", "g2"]) history.add(group, { event: "rule-added", group, rule: "r", text: "" });
    history.add("two\nlines", { event: "started", version: "1" });
    await history.flush();
    const lines = await readHistory(folder);
    expect(portsNamed(lines, "10.0.0.1")).to.deep.equal(["aa"]);
    const selected = selectHistory(lines, {}, [{ id: "aa", groups: [] }]);
    expect(selected.map(({ message }) => message)).to.deep.equal(["own", "g1", "two\nlines"]);
  });
});
