// Joins trunk bridges to br-int. A trunk never holds up the start: its patch ports are ordinary ports, and they stay as
// they are until the server has described it.
import { CAN_FOLLOW, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { Tracer } from "../../agent/tracer.js";
import { flag } from "../../config/options.js";
import type { BridgeRow, RowChange, SwitchView } from "../../model/switch.js";
import { RECHECK_MS } from "../../neutron/cache/resource-cache.js";
import type { Push } from "../../neutron/decode/push.js";
import type { Contribution, Write } from "../../pipeline/contribution.js";
import type { Overdue } from "../../util/backlog.js";
import { TrunkReporter } from "./reporter.js";
import { orphanChanges, peerName, trunkBridgeName, trunkBridgesOf, trunkChanges } from "./rows.js";
import { withGuestVersion, type TrunkBridge } from "./rows.js";
import { SUBPORT, TRUNK, trunksIn } from "./rpc.js";
import { trunkTracer } from "./trace.js";

/** How long a new bridge waits for its guest. os-vif makes the bridge well before libvirt plugs the guest into it. */
export const VACANCY_MS = 60_000;
/** Once its guest has left, a bridge is needed again only in a hard reboot, which has little to do in between. */
export const DESERTED_MS = 30_000;

class Trunks implements Manager {
  readonly recheckMs = RECHECK_MS;
  readonly compileAhead = CAN_FOLLOW;
  readonly identify = withGuestVersion;
  readonly tracer: Tracer;
  private readonly reporter: TrunkReporter;
  private seen: SwitchView["bridges"] | undefined;
  private bridges: readonly TrunkBridge[] = [];
  /** By the uuid of a bridge that has no guest: the timer of its wait, or "over". */
  private readonly vacancies = new Map<string, NodeJS.Timeout | "over">();
  /** By the uuid of the bridge: the patch ports that it has had since it last needed a write. */
  private standing = new Map<string, ReadonlySet<string>>();
  /** Absent if anything that they depend on has changed. */
  private writes: readonly Write[] | undefined;

  constructor(private readonly context: Context) {
    this.reporter = new TrunkReporter(context, () => this.changed());
    this.tracer = trunkTracer(context.settings.bridges.integration);
  }

  observe(view: SwitchView): void {
    if (view.bridges !== this.seen) {
      const occupied = new Set(this.bridges.flatMap(({ row, vacant }) => (vacant ? [] : row.uuid)));
      this.seen = view.bridges;
      this.bridges = trunkBridgesOf(view);
      this.writes = undefined;
      this.timeVacancies(occupied);
    }
    if (this.reporter.follow(this.bridges, this.integration)) this.writes = undefined;
  }

  compile(): Contribution {
    const { integration } = this;
    return { lateRows: integration && (this.writes ??= this.writesFor(integration)) };
  }

  onPush(push: Push): void {
    const names = new Set(trunksIn(push).map(trunkBridgeName));
    if (names.size === 0) return;
    this.reporter.invalidate(names);
    if (push.type !== "Trunk" || push.event !== "deleted") return;
    for (const { row } of this.bridges) if (names.has(row.name)) this.endVacancy(row);
  }

  invalidate(): void {
    this.reporter.invalidate();
  }

  oldestDue(): Overdue | undefined {
    return this.reporter.oldestDue;
  }

  notes(): string[] {
    const vacant = this.bridges.flatMap(({ row, vacant }) => (vacant ? row.name : []));
    return [
      ...this.reporter.notes,
      ...vacant.map((name) => `A start removes ${name}, unless a guest comes within a minute.`),
    ];
  }

  private get integration(): BridgeRow | undefined {
    return this.seen?.get(this.context.settings.bridges.integration);
  }

  /** Each trunk owns its changes, so that one that cannot be written holds up no other. */
  private writesFor(integration: BridgeRow): Write[] {
    const surroundings = { integration, ports: this.context.cache.resources.ports, host: this.context.settings.host };
    const before = this.standing;
    this.standing = new Map();
    const writes = this.bridges.map((bridge): Write => {
      const { row, patches } = bridge;
      const changes: RowChange[] = trunkChanges(bridge, this.reporter.answerFor(bridge), surroundings);
      if (this.vacancies.get(row.uuid) === "over") {
        const ports = Array.from(row.ports.values(), ({ uuid }) => uuid);
        changes.push({ kind: "delete-bridge", bridge: row.uuid, ports });
      }
      const known = before.get(row.uuid) ?? new Set<string>();
      const names = patches.flatMap(({ name }) => [name, peerName(name)]);
      if (changes.length === 0) this.standing.set(row.uuid, new Set([...known, ...names]));
      const isRepair = changes.some((change) => change.kind === "add-port" && known.has(change.name));
      return { owner: `bridge/${row.name}`, changes, repairs: isRepair ? `a patch port of ${row.name}` : undefined };
    });
    return [
      ...writes,
      ...orphanChanges(integration, this.bridges).map((change) => ({ owner: "trunks", changes: [change] })),
    ];
  }

  private timeVacancies(occupied: ReadonlySet<string>): void {
    const vacant = this.bridges.flatMap(({ row, vacant }) => (vacant ? row : []));
    for (const [uuid, timer] of this.vacancies) {
      if (vacant.some((row) => row.uuid === uuid)) continue;
      if (timer !== "over") clearTimeout(timer);
      this.vacancies.delete(uuid);
    }
    for (const row of vacant) {
      if (this.vacancies.has(row.uuid)) continue;
      const timer = setTimeout(() => this.endVacancy(row), occupied.has(row.uuid) ? DESERTED_MS : VACANCY_MS).unref();
      this.vacancies.set(row.uuid, timer);
    }
  }

  private endVacancy({ uuid, name }: BridgeRow): void {
    const vacancy = this.vacancies.get(uuid);
    if (vacancy === undefined || vacancy === "over") return;
    this.context.log.info(`Removing the trunk bridge ${name}, which has no guest`);
    clearTimeout(vacancy);
    this.vacancies.set(uuid, "over");
    this.changed();
  }

  private changed(): void {
    this.writes = undefined;
    this.context.wake();
  }
}

const OPTIONS = { "[ovs] trunk_enabled": flag(true, "Wire trunks and their subports") };

declare module "../../config/options.js" {
  interface OptionTables {
    trunks: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly trunks: boolean;
  }
}

export const trunks: Feature = {
  options: OPTIONS,
  configure: (values) => ({ trunks: values.get("[ovs] trunk_enabled") }),
  enabled: (settings) => settings.trunks,
  resources: () => [TRUNK, SUBPORT],
  create: (context) => new Trunks(context),
};
