// The machine around one agent: its clock, and the folders that it writes.
import { HOUR_MS } from "../lab/clock.js";
import * as lab from "../lab/index.js";
import { type Fault, type Scene, tamper } from "./faults.js";

async function stepped({ host, clock }: Scene, ms: number, action: () => Promise<unknown>): Promise<void> {
  // An agent that starts on a clock that is behind takes many tries to find a date that the server accepts.
  await lab.waitInSync(host);
  clock.step(ms);
  await action();
  clock.reset();
}

export const MACHINE_FAULTS: Fault[] = [
  {
    name: "the clock steps back, and flows are deleted",
    weight: 1,
    strike: (scene) =>
      stepped(scene, -HOUR_MS, async () => {
        await tamper(scene, ({ host }) => host.ofctl("del-flows br-provider"));
        await scene.prove();
      }),
  },
  { name: "the clock steps forward", weight: 2, strike: (scene) => stepped(scene, 24 * HOUR_MS, scene.prove) },
  {
    name: "the disks are full, and the agent restarts",
    weight: 2,
    async strike({ host, disks: { tmp, runtime, logs }, prove }) {
      for (const disk of [tmp, runtime, logs]) disk.fill();
      await prove();
      await host.agent.stop();
      // Its end has freed the socket's inode.
      runtime.fill();
      host.startAgent();
      await lab.waitInSync(host);
      await prove();
      for (const disk of [tmp, runtime, logs]) disk.free();
    },
  },
  {
    name: "the disks are emptied",
    weight: 2,
    async strike({ host, disks: { tmp, runtime, logs }, prove }) {
      for (const disk of [tmp, runtime, logs]) disk.empty();
      await prove();
      await lab.waitInSync(host);
    },
  },
];
