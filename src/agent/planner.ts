// From interfaces and the server's objects to wired ports in local networks. It writes nothing.
import { lastGood, type Cloud } from "../model/cloud.js";
import { networkKey, type LocalNetwork, type Wiring } from "../model/host.js";
import { LocalVlans } from "../model/local-vlans.js";
import { renewed } from "../model/same.js";
import type { SwitchView } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import { Key, liveTag, vifOf, vifsOn, type Vif } from "../model/vif.js";
import { interimWiring, type Obstacle, type Verdict } from "../model/wiring.js";
import type { Feature } from "./feature.js";
import type { Inheritance } from "./inheritance.js";
import { isAbout, unreportedNote } from "./notes.js";
import { isSettled, type Plug } from "./readiness.js";
import { Verdicts } from "./verdicts.js";
import type { World } from "./world.js";

function isSameIncarnation(a: Vif, b: Vif): boolean {
  return a.claim === b.claim && a.version === b.version && a.interface.ofport === b.interface.ofport;
}

/** Those whose port another interface claims too. */
function rivalsAmong(plugs: readonly Plug[]): Set<Plug> {
  const firsts = new Map<Uuid | undefined, Plug>();
  const rivals = new Set<Plug>();
  for (const plug of plugs) {
    const first = firsts.get(plug.vif.portId);
    if (first) rivals.add(first).add(plug);
    else firsts.set(plug.vif.portId, plug);
  }
  return rivals;
}

export function describePlug({ vif }: Plug): string {
  return `Port ${vif.portId ?? JSON.stringify(vif.claim)} (${vif.row.name})`;
}

export class Planner {
  readonly localVlans = new LocalVlans();
  /** Local VLANs that were given out, and that nothing has been cleaned for yet. */
  readonly newVlans = new Set<number>();
  /** The server's word as of the last `decide`. Unlike the mirror's, it holds still while a pass waits for the switch. */
  cloud: Cloud = {
    ports: new Map(),
    networks: new Map(),
    groups: new Map(),
    members: new Map(),
    qosPolicies: new Map(),
  };
  private readonly byInterface = new Map<string, Plug>();
  private readonly verdicts: Verdicts;
  private rivals: ReadonlySet<Plug> = new Set();
  private list: readonly Plug[] = [];
  private seen: unknown;
  private arrivals = 0;
  private adopted = false;

  constructor(
    private readonly world: Pick<World, "settings" | "log">,
    private readonly features: readonly Feature[],
  ) {
    this.verdicts = new Verdicts(world.settings);
  }

  get plugs(): readonly Plug[] {
    return this.list;
  }

  /** Those that a pass may have work for. They are few even on a full host. */
  get unsettled(): Plug[] {
    return this.list.filter((plug) => !isSettled(plug));
  }

  /** Follows br-int. Returns whether a plug has come or gone. */
  see(view: SwitchView): boolean {
    const bridge = view.bridges.get(this.world.settings.bridges.integration);
    const atStart = this.seen === undefined;
    if (this.seen === (bridge ?? null)) return false;
    this.seen = bridge ?? null;
    let arrived = atStart;
    this.list = vifsOn(bridge).map((vif) => {
      const known = this.byInterface.get(vif.interface.uuid);
      if (known && (known.vif === vif || isSameIncarnation(known.vif, vif))) {
        known.vif = vif;
        return known;
      }
      const plug = this.newPlug(vif, atStart, known);
      this.byInterface.set(vif.interface.uuid, plug);
      arrived = true;
      return plug;
    });
    const departed = this.byInterface.size > this.list.length;
    if (departed) this.forgetUnplugged();
    if (arrived || departed) this.rivals = rivalsAmong(this.list);
    return arrived || departed;
  }

  /** Whether the plug is still on the switch as it was decided on, even if no pass has seen the latest change. */
  isCurrent(plug: Plug, view: SwitchView | undefined): boolean {
    const { vif } = plug;
    const row = view?.bridges.get(this.world.settings.bridges.integration)?.ports.get(vif.row.name);
    const now = row && vifOf(row);
    return this.byInterface.get(now?.interface.uuid ?? "") === plug && now !== undefined && isSameIncarnation(now, vif);
  }

