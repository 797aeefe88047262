import type { Network, NetworkType, Resource } from "./api.js";
import { cloud } from "./cloud.js";
import type { Guest } from "./guest.js";
import type { Host, HostOptions } from "./host.js";
import { waitSettled } from "./settled.js";
import { OPEN_RULES } from "./traffic.js";
import { waitConnected } from "./watch.js";

/** The usual stage: the agent on trial `here`, the Python agent `there`, and pairs of guests between them. */
export class Scene {
  readonly networks: Network[] = [];
  /** The guest there, then the guest here. */
  readonly pairs: (readonly [Guest, Guest])[] = [];

  private constructor(
    readonly here: Host,
    readonly there: Host,
    /** Opens OPEN_PORT to anyone. A remote group would have the Python agent rewrite its filters for each new member. */
    readonly group: Resource,
  ) {}

  /** One connected pair for each type of network. Both hosts get the `config` and the `physnets`. */
  static async build(
    types: readonly NetworkType[],
    options: HostOptions = {},
    join = (settings: HostOptions): Promise<Host> => cloud.host(settings),
  ): Promise<Scene> {
    const { config, physnets } = options;
    const [here, there, group, networks] = await Promise.all([
      join(options),
      cloud.host({ agent: "python", config, physnets }),
      cloud.group(OPEN_RULES),
      Promise.all(types.map((type) => cloud.network(type))),
    ]);
    const scene = new Scene(here, there, group);
    await scene.addPairs(...networks);
    return scene;
  }

  /** Boots a pair on each network, and returns them once they can talk and holdfast has written all that they need. */
  async addPairs(...networks: Network[]): Promise<(readonly [Guest, Guest])[]> {
    const options = { groups: [this.group], wait: false };
    const boot = (network: Network) =>
      Promise.all([this.there.guest(network, options), this.here.guest(network, options)]);
    const pairs = await Promise.all(networks.map(boot));
    await cloud.waitStatus(pairs.flat(), "ACTIVE");
    await waitConnected(pairs);
    if (!this.here.runsPython) await waitSettled(this.here, pairs.flat());
    this.networks.push(...networks);
    this.pairs.push(...pairs);
    return pairs;
  }
}
