// The two halves of one port: its row on the switch, and the server's record.
import type { Port } from "../../../src/model/objects.js";
import type { PortRow } from "../../../src/model/switch.js";
import { vifOf, type Vif } from "../../../src/model/vif.js";
import { decodePort } from "../../../src/neutron/decode/port.js";
import { dataOf, port, uuid, type PortSpec } from "./objects.js";
import { HOST } from "./settings.js";

export const PORT_ID = uuid(1);

interface VifSpec {
  name?: string;
  type?: string;
  ids?: Record<string, string>;
  ofport?: number | null;
  tag?: number;
  otherConfig?: Record<string, string>;
}

export function vifWith({ name = "tap", type = "", ids, ofport = 7, tag = 4095, otherConfig = {} }: VifSpec = {}): Vif {
  const member = {
    uuid: "interface",
    name,
    type,
    ofport: ofport ?? undefined,
    externalIds: { "iface-id": PORT_ID, ...ids },
  };
  const row = { uuid: "port", name, tag, trunks: [], otherConfig, externalIds: {}, interfaces: [member] };
  return vifOf(row as unknown as PortRow)!;
}

/** Bound to this host, unless the spec says otherwise. */
export function portWith(spec: Partial<PortSpec> = {}): Port {
  const answer = decodePort(dataOf(port({ id: PORT_ID, host: HOST, ...spec })));
  if (answer.kind !== "found") throw new Error(answer.reason);
  return answer.value;
}
