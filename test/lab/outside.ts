import type { Network } from "./api.js";
import { Machine } from "./machine.js";
import { Switch } from "./switch.js";

let count = 0;

/** A machine on a physical network, which Neutron knows nothing of and which filters nothing. */
export class Outside extends Machine {
  /** On the VLAN and in the subnets of a flat or VLAN network. A switch of its own does the tagging. */
  static async on(network: Pick<Network, "physnet" | "segment" | "subnets">): Promise<Outside> {
    if (!network.physnet) throw new Error("Only flat and VLAN networks reach outside");
    const access = await Switch.start();
    await access.cable("eth1", network.physnet);
    await access.addBridge("br-access", "eth1");
    const n = (count++ % 250) + 1;
    const addresses = network.subnets.map(({ cidr }) =>
      cidr.replace(/0\.0\/16$/, `255.${n}`).replace(/::\/64$/, `::ffff:${n}`),
    );
    const machine = new Outside("outside");
    await machine.power(access, "access", `02:00:00:00:ff:${n.toString(16).padStart(2, "0")}`, addresses);
    await access.vsctl(`add-port br-access access ${network.segment ? `tag=${network.segment}` : ""}`);
    return machine;
  }
}
