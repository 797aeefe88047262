// Groups the wired ports into networks, and gives each network its local VLAN.
import { networkKey, type LocalNetwork, type PortConfig } from "../model/host.js";
import { renewed } from "../model/same.js";
import type { BridgeRow } from "../model/switch.js";
import { liveTag } from "../model/vif.js";
import type { Log } from "../util/log.js";
import { LocalVlans } from "./local-vlans.js";
import type { LocalPort, PortTable } from "./port-table.js";

const EXHAUSTED = { kind: "refused", reason: "all 4,094 local VLANs of this host are in use" } as const;

export class LocalNetworks {
  readonly vlans = new LocalVlans();
  /** Local VLANs that have been given out, but whose old connections and learned MACs are still to be removed. */
  readonly newVlans = new Set<number>();
  private last: ReadonlyMap<string, LocalNetwork> | undefined;

  constructor(
    private readonly ports: PortTable,
    private readonly log: Log,
  ) {}

  /** The first call adopts the tags that the ports have, so the server must have described every adopted port. */
  update(integration: BridgeRow | undefined, reserved: ReadonlySet<number>): LocalNetwork[] {
    if (!this.last) this.adoptTags();
    const members = new Map<string, { localVlan: number; ports: LocalPort[] }>();
    for (const port of this.ports.all) {
      const { config, answer } = port.state;
      if (config === undefined) continue;
      const key = networkKey(config);
      const known = members.get(key);
      const localVlan = this.vlans.of(key) ?? this.followSegment(config) ?? this.allocate(key, integration, reserved);
      if (known) known.ports.push(port);
      else if (localVlan !== undefined) members.set(key, { localVlan, ports: [port] });
      else this.ports.send(port, { kind: "decided", answer, blocker: EXHAUSTED });
    }
    const networks = new Map<string, LocalNetwork>();
    for (const [key, { localVlan, ports }] of members) {
      const configs = ports.map(({ state }) => state.config as PortConfig);
      const { networkId, segment } = configs[0] as PortConfig;
      const mapping = { networkId, segment, localVlan };
      for (const port of ports) if (this.ports.isDirty(port)) this.ports.send(port, { kind: "mapped", mapping });
      // The pipeline tells by identity that a network has not changed.
      networks.set(key, renewed(this.last?.get(key), { networkId, segment, localVlan, ports: configs }));
    }
    this.last = networks;
    return [...networks.values()];
  }

  private adoptTags(): void {
    const claims = this.ports.states.flatMap(({ adopted, vif: { row }, config }) => {
      const tag = liveTag(row);
      if (!adopted || config === undefined || tag === undefined) return [];
      return { network: networkKey(config), tag, recorded: row.otherConfig.net_uuid === config.networkId };
    });
    const lines = this.vlans
      .adopt(claims)
      .map(({ network, tag }) => `Network ${network} cannot keep local VLAN ${tag}`);
    for (const line of new Set(lines)) this.log.warn(`${line}, which contradicts the tags of other ports`);
  }

  /** A network that moves to another provider VLAN keeps its local VLAN, and with it its tracked connections. */
  private followSegment(config: PortConfig): number | undefined {
    const { networkId, segment } = config;
    const { all } = this.ports;
    const before = all.find(({ state }) => state.mapping?.networkId === networkId)?.state.mapping;
    if (segment.type !== "vlan" || before?.segment.type !== "vlan" || before.segment.physnet !== segment.physnet)
      return undefined;
    const key = networkKey(before);
    const stillUsed = all.some(
      ({ state }) => state.config?.networkId === networkId && networkKey(state.config) === key,
    );
    return stillUsed ? undefined : this.vlans.rename(key, networkKey(config));
  }

  /** A number stays out of use for as long as any port or flow carries it. */
  private allocate(key: string, integration: BridgeRow | undefined, reserved: ReadonlySet<number>): number | undefined {
    const tags = [...(integration?.ports.values() ?? [])].flatMap(({ tag }) => tag ?? []);
    const localVlan = this.vlans.allocate(key, new Set([...reserved, ...tags]));
    if (localVlan !== undefined) this.newVlans.add(localVlan);
    return localVlan;
  }
}
