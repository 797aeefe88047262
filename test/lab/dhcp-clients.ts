/** Real DHCP clients in a guest. They configure nothing, and only say what they were given. */
import { writeFileSync } from "node:fs";
import type { Namespace } from "./namespace.js";
import { scratch } from "./place.js";
import type { Service } from "./service.js";

/** The variables that the client passes to its script. */
export type DhcpEvent = Record<string, string>;

let count = 0;

export class DhcpClient {
  private seen = 0;

  private constructor(readonly service: Service) {}

  /** SIGUSR1 makes it renew by unicast. Its events are `bound`, `renew` and `nak`. */
  static udhcpc(guest: Namespace): DhcpClient {
    const asks = ["mtu", "staticroutes", "search", "ntpsrv", "bootfile"].flatMap((name) => ["-O", name]);
    return this.start(guest, (folder) => [
      "udhcpc",
      "-f",
      "-i",
      "eth0",
      "-T",
      "1",
      "-A",
      "1",
      "-s",
      `${folder}/script`,
      ...asks,
    ]);
  }

  /** It starts out with these `leases`. Its events are `BOUND`, `BOUND6`, `RENEW6` and so on. */
  static dhclient(guest: Namespace, flags: string[], leases = ""): DhcpClient {
    return this.start(guest, (folder) => {
      writeFileSync(`${folder}/leases`, leases);
      const files = ["-sf", `${folder}/script`, "-lf", `${folder}/leases`, "--no-pid"];
      return ["dhclient", "-d", ...flags, ...files, "eth0"];
    });
  }

  private static start(guest: Namespace, command: (folder: string) => string[]): DhcpClient {
    const name = `dhcp-client${++count}`;
    const folder = scratch(name);
    const script = `#!/bin/sh\necho "EVENT event=\${1:-$reason}|$(env | tr '\\n' '|')"\n`;
    writeFileSync(`${folder}/script`, script, { mode: 0o755 });
    return new DhcpClient(guest.service(name, command(folder)).start());
  }

  /** The next event of this name that no call has returned. */
  next(name: string): Promise<DhcpEvent> {
    return this.service.until(`its event ${name}`, () => {
      const events = Array.from(this.service.log().matchAll(/^EVENT (.*)\n/gm), ([, fields]): DhcpEvent =>
        Object.fromEntries(fields!.split("|").map((field) => field.split(/=(.*)/, 2))),
      );
      const at = events.findIndex(({ event }, i) => i >= this.seen && event === name);
      if (at >= 0) this.seen = at + 1;
      return events[at];
    });
  }

  /** The first event of this name, after which the client is stopped. */
  once(name: string): Promise<DhcpEvent> {
    return this.next(name).finally(() => this.service.kill());
  }
}