  /** Notes are true only of holdfast's own flows. If another agent has run since, it has reported what it wired. */
  inherit({ pipeline }: Inheritance): void {
    for (const plug of this.list) {
      if (!plug.inherited) continue;
      if (pipeline === "other") plug.note = undefined;
      if (pipeline === "none" || (plug.note !== undefined && !isAbout(plug.note, plug.vif))) plug.markHolds = false;
    }
  }

  /** Decides anew on each port whose row, record or groups have changed. */
  decide(view: SwitchView, cloud: Cloud): void {
    const verdicts = this.verdicts.of(this.list, view, cloud);
    const winners = new Map<string, Plug>();
    const wirings: Wiring[] = [];
    this.list.forEach((plug, i) => {
      const verdict = verdicts[i];
      const wiring = verdict?.kind === "wire" ? verdict.wiring : verdict?.kind === "refused" ? undefined : plug.wiring;
      if (wiring === undefined) return;
      wirings.push(wiring);
      const contested = this.rivals.has(plug);
      if (contested && plug.rank > (winners.get(wiring.portId)?.rank ?? -Infinity)) winners.set(wiring.portId, plug);
    });
    for (const feature of this.features) feature.observe?.(view, wirings);
    this.list.forEach((plug, i) => {
      const winner = winners.get(plug.vif.portId ?? "") ?? plug;
      const verdict = verdicts[i] as Verdict;
      if (winner === plug || verdict.kind === "refused") this.accept(plug, this.featuresOn(verdict));
      else this.accept(plug, { kind: "refused", reason: `the interface ${winner.vif.row.name} has the same iface-id` });
    });
    // A port that keeps its last wiring needs the groups of that wiring, which the mirror may have let go.
    const keeping = this.list.filter(({ obstacle, wiring }) => obstacle && wiring);
    const copy = <T>(now: ReadonlyMap<Uuid, T>, before: ReadonlyMap<Uuid, T>): Map<Uuid, T> =>
      new Map(keeping.length > 0 ? [...before, ...now] : now);
    this.cloud = {
      ports: cloud.ports,
      networks: copy(cloud.networks, this.cloud.networks),
      groups: copy(cloud.groups, this.cloud.groups),
      members: copy(cloud.members, this.cloud.members),
      qosPolicies: copy(cloud.qosPolicies, this.cloud.qosPolicies),
    };
    for (const plug of keeping) this.follow(plug);
  }

  /** Groups the wired ports into networks. The first call adopts the tags, so it must wait for complete input. */
  networks(view: SwitchView, inUse: ReadonlySet<number>): LocalNetwork[] {
    if (!this.adopted) this.adoptTags();
    const members = new Map<string, { localVlan: number; plugs: Plug[] }>();
    for (const plug of this.list) {
      const { wiring } = plug;
      if (wiring === undefined) continue;
      const key = networkKey(wiring);
      const known = members.get(key);
      if (known) {
        known.plugs.push(plug);
        continue;
      }
      const localVlan = this.localVlans.of(key) ?? this.followSegment(wiring) ?? this.allocate(key, view, inUse);
      if (localVlan !== undefined) members.set(key, { localVlan, plugs: [plug] });
      else this.accept(plug, { kind: "refused", reason: "all 4,094 local VLANs of this host are in use" });
    }
    return Array.from(members.values(), ({ localVlan, plugs }) => {
      const ports = plugs.map(({ wiring }) => wiring as Wiring);
      const { networkId, segment } = ports[0] as Wiring;
      // The pipeline tells by identity that a network has not changed.
      const network = renewed(plugs.find((plug) => plug.network)?.network, { networkId, segment, localVlan, ports });
      for (const plug of plugs) plug.network = network;
      return network;
    });
  }

