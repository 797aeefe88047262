import { existsSync } from "node:fs";
import { CACHE, RELEASE, type Release, scratch } from "./place.js";
import { sh } from "./run.js";

/** What to put before a command to run it in a release's root, on this lab's network, /run and /tmp. */
export async function enterRelease(release: Release): Promise<string[]> {
  if (release === RELEASE) return [];
  if (!existsSync(`${CACHE}/${release}.packages`)) throw new Error(`Build that root first: tools/lab-root ${release}`);
  const root = `/mnt/${release}`;
  if (!existsSync(`${root}/proc/self`)) {
    const [upper, work] = [scratch(`${release}/upper`), scratch(`${release}/work`)];
    await sh(`
      mkdir -p ${root}
      mount -t overlay -o lowerdir=${CACHE}/${release},upperdir=${upper},workdir=${work} lab ${root}
      cp /etc/hosts /etc/resolv.conf ${root}/etc/
      for path in /dev /run /tmp /sys /proc; do mount --rbind $path ${root}$path; done`);
  }
  return ["chroot", root];
}

/** Runs one of Neutron's programs. Its name is what it calls its iptables chains and its agent row. */
export function neutronProgram(name: string, module: string): string[] {
  return [
    "/usr/bin/python3",
    "-c",
    `import sys; sys.argv[0] = '${name}'; from ${module} import main; sys.exit(main())`,
  ];
}
