// Each host has a guest that sends more than its policy allows. That limit stays, while the policy's mark and other
// rules change, and idle ports change their policies.
import * as lab from "../lab/index.js";
import { addQosRule, BOTH_WAYS, qosPolicy } from "../lab/qos.js";
import { type Fault, tampering } from "./faults.js";
import type { Changes, Feature, Findings } from "./feature.js";
import { type Arrival, Gauge, LIMIT, mismarked, overLimit } from "./gauge.js";
import type { Site, Stage } from "./stage.js";

const MARKS = [8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 46, 48, 56];

interface Shaped {
  site: Site;
  gauge: Gauge;
  idle: lab.Port;
}

interface Policies {
  counted: lab.Resource;
  marking: lab.Resource;
  other: lab.Resource;
}

export class Qos implements Feature {
  static readonly config = { agent: { extensions: "qos" } };
  readonly faults: Fault[] = [tampering("the meters are deleted", ({ host }) => host.ofctl("del-meters br-int"))];
  /** All that the counted policy has had, in order. */
  private readonly marks = [MARKS[0]!];
  private packetRule?: lab.Resource;

  private constructor(
    private readonly stage: Stage,
    private readonly policies: Policies,
    private readonly shaped: readonly Shaped[],
  ) {}

  static async build(stage: Stage): Promise<Qos> {
    const { sites, networks, group } = stage;
    const counted = await qosPolicy(lab.cloud, ["bandwidth_limit", LIMIT]);
    const marking = await addQosRule(lab.cloud, counted, ["dscp_marking", { dscp_mark: MARKS[0] }]);
    const other = await qosPolicy(lab.cloud, ...BOTH_WAYS);
    const boot = async (site: Site): Promise<Shaped> => {
      const guest = await site.host.guest(networks[0]!, { groups: [group], fields: { qos_policy_id: counted.id } });
      const idle = await site.host.ports(networks[0]!, 1, { fields: { qos_policy_id: other.id } });
      await site.host.plugIdle(idle);
      return { site, gauge: new Gauge(guest, stage.after(site).guests[0]!), idle: idle[0]! };
    };
    return new Qos(stage, { counted, marking, other }, await Promise.all(sites.map(boot)));
  }

  changes(): Changes {
    const { dice } = this.stage;
    const { counted, other } = this.policies;
    const { site, idle } = dice.pick(this.shaped);
    return {
      "change the mark": () => this.remark(),
      "add or delete a packet rate limit": () => this.togglePacketRule(),
      "change a bandwidth limit": () => this.changeLimit(),
      "change a port's policy": () =>
        lab.cloud.update("ports", idle, { qos_policy_id: dice.pick([counted.id, other.id, null]) }),
      "plug a limited port again": () =>
        site.host.vsctl(`del-port ${lab.deviceOf(idle)}`, ...lab.plugClause(idle, { columns: ["type=dummy"] })),
    };
  }

  async measure(): Promise<() => Findings> {
    for (const { gauge } of this.shaped) await gauge.start();
    return () => {
      const gauges = this.shaped.map(({ gauge }) => gauge);
      for (const gauge of gauges) gauge.stop();
      const faulty = (what: string, find: (shaped: Shaped) => Arrival[]): string[] =>
        this.shaped.flatMap((shaped) =>
          find(shaped).map(
            ({ sent, mark }) =>
              `${what}: ${new Date(sent).toISOString().slice(11)} ${shaped.site.host.name}, DSCP ${mark}`,
          ),
        );
      const over = faulty("over the limit", ({ site, gauge }) =>
        overLimit(gauge.arrivals.filter(({ sent }) => !this.stage.isExcused([site], sent))),
      );
      const wrong = faulty("wrong mark", ({ gauge }) => mismarked(gauge.arrivals, this.marks));
      const lapses = gauges.flatMap(({ arrivals }) => overLimit(arrivals)).length - over.length;
      const offered = gauges.reduce((sum, gauge) => sum + gauge.offered, 0);
      const arrived = gauges.reduce((sum, gauge) => sum + gauge.arrivals.length, 0);
      return {
        summary:
          `Limited: ${offered} offered, ${arrived} arrived, ${wrong.length} with a wrong mark, ` +
          `${over.length} over the limit, and ${lapses} more while a switch was down or tampered with.`,
        broken: [...over, ...wrong],
      };
    };
  }

  async settled(): Promise<void> {
    await lab.cloud.waitStatus(
      this.shaped.map(({ idle }) => idle),
      "ACTIVE",
    );
    const now = Date.now();
    const isCurrent = (last?: Arrival) => last !== undefined && last.sent > now && last.mark === this.marks.at(-1);
    await lab.waitFor("the last mark", () => this.shaped.every(({ gauge }) => isCurrent(gauge.arrivals.at(-1))));
  }

  private async remark(): Promise<void> {
    const { counted, marking } = this.policies;
    const mark = MARKS[this.marks.length % MARKS.length]!;
    this.marks.push(mark);
    await lab.cloud.update(`qos/policies/${counted.id}/dscp_marking_rules`, marking, { dscp_mark: mark });
  }

  private async togglePacketRule(): Promise<void> {
    const { packetRule, policies } = this;
    this.packetRule = undefined;
    if (packetRule) return lab.cloud.delete(`qos/policies/${policies.counted.id}/packet_rate_limit_rules`, packetRule);
    const fields = { max_kpps: 1, direction: this.stage.dice.pick(["egress", "ingress"]) };
    this.packetRule = await addQosRule(lab.cloud, policies.counted, ["packet_rate_limit", fields]);
  }

  private async changeLimit(): Promise<void> {
    const { dice } = this.stage;
    const rules = `qos/policies/${this.policies.other.id}/bandwidth_limit_rules`;
    const rule = dice.pick(await lab.cloud.list(rules));
    await lab.cloud.update(rules, rule, { max_kbps: 100 + dice.below(900) });
  }
}
