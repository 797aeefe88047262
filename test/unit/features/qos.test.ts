import { expect } from "chai";
import type { Answer, Resources } from "../../../src/model/resources.js";
import type { Host, PortConfig } from "../../../src/model/host.js";
import { type Limits, limitsOf, limitsOfPolicy } from "../../../src/features/qos/limits.js";
import type { Port, QosPolicy } from "../../../src/model/objects.js";
import type { PortRow, QosRow, StringMap, SwitchView } from "../../../src/model/switch.js";
import { vifOf } from "../../../src/model/vif.js";
import { assignMeters, meterRecordChange } from "../../../src/features/qos/meters.js";
import { qosChanges, type QosPort, unusedQos } from "../../../src/features/qos/rows.js";
import { qosFlowSets } from "../../../src/features/qos/flows.js";
import { Desired } from "../../../src/pipeline/desired.js";
import { uuid } from "../support/objects.js";
import { settingsWith } from "../support/settings.js";
import { EMPTY } from "../simulation/switch.js";

const settings = settingsWith();
const RATE = { rate: 800, burst: 0 };
const BANDWIDTH: Limits = { kbps: { ingress: RATE, egress: RATE }, pktps: {} };
const PACKETS: Limits = { kbps: {}, pktps: { egress: RATE } };

function port(n: number, limits: Limits | undefined, type = "", more: Partial<PortRow> = {}): QosPort {
  const rest = { options: {}, otherConfig: {}, ingressPolicingRate: 0, ingressPolicingBurst: 0 };
  const member = { uuid: `i${n}`, name: `p${n}`, type, ofport: n, externalIds: { "iface-id": uuid(n) }, ...rest };
  const row = {
    uuid: `p${n}`,
    name: `p${n}`,
    trunks: [],
    otherConfig: {},
    externalIds: {},
    interfaces: [member],
    ...more,
  };
  return { vif: vifOf(row)!, config: { portId: uuid(n), ofport: n, segment: { type: "local" } } as PortConfig, limits };
}

function viewWith(rows: Record<string, StringMap>): SwitchView {
  const qos = Object.entries(rows).map(([id, externalIds]): [string, QosRow] => [
    id,
    { uuid: id, type: "linux-htb", externalIds, otherConfig: {}, queues: new Map([[0, "shared"]]) },
  ]);
  const queue = { uuid: "shared", otherConfig: {}, externalIds: { type: "bandwidth_limit" } };
  const maps = { bridges: new Map(), qos: new Map(qos), queues: new Map([["shared", queue]]) };
  return { ...EMPTY, ...maps };
}

describe("a port's limits", () => {
  const policy: QosPolicy = { id: uuid(3), rules: [{ kind: "dscp", mark: 26 }] };
  const limitsWith = (answer?: Answer<QosPolicy>) => {
    const ports = new Map([
      [uuid(1), { kind: "found", value: { networkId: uuid(2), qosPolicyId: policy.id } as Port }],
    ]);
    return limitsOf(uuid(1), { ports, qosPolicies: new Map(answer && [[policy.id, answer]]) } as unknown as Resources);
  };

  it("are unknown, not absent, until the policy is read, and stay when it turns unreadable", () => {
    expect(limitsWith()).to.include({ kind: "unknown" });
    expect(limitsWith({ kind: "unreadable", reason: "odd" })).to.include({ kind: "quarantined" });
    expect(limitsWith({ kind: "unreadable", reason: "odd", last: policy })).to.include({ dscp: 26 });
    expect(limitsWith({ kind: "absent" })).to.equal(undefined);
  });

  it("are the network's for a guest and for a router's gateway, and never for Neutron's other ports", () => {
    const isLimited = (deviceOwner: string, qosPolicyId?: string) => {
      const only = (id: string, value: object) => new Map([[id, { kind: "found", value }]]);
      const ports = only(uuid(1), { networkId: uuid(2), deviceOwner, qosPolicyId });
      const resources = {
        ports,
        networks: only(uuid(2), { qosPolicyId: policy.id }),
        qosPolicies: only(policy.id, policy),
      };
      return limitsOf(uuid(1), resources as unknown as Resources) !== undefined;
    };
    const limited = ["", "compute:nova", "trunk:subport", "network:router_gateway", "network:floatingip_agent_gateway"];
    const free = ["network:dhcp", "network:router_interface", "network:router_ha_interface", "neutron:LOADBALANCERV2"];
    expect([...limited, ...free].filter((owner) => isLimited(owner))).to.deep.equal(limited);
    expect(free.filter((owner) => isLimited(owner, policy.id))).to.deep.equal(free);
  });

  it("leave out a rate of 0, and a minimum for ingress", () => {
    const rules: QosPolicy["rules"] = [
      { kind: "bandwidth-limit", direction: "egress", kbps: 0, burstKb: 5 },
      { kind: "packet-rate-limit", direction: "egress", kpps: 0, burstK: 5 },
      { kind: "minimum-bandwidth", direction: "ingress", kbps: 5 },
    ];
    expect(limitsOfPolicy({ id: uuid(3), rules })).to.deep.equal({ kbps: {}, pktps: {} });
  });
});

