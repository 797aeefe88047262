// A port's QoS flows. They lie in side tables that every packet visits and returns from, so that a port without a
// policy has none, and a meter that vanishes takes no forwarding with it.
import type { Direction } from "../model/objects.js";
import { meter, resubmit, set, setQueue, type Action } from "../openflow/actions.js";
import { FAMILIES, flowsFor, ipMatch, type Flow } from "../openflow/flow.js";
import { part, type Part } from "./part.js";
import { metersOwner, qosOwner } from "./ports.js";
import type { MeteredPort } from "./qos-meters.js";
import { minimumQueueOf } from "./qos-rows.js";
import { Int, Reg } from "./tables.js";

interface Treatment {
  readonly ofport: number;
  readonly dscp?: number;
  readonly queue?: number;
  readonly meters: readonly { readonly id: number; readonly direction: Direction }[];
}

interface MeterIds {
  readonly ids: readonly number[];
  /** No flow depends on it. When it changes, flows that the switch refused for lack of a meter are tried again. */
  readonly generation: number;
}

const PURPOSE = "apply the port's QoS policy";

/** These have an owner of their own, so that a port keeps its mark and its queue while a meter is missing. */
function compileMeters(bridge: string, { ids }: MeterIds): Flow[] {
  return ids.map((id) => flowsFor(bridge, PURPOSE)(Int.meters, 10, { [Reg.meter]: id }, [meter(id)]));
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

export function qosParts(bridge: string, ports: readonly MeteredPort[], generation: number): Part[] {
  return ports.flatMap((port) => {
    const { wiring, limits, meters } = port;
    if (limits === undefined) return [];
    const treatment = { ofport: wiring.ofport, dscp: limits.dscp, queue: minimumQueueOf(port), meters };
    const ids = meters.map(({ id }) => id);
    return [
      part(qosOwner(wiring), compileTreatment, bridge, treatment),
      part(metersOwner(wiring), compileMeters, bridge, { ids, generation }),
    ];
  });
}
