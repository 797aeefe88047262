import { existsSync } from "node:fs";
import { CACHE, RELEASE, type Release, scratch } from "./place.js";
import { sh } from "./run.js";

/** For what Neutron 21 lacks: the lab's own release if that is later, or else the next. */
export const AFTER_ZED: Release = RELEASE === "zed" ? "epoxy" : RELEASE;

/** What to put before a command to run it in a release's root, on this lab's network, /run and /tmp. */
export async function enterRelease(release: Release): Promise<string[]> {
  return release === RELEASE ? [] : ["chroot", await copyOfRoot(release, release)];
}

/** The path of a throw-away copy of a release's root, which has no Node.js. It is made once for each name. */
export async function copyOfRoot(release: Release, name: string): Promise<string> {
  if (!existsSync(`${CACHE}/${release}.packages`)) throw new Error(`Build that root first: tools/lab-root ${release}`);
  const root = `/mnt/${name}`;
  if (!existsSync(`${root}/proc/self`)) {
    const [upper, work] = [scratch(`${name}/upper`), scratch(`${name}/work`)];
    await sh(`
      mkdir -p ${root}
      mount -t overlay -o lowerdir=${CACHE}/${release},upperdir=${upper},workdir=${work} lab ${root}
      cp /etc/hosts /etc/resolv.conf ${root}/etc/
      for path in /dev /run /tmp /sys /proc; do mount --rbind $path ${root}$path; done`);
  }
  return root;
}