describe("the rows of QoS", () => {
  it("police what a vhost-user port receives, in bytes", () => {
    const changes = qosChanges({ settings, view: viewWith({}) } as unknown as Host, [
      port(1, BANDWIDTH, "dpdkvhostuserclient"),
    ]);
    expect(changes).to.have.length(1);
    expect(changes[0]).to.deep.nested.include({
      "spec.type": "egress-policer",
      "spec.otherConfig": { cir: "100000", cbs: "80000" },
    });
  });

  it("spare the operator's QoS, and a queue that it shares", () => {
    const view = viewWith({ operators: {}, agents: { id: "p2", _type: "bandwidth_limit" } });
    const ports = [port(1, undefined, "", { qos: "operators" }), port(2, undefined, "", { qos: "agents" })];
    expect(qosChanges({ settings, view } as unknown as Host, ports)).to.deep.equal([{ kind: "clear-qos", port: "p2" }]);
    expect(unusedQos(view)).to.deep.equal([{ kind: "delete-qos", qos: "agents" }]);
  });
});

describe("meters", () => {
  it("keep a bandwidth only where rows cannot", () => {
    const ports = ["", "dpdkvhostuser", "patch", "internal"].map((type, i) => port(i + 1, BANDWIDTH, type));
    expect(assignMeters(ports, settings, []).map(({ meters }) => meters.length)).to.deep.equal([0, 0, 2, 2]);
  });

  it("keep the ids that either release recorded, and never share one or take one that is on the switch", () => {
    const recording = (n: number, prefix: string, id: string) =>
      port(n, PACKETS, "", { otherConfig: { [`${prefix}${uuid(n)}_egress`]: id } });
    const ports = [
      port(1, PACKETS),
      recording(2, "", "2"),
      recording(3, "pps_", "77"),
      recording(4, "", "77"),
      recording(5, "", "x"),
    ];
    const assigned = assignMeters(ports, settings, [1, 4]);
    expect(assigned.map(({ meters }) => meters[0]!.id)).to.deep.equal([3, 2, 77, 5, 6]);
    expect(meterRecordChange(assigned[1]!)).to.deep.include({
      edit: { otherConfig: { [`pps_${uuid(2)}_egress`]: "2" } },
    });
  });
});

describe("a port's QoS flows", () => {
  it("keep its mark while the switch refuses the flow of a meter that is missing", () => {
    const desired = new Desired();
    desired.update(qosFlowSets("br-int", assignMeters([port(1, { ...PACKETS, dscp: 26 })], settings, [])));
    desired.confirm();
    const flowWith = (action: string) =>
      desired
        .bridge("br-int")
        .flows()
        .find(({ actions }) => actions.includes(action));
    desired.reject(flowWith("meter:1")!.owner, "OFPMMFC_INVALID_METER");
    expect([!!flowWith("meter:1"), !!flowWith("26->ip_dscp")]).to.deep.equal([false, true]);
  });
});
