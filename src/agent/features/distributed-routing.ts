// Keeps the list of DVR MACs. All else that distributed routing needs is in the routers' own ports on this host.
import type { Host } from "../../model/host.js";
import type { DvrMac } from "../../model/notices.js";
import { literal, parseMac, type Mac } from "../../model/values.js";
import { allocateDvrMac, getDvrMacList } from "../../neutron/dvr.js";
import { distributedRoutingParts } from "../../pipeline/distributed-routing.js";
import type { Part } from "../../pipeline/part.js";
import type { Overdue } from "../../util/backlog.js";
import { Backoff } from "../../util/backoff.js";
import type { Feature } from "../feature.js";
import { Loop } from "../loop.js";
import type { World } from "../world.js";

/** Stands for this host's MAC in a plan, which must not have one allocated. */
export const UNALLOCATED = literal(parseMac, "00:00:00:00:00:00");

export class DistributedRouting implements Feature {
  /** Absent until the first answer, and never after. */
  private own: Mac | undefined;
  private all: ReadonlySet<Mac> = new Set();
  /** What has been announced since the last pull began, which its reply may be too old to have. */
  private announced = new Set<Mac>();
  private owedSince: number | undefined;
  private readonly loop: Loop;
  private readonly stopping = new AbortController();

  constructor(
    private readonly world: Pick<World, "settings" | "log" | "link">,
    private readonly wake: () => void,
  ) {
    const { link, log } = world;
    this.loop = new Loop("get the DVR MACs", () => this.pull(), new Backoff(500, 10_000), log);
    link.on("ready", () => this.loop.hurry());
    link.on("state", () => this.owedSince !== undefined && this.loop.wake());
    link.on("notice", (notice) => {
      if (notice.kind === "dvr-macs") this.hear(notice.macs);
    });
    void this.loop.run(this.stopping.signal, () => {
      if (link.state.kind === "ready") wake();
    });
  }

  get oldestDue(): Overdue | undefined {
    return this.owedSince === undefined
      ? undefined
      : { what: "asking the server for the DVR MACs", since: this.owedSince };
  }

  lacks(): string | undefined {
    const { failure } = this.loop;
    return this.own ? undefined : `waiting for the server to give the DVR MACs${failure ? `: ${failure}` : ""}`;
  }

  parts(host: Host): Part[] {
    const { own } = this;
    return own ? distributedRoutingParts(host, { own, others: [...this.all].filter((mac) => mac !== own) }) : [];
  }

  stop(): void {
    this.stopping.abort();
  }

  /** Lists from different server workers can overtake each other, so a MAC goes only when a pull confirms it. */
  private hear(list: readonly DvrMac[]): void {
    const listed = new Set(list.map(({ mac }) => mac));
    for (const mac of listed) this.announced.add(mac);
    this.all = new Set([...this.all, ...listed]);
    if (this.all.size > listed.size) this.loop.wake();
    this.wake();
  }

  private async pull(): Promise<void> {
    const { link, log, settings } = this.world;
    this.owedSince ??= performance.now();
    if (link.state.kind !== "ready") return;
    this.announced = new Set();
    const list = await link.api.call(getDvrMacList, {});
    const listed = list.find(({ host }) => host === settings.host)?.mac;
    const own = listed ?? (await link.api.call(allocateDvrMac, { host: settings.host }));
    if (own !== this.own) log.info(`Routed frames leave this host with the DVR MAC ${own}`);
    this.own = own;
    this.owedSince = undefined;
    this.all = new Set([own, ...list.map(({ mac }) => mac), ...this.announced]);
  }
}
