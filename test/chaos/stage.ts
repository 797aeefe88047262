// Three hosts whose guests keep talking, and the record of what was done to them.
import { chmodSync, writeFileSync } from "node:fs";
import * as lab from "../lab/index.js";

export interface Site {
  host: lab.Host;
  guests: lab.Guest[];
  /** While this file exists, the agent's ovs-ofctl fails. */
  jam: string;
}

/** A time in which a host's switch was down or tampered with, so that its guests may have lost packets. */
interface Excuse {
  site: Site;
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
}

const PACE = { everyMs: 50 };

async function siteOn(networks: lab.Network[], group: lab.Resource): Promise<Site> {
  const host = await lab.cloud.host({ proxy: true, start: false });
  const bin = lab.scratch(`${host.name}/bin`);
  const jam = `${bin}/jammed`;
  writeFileSync(`${bin}/ovs-ofctl`, `#!/bin/sh\n[ ! -e ${jam} ] || exit 1\nexec /usr/bin/ovs-ofctl "$@"\n`);
  chmodSync(`${bin}/ovs-ofctl`, 0o755);
  host.startAgent(["env", `PATH=${bin}:${process.env.PATH}`, ...lab.HOLDFAST, "run"]);
  await host.waitRegistered();
  return { host, jam, guests: await Promise.all(networks.map((network) => host.guest(network, { groups: [group] }))) };
}

export class Stage {
  readonly timeline: string[] = [];
  private readonly excuses: Excuse[] = [];
  private readonly pairs: (readonly [lab.Guest, lab.Guest])[];
  private allowed: { pair: readonly lab.Guest[]; stream: lab.Stream }[] = [];
  private forbidden: lab.Stream[] = [];

  private constructor(
    readonly dice: Dice,
    readonly sites: Site[],
    readonly networks: lab.Network[],
    /** The talking guests' group. It admits its own members, so its flows change with every member. */
    readonly group: lab.Resource,
  ) {
    this.pairs = sites.flatMap(({ guests }, i) =>
      guests.map((guest, n) => [guest, sites[(i + 1) % sites.length]!.guests[n]!] as const),
    );
  }

  static async build(seed: number): Promise<Stage> {
    const networks = [await lab.cloud.network("vlan"), await lab.cloud.network("vxlan")];
    const group = await lab.cloud.group(lab.OPEN_RULES.map((rule) => ({ ...rule, remote_group_id: "self" })));
    const sites = await Promise.all([1, 2, 3].map(() => siteOn(networks, group)));
    const stage = new Stage(new Dice(seed), sites, networks, group);
    await lab.waitConnected(stage.pairs);
    return stage;
  }

  note(event: string): void {
    this.timeline.push(`${new Date().toISOString().slice(11)} ${event}`);
  }

  startTraffic(): void {
    this.allowed = this.pairs.map((pair) => ({ pair, stream: new lab.Stream(...pair, { ...PACE, seconds: 10 }) }));
    this.forbidden = this.pairs.map(
      (pair) => new lab.Stream(...pair, { ...PACE, port: lab.CLOSED_PORT, seconds: 0.5 }),
    );
  }

  /** Does damage that costs packets by its nature, and waits until the agent has mended it. */
  async excusing(site: Site, damage: () => Promise<unknown>): Promise<void> {
    const pairs = this.pairs.filter((pair) => pair.some((guest) => site.guests.includes(guest)));
    // A switch that has lost ovsdb-server lets packets wait, and they would die with it.
    await Promise.all([lab.waitInSync(site.host), lab.waitConnected(pairs)]);
    // A datagram that was sent a moment before can still be on its way.
    const from = Date.now() - 500;
    await damage();
    await lab.waitInSync(site.host);
    await lab.waitConnected(pairs);
    this.excuses.push({ site, from, to: Date.now() });
    // Or the next fault's losses could hide in the margin of this excuse.
    await lab.sleep(100);
  }

  async stopTraffic() {
    await Promise.all([...this.allowed.map(({ stream }) => stream), ...this.forbidden].map((stream) => stream.stop()));
    const losses = this.allowed.flatMap(({ pair, stream }) => stream.lostAt.map((at) => ({ pair, at })));
    const lost = losses.filter(
      ({ pair, at }) =>
        !this.excuses.some(
          ({ site, from, to }) => from <= +at && +at <= to && pair.some((guest) => site.guests.includes(guest)),
        ),
    );
    const sum = (streams: lab.Stream[], key: "sent" | "arrived") =>
      streams.reduce((n, { counts }) => n + counts[key], 0);
    return {
      sent: sum(
        this.allowed.map(({ stream }) => stream),
        "sent",
      ),
      lost: lost.map(
        ({ pair: [from, to], at }) =>
          `${at.toISOString().slice(11)} ${from!.host.name} to ${to!.host.name} (${to!.ip})`,
      ),
      lostToDamage: losses.length - lost.length,
      forbidden: sum(this.forbidden, "sent"),
      leaked: sum(this.forbidden, "arrived"),
    };
  }
}
