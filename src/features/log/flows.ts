// Each flow carries the start of its line, so packets are logged even before this run has heard from the server.
import type { PortConfig } from "../../model/host.js";
import { DIRECTIONS } from "../../model/objects.js";
import { resubmit, setFlag, setWide, type Action } from "../../ovs/openflow/actions.js";
import { flagMatch, flowsFor, type Flow } from "../../ovs/openflow/flow.js";
import { Listener, sendTo } from "../../pipeline/packet-in.js";
import { Check, Flag, Int, Reg } from "../../pipeline/tables.js";
import type { Logging } from "./logs.js";

/** A port's drops have a meter of their own, so that an attack on it does not hide its connections. */
export function meterIndexOf(ofport: number, kind: keyof Logging): number {
  return 2 * ofport + Number(kind === "drop");
}

function copy(ofport: number, kind: keyof Logging, label: string): Action {
  const userdata = Buffer.from(label, "latin1");
  return sendTo(Listener.log, { meter: meterIndexOf(ofport, kind), userdata });
}

/** The firewall stops at the first group that allows a packet, and that one may not be logged. So these go first. */
function compileAccept(bridge: string, port: PortConfig, { label, groupIds }: Required<Logging>["accept"]): Flow[] {
  const flow = flowsFor(bridge, "log the first packet of a connection that a logged group allows");
  const own = { [Reg.port]: port.ofport };
  const first = port.protection === "stateful" ? ({ ct_state: ["+trk", "+new"] } as const) : {};
  const all = [setFlag(Flag.logging), resubmit(Int.groups), setFlag(Flag.logging, false)];
  const tries = groupIds
    ? [
        ...groupIds.flatMap((id) => [setWide(Reg.group, id), resubmit(Int.remotes)]),
        resubmit(Int.acceptLogging),
        ...all,
      ]
    : [...all, resubmit(Int.acceptLogging)];
  return [
    ...DIRECTIONS.map((side) =>
      flow(Int.groups, 20, { ...own, ...first, [Reg.check]: Check[side], ...flagMatch(Flag.logging, false) }, tries),
    ),
    flow(Int.acceptLogging, 10, { ...own, [Reg.allowedBy]: { value: 1, mask: 1 } }, [
      copy(port.ofport, "accept", label),
    ]),
  ];
}

export function compileLogging(bridge: string, port: PortConfig, { accept, drop }: Logging): Flow[] {
  const flows = accept ? compileAccept(bridge, port, accept) : [];
  if (!drop) return flows;
  const flow = flowsFor(bridge, "log a dropped packet");
  return [...flows, flow(Int.dropLogging, 10, { [Reg.port]: port.ofport }, [copy(port.ofport, "drop", drop.label)])];
}
