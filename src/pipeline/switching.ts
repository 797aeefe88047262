// Layer 2 on br-int. NORMAL floods broadcasts, but it cannot be trusted with unicast: it never sees the frames that go
// straight to a guest's filter, so it would not learn their senders and would flood the answers to every guest.
import { isFiltered, type LocalSegment, type PortConfig } from "../model/host.js";
import { DEAD_VLAN } from "../model/vif.js";
import { isDistributed } from "../model/decision.js";
import type { Action } from "../ovs/openflow/actions.js";
import { CT_CLEAR, loadInPort, NORMAL, output, outputTo, resubmit, set, tag, UNTAG } from "../ovs/openflow/actions.js";
import { flowsFor, MULTICAST, UNTAGGED, NO_VLAN_ID, type Flow, type Match } from "../ovs/openflow/flow.js";
import { compileDropHook, dropFor } from "./dropping.js";
import { compileIntegrationLearning, learnSender } from "./learning.js";
import { Int, Location, OVERRIDE, Reg } from "./tables.js";

/** A network as its ports see it. */
export interface Lan {
  readonly localVlan: number;
  /** The ofport of the patch port that leads out of the host. */
  readonly uplink?: number;
}

/** The ports of a network on this host that may send from a MAC that Neutron does not list for them. */
export interface UnknownSenders {
  readonly openPorts: readonly number[];
  readonly foreignPorts: boolean;
}

export function toUplink({ localVlan, uplink }: Lan): Action[] {
  return uplink === undefined ? [] : [tag(localVlan), output(uplink)];
}

/**
 * Whether the port's own MAC is sure to be here. One without security may hand it to another, as a bond does, and a
 * router's is on its standby hosts too, unless it is distributed.
 */
export function ownsItsMac(port: PortConfig): boolean {
  return isFiltered(port) || isDistributed(port) || (port.role === "bound" && port.protection !== "none");
}

/** An open port is found by learning, and gets the unicast that nobody is known to want. */
export function isOpen(port: PortConfig): boolean {
  if (isFiltered(port) || isDistributed(port)) return false;
  return !ownsItsMac(port) || port.addressPairs.some(({ mac }) => mac !== port.mac);
}

export function needsLearning({ openPorts, foreignPorts }: UnknownSenders): boolean {
  return foreignPorts || openPorts.length > 0;
}

export function compileIntegration(name: string): Flow[] {
  const enter = flowsFor(name, "enter holdfast's tables");
  const drop = flowsFor(name, "drop what no wired port or local network sent");
  const flow = flowsFor(name, "switch by destination MAC");
  const commit = resubmit(Int.commit);
  return [
    enter(Int.entry, OVERRIDE, {}, [resubmit(Int.classify)]),
    flowsFor(name, "show other tools that the bridge is programmed")(Int.canary, 0, {}, []),
    // A packet from a local namespace can arrive with the kernel's own verdict, which is not of our zone.
    enter(Int.classify, 200, { ct_state: ["+trk"] }, [CT_CLEAR, resubmit(Int.classify)]),
    drop(Int.classify, 150, { dl_vlan: DEAD_VLAN }, []),
    drop(Int.classify, 1, { vlan_tci: NO_VLAN_ID }, [loadInPort(Reg.port), ...dropFor("not-wired")]),
    drop(Int.classify, 0, {}, [loadInPort(Reg.port), ...dropFor("forbidden")]),
    compileDropHook(name),
    flow(Int.fromUplink, 0, {}, [resubmit(Int.forward)]),
    ...compileIntegrationLearning(name),
    flow(Int.forward, 20, { dl_dst: MULTICAST }, [commit, NORMAL]),
    flow(Int.forward, 10, { [Reg.location]: Location.foreign }, [NORMAL]),
    flow(Int.forward, 0, {}, [commit, resubmit(Int.learned), resubmit(Int.switching)]),
    flow(Int.switching, 20, { [Reg.location]: Location.foreign }, [NORMAL]),
    flow(Int.switching, 0, {}, [resubmit(Int.unknownUnicast)]),
    flow(Int.deliver, 0, {}, [commit, resubmit(Int.receiverQos), outputTo(Reg.port)]),
  ];
}

function onTheWire(segment: LocalSegment, localVlan: number): Match {
  if (segment.type === "flat") return { vlan_tci: UNTAGGED };
  return { dl_vlan: segment.type === "vlan" ? segment.segmentationId : localVlan };
}

export function compileLan(bridge: string, lan: Lan, segment: LocalSegment, senders: UnknownSenders): Flow[] {
  const { localVlan, uplink } = lan;
  const inLan = { [Reg.localVlan]: localVlan };
  const receive = flowsFor(bridge, "take the network's frames from its uplink");
  const send = flowsFor(bridge, "send unicast that no local port is known to own");
  const toOpenPorts = senders.openPorts.length > 0 ? [UNTAG, ...senders.openPorts.map(output)] : [];
  const flows = [send(Int.unknownUnicast, 10, inLan, [...toUplink(lan), ...toOpenPorts])];
  if (senders.foreignPorts) flows.push(send(Int.switching, 10, inLan, [NORMAL]));
  if (uplink === undefined) return flows;

  const enter = [tag(localVlan), set(Reg.localVlan, localVlan), resubmit(Int.fromUplink)];
  flows.push(receive(Int.classify, 100, { in_port: uplink, ...onTheWire(segment, localVlan) }, enter));
  if (needsLearning(senders)) {
    flows.push(
      receive(Int.fromUplink, 10, inLan, [...learnSender(Location.uplink), resubmit(Int.forward)]),
      send(Int.switching, 20, { ...inLan, [Reg.location]: Location.uplink }, toUplink(lan)),
    );
  }
  return flows;
}
