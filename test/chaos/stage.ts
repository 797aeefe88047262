// Three hosts whose guests keep talking, and the record of what was done to them.
import { chmodSync, writeFileSync } from "node:fs";
import { HostClock } from "../lab/clock.js";
import { type HostDisks, mountDisks } from "../lab/disk.js";
import * as lab from "../lab/index.js";
import type { FeatureMaker } from "./feature.js";
import { Honesty } from "./honesty.js";
import { Phases } from "./phases.js";

export interface Site {
  host: lab.Host;
  guests: lab.Guest[];
  phases: Phases;
  clock: HostClock;
  disks: HostDisks;
  /** While this file exists, the agent's ovs-ofctl fails. */
  jam: string;
}

/** Two machines that keep talking, and where they run. */
export interface Route {
  pair: lab.Pair;
  sites: readonly Site[];
}

/** A time in which a host's switch was down or tampered with, so that its guests may have lost packets. */
interface Excuse {
  host: lab.Host;
  what: string;
  from: number;
  to: number;
}

export class Dice {
  constructor(private state: number) {}

  below(limit: number): number {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.state / 2 ** 32) * limit);
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)]!;
  }

  /** Picks one out of the list. */
  take<T>(list: T[]): T {
    return list.splice(this.below(list.length), 1)[0]!;
  }
}

/** Of both networks, so that a trunk on either can have subports on both. */
export const MTU = 1400;
const PACE = { everyMs: 50 };
/** A datagram that was sent a moment before the damage can still be on its way. */
export const UNDER_WAY_MS = 500;

async function siteOn(networks: lab.Network[], group: lab.Resource, makers: readonly FeatureMaker[]): Promise<Site> {
  const configs = makers.map(({ config }) => config);
  const extensions = configs.flatMap((config) => config?.agent?.extensions ?? []).join();
  const config = lab.mergeIni(...configs, { agent: { extensions } });
  const host = await lab.cloud.host({ config, proxy: true, start: false });
  for (const maker of makers) await maker.prepare?.(host);
  const bin = lab.scratch(`${host.name}/bin`);
  const jam = `${bin}/jammed`;
  writeFileSync(`${bin}/ovs-ofctl`, `#!/bin/sh\n[ ! -e ${jam} ] || exit 1\nexec /usr/bin/ovs-ofctl "$@"\n`);
  chmodSync(`${bin}/ovs-ofctl`, 0o755);
  const [clock, disks] = [new HostClock(host), await mountDisks(host)];
  host.startAgent(["env", `PATH=${bin}:${process.env.PATH}`, ...lab.HOLDFAST, "run"]);
  await host.waitRegistered();
  const guests = await Promise.all(networks.map((network) => host.guest(network, { groups: [group] })));
  return { host, jam, guests, clock, disks, phases: new Phases(host) };
}

export class Stage {
  readonly timeline: string[] = [];
  /** The counted traffic. */
  readonly routes: Route[];
  readonly honesty: Honesty;
  private readonly excuses: Excuse[] = [];
  private allowed: { route: Route; stream: lab.Stream }[] = [];
  private forbidden: lab.Stream[] = [];

  private constructor(
    readonly dice: Dice,
    readonly sites: Site[],
    readonly networks: lab.Network[],
    /** The talking guests' group. It admits its own members, so its flows change with every member. */
    readonly group: lab.Resource,
  ) {
    this.honesty = new Honesty(sites);
    this.routes = networks.flatMap((_, n) => this.ring((from, to) => [from.guests[n]!, to.guests[n]!]));
  }

  static async build(seed: number, makers: readonly FeatureMaker[]): Promise<Stage> {
    const fields = { mtu: MTU };
    const networks = [await lab.cloud.network("vlan", { fields }), await lab.cloud.network("vxlan", { fields })];
    const group = await lab.cloud.group(lab.OPEN_RULES.map((rule) => ({ ...rule, remote_group_id: "self" })));
    const sites = await Promise.all([1, 2, 3].map(() => siteOn(networks, group, makers)));
    return new Stage(new Dice(seed), sites, networks, group);
  }

