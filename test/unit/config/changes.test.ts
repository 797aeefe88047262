import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { watchFiles } from "../../../src/config/changes.js";
import { inFolder } from "./files.js";

describe("the files that have changed since the start", () => {
  function changedBy(edit: (path: (name: string) => string) => void): string[] {
    return inFolder({ "a.ini": "[ovs]\nlocal_ip = 192.0.2.1\n", "d/b.conf": "[agent]\ndscp = 8\n" }, (folder) => {
      const path = (name: string) => join(folder, name);
      const files = [{ kind: "file", path: path("a.ini") } as const, { kind: "dir", path: path("d") } as const];
      const changed = watchFiles({ files, env: {} });
      edit(path);
      return changed().map((each) => each.slice(folder.length + 1));
    });
  }

  it("leave out one that says the same in other lines", () => {
    expect(changedBy((path) => writeFileSync(path("a.ini"), "# Managed\n[OVS]\nlocal_ip=192.0.2.1"))).to.deep.equal([]);
  });

  it("have one with another value, one that is gone, and one that is new in a folder", () => {
    const changed = changedBy((path) => {
      writeFileSync(path("a.ini"), "[ovs]\nlocal_ip = 192.0.2.2\n");
      rmSync(path("d/b.conf"));
      writeFileSync(path("d/c.conf"), "[DEFAULT]\ndebug = true\n");
    });
    expect(changed).to.deep.equal(["a.ini", "d/b.conf", "d/c.conf"]);
  });
});
