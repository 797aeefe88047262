// One Neutron port's flows. They are one owner's, so its forwarding and its filter come and go together.
import { isFiltered, type PortConfig } from "../model/host.js";
import { isGroupMac } from "../model/values.js";
import { clone, resubmit, set, UNTAG } from "../ovs/openflow/actions.js";
import { flowsFor, NO_VLAN_ID, type Flow } from "../ovs/openflow/flow.js";
import { learnSender } from "./learning.js";
import { pairMacsOf } from "./pair-macs.js";
import { isOpen, ownsItsMac, toUplink, type Lan } from "./switching.js";
import { Int, Reg } from "./tables.js";

/** A feature's addition to each port's flows. It must be a top-level function. */
export type PortCompiler = (bridge: string, port: PortConfig) => Flow[];

function compileSending(bridge: string, { localVlan }: Lan, port: PortConfig): Flow {
  const flow = flowsFor(bridge, "take the port's frames");
  const learn = port.protection === "none" ? learnSender(port.ofport) : [];
  const next = resubmit(port.protection === "none" ? Int.forward : Int.source);
  const actions = [set(Reg.port, port.ofport), set(Reg.localVlan, localVlan), ...learn, resubmit(Int.senderQos), next];
  return flow(Int.classify, 100, { in_port: port.ofport, vlan_tci: NO_VLAN_ID }, actions);
}

function compileReceiving(bridge: string, lan: Lan, port: PortConfig): Flow[] {
  const flow = flowsFor(bridge, "send the port its frames");
  const inLan = { [Reg.localVlan]: lan.localVlan };
  const arrive = [set(Reg.port, port.ofport), UNTAG, resubmit(isFiltered(port) ? Int.ingress : Int.deliver)];
  // Until a migration is over the guest may still run on its source, and its neighbours here must go on reaching it.
  const actions = port.role === "incoming" ? [clone(resubmit(Int.commit), ...toUplink(lan)), ...arrive] : arrive;
  const toOwnMac = { ...inLan, dl_dst: port.mac };
  const located = { ...inLan, [Reg.location]: port.ofport };
  // A port that is found by learning has its frames flooded until it has sent, and its limits must hold for those too.
  const limitedFlood = [set(Reg.port, port.ofport), resubmit(Int.receiverQos), resubmit(Int.unknownUnicast)];
  const own = ownsItsMac(port)
    ? flow(Int.forward, 100, toOwnMac, actions)
    : flow(Int.switching, 15, toOwnMac, limitedFlood);
  // The API takes a group address for a port's MAC, which must not keep that group's frames from the other ports.
  const flows = isGroupMac(port.mac) ? [] : [own];
  if (isOpen(port)) flows.push(flow(Int.switching, 20, located, arrive));
  else if (pairMacsOf(port).length > 0) flows.push(flow(Int.pairHolder, 10, located, arrive));
  return flows;
}

export function compilePort(bridge: string, lan: Lan, port: PortConfig, more: readonly PortCompiler[]): Flow[] {
  const added = more.flatMap((compile) => compile(bridge, port));
  return [compileSending(bridge, lan, port), ...compileReceiving(bridge, lan, port), ...added];
}
