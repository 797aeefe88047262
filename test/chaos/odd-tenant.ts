// A project of its own, with two guests on each host, that does whatever the API lets it. Its input stays in place, so
// every other fault meets it too.
import * as lab from "../lab/index.js";
import type { Fault, Scene } from "./faults.js";
import type { Changes, Feature, Findings } from "./feature.js";
import { ODD_PAIRS, ODD_RULES, scatteredAddresses } from "./odd-input.js";
import type { Site, Stage } from "./stage.js";
import { waitVerdict } from "./verdict.js";

const OWN = { project_id: "odd" };
/** The server reads all of this again for each restart and each reconnect, which sets the length of a run. */
const SIZE = { groups: 8, remotes: 4, addresses: 2000, moreAddresses: 20, pairs: 6, rules: 8 };
const MACS = { table: 100, sent: 400, everyMs: 2 };

interface Tenancy {
  host: lab.Host;
  odd: lab.Guest;
  /** It has no port security. */
  open: lab.Guest;
}

export class OddTenant implements Feature {
  static readonly config = { ovs: { bridge_mac_table_size: MACS.table } };
  readonly faults: Fault[] = [
    {
      name: "a tenant sets odd address pairs, and the agent restarts",
      weight: 2,
      strike: async (scene) => {
        await this.setPairs(this.on(scene).odd, this.some(ODD_PAIRS, SIZE.pairs));
        await scene.host.restartAgent({ wait: false, signal: "SIGKILL" });
        await scene.prove();
      },
    },
    { name: "a tenant adds odd rules", weight: 2, strike: (scene) => Promise.all([this.renewRules(), scene.prove()]) },
    {
      name: "a tenant changes its big address group",
      weight: 1,
      strike: (scene) => Promise.all([this.resizeAddressGroup(), scene.prove()]),
    },
    {
      name: "a tenant sends from many MACs",
      weight: 2,
      strike: (scene) => Promise.all([this.sendFromManyMacs(scene), scene.prove()]),
    },
    { name: "a tenant's odd port is shut", weight: 2, strike: (scene) => this.shutAndOpen(scene) },
  ];
  private readonly tally = { stored: 0, refused: 0, macs: 0, shut: 0 };
  private readonly rules: { rule: lab.Resource; fields: lab.Fields }[] = [];
  private grown = false;

  private constructor(
    private readonly stage: Stage,
    private readonly tenancies: readonly Tenancy[],
    private readonly groups: readonly lab.Resource[],
    private readonly addressGroup: lab.Resource,
  ) {}

  static async build(stage: Stage): Promise<OddTenant> {
    const network = await lab.cloud.network("vxlan", { fields: OWN });
    const addressGroup = await lab.cloud.create("address-groups", OWN);
    // The rows that the API would write, at 10 ms each.
    const rows = scatteredAddresses(0, SIZE.addresses).map((address) => `('${address}','${addressGroup.id}')`);
    await lab.cloud.database.sql(`insert into address_associations (address, address_group_id) values ${rows.join()}`);
    const groups: lab.Resource[] = [];
    while (groups.length < SIZE.groups) groups.push(await lab.cloud.group([], OWN));
    for (const [i, { id }] of groups.entries()) {
      const remotes = [...groups, ...groups]
        .slice(i, i + SIZE.remotes)
        .map((remote) => ({ remote_group_id: remote.id }));
      const common = { ...OWN, security_group_id: id, direction: "ingress", protocol: "tcp" };
      const more = i === 0 ? [lab.OPEN_RULES[0], { remote_address_group_id: addressGroup.id }] : [];
      await lab.cloud.createMany(
        "security-group-rules",
        [...remotes, ...more].map((rule) => ({ ...common, ...rule })),
      );
    }
    const tenancies: Tenancy[] = [];
    for (const { host } of stage.sites) {
      const odd = await host.guest(network, { groups, fields: OWN, wait: false });
      const open = await host.guest(network, { fields: { ...OWN, port_security_enabled: false }, wait: false });
      await Promise.all([odd.know(open), open.know(odd)]);
      tenancies.push({ host, odd, open });
    }
    const tenant = new OddTenant(stage, tenancies, groups, addressGroup);
    for (const [i, { odd }] of tenant.tenancies.entries()) await tenant.setPairs(odd, [ODD_PAIRS[i]!]);
    return tenant;
  }

