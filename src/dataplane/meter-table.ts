// Keeps br-int's meters equal to those that the features want. A meter is changed in place, so a limit holds through
// a restart. Deleting a meter deletes the flows that name it, so it is deleted only after they have gone.
import type { Meter, MeterChange } from "../model/meter.js";
import { same } from "../model/same.js";
import { isListenerMeter } from "../pipeline/packet-in.js";
import type { Log } from "../util/log.js";
import type { Switch } from "./switch.js";

type OnSwitch = Map<number, Meter | undefined>;

/** More packets or kilobits than any host carries in a second. */
const NO_LIMIT = { rate: 1_000_000_000, burst: 0 };

export class MeterTable {
  /** Whether the meters limit nothing, until the end of `flow-restore-wait`. */
  lifted = false;
  /** Absent while it is not known which meters br-int has. */
  private onSwitch: OnSwitch | undefined;
  /** The meters that are deleted when nobody wants them: this run's, and those in scope at its start. */
  private ours: Set<number> | undefined;
  private wanted: ReadonlyMap<number, Meter> = new Map();
  /** Whether a check has seen a meter that differs from what it should be. */
  private suspect = false;
  private edited = 0;
  private refusals = "";

  constructor(
    private readonly meters: Switch["meters"],
    private readonly log: Log,
    private readonly isWaiting: () => Promise<boolean>,
    private readonly repaired: (count: number) => void,
  ) {}

  /** Returns the ids that are taken. Unless `intact`, br-int may have lost its meters along with its flows. */
  async read(intact: boolean, scope: "all" | "listeners"): Promise<number[]> {
    const { suspect } = this;
    this.suspect = false;
    if (!intact || suspect) this.onSwitch = undefined;
    const onSwitch = (this.onSwitch ??= await this.meters.dump());
    if (suspect) this.edited = this.countEdited(onSwitch);
    this.ours ??= new Set([...onSwitch.keys()].filter((id) => scope === "all" || isListenerMeter(id)));
    return [...onSwitch.keys()];
  }

  /** Returns whether it has added a meter. If the switch refuses one, it also refuses that one port's flow. */
  async put(wanted: ReadonlyMap<number, Meter>): Promise<boolean> {
    // The kernel's cached flows name meters by the last daemon's numbers, which this one gives to other meters.
    const lift = wanted.size > 0 && (await this.isWaiting());
    this.wanted = lift ? new Map(Array.from(wanted, ([id, meter]) => [id, { ...meter, ...NO_LIMIT }])) : wanted;
    for (const id of wanted.keys()) this.ours?.add(id);
    const changes = this.changesFor(this.onSwitch ?? new Map<number, Meter>());
    const refusals = await this.apply(changes);
    this.lifted = lift;
    const text = [...refusals].map(([id, reason]) => `${id} (${reason})`).join(", ");
    if (text !== "" && text !== this.refusals) this.log.warn(`The switch refuses meters: ${text.slice(0, 300)}`);
    this.refusals = text;
    if (this.edited > 0) this.repaired(this.edited);
    this.edited = 0;
    return changes.some(({ kind, id }) => kind === "add" && !refusals.has(id));
  }

  async removeUnused(): Promise<void> {
    const unused = [...(this.ours ?? [])].filter((id) => !this.wanted.has(id));
    await this.apply(unused.map((id) => ({ kind: "delete", id })));
    for (const id of unused) this.ours?.delete(id);
  }

  /** The switch reports no change to a meter, so this is called at intervals. Returns whether a pass is needed. */
  async check(): Promise<boolean> {
    if (this.onSwitch === undefined || this.wanted.size === 0) return false;
    // Our own write may have crossed this dump, so the next pass reads the meters again before it repairs one.
    return this.countEdited(await this.meters.dump()) > 0 && (this.suspect = true);
  }

  private changesFor(onSwitch: OnSwitch): MeterChange[] {
    return [...this.wanted].flatMap(([id, meter]): MeterChange[] =>
      same(onSwitch.get(id), meter) ? [] : [{ kind: onSwitch.has(id) ? "modify" : "add", id, meter }],
    );
  }

  private countEdited(onSwitch: OnSwitch): number {
    // No flow goes with a listener's meter, so nothing else would show that it has been deleted.
    const isLost = (id: number): boolean => isListenerMeter(id) && this.refusals === "";
    return this.changesFor(onSwitch).filter(({ kind, id }) => kind === "modify" || isLost(id)).length;
  }

  private async apply(changes: readonly MeterChange[]): Promise<ReadonlyMap<number, string>> {
    if (changes.length === 0) return new Map();
    const { onSwitch } = this;
    // If the switch does not answer, it may have made any of the changes.
    this.onSwitch = undefined;
    const refusals = await this.meters.apply(changes);
    for (const change of changes) {
      if (change.kind === "delete") onSwitch?.delete(change.id);
      else onSwitch?.set(change.id, change.meter);
    }
    if (refusals.size === 0) this.onSwitch = onSwitch;
    return refusals;
  }
}