  private forgetUnplugged(): void {
    const present = new Set(this.list);
    for (const [uuid, plug] of this.byInterface) {
      if (present.has(plug)) continue;
      this.byInterface.delete(uuid);
      this.world.log.info(`${describePlug(plug)} is unplugged`);
    }
  }

  private newPlug(vif: Vif, atStart: boolean, predecessor: Plug | undefined): Plug {
    const inherited = atStart && liveTag(vif.row) !== undefined && vif.interface.ofport !== undefined;
    // A new version on the same row is no new plug to the server: a DOWN would cut the guest off from its peers.
    const carried = predecessor?.vif.claim === vif.claim && predecessor.vif.interface.ofport === vif.interface.ofport;
    const note = inherited ? vif.interface.externalIds[Key.reported] : carried ? predecessor.note : unreportedNote(vif);
    const rank = predecessor?.rank ?? (atStart ? Number(inherited) - 1 : ++this.arrivals);
    return { vif, inherited, rank, markHolds: inherited, note, reportDue: true };
  }

  private featuresOn(verdict: Verdict): Verdict {
    if (verdict.kind !== "wire") return verdict;
    let obstacle: Obstacle | undefined;
    for (const feature of this.features) obstacle ??= feature.obstacle?.(verdict.wiring);
    return obstacle ?? verdict;
  }

  private accept(plug: Plug, verdict: Verdict): void {
    if (verdict.kind === "wire") {
      plug.wiring = renewed(plug.wiring, verdict.wiring);
      plug.obstacle = undefined;
      return;
    }
    plug.obstacle = verdict;
    if (verdict.kind !== "refused") return;
    plug.wiring = plug.network = plug.confirmed = plug.effective = undefined;
    plug.markHolds = false;
    plug.note = unreportedNote(plug.vif);
  }

  /** No obstacle keeps in force what the server has taken from a wired port. */
  private follow(plug: Plug): void {
    const { wiring, verdict, obstacle, groupChange } = plug;
    const port = lastGood(plug.answer);
    if (wiring === undefined || port === undefined) return;
    const changing = obstacle?.kind === "unknown" && groupChange?.gained === true;
    const next = verdict?.kind === "wire" ? verdict.wiring : interimWiring(wiring, port, changing, this.cloud);
    plug.wiring = renewed(wiring, next);
  }

  private adoptTags(): void {
    this.adopted = true;
    const claims = this.list.flatMap(({ inherited, vif: { row }, wiring }) => {
      const tag = liveTag(row);
      if (!inherited || wiring === undefined || tag === undefined) return [];
      return { network: networkKey(wiring), tag, recorded: row.otherConfig.net_uuid === wiring.networkId };
    });
    const lines = this.localVlans.adopt(claims).map(({ network, tag }) => `Network ${network} cannot keep tag ${tag}`);
    for (const line of new Set(lines)) this.world.log.warn(`${line}, which contradicts the tags of other ports`);
  }

  /** A network that moves to another provider VLAN keeps its local VLAN, and with it its tracked connections. */
  private followSegment(wiring: Wiring): number | undefined {
    const { networkId, segment } = wiring;
    const before = this.list.find(({ network }) => network?.networkId === networkId)?.network;
    if (segment.type !== "vlan" || before?.segment.type !== "vlan" || before.segment.physnet !== segment.physnet)
      return undefined;
    const key = networkKey(before);
    const stillUsed = this.list.some((plug) => plug.wiring?.networkId === networkId && networkKey(plug.wiring) === key);
    return stillUsed ? undefined : this.localVlans.rename(key, networkKey(wiring));
  }

  /** A number stays out of use for as long as any port or flow carries it. */
  private allocate(key: string, view: SwitchView, inUse: ReadonlySet<number>): number | undefined {
    const rows = [...(view.bridges.get(this.world.settings.bridges.integration)?.ports.values() ?? [])];
    const localVlan = this.localVlans.allocate(key, new Set([...inUse, ...rows.flatMap(({ tag }) => tag ?? [])]));
    if (localVlan !== undefined) this.newVlans.add(localVlan);
    return localVlan;
  }
}
