// Joins trunk bridges to br-int. A trunk never holds up the start: its patch ports are ordinary ports, and they stay as
// they are until the server has described it.
import type { Host } from "../../model/host.js";
import type { BridgeRow, RowChange, SwitchView } from "../../model/switch.js";
import { trunksIn } from "../../neutron/trunks.js";
import { orphanChanges, peerName, trunkBridgeName, trunkBridgesOf, trunkChanges } from "../../pipeline/trunks.js";
import type { TrunkBridge } from "../../pipeline/trunks.js";
import type { Feature, FeatureEvents } from "../feature.js";
import type { World } from "../world.js";
import { TrunkReporter } from "./trunk-reporter.js";

/** os-vif makes the bridge well before libvirt plugs the guest into it. */
export const VACANCY_MS = 60_000;
/** Once its guest has left, a bridge is needed again only in a hard reboot, which has little to do in between. */
export const DESERTED_MS = 30_000;

interface Vacancy {
  readonly timer: NodeJS.Timeout;
  over: boolean;
}

export class Trunks implements Feature {
  private readonly reporter: TrunkReporter;
  private seen: SwitchView["bridges"] | undefined;
  private bridges: readonly TrunkBridge[] = [];
  /** By the uuid of the bridge. */
  private readonly vacancies = new Map<string, Vacancy>();
  /** By the uuid of the bridge: the patch ports that it has had since we last wrote to it. */
  private standing = new Map<string, ReadonlySet<string>>();
  /** Whether anything that the rows depend on has changed since they were last right. */
  private due = true;

  constructor(
    private readonly world: World,
    private readonly events: FeatureEvents,
  ) {
    this.reporter = new TrunkReporter(world, () => this.touch());
    world.link.on("push", (push) => {
      if (push.type !== "Trunk" || push.event !== "deleted") return;
      const names = trunksIn(push).map(trunkBridgeName);
      for (const { row } of this.bridges) if (names.includes(row.name)) this.endVacancy(row);
    });
  }

  observe(view: SwitchView): void {
    if (view.bridges !== this.seen) {
      const occupied = new Set(this.bridges.flatMap(({ row, vacant }) => (vacant ? [] : row.uuid)));
      this.seen = view.bridges;
      this.bridges = trunkBridgesOf(view);
      this.due = true;
      this.timeVacancies(occupied);
    }
    if (this.reporter.see(this.bridges, view.bridges.get(this.world.settings.bridges.integration))) this.due = true;
  }

  /** Each trunk owns its changes, so that one that cannot be written holds up no other. */
  async afterFlows({ settings }: Host): Promise<void> {
    const { mirror } = this.world;
    const integration = this.seen?.get(settings.bridges.integration);
    if (!this.due || integration === undefined) return;
    const transactions = this.bridges.map((bridge): RowChange[] => [
      ...trunkChanges(bridge, this.reporter.answerFor(bridge), {
        integration,
        ports: mirror.cloud.ports,
        host: settings.host,
      }),
      ...(this.vacancies.get(bridge.row.uuid)?.over ? this.disposal(bridge.row) : []),
    ]);
    const remade = this.findRemade(transactions);
    const writes = [
      ...this.bridges.map(({ row }, i) => ({ owner: `bridge/${row.name}`, changes: transactions[i] ?? [] })),
      ...orphanChanges(integration, this.bridges).map((change) => ({ owner: "trunks", changes: [change] })),
    ];
    this.due = false;
    try {
      const refused = await this.events.writer.write("trunks", writes);
      this.due ||= refused.size > 0;
    } catch (error) {
      this.due = true;
      throw error;
    }
    for (const { row } of remade) this.events.repaired(`a patch port of ${row.name}`);
  }

  stop(): void {
    this.reporter.stop();
    for (const { timer } of this.vacancies.values()) clearTimeout(timer);
  }

  /** The bridges whose transactions bring back a patch port that somebody else has deleted. */
  private findRemade(transactions: readonly (readonly RowChange[])[]): TrunkBridge[] {
    const before = this.standing;
    this.standing = new Map();
    return this.bridges.filter(({ row, patches }, i) => {
      const [changes = [], known = new Set<string>()] = [transactions[i], before.get(row.uuid)];
      const names = patches.flatMap(({ name }) => [name, peerName(name)]);
      const added = changes.flatMap((change) => (change.kind === "add-port" ? change.name : []));
      if (changes.length === 0) this.standing.set(row.uuid, new Set([...known, ...names]));
      return added.some((name) => known.has(name));
    });
  }

  private disposal({ uuid, ports }: BridgeRow): RowChange[] {
    return [{ kind: "delete-bridge", bridge: uuid, ports: Array.from(ports.values(), (port) => port.uuid) }];
  }

  private timeVacancies(occupied: ReadonlySet<string>): void {
    const vacant = this.bridges.flatMap(({ row, vacant }) => (vacant ? row : []));
    for (const [uuid, { timer }] of this.vacancies) {
      if (vacant.some((row) => row.uuid === uuid)) continue;
      clearTimeout(timer);
      this.vacancies.delete(uuid);
    }
    for (const row of vacant) {
      if (this.vacancies.has(row.uuid)) continue;
      const timer = setTimeout(() => this.endVacancy(row), occupied.has(row.uuid) ? DESERTED_MS : VACANCY_MS);
      this.vacancies.set(row.uuid, { timer, over: false });
    }
  }

  private endVacancy({ uuid, name }: BridgeRow): void {
    const vacancy = this.vacancies.get(uuid);
    if (vacancy === undefined || vacancy.over) return;
    this.world.log.info(`Removing the trunk bridge ${name}, which has no guest`);
    vacancy.over = true;
    this.touch();
  }

  private touch(): void {
    this.due = true;
    this.events.wake();
  }
}
