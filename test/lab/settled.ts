import type { Guest } from "./guest.js";
import type { Host } from "./host.js";

const TUNNELS: readonly unknown[] = ["vxlan", "gre", "geneve"];

/** The mark of a tunnel network's first port waits for the network's table, which only its up report asks for. */
async function isWritten(guest: Guest): Promise<boolean> {
  const ids = await guest.host.vsctl(`get Interface ${guest.onSwitch} external_ids`);
  return /holdfast-installed="?true/.test(ids) && /holdfast-reported="[^"]* up /.test(ids);
}

async function isTunnelled({ host: { cloud }, port }: Guest): Promise<boolean> {
  return TUNNELS.includes((await cloud.show("networks", { id: port.network_id }))["provider:network_type"]);
}

/**
 * Waits until holdfast on `host` has nothing left to write for these guests, on whichever host they are. Call it
 * before recording flows, rows, calls or states. ACTIVE and traffic both come sooner: the note follows the server's
 * reply, and flooding carries packets before a peer's entry is there.
 */
export async function waitSettled(host: Host, guests: readonly Guest[]): Promise<void> {
  for (const guest of guests) {
    if (guest.host === host) await host.agent.until(`the mark and the note of ${guest.device}`, () => isWritten(guest));
    else if (host.config.agent?.l2_population && (await isTunnelled(guest))) {
      const hasEntry = async () => (await host.flows("br-tun", `dl_dst=${guest.mac}`)).length > 0;
      await host.agent.until(`the tunnel entry of ${guest.mac}`, hasEntry);
    }
  }
  const rolled = async () => !(await host.vsctl("get Bridge br-int external_ids")).includes("unsettled");
  await host.agent.until("its search for ports that have left", rolled);
}
