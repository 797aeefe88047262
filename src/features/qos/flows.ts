// A port's QoS flows. They lie in side tables that every packet visits and returns from, so that a port without a
// policy has none, and a meter that vanishes takes no forwarding with it.
import type { Direction } from "../../model/objects.js";
import { meter, resubmit, set, setQueue, type Action } from "../../ovs/openflow/actions.js";
import { FAMILIES, flowsFor, ipMatch, type Flow } from "../../ovs/openflow/flow.js";
import { flowSet, portOwner, type FlowSet } from "../../pipeline/flow-set.js";
import type { MeteredPort } from "./meters.js";
import { minimumQueueOf } from "./rows.js";
import { Int, Reg } from "../../pipeline/tables.js";

interface Treatment {
  readonly ofport: number;
  readonly dscp?: number;
  readonly queue?: number;
  readonly meters: readonly { readonly id: number; readonly direction: Direction }[];
}

const PURPOSE = "apply the port's QoS policy";

/** These have an owner of their own, so that a port keeps its DSCP mark and its queue while a meter is missing. */
function compileMeters(bridge: string, meters: Treatment["meters"]): Flow[] {
  return meters.map(({ id }) => flowsFor(bridge, PURPOSE)(Int.meters, 10, { [Reg.meter]: id }, [meter(id)]));
}

function compileTreatment(bridge: string, { ofport, dscp, queue, meters }: Treatment): Flow[] {
  const flow = flowsFor(bridge, PURPOSE);
  const port = { [Reg.port]: ofport };
  // A flow can name one meter, so each has a flow of its own.
  const through = (side: Direction): Action[] =>
    meters.flatMap(({ id, direction }) => (direction === side ? [set(Reg.meter, id), resubmit(Int.meters)] : []));
  // The queue stays with the packet across patch ports, as far as the NIC.
  const sending = [...through("egress"), ...(queue === undefined ? [] : [setQueue(queue)])];
  const receiving = through("ingress");
  const marking = dscp === undefined ? [] : [set("ip_dscp", dscp)];
  return [
    ...(sending.length > 0 ? [flow(Int.senderQos, 10, port, sending)] : []),
    ...(receiving.length > 0 ? [flow(Int.receiverQos, 10, port, receiving)] : []),
    ...marking.flatMap((mark) =>
      FAMILIES.map((family) => flow(Int.senderQos, 20, { ...port, ...ipMatch(family) }, [...sending, mark])),
    ),
  ];
}

export function qosFlowSets(bridge: string, ports: readonly MeteredPort[]): FlowSet[] {
  return ports.flatMap((port) => {
    const { config, limits, meters } = port;
    if (limits === undefined) return [];
    const treatment = { ofport: config.ofport, dscp: limits.dscp, queue: minimumQueueOf(port), meters };
    return [
      flowSet(portOwner(config, "/qos"), compileTreatment, bridge, treatment),
      flowSet(portOwner(config, "/qos/meters"), compileMeters, bridge, meters),
    ];
  });
}
