// The fdb extension. A NIC's embedded switch sends a VF's frame to the wire unless it knows that the host wants it.
import { CAN_FOLLOW, type Context, type Feature, type Manager } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import type { Host } from "../../model/host.js";
import { same } from "../../model/same.js";
import type { Mac } from "../../model/values.js";
import type { Contribution } from "../../pipeline/contribution.js";
import { differing } from "../../model/switch.js";
import { orFailure } from "../../util/errors.js";
import { ProgramError } from "../../util/program.js";
import { recordedEntries, recordOf, wantedEntries, type Entries } from "./entries.js";
import { readNic, writeNic, type NicChanges } from "./nic.js";
import { OPTIONS, resolveSharedDevices } from "./options.js";

/** A NIC can lose its table when it is reset, and tells nobody. */
const RECHECK_MS = 10_000;
const NONE: ReadonlySet<Mac> = new Set();

class NicTables implements Manager {
  readonly compileAhead = CAN_FOLLOW;
  private readonly task: ServerTask;
  /** Absent until the server has described the ports. */
  private wanted: Entries | undefined;
  /** What the last run has worked from. */
  private applied: readonly [wanted: Entries, recorded: Entries] | undefined;
  private running: Promise<void> = Promise.resolve();
  private readonly gone = new Map<string, Set<Mac>>();
  private readonly failures = new Map<string, string>();
  private readonly forecast = new Map<string, NicChanges>();

  constructor(private readonly context: Context) {
    this.task = context.hostTask("update the NICs' forwarding tables", () => this.queueRun());
  }

  compile({ view, networks }: Host): Contribution {
    const { sharedDevices = [], bridges } = this.context.settings;
    const wanted = (this.wanted = wantedEntries(sharedDevices, networks));
    for (const [device, macs] of wanted) for (const mac of macs) this.gone.get(device)?.delete(mac);
    const row = view.bridges.get(bridges.integration);
    const externalIds = row && differing(row.externalIds, recordOf(wanted, recordedEntries(row), this.gone));
    return {
      earlyRows: externalIds && [
        { owner: "fdb", changes: [{ kind: "edit-bridge", bridge: row.uuid, edit: { externalIds } }] },
      ],
      failures: new Map(Array.from(this.failures, ([device, reason]) => [`fdb/${device}`, reason])),
    };
  }

  afterPass(): void {
    if (this.isDue) this.task.wake();
  }

  /** A port is reported up after one try at its entries. A NIC that fails must not keep its guests from booting. */
  async beforeUpReports(): Promise<boolean> {
    await (this.isDue ? this.queueRun() : this.running);
    return false;
  }

  notes(): string[] {
    return [
      ...[...this.forecast].flatMap(([device, { add, remove }]) => [
        ...(add.length > 0 ? [`The forwarding table of ${device} gains ${add.join(", ")}.`] : []),
        ...(remove.length > 0 ? [`The forwarding table of ${device} loses ${remove.join(", ")}.`] : []),
      ]),
      ...Array.from(this.failures, ([device, reason]) => `Cannot read the forwarding table of ${device}: ${reason}`),
    ];
  }

  private get inputs(): NicTables["applied"] {
    const { view, settings, flowsInForce } = this.context;
    const row = view()?.bridges.get(settings.bridges.integration);
    return this.wanted && row && flowsInForce() ? [this.wanted, recordedEntries(row)] : undefined;
  }

  private get isDue(): boolean {
    const { inputs } = this;
    return inputs !== undefined && !same(inputs, this.applied);
  }

  private queueRun(): Promise<void> {
    return (this.running = this.running.then(() => this.run()));
  }

  private async run(): Promise<void> {
    this.task.wake(RECHECK_MS);
    const { inputs, failures } = this;
    if (!inputs) return;
    const [wanted, recorded] = (this.applied = inputs);
    const before = new Map(failures);
    for (const device of new Set([...wanted.keys(), ...recorded.keys(), ...failures.keys()])) {
      const failure = await orFailure(this.update(device, wanted.get(device), recorded.get(device) ?? NONE));
      const hint = failure instanceof ProgramError && failure.kind === "forbidden" ? ". Grant CAP_NET_ADMIN" : "";
      if (failure) failures.set(device, failure.message.slice(0, 200) + hint);
      else failures.delete(device);
    }
    if (!same(before, failures)) this.context.wake();
  }

  /** `wanted` is absent for a device that is no longer mapped. */
  private async update(
    device: string,
    wanted: ReadonlySet<Mac> | undefined,
    recorded: ReadonlySet<Mac>,
  ): Promise<void> {
    const { machine, dryRun, wake } = this.context;
    const present = await readNic(machine, device).catch((error: unknown) => {
      if (!wanted && error instanceof ProgramError && error.message.includes("Cannot find device")) return NONE;
      throw error;
    });
    const stale = [...recorded].filter((mac) => !wanted?.has(mac));
    const add = [...(wanted ?? [])].filter((mac) => recorded.has(mac) && !present.has(mac));
    const changes = { add, remove: stale.filter((mac) => present.has(mac)) };
    if (dryRun) return void this.forecast.set(device, changes);
    await writeNic(machine, device, changes);
    this.gone.set(device, new Set(stale));
    if (stale.length > 0) wake();
  }
}

export const fdb: Feature = {
  extension: "fdb",
  options: OPTIONS,
  configure: (values) => ({ sharedDevices: resolveSharedDevices(values) }),
  enabled: ({ sharedDevices }) => sharedDevices !== undefined,
  needs: () => ({
    capabilities: ["CAP_NET_ADMIN"],
    blame: { option: "[agent] extensions", subject: "fdb", page: "docs/fdb.md" },
  }),
  create: (context) => new NicTables(context),
};
