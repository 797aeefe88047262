/** What a plugger does: it writes a version on both sides, and watches the Interface for the mark. */
import { once } from "node:events";
import { Ovsdb } from "../../../src/ovs/ovsdb/ovsdb.js";
import * as lab from "../../lab/index.js";
import type { Nova } from "../../lab/nova.js";
import { recordingLog } from "../../unit/support/settings.js";

const PATIENCE_MS = 120_000;

export const profileOf = (version?: string) => ({ "binding:profile": version ? { "iface-id-ver": version } : {} });
export const plugAs = (version?: string): lab.PlugOptions =>
  version ? { externalIds: { "iface-id-ver": version } } : {};
export const unplugClause = (guest: lab.Guest) => ["--", "del-port", guest.device];

/** Follows the marks of one host through an OVSDB monitor, so that a test acts the instant that one is written. */
export class Marks {
  private constructor(private readonly ovsdb: Ovsdb) {}

  static async on(host: lab.Host): Promise<Marks> {
    const ovsdb = new Ovsdb({ connections: [`unix:${host.runDir}/db.sock`], timeoutSeconds: 60 }, recordingLog());
    lab.onTidy(() => ovsdb.stop());
    ovsdb.setMaxListeners(0).start();
    await once(ovsdb, "change");
    return new Marks(ovsdb);
  }

  /** The mark's keys on the guest's Interface. Nothing if it is not plugged. */
  of({ device }: lab.Guest): Record<string, string> | undefined {
    const row = this.ovsdb.view?.bridges.get("br-int")?.ports.get(device)?.interfaces[0];
    return row && Object.fromEntries(Object.entries(row.externalIds).filter(([key]) => key.includes("-installed")));
  }

  has(guest: lab.Guest, version?: string): boolean {
    const mark = this.of(guest);
    return mark?.["holdfast-installed"] === "true" && mark["holdfast-installed-ver"] === version;
  }

  given(guest: lab.Guest, version?: string): Promise<void> {
    return this.until(`${guest.device} to be marked`, () => this.has(guest, version));
  }

  /** Until none of the keys is left. */
  gone(guest: lab.Guest): Promise<void> {
    return this.until(`the mark of ${guest.device} to go`, () => Object.keys(this.of(guest) ?? {}).length === 0);
  }

  private async until(what: string, holds: () => boolean): Promise<void> {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    while (!holds()) {
      await once(this.ovsdb, "change", { signal }).catch(() => {
        throw new Error(`Waited in vain for ${what}`);
      });
    }
  }
}

/** Readies one datagram, with no ARP before it. The function sends it, once, and says whether it was echoed. */
export async function firstPacket(from: lab.Machine, to: lab.Machine): Promise<(seconds?: number) => Promise<boolean>> {
  await from.know(to);
  const conversation = await lab.Conversation.open("udp", from, to);
  return (seconds = 15) => conversation.alive(seconds).finally(() => conversation.close());
}

/** Waits until the agent has given this reason for not wiring the guest. */
export async function waitRefused(guest: lab.Guest, reason: string): Promise<void> {
  await guest.host.waitLog(new RegExp(`${guest.id}.* is not wired: .*${reason}`));
}

/** Returns once the agent has dealt with all that came before, and the server has passed on to Nova what it was told. */
export async function reportsFlushed(bystander: lab.Guest, nova: Nova): Promise<void> {
  for (const event of ["unplugged", "plugged"] as const) {
    await (event === "unplugged" ? bystander.unplug() : bystander.plug());
    await nova.waitEvent(bystander, event);
  }
}
