// One Neutron port's flows. They are one owner's, so its forwarding and its filter come and go together.
import { isFiltered, type Wiring } from "../model/host.js";
import { isGroupMac } from "../model/values.js";
import { clone, resubmit, set, UNTAG } from "../openflow/actions.js";
import { flowsFor, NO_VLAN_ID, type Flow } from "../openflow/flow.js";
import { compileAntiSpoofing, compileSourceCheck } from "./anti-spoofing.js";
import { compileFilter } from "./firewall.js";
import { learnSender } from "./learning.js";
import { pairMacsOf } from "./pair-macs.js";
import type { Owner } from "./part.js";
import { isOpen, ownsItsMac, toUplink, type Integration, type Lan } from "./switching.js";
import { Int, Reg } from "./tables.js";

/** With the ofport in it, so that last good flows never outlive the number that they match. */
export function portOwner({ portId, ofport }: Wiring): Owner {
  return `port/${portId}/${ofport}`;
}

export function qosOwner(port: Wiring): Owner {
  return `${portOwner(port)}/qos`;
}

export function metersOwner(port: Wiring): Owner {
  return `${qosOwner(port)}/meters`;
}

function compileSending(int: Integration, { localVlan }: Lan, port: Wiring): Flow {
  const flow = flowsFor(int.name, "take the port's frames");
  const learn = port.protection === "none" ? learnSender(port.ofport) : [];
  const next = resubmit(port.protection === "none" ? Int.forward : Int.source);
  const actions = [set(Reg.port, port.ofport), set(Reg.localVlan, localVlan), ...learn, resubmit(Int.senderQos), next];
  return flow(Int.classify, 100, { in_port: port.ofport, vlan_tci: NO_VLAN_ID }, actions);
}

function compileReceiving(int: Integration, lan: Lan, port: Wiring): Flow[] {
  const flow = flowsFor(int.name, "send the port its frames");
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

function compileProtection(int: Integration, port: Wiring): Flow[] {
  if (isFiltered(port)) return [...compileSourceCheck(int.name, port), ...compileFilter(int.name, port)];
  if (port.protection === "none") return [];
  // Learning follows the check, or a spoofed frame would draw another port's traffic.
  return compileAntiSpoofing(int.name, port, isOpen(port) ? learnSender(port.ofport) : []);
}

export function compilePort(int: Integration, lan: Lan, port: Wiring): Flow[] {
  return [compileSending(int, lan, port), ...compileReceiving(int, lan, port), ...compileProtection(int, port)];
}
