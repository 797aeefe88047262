import { mock } from "node:test";
import { expect } from "chai";
import type { MessagingSettings } from "../../../src/config/settings.js";
import { REBIND_INTERVAL_MS } from "../../../src/messaging/listener.js";
import { LinkLost } from "../../../src/messaging/session.js";
import * as lab from "../../lab/index.js";
import { failureOf, type Rig, type Vhost } from "./rig.js";

const MANAGED = { queueManager: { hostname: "compute1", processname: "agent" } };
const REPLIES = "reply_compute1:agent:1";
const INBOX = "holdfast_fanout_compute1:agent:1";

export function describeGaps(rig: Rig): void {
  describe("gaps and leftovers", () => {
    lab.useLab();
    let vhost: Vhost;
    before(() => (vhost = rig.vhost()).serve());

    async function proxied(on: Vhost, changes: Partial<MessagingSettings> = {}) {
      const proxy = await lab.AmqpProxy.start(rig.broker);
      const client = await on.open({ hosts: [{ ...on.settings().hosts[0]!, port: proxy.port }], ...changes });
      return { proxy, client: await client.subscribe() };
    }

    for (const queue of [REPLIES, INBOX]) {
      it(`notices that ${queue} was deleted, and fails what was waiting`, async () => {
        const client = await (await vhost.open(MANAGED)).subscribe();
        const waiting = failureOf(client.ask("sleep", { seconds: 600 }), LinkLost);
        await vhost.amqp((channel) => channel.deleteQueue(queue));
        expect((await client.lost).message).to.include(`${queue} was deleted`);
        await waiting;
        await failureOf(client.ask("repeat"), LinkLost);
        await failureOf(client.echo("fdb", "compute1"), LinkLost);
        await client.close();
      });
    }

    it("notices that this host's binding is gone", async () => {
      const client = await (await vhost.open(MANAGED)).subscribe([{ topic: "fdb", host: "compute9" }]);
      await vhost.amqp((channel) => channel.unbindQueue(INBOX, "neutron", "fdb.compute9"));
      await failureOf(client.echo("fdb", "compute9"), LinkLost);
      await client.close();
    });

    it("notices that a fanout exchange is gone", async () => {
      const client = await vhost.open();
      mock.timers.enable({ apis: ["setInterval"] });
      try {
        await client.subscribe([{ topic: "doomed" }]);
        await vhost.amqp((channel) => channel.deleteExchange("doomed_fanout"));
        mock.timers.tick(REBIND_INTERVAL_MS);
        expect((await client.lost).message).to.include("doomed_fanout");
      } finally {
        mock.timers.reset();
      }
    });

    it("notices a cut connection and missed heartbeats, and closes although the broker hangs", async () => {
      const [cut, silent, hung] = await Promise.all([
        proxied(vhost),
        proxied(vhost, { heartbeatSeconds: 6 }),
        proxied(vhost, { heartbeatSeconds: 0 }),
      ]);
      cut.proxy.cut();
      silent.proxy.freeze();
      hung.proxy.freeze();
      await Promise.all([hung.client.close(), hung.client.close(), cut.client.lost]);
      expect((await silent.client.lost).message).to.include("Heartbeat timeout");
    });

    it("takes reused queues from a connection that the broker still believes in, without their backlog", async () => {
      const old = await proxied(vhost, MANAGED);
      old.proxy.freeze();
      const client = await vhost.open(MANAGED);
      await client.ask("notify", { casts: [{ topic: "ports", n: 0 }] });
      await client.subscribe();
      for (const n of [1, 2, 3, 4]) await client.ask("notify", { casts: [{ topic: "ports", n }] });
      old.proxy.mend();
      await old.client.lost;
      await old.client.close();
      await client.echo("fdb", "compute1");
      expect(await client.numbers(4)).to.deep.equal([1, 2, 3, 4]);
      await client.close();
    });

    it("uses an earlier session's reply queue again, unless the broker still believes in its reader", async () => {
      const old = await proxied(vhost, MANAGED);
      old.proxy.freeze();
      const client = await vhost.open(MANAGED, { turn: 2 });
      for (let call = 0; call < 4; call++) expect(await client.ask("repeat", { value: call })).to.equal(call);
      old.proxy.mend();
      await old.client.lost;
      await Promise.all([old.client.close(), client.close()]);

      const gone = await proxied(vhost, MANAGED);
      gone.proxy.cut();
      const readers = () => vhost.amqp(async (channel) => (await channel.checkQueue(REPLIES)).consumerCount);
      await lab.waitFor("the reader to go", async () => (await readers()) === 0);
      await vhost.amqp(async (channel) => {
        channel.sendToQueue(REPLIES, Buffer.from("left over"));
        await lab.waitFor("the message", async () => (await channel.checkQueue(REPLIES)).messageCount === 1);
      });
      const next = await vhost.open(MANAGED, { turn: 2 });
      await next.ask("repeat", { value: 0 });
      expect(next.lines.join()).to.include("Dropped a reply of 9 bytes");
      await next.close();
    });

    it("avoids the queue manager's names for quorum queues after a failed set-up, and deletes what is under them", async () => {
      const own = rig.vhost({ rabbit_transient_quorum_queue: true, rabbit_quorum_queue: true });
      await own.serve(lab.AFTER_ZED);
      const quorum = { ...MANAGED, responseTimeoutSeconds: 3 };
      (await proxied(own, quorum)).proxy.cut();
      expect(await own.queues()).to.include.keys(REPLIES, INBOX);
      const client = await (await own.open(quorum, { lastSetUpFailed: true })).subscribe();
      const names = async () => Object.keys(await own.queues());
      await lab.waitFor(
        "the old queues to go",
        async () => !(await names()).some((name) => name.includes("compute1:")),
      );
      await client.echo("fdb", "compute1");
    });

    it("removes the Python agent's queue for this host, and hears none of its backlog", async () => {
      await vhost.amqp(async (channel) => {
        await channel.assertQueue("fdb.compute1", { durable: false });
        await channel.bindQueue("fdb.compute1", "neutron", "fdb.compute1");
      });
      const client = await vhost.open();
      await client.ask("notify", { casts: [{ topic: "fdb", host: "compute1", n: 0 }] });
      await client.subscribe();
      await client.echo("fdb", "compute1");
      expect(client.heard).to.deep.equal([]);
      const missing = await failureOf(
        vhost.amqp((channel) => channel.checkQueue("fdb.compute1")),
        Error,
      );
      expect(missing.message).to.include("NOT_FOUND");
    });

    it("leaves no queue after clean stops, and those of crashes expire", async () => {
      const own = rig.vhost();
      await own.serve();
      for (let round = 0; round < 10; round++) {
        const stopping = await (await own.open()).subscribe();
        await stopping.ask("notify", { casts: [{ topic: "ports", n: round }] });
        await stopping.close();
      }
      expect(await own.queues()).to.deep.equal({});

      for (let round = 0; round < 10; round++) {
        const { proxy } = await proxied(own, { transientQueueTtlSeconds: 3, haQueues: round % 2 === 0 });
        proxy.cut();
      }
      await lab.waitFor("the queues to expire", async () => Object.keys(await own.queues()).length === 0);
    });
  });
}
