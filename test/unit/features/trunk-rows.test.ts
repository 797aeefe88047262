import { expect } from "chai";
import type { PortEdit } from "../../../src/model/switch.js";
import { vifOf } from "../../../src/model/vif.js";
import { trunkBridgeOf, trunkChanges, withGuestVersion } from "../../../src/features/trunks/rows.js";
import { SimulatedSwitch } from "../simulation/switch.js";
import { uuid } from "../support/objects.js";

const TRUNK = "tbr-0123abcd-4";

/** A trunk's guest and its parent's patch ports. */
function switchWith(parentRow: PortEdit, guestIds: Record<string, string> = {}): SimulatedSwitch {
  const sw = new SimulatedSwitch();
  sw.transact(["br-int", TRUNK].map((name) => ({ kind: "add-bridge", name, edit: {} })));
  const bridge = (name: string) => sw.view.bridges.get(name)!;
  const add = (on: string, name: string, type: string, portEdit?: PortEdit) => {
    const interfaceEdit = { type, externalIds: { "iface-id": uuid(1), ...(type === "" && guestIds) } };
    sw.transact([{ kind: "add-port", bridge: bridge(on).uuid, name, portEdit, interfaceEdit }]);
  };
  add(TRUNK, "tap1", "");
  add(TRUNK, "tpt-00000000-00", "patch");
  add("br-int", "tpi-00000000-00", "patch", parentRow);
  return sw;
}

/** The ports of br-int after a pass over a trunk whose guest has just been plugged. */
function portsAfterReplug(parentRow: PortEdit): string[] {
  const sw = switchWith(parentRow);
  const bridge = (name: string) => sw.view.bridges.get(name)!;
  sw.transact(
    trunkChanges(trunkBridgeOf(bridge(TRUNK))!, undefined, {
      integration: bridge("br-int"),
      ports: new Map(),
      host: "compute1",
    }),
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

describe("the iface-id-ver of a trunk's parent", () => {
  function versionWith(guestIds: Record<string, string>): string | undefined {
    const { view } = switchWith({ tag: 5 }, guestIds);
    return withGuestVersion(vifOf(view.bridges.get("br-int")!.ports.get("tpi-00000000-00")!)!, view).version;
  }

  it("is its guest's, before anybody has copied it", () => {
    expect(versionWith({ "iface-id-ver": "7", bridge_name: TRUNK })).to.equal("7");
  });

  it("is not that of a new guest, or of another port's", () => {
    expect(versionWith({ "iface-id-ver": "7" })).to.equal(undefined);
    expect(versionWith({ "iface-id-ver": "7", bridge_name: TRUNK, "iface-id": uuid(2) })).to.equal(undefined);
  });
});
