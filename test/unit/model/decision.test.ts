import { expect } from "chai";
import type { Resources } from "../../../src/model/resources.js";
import type { Port } from "../../../src/model/objects.js";
import { decide, isBoundToStay, statusOn } from "../../../src/model/decision.js";
import * as objects from "../support/objects.js";
import { PORT_ID, portWith, vifWith } from "../support/plugs.js";
import { HOST, settingsWith } from "../support/settings.js";

const { binding, bindingLevel, uuid } = objects;
const settings = settingsWith();
const GROUP = uuid(0x51);
const REMOTE = uuid(0x52);
const found = <T>(value: T) => ({ kind: "found" as const, value });

function cloudWith(port: Port | undefined, more: Partial<Resources> = {}): Resources {
  const none = { groups: new Map(), members: new Map(), networks: new Map(), qosPolicies: new Map() };
  return { ports: new Map(port && [[PORT_ID, found(port)]]), ...none, ...more };
}

const verdictOn = (spec: Partial<objects.PortSpec>, vif = vifWith(), more?: Partial<Resources>) =>
  decide(vif, cloudWith(portWith(spec), more), settings);

function configOf(...args: Parameters<typeof verdictOn>) {
  const verdict = verdictOn(...args);
  if (verdict.kind !== "wire") throw new Error(verdict.reason);
  return verdict.config;
}

describe("decide", () => {
  it("wires a bound port as the server describes it", () => {
    const segment = { type: "vxlan", segmentationId: 1001 };
    expect(configOf({})).to.deep.include({ portId: PORT_ID, ofport: 7, role: "bound", segment, mac: portWith().mac });
  });

  it("waits for a port that the server has not described, and refuses one that it does not know", () => {
    expect(decide(vifWith(), cloudWith(undefined), settings).kind).to.equal("unknown");
    const absent = cloudWith(undefined, { ports: new Map([[PORT_ID, { kind: "absent" }]]) });
    expect(decide(vifWith(), absent, settings).kind).to.equal("refused");
  });

  it("gives security groups under the hybrid driver to the ports whose packets that driver sees, and to taps", () => {
    const protectionOf = (vif: Parameters<typeof vifWith>[0], more = "") => {
      const hybrid = settingsWith(`[securitygroup]\nfirewall_driver = iptables_hybrid\n${more}`);
      const verdict = decide(vifWith(vif), cloudWith(portWith()), hybrid);
      return verdict.kind === "wire" && verdict.config.protection;
    };
    for (const name of ["qvo1", "tpi-1", "tap1"]) expect(protectionOf({ name }), name).to.equal("stateful");
    expect(protectionOf({ name: "spi-1" })).to.equal("anti-spoofing");
    expect(protectionOf({ name: "vhu1", type: "dpdkvhostuserclient" })).to.equal("anti-spoofing");
    expect(protectionOf({ name: "qvo1" }, "enable_security_group = false")).to.equal("anti-spoofing");
  });

  const obstacles: [string, string, Partial<objects.PortSpec>, Parameters<typeof vifWith>[0]?][] = [
    ["refused", "not the id of a port", {}, { ids: { "iface-id": "pod-7" } }],
    ["refused", "has not opened its device", {}, { ofport: null }],
    ["refused", "administratively down", { fields: { admin_state_up: false } }],
    ["refused", "not bound to any host", { host: "" }],
    ["refused", "bound to host other", { host: "other" }],
    ["refused", "has not bound it", { fields: { binding_levels: [] } }],
    ["refused", "the interface has none", { profile: { "iface-id-ver": "2" } }],
    ["refused", 'the interface has "1"', { profile: { "iface-id-ver": "2" } }, { ids: { "iface-id-ver": "1" } }],
    ["refused", 'iface-id-ver ""', { profile: { "iface-id-ver": "" } }],
    ["quarantined", "not in bridge_mappings", { segment: { type: "vlan", physnet: "far", id: 5 } }],
    ["quarantined", "not in tunnel_types", { segment: { type: "gre", id: 5 } }],
    ["unknown", `security group ${GROUP}`, { groups: [GROUP] }],
  ];
  for (const [kind, reason, spec, vif] of obstacles) {
    it(`finds a port ${kind}: ${reason}`, () => {
      expect(verdictOn(spec, vifWith(vif)))
        .to.include({ kind })
        .and.to.have.property("reason")
        .that.includes(reason);
    });
  }

  it("vouches for a version only if the binding has one", () => {
    const vif = vifWith({ ids: { "iface-id-ver": "2" } });
    expect(configOf({ profile: { "iface-id-ver": "2" } }, vif).version).to.equal("2");
    expect(configOf({}, vif).version).to.equal(undefined);
  });

  it("waits for the members of each remote group", () => {
    const rule = { id: uuid(9), direction: "ingress", family: 4, remote: { kind: "group", id: REMOTE } } as const;
    const groups = new Map([[GROUP, found({ id: GROUP, stateful: true, rules: [rule] })]]);
    expect(verdictOn({ groups: [GROUP] }, vifWith(), { groups }).kind).to.equal("unknown");
    const members = new Map([[REMOTE, found([])]]);
    expect(configOf({ groups: [GROUP] }, vifWith(), { groups, members }).protection).to.equal("stateful");
  });

  it("keeps a wired port's segment while a write to its profile unbinds it, but never another network's", () => {
    const rebinding = { fields: { bindings: [binding(HOST, { vif_type: "unbound" })], binding_levels: [] } };
    const wiredTo = (network: string) =>
      vifWith({ tag: 3, otherConfig: { net_uuid: network, network_type: "vxlan", segmentation_id: "1001" } });
    expect(configOf(rebinding, wiredTo(objects.NETWORK_ID))).to.deep.equal(configOf({}));
    expect(verdictOn(rebinding, wiredTo(uuid(5))).kind).to.equal("refused");
    expect(isBoundToStay(HOST, portWith(rebinding))).to.equal(false);
  });

  it("wires the target of a migration with the segment and version of its own binding", () => {
    const bindings = [
      binding("source", { profile: { migrating_to: HOST, "iface-id-ver": "1" } }),
      binding(HOST, { status: "INACTIVE", profile: { "iface-id-ver": "2" } }),
    ];
    const levels = [bindingLevel(HOST, { type: "vxlan", id: 2 }), bindingLevel("source")];
    const spec = { status: "ACTIVE", fields: { bindings, binding_levels: levels } };
    expect(configOf(spec, vifWith({ ids: { "iface-id-ver": "2" } }))).to.deep.include({
      role: "incoming",
      segment: { type: "vxlan", segmentationId: 2 },
    });
    expect(statusOn(HOST, portWith(spec))).to.equal(undefined);
  });

  it("keeps the source of a migration wired, though it is not to be reported", () => {
    const leaving = { profile: { migrating_to: "target" } };
    expect(configOf(leaving)).to.deep.equal(configOf({}));
    expect(isBoundToStay(HOST, portWith(leaving))).to.equal(false);
    expect(isBoundToStay(HOST, portWith({ profile: { migrating_to: HOST } }))).to.equal(true);
  });

  it("wires a router's port that is bound elsewhere as a standby, without a filter", () => {
    const spec = { host: "other", fields: { device_owner: "network:ha_router_replicated_interface" } };
    expect(configOf(spec)).to.include({ role: "standby", protection: "none" });
  });
});