  changes(): Changes {
    return {};
  }

  async settled(): Promise<void> {
    await lab.cloud.waitStatus(
      this.tenancies.flatMap(({ odd, open }) => [odd, open]),
      "ACTIVE",
    );
  }

  measure(): Promise<() => Findings> {
    return Promise.resolve(() => {
      const { stored, refused, macs, shut } = this.tally;
      return {
        summary:
          `Odd tenant: the API stored ${stored} odd requests and refused ${refused}. ` +
          `It sent from ${macs} MACs, and its port was shut ${shut} times.`,
        broken: stored > refused ? [] : ["the API refused most of the odd input"],
      };
    });
  }

  private on({ host }: Site): Tenancy {
    return this.tenancies.find((tenancy) => tenancy.host === host)!;
  }

  private some<T>(choices: readonly T[], count: number): T[] {
    const rest = [...choices];
    return Array.from({ length: count }, () => this.stage.dice.take(rest));
  }

  /** Releases differ in what they store. */
  private async offer(input: unknown, request: () => Promise<unknown>): Promise<void> {
    try {
      await request();
      this.tally.stored++;
      this.stage.note(`  stored ${JSON.stringify(input)}`);
    } catch (error) {
      if (!/^\w+ \S+: 400 /.test((error as Error).message)) throw error;
      this.tally.refused++;
      this.stage.note(`  refused ${JSON.stringify(input)}`);
    }
  }

  private setPairs(guest: lab.Guest, pairs: readonly lab.Fields[]): Promise<void> {
    return this.offer(pairs, () => guest.update({ allowed_address_pairs: pairs }));
  }

  /** Adds half of the most that it keeps, in place of the oldest. */
  private async renewRules(): Promise<void> {
    const unused = ODD_RULES.filter((odd) => !this.rules.some(({ fields }) => fields === odd));
    for (const fields of this.some(unused, SIZE.rules / 2)) {
      if (this.rules.length === SIZE.rules) await lab.cloud.delete("security-group-rules", this.rules.shift()!.rule);
      // A group for each, since the API takes two spellings of one rule for a duplicate.
      const group = this.groups[ODD_RULES.indexOf(fields) % this.groups.length]!;
      const add = async () => this.rules.push({ fields, rule: await lab.cloud.rule(group, { ...OWN, ...fields }) });
      await this.offer(fields, add);
    }
  }

  private async resizeAddressGroup(): Promise<void> {
    this.grown = !this.grown;
    const action = this.grown ? "add_addresses" : "remove_addresses";
    const addresses = scatteredAddresses(SIZE.addresses, SIZE.moreAddresses);
    await lab.cloud.request("PUT", `address-groups/${this.addressGroup.id}/${action}`, { addresses });
  }

  private async sendFromManyMacs(site: Site): Promise<void> {
    // The flood would fill the sockets of a switch that still waits for ovsdb-server: see "Limits" in docs/testing.md.
    await Promise.all(
      this.stage.sites.map(({ host }) => host.vsctl(`set Open_vSwitch . external_ids:flood=${this.tally.macs}`)),
    );
    const wire = await lab.Capture.start(this.on(site).open);
    for (let n = 0; n < MACS.sent; n++) {
      const serial = (++this.tally.macs).toString(16).padStart(10, "0");
      wire.send(lab.buildFrame({ source: `02${serial}`.replace(/..(?!$)/g, "$&:") }));
      await lab.sleep(MACS.everyMs);
    }
    await wire.stop();
  }

  private async shutAndOpen(site: Scene): Promise<void> {
    const { odd, open } = this.on(site);
    const [shut, reopen] =
      this.tally.shut % 2 === 0
        ? [{ admin_state_up: false }, { admin_state_up: true }]
        : [{ security_groups: [] }, { security_groups: this.groups.map(({ id }) => id) }];
    const expect = (what: string, isOpen: boolean): Promise<void> => {
      const answered = { [lab.OPEN_PORT]: isOpen, [lab.CLOSED_PORT]: false };
      return waitVerdict(this.stage, { what, site, pair: [open, odd], answered });
    };
    await expect("the odd port's open rule", true);
    await odd.update(shut);
    await expect(`shut the odd port with ${JSON.stringify(shut)}`, false);
    await odd.update(reopen);
    await expect("open the odd port", true);
    this.tally.shut++;
  }
}
