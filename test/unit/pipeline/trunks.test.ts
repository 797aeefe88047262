import { expect } from "chai";
import type { PortEdit } from "../../../src/model/switch.js";
import { trunkBridgeOf, trunkChanges } from "../../../src/pipeline/trunks.js";
import { SimulatedSwitch } from "../simulation/switch.js";
import { uuid } from "../support/objects.js";

const TRUNK = "tbr-0123abcd-4";

/** The ports of br-int after a pass over a trunk whose guest has just been plugged. */
function portsAfterReplug(parentRow: PortEdit): string[] {
  const sw = new SimulatedSwitch();
  sw.transact(["br-int", TRUNK].map((name) => ({ kind: "add-bridge", name, edit: {} })));
  const bridge = (name: string) => sw.view.bridges.get(name)!;
  const add = (on: string, name: string, type: string, portEdit?: PortEdit) => {
    const interfaceEdit = { type, externalIds: { "iface-id": uuid(1) } };
    sw.transact([{ kind: "add-port", bridge: bridge(on).uuid, name, portEdit, interfaceEdit }]);
  };
  add(TRUNK, "tap1", "");
  add(TRUNK, "tpt-00000000-00", "patch");
  add("br-int", "tpi-00000000-00", "patch", parentRow);
  sw.transact(
    trunkChanges(trunkBridgeOf(bridge(TRUNK))!, undefined, { integration: bridge("br-int"), ports: new Map() }),
  );
  return sw.ports().map(({ name }) => name);
}

describe("a trunk's guest that is plugged again", () => {
  it("gets a new parent port, also if the old one was taken over and has no note yet", () => {
    expect(portsAfterReplug({ tag: 5 })).to.deep.equal([]);
  });

  it("keeps a parent port that was never wired", () => {
    expect(portsAfterReplug({ tag: 4095 })).to.deep.equal(["tpi-00000000-00"]);
  });
});
