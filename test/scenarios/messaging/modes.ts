import { expect } from "chai";
import type { MessagingSettings } from "../../../src/config/settings.js";
import { FlagMismatch } from "../../../src/messaging/session.js";
import * as lab from "../../lab/index.js";
import { failureOf, type Options, type Rig, TOPICS } from "./rig.js";

interface Mode {
  options: Options;
  /** Whose oslo.messaging serves, if not the lab's own. */
  release?: lab.Release;
  /** The type of the session's own two queues. */
  type: string;
  /** The queues that hosts share. */
  shared?: Record<string, string>;
  /** Settings that must be refused, by the option to be named. */
  wrong: Record<string, Partial<MessagingSettings>>;
}

const QUORUM = { rabbit_quorum_queue: true, rabbit_transient_quorum_queue: true };

const MODES: Record<string, Mode> = {
  "the defaults": {
    options: {},
    type: "classic",
    wrong: {
      amqp_durable_queues: { durableQueues: true },
      amqp_auto_delete: { autoDelete: true },
      rabbit_quorum_queue: { quorumQueues: true },
      rabbit_transient_quorum_queue: { transientQuorumQueues: true },
    },
  },
  "durable, auto-delete and mirrored queues, and gzip": {
    options: { amqp_durable_queues: true, amqp_auto_delete: true, rabbit_ha_queues: true, kombu_compression: "gzip" },
    type: "classic",
    wrong: { amqp_durable_queues: { durableQueues: false }, amqp_auto_delete: { autoDelete: false } },
  },
  "quorum queues": {
    options: { rabbit_quorum_queue: true },
    type: "classic",
    wrong: { amqp_durable_queues: { quorumQueues: false } },
  },
  "transient quorum queues": {
    options: { ...QUORUM, rabbit_quorum_delivery_limit: 5 },
    release: lab.AFTER_ZED,
    type: "quorum",
    wrong: { rabbit_transient_quorum_queue: { transientQuorumQueues: false } },
  },
  "streams and the queue manager": {
    options: { ...QUORUM, rabbit_stream_fanout: true, rabbit_qos_prefetch_count: 1, use_queue_manager: true },
    release: lab.AFTER_ZED,
    type: "quorum",
    shared: { ports_fanout: "stream", fdb_fanout: "stream" },
    wrong: { rabbit_transient_queues_ttl: { transientQueueTtlSeconds: 60 } },
  },
};

export function describeModes(rig: Rig): void {
  for (const [title, { options, release, type, shared = {}, wrong }] of Object.entries(MODES)) {
    describe(`with ${title}`, () => {
      lab.useLab();

      it("refuses other flags harmlessly, hears only news, and removes only its own queues", async () => {
        const vhost = rig.vhost(options);
        await vhost.serve(release);
        const guest = await vhost.open({}, { guest: true });
        const notify = (...numbers: number[]) =>
          guest.ask("notify", { casts: numbers.map((n) => ({ ...TOPICS[n % 2], n })) });

        for (const [option, changes] of Object.entries(wrong)) {
          const odd = await vhost.open(changes);
          const mismatch = await failureOf(odd.subscribe(), FlagMismatch);
          expect(mismatch.option).to.equal(option);
          expect(mismatch.message).to.include(option);
          await odd.close();
        }
        expect(await vhost.hasExchange("ports_fanout")).to.equal(false);

        const first = await (await vhost.open()).subscribe();
        await notify(0, 1);
        expect(await first.numbers(2)).to.have.members([0, 1]);
        await first.close();
        await notify(2, 3);

        const second = await (await vhost.open()).subscribe();
        await guest.subscribe();
        await notify(4, 5, 6, 7);
        await second.echo("fdb", "compute1");
        expect(second.heard.filter(({ via }) => via === "host").map(({ args }) => args)).to.deep.equal([
          { n: 5 },
          { n: 7 },
        ]);
        expect(await second.numbers(4)).to.have.members([4, 5, 6, 7]);
        expect(await guest.numbers(4)).to.deep.equal([4, 5, 6, 7]);
        await guest.close();
        expect(await second.ask("repeat", { value: 8 })).to.equal(8);
        expect(second.lines).to.deep.equal([]);

        expect(Object.values(await vhost.queues())).to.have.members([type, type, ...Object.values(shared)]);
        await second.close();
        expect(await vhost.queues()).to.deep.equal(shared);

        for (const stream of Object.keys(shared).slice(0, 1)) {
          const third = await (await vhost.open()).subscribe();
          await vhost.amqp((channel) => channel.deleteQueue(stream));
          expect((await third.lost).message).to.include(stream);
        }
      });
    });
  }
}
