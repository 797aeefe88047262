// Each fault begins, lets a user's change happen if the cloud can take one, and ends. Nobody helps the agent.
import { rmSync, writeFileSync } from "node:fs";
import { connect } from "amqplib";
import * as lab from "../lab/index.js";
import { ALLOWANCE_MS } from "./honesty.js";
import type { Site, Stage } from "./stage.js";

export interface Scene extends Site {
  stage: Stage;
  /** A user's change. Some are probed once the fault is over. */
  change: () => Promise<void>;
  /** A user's change on this host, which must show in real packets while the fault lasts. */
  prove: (slowdown?: number) => Promise<void>;
}

export interface Fault {
  name: string;
  /** Its share of the draws. The slow ones are rare. */
  weight: number;
  strike(scene: Scene): Promise<unknown>;
}

const SLOWDOWN = 4;
/** Longer than the agent waits before it takes a silent server for gone. */
const STALL_MS = 7000;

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
export function tamper(scene: Scene, damage: (scene: Scene) => Promise<unknown>): Promise<void> {
  const repairs = () => scene.host.agent.log().split("Repaired").length;
  return scene.stage.excusing(scene, async () => {
    const before = repairs();
    await damage(scene);
    await scene.host.agent.until("a repair", () => repairs() > before);
  });
}

export function tampering(name: string, damage: (scene: Scene) => Promise<unknown>): Fault {
  return { name, weight: 2, strike: (scene) => tamper(scene, damage) };
}

/** Damage that the agent cannot repair. It outlasts the allowance, so a host that goes on saying "in sync" is caught. */
export function lasting(name: string, damage: (scene: Scene) => Promise<() => Promise<unknown>>): Fault {
  const strike = (scene: Scene) =>
    scene.stage.excusing(scene, async () => {
      const undo = await damage(scene);
      await lab.sleep(ALLOWANCE_MS.damage + 1000);
      await undo();
    });
  return { name, weight: 1, strike };
}

/** Lets the server run for one part of the time in `SLOWDOWN`. */
async function slowly(action: () => Promise<unknown>): Promise<void> {
  const { service } = lab.cloud.server;
  let ticks = 0;
  const timer = setInterval(() => service.signalAll(++ticks % SLOWDOWN === 0 ? "SIGCONT" : "SIGSTOP"), 100);
  try {
    await action();
  } finally {
    clearInterval(timer);
    service.signalAll("SIGCONT");
  }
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
  { name: "the server is slow", weight: 2, strike: ({ prove }) => slowly(() => prove(SLOWDOWN)) },
  {
    name: "the server stalls with calls waiting",
    weight: 0.6,
    async strike({ host, prove }) {
      const { service } = lab.cloud.server;
      await lab.waitInSync(host);
      service.signalAll("SIGSTOP");
      await Promise.all([host.holdfast("resync", "--timeout", "0"), lab.sleep(STALL_MS)]);
      service.signalAll("SIGCONT");
      await prove();
    },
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
      // Or ovs-vswitchd would wait twice as long before it connects again: see "Limits" in docs/testing.md.
      await host.vsctl("set Open_vSwitch . external_ids:chaos=connected");
      await lab.sleep(1100);
      await host.vsctl("remove Open_vSwitch . external_ids chaos");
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
  lasting("a foreign flow overrides the pipeline", async ({ host }) => {
    await host.ofctl("add-flow br-int cookie=0xbad,priority=65535,actions=drop");
    return () => host.ofctl("del-flows br-int cookie=0xbad/-1");
  }),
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
