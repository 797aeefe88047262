// Ports with more groups, remote groups and addresses than the API could be given in a test's time.
import type { Answer, Resources } from "../../../src/model/resources.js";
import type { Host, PortConfig } from "../../../src/model/host.js";
import type { Member, Port, Rule, SecurityGroup } from "../../../src/model/objects.js";
import type { Uuid } from "../../../src/model/values.js";
import { decide } from "../../../src/model/decision.js";
import { Desired } from "../../../src/pipeline/desired.js";
import { compileWithFirewall } from "./features.js";
import { NETWORK_ID, uuid, type PortSpec } from "./objects.js";
import { portWith, vifWith } from "./plugs.js";
import { settingsWith } from "./settings.js";
import { EMPTY } from "../simulation/switch.js";

export const times = <T>(count: number, make: (n: number) => T): T[] =>
  Array.from({ length: count }, (_, n) => make(n));

export class Crowd implements Resources {
  readonly ports = new Map<Uuid, Answer<Port>>();
  readonly groups = new Map<Uuid, Answer<SecurityGroup>>();
  readonly members = new Map<Uuid, Answer<readonly Member[]>>();
  readonly networks = new Map();
  readonly qosPolicies = new Map();
  private ids = 0x10000;

  constructor(readonly settings = settingsWith("[agent]\ntunnel_types =\nl2_population = false")) {}

  remote(members: readonly Member[], kind: "group" | "address-group" = "group"): { kind: typeof kind; id: Uuid } {
    const id = uuid(++this.ids);
    this.members.set(id, { kind: "found", value: members });
    return { kind, id };
  }

  /** A rule is for all of IPv4's ingress, unless it says otherwise. */
  group(specs: readonly Partial<Rule>[], stateful = true): Uuid {
    const id = uuid(++this.ids);
    const rules = specs.map((spec): Rule => ({
      id: uuid(++this.ids),
      direction: "ingress",
      family: 4,
      remote: { kind: "any" },
      ...spec,
    }));
    this.groups.set(id, { kind: "found", value: { id, stateful, rules } });
    return id;
  }

  verdict(ofport: number, spec: Partial<PortSpec>): ReturnType<typeof decide> {
    const id = uuid(ofport);
    this.ports.set(id, { kind: "found", value: portWith({ id, segment: { type: "local" }, ...spec }) });
    return decide(vifWith({ ofport, ids: { "iface-id": id } }), this, this.settings);
  }

  wire(ofport: number, spec: Partial<PortSpec>): PortConfig {
    const verdict = this.verdict(ofport, spec);
    if (verdict.kind !== "wire") throw new Error(verdict.reason);
    return verdict.config;
  }

  compile(ports: readonly PortConfig[]): Desired {
    const host: Host = {
      settings: this.settings,
      view: EMPTY,
      resources: this,
      networks: [{ networkId: NETWORK_ID, segment: { type: "local" }, localVlan: 1, ports }],
    };
    const desired = new Desired();
    desired.update(compileWithFirewall(host));
    return desired;
  }
}
