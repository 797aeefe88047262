import { expect } from "chai";
import { CallTimeout, NoServer, RemoteError } from "../../../src/messaging/session.js";
import * as lab from "../../lab/index.js";
import { type Client, failureOf, type Rig, SERVER_TOPIC, TOPICS, type Vhost } from "./rig.js";

const request = (method: string, args = {}) => ({ topic: SERVER_TOPIC, method, version: "1.0", args });

export function describeCalls(rig: Rig): void {
  describe("calls and casts", () => {
    lab.useLab();
    let vhost: Vhost, client: Client;
    before(() => (vhost = rig.vhost()).serve());
    beforeEach(async () => void (client = await vhost.open()));
    afterEach(() => client.close());

    it("finds no server at once, declares no exchange, and goes on when one comes", async () => {
      const empty = rig.vhost();
      const early = await empty.open();
      for (let round = 0; round < 20; round++) {
        await Promise.all([1, 2, 3].map(() => failureOf(early.ask("repeat"), NoServer)));
      }
      await failureOf(early.cast(request("repeat")), NoServer);
      await failureOf(early.subscribe(), NoServer);
      for (const name of ["neutron", "q-plugin_fanout", "ports_fanout"]) {
        expect(await empty.hasExchange(name), name).to.equal(false);
      }
      await empty.serve();
      expect(await early.ask("repeat", { value: 1 })).to.equal(1);
      await failureOf(early.call({ ...request("repeat"), topic: "trunk" }), NoServer);
      await early.subscribe();
    });

    it("gives each of many calls its own reply, large or not", async () => {
      const values = [null, false, "é\u{1f600}\n", "x".repeat(3e6), ...Array.from({ length: 100 }, (_, n) => ({ n }))];
      expect(await Promise.all(values.map((value) => client.ask("repeat", { value })))).to.deep.equal(values);
    });

    it("calls as an administrator, and in a namespace", async () => {
      expect(await client.ask("context")).to.include({ is_admin: true });
      expect(await client.call({ ...request("repeat", { value: 1 }), namespace: "trunk" })).to.deep.equal(["trunk", 1]);
    });

    it("passes on the server's exceptions in one line", async () => {
      const raised = await failureOf(client.ask("fail", { text: "two\nlines" }), RemoteError);
      expect(raised.message).to.equal("ValueError: two lines");
      expect((await failureOf(client.ask("absent"), RemoteError)).remoteClass).to.equal("NoSuchMethod");
      const tooNew = await failureOf(client.call({ ...request("repeat"), version: "1.10" }), RemoteError);
      expect(tooNew.remoteClass).to.equal("UnsupportedVersion");
    });

    it("times a call out, unless the server says that it is still at work", async () => {
      const slow = request("sleep", { seconds: 6 });
      const hasty = await vhost.open({ maxResponseTimeoutSeconds: 4 });
      const [, , result] = await Promise.all([
        failureOf(client.call(slow, { timeoutMs: 100 }), CallTimeout),
        failureOf(hasty.call(request("sleep", { seconds: 60 }), { timeoutMs: 4000, heartbeats: true }), CallTimeout),
        client.call(slow, { timeoutMs: 5900, heartbeats: true }),
      ]);
      expect(result).to.equal(6);
    });

    it("casts", async () => {
      await client.subscribe();
      await client.cast(request("notify", { casts: [{ topic: "ports", n: 7 }] }));
      expect(await client.numbers(1)).to.deep.equal([7]);
    });

    it("keeps the order of fanouts and of what is sent to this host alone", async () => {
      await client.subscribe();
      const casts = Array.from({ length: 60 }, (_, n) => ({ ...[...TOPICS, { topic: "fdb" }][n % 3], n }));
      await client.ask("notify", { casts: [{ topic: "fdb", host: "compute2", n: -1 }, ...casts] });
      await client.echo("fdb", "compute1");
      expect(client.heard).to.deep.equal(
        casts.map(({ topic, host, n }) => ({ topic, via: host ? "host" : "fanout", method: "notice", args: { n } })),
      );
    });

    it("drops what is malformed or repeated, with a line each and no content", async () => {
      await client.subscribe();
      const notice = (n: number) => JSON.stringify({ method: "notice", args: { n }, _unique_id: `id${n}` });
      const bodies = [notice(1), '{"token": secret', notice(1), "", '{"token": "secret"}', notice(2)];
      await vhost.amqp(async (channel) => bodies.map((body) => channel.publish("ports_fanout", "", Buffer.from(body))));
      expect(await client.numbers(2)).to.deep.equal([1, 2]);
      expect(
        client.lines.map((line) => line.replace(/^warn: Dropped a message of \d+ bytes on ports: /, "")),
      ).to.deep.equal(["its body is not JSON", "it is a duplicate", "its body is not JSON", "it names no method"]);
    });

    it("ends a subscription that was for a while, and harms neither the others nor the server", async () => {
      await client.subscribe([...TOPICS, { topic: "brief", forMs: 500 }]);
      const round = async () => {
        await client.ask("notify", { casts: ["brief", "ports"].map((topic) => ({ topic, n: 0 })) });
        await client.echo("fdb", "compute1");
        return client.heard.splice(0).map(({ topic }) => topic);
      };
      await lab.waitFor("the subscription to end", async () => !(await round()).includes("brief"));
      expect(await round()).to.deep.equal(["ports"]);
    });

    it("makes no stream where the server has none", async () => {
      const eager = await (await vhost.open({ streamFanout: true })).subscribe();
      await eager.ask("notify", { casts: [{ topic: "ports", n: 1 }] });
      expect(await eager.numbers(1)).to.deep.equal([1]);
      expect(eager.lines.join()).to.include("rabbit_stream_fanout is on here but not on the server");
      const missing = await failureOf(
        vhost.amqp((channel) => channel.checkQueue("ports_fanout")),
        Error,
      );
      expect(missing.message).to.include("NOT_FOUND");
      await eager.close();
    });

    it("takes a listener's exception for a gap", async () => {
      const fail = () => {
        throw new Error("unforeseen");
      };
      await client.listen(TOPICS, fail, SERVER_TOPIC);
      await (await vhost.open()).ask("notify", { casts: [{ topic: "ports", n: 1 }] });
      expect((await client.lost).message).to.include("a message could not be handled: unforeseen");
    });

    it("drops a cast that has too many values, tells of it, and goes on", async () => {
      const heard: unknown[] = [];
      await client.listen(
        TOPICS,
        ({ args }) => heard.push(args),
        SERVER_TOPIC,
        () => heard.push("too large"),
      );
      const bodies = [
        `{"method": "notice", "args": ${"[".repeat(2e6)}${"]".repeat(2e6)}}`,
        '{"method": "notice", "args": 1}',
      ];
      await vhost.amqp(async (channel) => bodies.map((body) => channel.publish("ports_fanout", "", Buffer.from(body))));
      await lab.waitFor("both", () => heard.length === 2);
      expect(heard).to.deep.equal(["too large", 1]);
    });

    it("takes a reply that comes after the time-out, for a caller that asks to be told of that", async () => {
      let told = 0;
      const options = { timeoutMs: 100, onOverdue: () => told++ };
      expect([await client.call(request("sleep", { seconds: 1 }), options), told]).to.deep.equal([1, 1]);
    });
  });
}
