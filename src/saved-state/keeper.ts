// `restore_saved_state`, as the reconcile pass sees it. This file decides whether the saved state may be used.
import type { FoundSwitch } from "../dataplane/adoption.js";
import type { Dataplane } from "../dataplane/dataplane.js";
import type { SwitchContext } from "../dataplane/switch.js";
import type { Host } from "../model/host.js";
import type { Meter } from "../model/meter.js";
import type { BridgeRow } from "../model/switch.js";
import { Int } from "../pipeline/tables.js";
import type { PortTable } from "../ports/port-table.js";
import { timeStamp } from "../util/clock.js";
import { codeOf, messageOf } from "../util/errors.js";
import type { Storage } from "./file.js";
import { parseSavedState, type Header, type SavedState } from "./format.js";
import { restoredOf, restoredWrites, savedOf, savedWrites, type Restored } from "./keys.js";
import { optionsOf } from "./options.js";
import { Restorer } from "./restorer.js";
import { Saver } from "./saver.js";

/** Long enough for a power cut over a weekend. */
const MOST_HOURS = 72;

export class StateKeeper {
  /** Set when a bridge gets its saved flows. Whoever reads the switch again clears it. */
  needsAdoption = false;
  private readonly saver: Saver | undefined;
  private readonly options: Header["options"];
  /** Read when the server first fails. Null if it is of no use. */
  private loaded: { readonly heardAt: number; readonly restorer: Restorer } | null | undefined;
  private superseded = false;
  private ignoredFor: string | undefined;

  /** A dry run has no `file`. */
  constructor(
    private readonly context: SwitchContext,
    private readonly file: Storage | undefined,
    extensions: readonly string[],
    private readonly dataplane: Dataplane,
    private readonly ports: PortTable,
  ) {
    this.options = optionsOf(context.settings, extensions);
    if (file && context.settings.restoreSavedState) this.saver = new Saver(file, this.options, dataplane, context.log);
  }

  /** Present while the switch has flows that were put back, whichever run did that. */
  get restored(): Restored | undefined {
    return this.dataplane.started || this.superseded ? undefined : restoredOf(this.integration);
  }

  /** A file may be used one day, so no flow may be installed that has not been saved. */
  get inUse(): boolean {
    return this.context.settings.restoreSavedState || savedOf(this.integration) !== undefined;
  }

  /** Another agent or release may have installed a revocation that the file knows nothing of. */
  async adopt({ pipeline, table }: FoundSwitch): Promise<void> {
    const saved = savedOf(this.integration);
    if (!this.saver || !saved || pipeline === "none") return;
    if ((await table(Int.entry.id)).some(({ cookie }) => cookie === BigInt(saved.cookie))) return;
    this.ignore("another run has replaced the flows since it was saved");
    [this.loaded, this.superseded] = [null, true];
    this.file?.remove().catch(() => undefined);
  }

  /** Call this before each install of flows. */
  async save(host: Host, meters: ReadonlyMap<number, Meter>, serverAnswers: boolean): Promise<void> {
    this.loaded = null;
    if (this.saver) return this.saver.save(host, meters, serverAnswers);
    if (this.context.settings.restoreSavedState) return;
    // Flows now change unsaved, so the file must not be used if the option is turned on again.
    if (savedOf(this.integration)) this.file?.remove().catch(() => undefined);
    await this.dataplane.rows.write("saved state", savedWrites(this.integration));
  }

  /** For an agent that has installed nothing yet, and cannot reach the server. */
  async restore(): Promise<void> {
    if (!this.saver) return;
    if (this.loaded === undefined) {
      const state = await this.load();
      if (typeof state === "string") this.ignore(state);
      this.loaded = typeof state === "string" ? null : { heardAt: state.heardAt, restorer: this.restorerOf(state) };
    }
    if (!this.loaded) return;
    const { heardAt, restorer } = this.loaded;
    // A clock that has lost its time in the power cut may yet be set right, so this is asked each time.
    if (Math.abs(timeStamp() - heardAt) <= MOST_HOURS * 3_600_000) await restorer.restore();
    else this.ignore(`it is from ${new Date(heardAt).toISOString()}, which is not within ${MOST_HOURS} hours of now`);
  }

  private get integration(): BridgeRow | undefined {
    return this.context.sw.ovsdb.view?.bridges.get(this.dataplane.integration.name);
  }

  private async load(): Promise<SavedState | string> {
    let text;
    try {
      text = (await this.file?.read()) ?? "";
    } catch (error) {
      return codeOf(error) === "ENOENT" ? "there is no such file" : messageOf(error);
    }
    const [state, saved, { name }] = [parseSavedState(text), savedOf(this.integration), this.dataplane.integration];
    if (typeof state === "string") return state;
    const changed = Object.keys(state.options).find((option) => state.options[option] !== this.options[option]);
    if (changed !== undefined) return `it was saved under another value of ${changed}`;
    if (!saved || state.cookies[name] !== saved.cookie) return `it is not the one that was last saved for this ${name}`;
    return state.serial < saved.serial ? "it lacks the last changes" : state;
  }

  private ignore(reason: string): void {
    if (reason === this.ignoredFor) return;
    this.ignoredFor = reason;
    const line = `Ignoring the saved state in ${this.file?.path ?? ""}: ${reason}`;
    this.context.log.warn(line, { event: "saved-state", action: "ignored", reason });
  }

  private restorerOf(state: SavedState): Restorer {
    const { heardAt } = state;
    return new Restorer(state, this.context, this.dataplane, this.ports, async (what, whole) => {
      const line = `The server cannot be reached. Restoring ${what} from the state of ${new Date(heardAt).toISOString()}`;
      this.context.log.warn(line, { event: "saved-state", action: "restored", reason: what });
      this.needsAdoption ||= whole;
      const { since = timeStamp() } = this.restored ?? {};
      await this.dataplane.rows.write("saved state", restoredWrites(this.integration, { since, heardAt }));
    });
  }
}
