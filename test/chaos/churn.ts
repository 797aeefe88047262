// What users do meanwhile. None of it may touch the traffic that is counted.
import * as lab from "../lab/index.js";
import type { Change, Changes, Feature } from "./feature.js";
import type { Site, Stage } from "./stage.js";

interface Extra {
  site: Site;
  port: lab.Port;
  plugged: boolean;
  adminUp: boolean;
}

const MOST = 9;

export class Churn {
  private readonly extras: Extra[] = [];
  private readonly rules: lab.Resource[] = [];
  private readonly tried = new Set<string>();
  private serial = 0;

  private constructor(
    private readonly stage: Stage,
    private readonly features: readonly Feature[],
    private readonly groups: lab.Resource[],
  ) {}

  static async on(stage: Stage, features: readonly Feature[]): Promise<Churn> {
    return new Churn(stage, features, [stage.group, await lab.cloud.group(), await lab.cloud.group()]);
  }

  async change(): Promise<void> {
    const { dice } = this.stage;
    const extra = this.extras.length > 0 && dice.pick(this.extras);
    const ordinary: Changes = {
      ...(this.extras.length < MOST && { "create a port": () => this.create() }),
      ...(this.rules.length < MOST && { "add a rule": () => this.addRule() }),
      ...(this.rules.length > 0 && {
        "delete a rule": () => lab.cloud.delete("security-group-rules", dice.take(this.rules)),
      }),
      ...(extra && {
        "plug or unplug a port": () => this.replug(extra),
        "regroup a port": () => lab.cloud.update("ports", extra.port, { security_groups: [dice.pick(this.groups).id] }),
        "toggle a port's admin state": () =>
          lab.cloud.update("ports", extra.port, { admin_state_up: (extra.adminUp = !extra.adminUp) }),
        "delete a port": () => this.delete(),
      }),
    };
    const possible = [ordinary, ...this.features.map((feature) => feature.changes())].flatMap(Object.entries<Change>);
    // Each kind once, before any comes again.
    const untried = possible.filter(([name]) => !this.tried.has(name));
    const [name, change] = dice.pick(untried.length > 0 ? untried : possible);
    this.tried.add(name);
    this.stage.note(`  ${name}`);
    await change();
  }

  async waitStatuses(): Promise<void> {
    const where = (active: boolean) =>
      this.extras.filter(({ plugged, adminUp }) => (plugged && adminUp) === active).map(({ port }) => port);
    await lab.cloud.waitStatus([...where(true), ...this.stage.sites.flatMap(({ guests }) => guests)], "ACTIVE");
    await lab.cloud.waitStatus(where(false), "DOWN");
    for (const feature of this.features) await feature.settled();
  }

  private async create(): Promise<void> {
    const { dice, sites, networks } = this.stage;
    const site = dice.pick(sites);
    const [port] = await site.host.ports(dice.pick(networks), 1, { groups: [dice.pick(this.groups)] });
    const extra = { site, port: port!, plugged: false, adminUp: true };
    this.extras.push(extra);
    await this.replug(extra);
  }

  private async replug(extra: Extra): Promise<void> {
    const { host } = extra.site;
    await (extra.plugged ? host.vsctl(`del-port ${lab.deviceOf(extra.port)}`) : host.plugIdle([extra.port]));
    extra.plugged = !extra.plugged;
  }

  private async delete(): Promise<void> {
    const extra = this.stage.dice.take(this.extras);
    await lab.cloud.delete("ports", extra.port);
    if (extra.plugged) await this.replug(extra);
  }

  private async addRule(): Promise<void> {
    const { dice } = this.stage;
    const first = 10_000 + 10 * ++this.serial;
    const remote = dice.pick([{}, { remote_ip_prefix: "10.0.0.0/8" }, { remote_group_id: dice.pick(this.groups).id }]);
    const rule = { protocol: "udp", port_range_min: first, port_range_max: first + dice.below(10), ...remote };
    this.rules.push(await lab.cloud.rule(dice.pick(this.groups), rule));
  }
}
