// Each host has a guest on a trunk, whose parent port talks to a subport on the next host. Other subports come and go.
import * as lab from "../lab/index.js";
import { TrunkGuest, type TrunkMember } from "../lab/trunk.js";
import type { Fault } from "./faults.js";
import type { Changes, Feature } from "./feature.js";
import type { Route, Site, Stage } from "./stage.js";

const MOST = 6;

interface Trunked {
  guest: TrunkGuest;
  sub: TrunkMember;
}

export class Trunks implements Feature {
  readonly routes: Route[];
  readonly faults: Fault[] = [
    {
      name: "a trunk's patch port is deleted",
      weight: 2,
      strike: (scene) => scene.stage.excusing(scene, () => this.cutPatch(scene)),
    },
  ];
  private readonly extras: { guest: TrunkGuest; port: lab.Port }[] = [];
  private lastVlan = 100;

  private constructor(
    private readonly stage: Stage,
    private readonly trunked: readonly Trunked[],
  ) {
    this.routes = stage.ring((from, to) => [this.on(from).guest.parent, this.on(to).sub]);
  }

  static async build(stage: Stage): Promise<Trunks> {
    const { sites, networks, group } = stage;
    const boot = async ({ host }: Site): Promise<Trunked> => {
      const guest = await TrunkGuest.boot(host, networks[1]!, [group]);
      const sub = await guest.addSubPort(networks[1]!, 100, { security_groups: [group.id] });
      await guest.plug();
      return { guest, sub };
    };
    return new Trunks(stage, await Promise.all(sites.map(boot)));
  }

  changes(): Changes {
    return {
      ...(this.extras.length < MOST && { "add a subport": () => this.add() }),
      ...(this.extras.length > 0 && {
        "remove a subport": () => this.remove(),
        "move a subport to another trunk or VLAN": () => this.move(),
      }),
    };
  }

  async settled(): Promise<void> {
    const counted = this.trunked.flatMap(({ guest, sub }) => [guest.parent, sub]);
    await lab.cloud.waitStatus(
      [...counted, ...this.extras].map(({ port }) => port),
      "ACTIVE",
    );
    for (const { guest } of this.trunked) await guest.waitStatus("ACTIVE");
  }

  private on({ host }: Site): Trunked {
    return this.trunked.find(({ guest }) => guest.host === host)!;
  }

  private async cutPatch(site: Site): Promise<void> {
    const { dice } = this.stage;
    const { guest, sub } = this.on(site);
    const [kind, { port }] = dice.pick([
      ["tp", guest.parent],
      ["sp", sub],
    ] as const);
    const name = `${kind}${dice.pick(["i", "t"])}-${port.id.slice(0, 11)}`;
    await site.host.vsctl(`del-port ${name}`);
    await site.host.vsctl(`wait-until Interface ${name} ofport>0`);
  }

  private async attach(port: lab.Port): Promise<void> {
    const { guest } = this.stage.dice.pick(this.trunked);
    await guest.attach(port, ++this.lastVlan);
    this.extras.push({ guest, port });
  }

  private async detach(): Promise<lab.Port> {
    const { guest, port } = this.stage.dice.take(this.extras);
    await guest.detach(port);
    return port;
  }

  private async add(): Promise<void> {
    const { dice, networks, group } = this.stage;
    await this.attach(await lab.cloud.port(dice.pick(networks), { security_groups: [group.id] }));
  }

  private async move(): Promise<void> {
    await this.attach(await this.detach());
  }

  private async remove(): Promise<void> {
    await lab.cloud.delete("ports", await this.detach());
  }
}
