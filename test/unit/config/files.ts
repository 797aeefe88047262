import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { describeProblem, loadConfig, type Sources, type Configurable } from "../../../src/config/load.js";
import { FEATURES } from "../../../src/features/index.js";

/** Runs `use` in a folder that holds these files. */
export function inFolder<T>(files: Record<string, string | Buffer>, use: (folder: string) => T): T {
  const folder = mkdtempSync(join(tmpdir(), "holdfast-config-"));
  try {
    for (const [name, content] of Object.entries(files)) {
      mkdirSync(dirname(join(folder, name)), { recursive: true });
      writeFileSync(join(folder, name), content);
    }
    return use(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Loads the texts as the files 1.ini, 2.ini and so on. The empty folder keeps the machine's own defaults out. */
export function load(
  texts: string | Buffer | string[],
  more: Partial<Sources> = {},
  features: readonly Configurable[] = FEATURES,
) {
  const files = Object.fromEntries([texts].flat().map((text, index) => [`${index + 1}.ini`, text]));
  return inFolder(files, (folder) => {
    const named = Object.keys(files).map((name) => ({ kind: "file" as const, path: join(folder, name) }));
    const config = loadConfig({ files: [...named, { kind: "dir", path: folder }], env: {}, ...more }, features);
    const lines = config.problems.map(
      (found) => `${found.severity} ${describeProblem(found).replace(`${folder}/`, "")}`,
    );
    return { ...config, lines };
  });
}

/** The settings of files that must load without any problem. */
export function settingsOf(texts: string | string[], more: Partial<Sources> = {}) {
  const { settings, lines } = load(texts, more);
  expect(lines).to.deep.equal([]);
  return settings!;
}
