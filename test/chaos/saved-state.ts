// Each host has restore_saved_state, so one that loses its switch and its agent in an outage must come back by itself.
import * as lab from "../lab/index.js";
import type { Fault, Scene } from "./faults.js";
import type { Changes, Feature } from "./feature.js";

export class SavedState implements Feature {
  static readonly config = { holdfast: { restore_saved_state: true } };
  readonly faults: Fault[] = [
    {
      name: "the switch and the agent are killed during an outage",
      weight: 2,
      strike: (scene) => this.loseAll(scene),
    },
    {
      name: "the agent is killed during an outage",
      weight: 3,
      async strike({ host, change }) {
        host.proxy.cut();
        await Promise.all([host.restartAgent({ wait: false, signal: "SIGKILL" }), change()]);
        await host.waitLog(/Holding: .*broker/);
        host.proxy.mend();
      },
    },
  ];

  static build(): Promise<SavedState> {
    return Promise.resolve(new SavedState());
  }

  changes(): Changes {
    return {};
  }

  settled(): Promise<void> {
    return Promise.resolve();
  }

  /** The excuse ends before the outage does, so the first sync may lose no packet. */
  private async loseAll(scene: Scene): Promise<void> {
    const { host, stage } = scene;
    const damage = async () => {
      host.proxy.cut();
      await Promise.all([host.agent.kill(), host.vswitchd.kill()]);
      await host.startVswitchd();
      host.startAgent();
    };
    await stage.excusing(scene, damage, () => host.waitLog(/Restoring the flows of br-int/));
    await scene.change();
    host.proxy.mend();
    await lab.waitInSync(host);
  }
}
