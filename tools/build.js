// Bundles src and its libraries into dist. Loading them as hundreds of files would take a third of a restart.
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import path from "node:path";
import process from "node:process";
import { build } from "esbuild";

const checkout = path.dirname(import.meta.dirname);
const outdir = path.resolve(process.argv[2] ?? path.join(checkout, "dist"), "cli");

const { outputFiles, metafile } = await build({
  absWorkingDir: checkout,
  entryPoints: ["src/cli/main.ts"],
  outdir,
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20.19",
  preserveSymlinks: true,
  // The CommonJS libraries call `require` for Node's own modules.
  banner: {
    js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
  },
  // Node.js keeps the text in memory. Names stay, for the stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 160,
  // Otherwise winston loads a debugging aid with its own colour library.
  define: { "process.env.NODE_ENV": '"production"' },
  metafile: true,
  write: false,
});

function licenceOf(folder) {
  const read = (name) => readFileSync(path.join(checkout, folder, name), "utf8").trim();
  const { name, version, license } = JSON.parse(read("package.json"));
  const texts = readdirSync(path.join(checkout, folder)).filter((file) => /^(licen[sc]e|notice)/i.test(file));
  return [`${name} ${version} (${license})`, ...texts.map(read)].join("\n\n");
}

const libraries = Object.keys(metafile.inputs).flatMap(
  (file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? [],
);
const licences = [...new Set(libraries)].sort().map(licenceOf);

const stale = existsSync(outdir) ? readdirSync(outdir).map((name) => path.join(outdir, name)) : [];
mkdirSync(outdir, { recursive: true });
for (const { path: file, contents } of outputFiles) {
  // A lab may be starting an agent from the last build, and must not read half a file.
  writeFileSync(`${file}.new`, contents, { mode: file.endsWith("/main.js") ? 0o755 : 0o644 });
  renameSync(`${file}.new`, file);
}
for (const file of stale)
  if (!outputFiles.some((output) => output.path === file)) rmSync(file, { recursive: true, force: true });
writeFileSync(path.join(outdir, "../LICENSES.txt"), `${licences.join(`\n\n${"-".repeat(80)}\n\n`)}\n`);
