/** holdfast's packages, made from the checkout. The lab has no network, so npm gets a registry on loopback. */
import { once } from "node:events";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { spawn } from "node:child_process";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { CHECKOUT, scratch } from "./place.js";
import { run, sh } from "./run.js";
import { onTidy } from "./tidy.js";

type Lock = { packages: Record<string, { version: string; integrity?: string }> };

const built: Partial<Record<"deb" | "rpm" | "image", Promise<string>>> = {};

/** The path of a package. Each is built once. */
export function buildPackage(kind: keyof typeof built): Promise<string> {
  return (built[kind] ??= run([`${CHECKOUT}/tools/package`, scratch(kind), kind]));
}

/** A copy of the sources as a fresh clone has them, with nothing built. */
async function copySources(name: string): Promise<string> {
  const folder = scratch(name);
  await sh(
    `tar -C '${CHECKOUT}' -c --exclude=./.git --exclude=./node_modules --exclude=./dist . | tar -C ${folder} -xo`,
  );
  return folder;
}

/** The path of the tarball of `npm pack`. */
export async function packTarball(): Promise<string> {
  const folder = await copySources("tarball");
  symlinkSync(join(CHECKOUT, "node_modules"), join(folder, "node_modules"));
  const output = await sh(`cd ${folder} && npm pack --silent --offline`);
  return join(folder, output.split("\n").at(-1)!);
}

/** A git URL of the sources. */
export async function publishGit(): Promise<string> {
  const folder = await copySources("git");
  // The registry below packs each dependency anew, so its checksum differs.
  const lock = readLock();
  for (const entry of Object.values(lock.packages)) delete entry.integrity;
  writeFileSync(join(folder, "package-lock.json"), JSON.stringify(lock));
  await sh(
    `cd ${folder}; git init -q; git add -A; git -c user.name=lab -c user.email=lab@localhost commit -qm Sources`,
  );
  return `git+file://${folder}`;
}

function readLock(): Lock {
  return JSON.parse(readFileSync(join(CHECKOUT, "package-lock.json"), "utf8"));
}

/** Serves the checkout's node_modules, and returns the environment that points npm at it. */
export async function serveRegistry(): Promise<Record<string, string>> {
  const paths = Object.keys(readLock().packages);
  const server = createServer((request, response) => {
    const name = decodeURIComponent(request.url!.slice(1));
    const tarball = /^-\/(\d+)\.tgz$/.exec(name);
    if (tarball) {
      const args = ["-c", "--hard-dereference", "--exclude=./node_modules", "--transform=s,^\\.,package,", "."];
      spawn("tar", args, { cwd: join(CHECKOUT, paths[Number(tarball[1])]!) }).stdout.pipe(response);
      return;
    }
    const versions = paths.flatMap((path, index) => {
      const manifest = path.endsWith(`node_modules/${name}`) && manifestOf(path);
      const dist = { tarball: `http://${request.headers.host}/-/${index}.tgz` };
      return manifest ? [[manifest.version, { ...manifest, dist }]] : [];
    });
    response.writeHead(versions.length > 0 ? 200 : 404, { "content-type": "application/json" });
    response.end(JSON.stringify({ name, versions: Object.fromEntries(versions), "dist-tags": {} }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTidy(() => server.close());
  return {
    npm_config_registry: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`,
    npm_config_cache: scratch("npm-cache"),
    npm_config_audit: "false",
    npm_config_update_notifier: "false",
  };
}

/** Undefined for another platform's package, which is in the lock file but not installed. */
function manifestOf(path: string): { version: string } | undefined {
  try {
    return JSON.parse(readFileSync(join(CHECKOUT, path, "package.json"), "utf8"));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
}
