// An ordinary tenant's guest on each host, whose changes must show in real packets before the next fault begins.
import * as lab from "../lab/index.js";
import type { Changes } from "./feature.js";
import type { Site, Stage } from "./stage.js";
import { waitVerdict } from "./verdict.js";

class Witness {
  private rule?: lab.Resource;
  private adminUp = true;

  private constructor(
    private readonly stage: Stage,
    readonly site: Site,
    private readonly pair: readonly [lab.Guest, lab.Guest],
    private readonly group: lab.Resource,
  ) {}

  static async boot(stage: Stage, site: Site): Promise<Witness> {
    const group = await lab.cloud.group(lab.OPEN_RULES.slice(0, 1));
    const [source, guest] = [
      stage.after(site).guests[0]!,
      await site.host.guest(stage.networks[0]!, { groups: [group], wait: false }),
    ];
    await Promise.all([source.know(guest), guest.know(source)]);
    await lab.waitAnswers(source, guest);
    return new Witness(stage, site, [source, guest], group);
  }

  /** Only those that turn a verdict. */
  changes(): Changes {
    const { rule } = this;
    if (!this.adminUp) return { "open a port": () => this.setAdminState(true) };
    return {
      ...(rule ? { "delete a rule": () => this.deleteRule(rule) } : { "add a rule": () => this.addRule() }),
      "shut a port": () => this.setAdminState(false),
      "plug a port again": () => this.replug(),
    };
  }

  waitEffect(what: string, slowdown?: number): Promise<void> {
    const { stage, site, pair, adminUp, rule } = this;
    const answered = { [lab.OPEN_PORT]: adminUp, [lab.CLOSED_PORT]: adminUp && rule !== undefined };
    return waitVerdict(stage, { what, site, pair, answered, slowdown });
  }

  private async addRule(): Promise<void> {
    const { dice, group } = this.stage;
    const remote = dice.pick([{}, { remote_ip_prefix: `${this.pair[0].ip}/32` }, { remote_group_id: group.id }]);
    const range = { port_range_min: lab.CLOSED_PORT, port_range_max: lab.CLOSED_PORT };
    this.rule = await lab.cloud.rule(this.group, { protocol: "udp", ...range, ...remote });
  }

  private async deleteRule(rule: lab.Resource): Promise<void> {
    await lab.cloud.delete("security-group-rules", rule);
    this.rule = undefined;
  }

  private async setAdminState(up: boolean): Promise<void> {
    await this.pair[1].update({ admin_state_up: up });
    this.adminUp = up;
  }

  private async replug(): Promise<void> {
    await this.pair[1].unplug();
    await this.pair[1].plug();
  }
}

export class Witnesses {
  /** By kind: how many changes have been seen to take effect. */
  readonly shown = new Map<string, number>();
  private pending?: { witness: Witness; name: string };

  private constructor(
    private readonly stage: Stage,
    private readonly all: readonly Witness[],
  ) {}

  static async build(stage: Stage): Promise<Witnesses> {
    const all: Witness[] = [];
    for (const site of stage.sites) all.push(await Witness.boot(stage, site));
    return new Witnesses(stage, all);
  }

  /** Makes a change on this host, and leaves it to `confirm`. */
  async change({ host }: Site): Promise<void> {
    const witness = this.all.find(({ site }) => site.host === host)!;
    const possible = Object.entries(witness.changes());
    const unseen = possible.filter(([name]) => !this.shown.has(name));
    const [name, change] = this.stage.dice.pick(unseen.length > 0 ? unseen : possible);
    this.stage.note(`  ${name}, under probes`);
    await change();
    this.pending = { witness, name };
  }

  /** Waits until the last change shows. */
  async confirm(slowdown?: number): Promise<void> {
    if (!this.pending) return;
    const { witness, name } = this.pending;
    this.pending = undefined;
    await witness.waitEffect(name, slowdown);
    this.shown.set(name, (this.shown.get(name) ?? 0) + 1);
  }

  /** Whatever has come since has undone none of the changes. */
  async confirmAll(): Promise<void> {
    await Promise.all(this.all.map((witness) => witness.waitEffect("the last change")));
  }
}
