import * as lab from "../../lab/index.js";
import type { Bench, Station } from "./bench.js";
import { type Contents, type End, frame } from "./frames.js";

export const EVERYBODY = { mac: lab.BROADCAST, addresses: ["10.0.255.255"] };

/** `as` has the addresses that the sender uses in place of its own. */
type Sending = Contents & { as?: End; family?: 4 | 6 };

/** Silent stations, which never ask for a neighbour: the switch learns nothing but from the frames of the test. */
export async function stage<Name extends string>(bench: Bench, booting: Record<Name, Promise<Station>>) {
  const booted = Object.entries<Promise<Station>>(booting).map(async ([name, boot]) => [
    name,
    await (await boot).silence(),
  ]);
  const stations = Object.fromEntries(await Promise.all(booted)) as Record<Name, Station>;
  await bench.install();
  const names = Object.keys(stations) as Name[];
  const heard = async (from: Name, to: Name | End, { as, family, ...contents }: Sending = {}): Promise<Name[]> => {
    const sent = frame(as ?? stations[from], typeof to === "string" ? stations[to] : to, family, contents);
    const receivers = await bench.receivers(stations[from], sent, Object.values(stations));
    // What the switch has learned from this frame counts for the next.
    await bench.vswitchd.call("revalidator/purge");
    return names.filter((name) => receivers.includes(stations[name]));
  };
  return { stations, heard };
}
