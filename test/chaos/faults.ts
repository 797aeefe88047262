// Each fault begins, lets a user's change happen if the cloud can take one, and ends. Nobody helps the agent.
import { rmSync, writeFileSync } from "node:fs";
import { connect } from "amqplib";
import * as lab from "../lab/index.js";
import type { Site, Stage } from "./stage.js";

interface Scene extends Site {
  stage: Stage;
  change(): Promise<void>;
}

export interface Fault {
  name: string;
  /** Its share of the draws. The slow ones are rare. */
  weight: number;
  strike(scene: Scene): Promise<unknown>;
}

async function during(trap: lab.Trap, { change }: Scene): Promise<void> {
  await change();
  await lab.sleep(300);
  trap.release();
}

async function deleteReplyQueue({ host }: Scene): Promise<void> {
  const connection = await connect(lab.cloud.broker.url);
  await (
    await connection.createChannel()
  ).deleteQueue(host.proxy.sent.findLast(({ body }) => body._reply_q)!.body._reply_q as string);
  await connection.close();
}

/** Waits for the repair's own word, since for a moment the agent still believes that it is in sync. */
export function tampering(name: string, damage: (scene: Scene) => Promise<unknown>): Fault {
  const repairs = (host: lab.Host) => host.agent.log().split("Repaired").length;
  const strike = (scene: Scene) =>
    scene.stage.excusing(scene, async () => {
      const before = repairs(scene.host);
      await damage(scene);
      await scene.host.agent.until("a repair", () => repairs(scene.host) > before);
    });
  return { name, weight: 2, strike };
}

const isReply: lab.Choice = ({ kind }) => kind === "reply";
const anyBridge = ({ stage }: Scene) => stage.dice.pick(["br-int", "br-tun", "br-provider"]);

export const FAULTS: Fault[] = [
  {
    name: "SIGKILL of the agent alone",
    weight: 10,
    async strike({ host, change }) {
      host.agent.signal("SIGKILL");
      await host.agent.exited;
      await change();
      host.startAgent();
    },
  },
  {
    name: "SIGKILL during a start",
    weight: 6,
    async strike({ host, stage }) {
      await host.restartAgent({ wait: false, signal: "SIGKILL" });
      await host.waitLog(/neutron-server answers/, { everyMs: 5 });
      await lab.sleep(stage.dice.below(400));
      await host.restartAgent({ wait: false, signal: "SIGKILL" });
    },
  },
  {
    name: "a clean restart",
    weight: 4,
    strike: ({ host, change }) => Promise.all([host.restartAgent({ wait: false }), change()]),
  },
  {
    name: "the link to the broker is cut",
    weight: 10,
    async strike({ host, change }) {
      host.proxy.cut();
      await change();
      host.proxy.mend();
    },
  },
  {
    name: "the link to the broker freezes",
    weight: 6,
    async strike({ host, change }) {
      host.proxy.freeze();
      await change();
      host.proxy.mend();
    },
  },
  {
    name: "the reply queue is deleted",
    weight: 6,
    strike: (scene) => Promise.all([deleteReplyQueue(scene), scene.change()]),
  },
  {
    name: "the server answers with errors",
    weight: 8,
    strike: (scene) => during(scene.host.proxy.fail(isReply), scene),
  },
  {
    name: "the server's replies are late",
    weight: 8,
    strike: (scene) => during(scene.host.proxy.hold(isReply), scene),
  },
  { name: "pushes are late", weight: 8, strike: (scene) => during(scene.host.proxy.hold(lab.pushOf()), scene) },
  {
    name: "replies are malformed",
    weight: 6,
    strike: (scene) =>
      during(
        scene.host.proxy.alter(lab.replyTo("bulk_pull"), ({ body }) => ({ ...body, result: [{ id: 7 }] })),
        scene,
      ),
  },
  {
    name: "ovs-ofctl fails",
    weight: 6,
    async strike({ jam, change }) {
      writeFileSync(jam, "");
      await change();
      await lab.sleep(300);
      rmSync(jam);
    },
  },
  {
    name: "ovsdb-server is killed",
    weight: 5,
    async strike({ host }) {
      await host.ovsdb.kill();
      await host.startOvsdb();
    },
  },
  {
    name: "ovsdb-server hangs",
    weight: 4,
    async strike({ host }) {
      host.ovsdb.signal("SIGSTOP");
      await lab.sleep(500);
      host.ovsdb.signal("SIGCONT");
    },
  },
  {
    name: "ovs-vswitchd is killed",
    weight: 2,
    strike: (scene) =>
      scene.stage.excusing(scene, async () => {
        await scene.host.vswitchd.kill();
        await scene.host.startVswitchd();
      }),
  },
  tampering("a bridge's flows are deleted", (scene) => scene.host.ofctl(`del-flows ${anyBridge(scene)}`)),
  tampering("a table's flows are changed", (scene) =>
    scene.host.ofctl(`mod-flows ${anyBridge(scene)} table=0,actions=drop`),
  ),
  tampering("a tag is changed", ({ host, guests, stage }) =>
    host.vsctl(`set Port ${stage.dice.pick(guests).device} tag=3999`),
  ),
  tampering("a patch port is deleted", ({ host, stage }) =>
    host.vsctl(`del-port ${stage.dice.pick(["patch-tun", "patch-int", "int-br-provider", "phy-br-provider"])}`),
  ),
  tampering("br-tun is deleted", ({ host }) => host.vsctl("del-br br-tun")),
  ...(["server", "broker"] as const).map((part) => ({
    name: `the ${part} is killed, and an agent restarts meanwhile`,
    weight: 0.6,
    async strike({ host, stage }: Scene) {
      await lab.cloud[part].kill();
      await host.restartAgent({ wait: false, signal: "SIGKILL" });
      await lab.cloud[part].start();
      for (const site of stage.sites) await lab.waitInSync(site.host);
    },
  })),
];
