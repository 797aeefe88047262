// The extension's work outside the switch: the address of tap-meta, and the proxy.
import type { Context } from "../../agent/feature.js";
import type { ServerTask } from "../../agent/server-tasks.js";
import { same } from "../../model/same.js";
import type { InterfaceRow } from "../../model/switch.js";
import { orFailure } from "../../util/errors.js";
import { gatewayOf } from "./addresses.js";
import { Haproxy, type Guests } from "./haproxy.js";
import type { MetadataSettings } from "./options.js";
import { setUpTap, TAP } from "./tap.js";

/** Nothing tells the agent that haproxy has died. */
const RECHECK_MS = 2000;

export class Keeper {
  failure: string | undefined;
  /** Whether the switch had holdfast's flows at the start, which lead guests to the proxy before the server answers. */
  inherited = false;
  private wanted: Guests | undefined;
  /** The row of tap-meta when the device was last set up. */
  private tap: InterfaceRow | undefined;
  private readonly haproxy: Haproxy;
  private readonly task: ServerTask;

  constructor(
    private readonly context: Context,
    private readonly settings: MetadataSettings,
    private readonly isPassDue: () => boolean,
  ) {
    this.haproxy = new Haproxy(context, settings);
    this.task = context.hostTask("run the metadata proxy", () => this.run());
  }

  /** Absent until this run has heard from the proxy. */
  get guests(): Guests | undefined {
    return this.context.dryRun ? this.wanted : this.haproxy.guests;
  }

  get isBehind(): boolean {
    return this.wanted !== undefined && !same(this.wanted, this.guests);
  }

  want(guests: Guests): void {
    this.wanted = guests;
  }

  afterPass(): void {
    if (this.failure === undefined && (this.isBehind || this.row !== this.tap)) this.task.wake();
  }

  private get row(): InterfaceRow | undefined {
    return this.context.view()?.bridges.get(this.settings.bridge)?.ports.get(TAP)?.interfaces[0];
  }

  private async run(): Promise<void> {
    if (this.context.dryRun) return;
    this.task.wake(RECHECK_MS);
    const before = [this.failure, this.guests];
    const outcome = await orFailure(this.update());
    this.failure = outcome?.message.slice(0, 500);
    if (!same(before, [this.failure, this.guests]) || this.isPassDue()) this.context.wake();
  }

  private async update(): Promise<void> {
    const { context, settings, row, wanted } = this;
    // The Python agent's proxy is replaced only behind our flows, which hide the moment in which nobody listens.
    const guests = context.flowsInForce() ? wanted : undefined;
    if (row?.ofport === undefined || !(guests ?? this.inherited)) return;
    if (row !== this.tap || row.linkState === "down" || !context.machine.hasAddress(gatewayOf(settings.range)))
      await setUpTap(context.machine, settings);
    this.tap = row;
    await (guests ? this.haproxy.serve(guests) : this.haproxy.revive());
  }
}
