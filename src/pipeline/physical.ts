// The physical bridges: local VLANs become provider VLANs on the way out. The way in is br-int's.
import type { Host, LocalSegment } from "../model/host.js";
import { NORMAL, POP_VLAN, resubmit, setVlan } from "../ovs/openflow/actions.js";
import { flowsFor, type Flow, type Table } from "../ovs/openflow/flow.js";
import { flowSet, networkOwner, sharedOwner, type FlowSet } from "./flow-set.js";
import { outerOfport, physicalPatch } from "./patches.js";
import { Phys } from "./tables.js";

/** All that a bridge needs to carry the host's own traffic. */
export function compileHostTraffic(bridge: string): Flow {
  return flowsFor(bridge, "switch the physical network and the host's own traffic")(Phys.entry, 0, {}, [NORMAL]);
}

function compileBridge(bridge: string, patch: number | undefined, distributed: boolean): Flow[] {
  const hostTraffic = compileHostTraffic(bridge);
  if (patch === undefined) return [hostTraffic];
  const drop = flowsFor(bridge, "keep other networks off this physical network");
  if (!distributed) return [hostTraffic, drop(Phys.entry, 2, { in_port: patch }, [])];
  const flow = flowsFor(bridge, "look for the frames of distributed routers");
  return [
    hostTraffic,
    flow(Phys.entry, 2, { in_port: patch }, [resubmit(Phys.distributed)]),
    flow(Phys.distributed, 0, {}, [resubmit(Phys.translate)]),
    drop(Phys.translate, 2, { in_port: patch }, []),
    flow(Phys.entry, 1, {}, [resubmit(Phys.notLearned)]),
    flowsFor(bridge, hostTraffic.purpose)(Phys.notLearned, 1, {}, [NORMAL]),
  ];
}

function compileTranslation(
  bridge: string,
  table: Table,
  patch: number,
  localVlan: number,
  segment: LocalSegment,
): Flow[] {
  const flow = flowsFor(bridge, "put the network's frames on the wire");
  const retag = segment.type === "vlan" ? setVlan(segment.segmentationId) : POP_VLAN;
  return [flow(table, 4, { in_port: patch, dl_vlan: localVlan }, [retag, NORMAL])];
}

export function physicalFlowSets({ settings, view, networks }: Host): FlowSet[] {
  const { distributedRouting } = settings;
  const table = distributedRouting ? Phys.translate : Phys.entry;
  return [...settings.bridges.mappings].flatMap(([physnet, bridge]) => {
    const patch = outerOfport(physicalPatch(bridge), view);
    const flowSets = [flowSet(sharedOwner(`bridge/${bridge}`), compileBridge, bridge, patch, distributedRouting)];
    for (const network of networks) {
      const { localVlan, segment } = network;
      if (patch === undefined || !("physnet" in segment) || segment.physnet !== physnet) continue;
      flowSets.push(
        flowSet(networkOwner(network, "/uplink"), compileTranslation, bridge, table, patch, localVlan, segment),
      );
    }
    return flowSets;
  });
}
