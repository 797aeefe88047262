// What ovs-vswitchd itself makes of each datapath flow when hw-offload is on, from its log.
import type { KernelHost } from "../lab/kernel-host.js";
import { waitFor } from "../lab/wait.js";

const LOG = "/var/log/openvswitch/ovs-vswitchd.log";
const MODULES = ["netdev_offload_tc", "dpif_netlink", "unixctl"];
/**
 * Debian's kernels cannot hand a packet from tc to a recirculated flow, so they run no flow with conntrack in tc. That
 * is the last thing that ovs-vswitchd checks, after it has translated the whole match and every action.
 */
const TRANSLATED = /^added flow|recirc_id sharing not supported/;
const VERDICT = /^(added|failed to offload) flow|supported/;

export interface Offer {
  flow: string;
  refusal?: string;
}

/** Whether a datapath flow is for IP. Neighbour discovery is no conversation. */
export function isConversation(flow: string): boolean {
  return /eth_type\(0x(0800|86dd)\)/.test(flow) && !flow.includes("proto=58");
}

/** The conversations' flows that are offered to tc while `action` runs. */
export async function offersDuring(host: KernelHost, action: () => Promise<unknown>): Promise<Offer[]> {
  const logAt = (level: string) => host.appctl("vlog/set", ...MODULES.map((name) => `${name}:file:${level}`));
  await host.appctl("vlog/disable-rate-limit", ...MODULES);
  const start = Number(await host.vm.sh(`stat -c %s ${LOG}`));
  await logAt("dbg");
  await action();
  await logAt("info");
  // The log is written in the background, and ends with that request.
  const log = await waitFor("the log", async () => {
    const text = await host.vm.sh(`tail -c +${start + 1} ${LOG}`);
    return text.includes("unixctl:file:info") && text;
  });
  // A thread logs its verdict, and then the flow.
  const verdicts = new Map<string, string>();
  const offers: Offer[] = [];
  for (const [, thread = "", text = ""] of log.matchAll(/\|(?:netdev_offload_tc|dpif_netlink)(\(\w+\))?\|\w+\|(.*)/g)) {
    const flow = / put\[\S+ (.*)/.exec(text)?.[1];
    if (flow === undefined) {
      if (VERDICT.test(text) && !verdicts.has(thread)) verdicts.set(thread, text);
      continue;
    }
    const verdict = verdicts.get(thread) ?? "no verdict";
    verdicts.delete(thread);
    if (isConversation(flow)) offers.push(TRANSLATED.test(verdict) ? { flow } : { flow, refusal: verdict });
  }
  return offers;
}