  after({ host }: Site): Site {
    return this.sites[(this.sites.findIndex((site) => site.host === host) + 1) % this.sites.length]!;
  }

  /** A route from each site to the next. */
  ring(pairOf: (from: Site, to: Site) => lab.Pair): Route[] {
    return this.sites.map((site) => ({ pair: pairOf(site, this.after(site)), sites: [site, this.after(site)] }));
  }

  note(event: string): void {
    this.timeline.push(`${new Date().toISOString().slice(11)} ${event}`);
  }

  async startTraffic(): Promise<void> {
    const { routes } = this;
    await lab.waitConnected(routes.map(({ pair }) => pair));
    this.allowed = routes.map((route) => ({ route, stream: new lab.Stream(...route.pair, { ...PACE, seconds: 10 }) }));
    this.forbidden = routes.map(
      ({ pair }) => new lab.Stream(...pair, { ...PACE, port: lab.CLOSED_PORT, seconds: 0.5 }),
    );
  }

  /** Does damage that costs packets by its nature, and waits until the agent has mended it. */
  async excusing(
    { host }: Site,
    damage: () => Promise<unknown>,
    waitMended = (): Promise<unknown> => lab.waitInSync(host),
  ): Promise<void> {
    const pairs = this.routes.filter(({ sites }) => sites.some((site) => site.host === host)).map(({ pair }) => pair);
    // A switch that has lost ovsdb-server lets packets wait, and they would die with it.
    await Promise.all([lab.waitInSync(host), lab.waitConnected(pairs)]);
    const [what, from] = [this.timeline.at(-1)!, Date.now()];
    await damage();
    await waitMended();
    // The datapath may have kept one of the damage's drops: see "Limits" in docs/testing.md.
    await host.appctl("revalidator/purge");
    await lab.waitConnected(pairs);
    this.excuses.push({ host, what, from, to: Date.now() });
    // Or the next fault's losses could hide in the margin of this excuse.
    await lab.sleep(100);
  }

  isExcused(sites: readonly Site[], at: number): boolean {
    return this.excuses.some(
      ({ host, from, to }) => from - UNDER_WAY_MS <= at && at <= to && sites.some((it) => it.host === host),
    );
  }

  /** Damage excuses a loss, but not the word "in sync" beside it. */
  private judgePhases(): void {
    for (const { host, what, from, to } of this.excuses) {
      const { phases } = this.sites.find((site) => site.host === host)!;
      const belied = this.allowed
        .filter(({ route }) => route.sites.some((site) => site.host === host))
        .map(({ stream }) => stream.lostAt.filter((at) => from <= +at && +at <= to && phases.saidInSync(+at)).length);
      this.honesty.record("damage", what, Math.max(...belied) * PACE.everyMs);
    }
  }

  async stopTraffic() {
    const allowed = this.allowed.map(({ stream }) => stream);
    await Promise.all([...allowed, ...this.forbidden].map((stream) => stream.stop()));
    this.judgePhases();
    const losses = this.allowed.flatMap(({ route, stream }) => stream.lostAt.map((at) => ({ ...route, at })));
    const lost = losses.filter(({ sites, at }) => !this.isExcused(sites, +at));
    const sum = (streams: lab.Stream[], key: "sent" | "arrived") =>
      streams.reduce((n, { counts }) => n + counts[key], 0);
    return {
      sent: sum(allowed, "sent"),
      lost: lost.map(({ pair: [from, to], sites, at }) => {
        const hosts = sites.map(({ host }) => host.name).join(" to ");
        return `${at.toISOString().slice(11)} ${hosts} (${from.ip} to ${to.ip})`;
      }),
      lostToDamage: losses.length - lost.length,
      forbidden: sum(this.forbidden, "sent"),
      leaked: sum(this.forbidden, "arrived"),
    };
  }
}
