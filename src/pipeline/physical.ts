// The physical bridges: local VLANs become provider VLANs on the way out. The way in is br-int's.
import type { Host, LocalSegment } from "../model/host.js";
import { NORMAL, POP_VLAN, setVlan } from "../openflow/actions.js";
import { flowsFor, type Flow } from "../openflow/flow.js";
import { part, type Part } from "./part.js";
import { outerOfport, physicalPatch } from "./patches.js";
import { Phys } from "./tables.js";

/** All that a bridge needs to carry the host's own traffic. */
export function compileHostTraffic(bridge: string): Flow {
  return flowsFor(bridge, "switch the physical network and the host's own traffic")(Phys.entry, 0, {}, [NORMAL]);
}

function compileBridge(bridge: string, patch: number | undefined): Flow[] {
  const drop = flowsFor(bridge, "keep other networks off this physical network");
  return [compileHostTraffic(bridge), ...(patch === undefined ? [] : [drop(Phys.entry, 2, { in_port: patch }, [])])];
}

function compileTranslation(bridge: string, patch: number, localVlan: number, segment: LocalSegment): Flow[] {
  const flow = flowsFor(bridge, "put the network's frames on the wire");
  const retag = segment.type === "vlan" ? setVlan(segment.segmentationId) : POP_VLAN;
  return [flow(Phys.entry, 4, { in_port: patch, dl_vlan: localVlan }, [retag, NORMAL])];
}

export function physicalParts({ settings, view, networks }: Host): Part[] {
  return [...settings.bridges.mappings].flatMap(([physnet, bridge]) => {
    const patch = outerOfport(physicalPatch(bridge), view);
    const parts = [part(`bridge/${bridge}`, compileBridge, bridge, patch)];
    for (const { networkId, localVlan, segment } of networks) {
      if (patch === undefined || !("physnet" in segment) || segment.physnet !== physnet) continue;
      parts.push(
        part(`network/${networkId}/${localVlan}/uplink`, compileTranslation, bridge, patch, localVlan, segment),
      );
    }
    return parts;
  });
}
