// Decides each port's config from its interface and the server's objects. It writes nothing.
import { decide, interimConfig, standingOf, type Blocker, type Decision } from "../model/decision.js";
import type { HostSettings, PortConfig } from "../model/host.js";
import type { Port } from "../model/objects.js";
import { lastGood, NO_RESOURCES, type Answer, type Resources } from "../model/resources.js";
import { renewed, same } from "../model/same.js";
import type { SwitchView } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import type { Vif } from "../model/vif.js";
import type { LocalPort, PortTable } from "./port-table.js";

/** A feature's say in the decisions. */
export interface PortChecks {
  /** Corrects what an interface says about itself, before anything is decided on it. */
  identify?(vif: Vif, view: SwitchView): Vif;
  /** Called at the start of each pass, with the ports that will be wired unless `check` blocks them. */
  observe?(view: SwitchView, ports: readonly PortConfig[]): void;
  /** Says why a port cannot get this config yet. */
  check?(port: PortConfig): Blocker | undefined;
}

/** The last decision on a port, before the features and other interfaces had their say. */
interface Memo {
  /** As the features have identified it. */
  readonly vif: Vif;
  readonly answer: Answer<Port> | undefined;
  readonly decision: Decision;
  readonly groupIds: readonly Uuid[] | undefined;
  /** Whether the last change of its groups has brought a new one. */
  readonly gainedGroup: boolean;
}

export class Decisions {
  /** The server's objects as of the last `update`. Unlike the cache, this holds still while a pass waits. */
  resources = NO_RESOURCES;
  private readonly memos = new WeakMap<LocalPort, Memo>();
  private standings = new Map<Uuid, ReturnType<typeof standingOf>>();
  /** The ports whose id another interface claims too. */
  private contested = new Set<LocalPort>();

  constructor(
    private readonly settings: HostSettings,
    private readonly ports: PortTable,
    private readonly checks: readonly PortChecks[],
  ) {
    ports.on("membership", () => this.findContested());
  }

  update(view: SwitchView, resources: Resources): void {
    const changedGroups = this.changedGroups(resources);
    const winners = new Map<Uuid | undefined, LocalPort>();
    const configs: PortConfig[] = [];
    const memos = this.ports.all.map((port) => {
      const memo = this.memoOf(port, view, resources, changedGroups);
      const { decision } = memo;
      const config = decision.kind === "wire" ? decision.config : decision.kind !== "refused" && port.state.config;
      if (config) configs.push(config);
      if (config && this.contested.has(port) && port.state.rank > (winners.get(config.portId)?.state.rank ?? -Infinity))
        winners.set(config.portId, port);
      return memo;
    });
    for (const feature of this.checks) feature.observe?.(view, configs);
    const blockers = this.ports.all.map((port, i) =>
      this.blockerOf(port, (memos[i] as Memo).decision, winners.get(port.state.vif.portId) ?? port),
    );
    this.keep(
      resources,
      this.ports.all.some(({ state }, i) => state.config && (blockers[i]?.kind ?? "refused") !== "refused"),
    );
    this.ports.all.forEach((port, i) => {
      const [memo, blocker] = [memos[i] as Memo, blockers[i]];
      const [{ answer }, config, { state }] = [memo, this.configOf(port, memo, blocker), port];
      // True of nearly every port in nearly every pass.
      if (answer === state.answer && config === state.config && !blocker && !state.configBlocker) return;
      this.ports.send(port, { kind: "decided", answer, config, blocker });
    });
  }

  /** Decides again only if the port, the server's description of it or one of its groups has changed. */
  private memoOf(port: LocalPort, view: SwitchView, resources: Resources, changedGroups: readonly Uuid[]): Memo {
    const { vif, config } = port.state;
    const [last, answer] = [this.memos.get(port), vif.portId && resources.ports.get(vif.portId)];
    const isOwn = (id: Uuid): boolean | undefined => config?.groupIds.includes(id) || last?.groupIds?.includes(id);
    const unchanged = last && last.answer === answer && !changedGroups.some(isOwn);
    if (unchanged && !this.ports.isDirty(port)) return last;
    const identified = this.checks.reduce((sofar, feature) => feature.identify?.(sofar, view) ?? sofar, vif);
    // Any other decision may be waiting for a group that is new to the cache, and so not among the changed ones.
    if (unchanged && identified === last.vif && (last.decision.kind === "wire" || !answer)) return last;
    const decision = renewed(last?.decision, decide(identified, resources, this.settings));
    const groupIds = lastGood(answer)?.groupIds ?? last?.groupIds;
    const before = new Set(last?.groupIds);
    const gained = same(groupIds, last?.groupIds) ? last?.gainedGroup : groupIds?.some((id) => !before.has(id));
    const memo = { vif: identified, answer, decision, groupIds, gainedGroup: gained === true };
    this.memos.set(port, memo);
    return memo;
  }

  private blockerOf(port: LocalPort, decision: Decision, winner: LocalPort): Blocker | undefined {
    if (winner !== port && decision.kind !== "refused")
      return { kind: "refused", reason: `the interface ${winner.state.vif.row.name} has the same iface-id` };
    if (decision.kind !== "wire") return decision;
    let blocker: Blocker | undefined;
    for (const feature of this.checks) blocker ??= feature.check?.(decision.config);
    return blocker;
  }

  /** A wired port that is blocked keeps its flows, but not an address or a group that the server has taken from it. */
  private configOf({ state }: LocalPort, memo: Memo, blocker: Blocker | undefined): PortConfig | undefined {
    const { decision, gainedGroup } = memo;
    const port = lastGood(memo.answer);
    if (blocker && (!state.config || !port || blocker.kind === "refused")) return state.config;
    if (decision.kind === "wire") return decision.config;
    const changingGroups = blocker?.kind === "unknown" && gainedGroup;
    return state.config && port && interimConfig(state.config, port, changingGroups, this.resources);
  }

  /** A port that keeps its last config needs the groups of that config, which the cache may have dropped. */
  private keep(now: Resources, withOld: boolean): void {
    const old = this.resources;
    const copy = <T>(current: ReadonlyMap<Uuid, T>, before: ReadonlyMap<Uuid, T>): Map<Uuid, T> =>
      new Map(withOld ? [...before, ...current] : current);
    this.resources = {
      ports: now.ports,
      networks: copy(now.networks, old.networks),
      groups: copy(now.groups, old.groups),
      members: copy(now.members, old.members),
      qosPolicies: copy(now.qosPolicies, old.qosPolicies),
    };
  }

  /** The groups that now mean something else to a decision. A new rule or member seldom does that. */
  private changedGroups(resources: Resources): Uuid[] {
    const before = this.standings;
    this.standings = new Map(Array.from(resources.groups.keys(), (id) => [id, standingOf(id, resources)]));
    return [...before.keys()].filter((id) => !same(before.get(id), this.standings.get(id)));
  }

  private findContested(): void {
    const firsts = new Map<Uuid | undefined, LocalPort>();
    this.contested = new Set();
    for (const port of this.ports.all) {
      const first = firsts.get(port.state.vif.portId);
      if (first) this.contested.add(first).add(port);
      else firsts.set(port.state.vif.portId, port);
    }
  }
}
