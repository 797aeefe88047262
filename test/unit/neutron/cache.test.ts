import { expect } from "chai";
import { CallTimeout, LinkLost, RemoteError } from "../../../src/messaging/session.js";
import { lastGood } from "../../../src/model/resources.js";
import type { Uuid } from "../../../src/model/values.js";
import { FakeServer } from "../support/fake-server.js";
import { drain, FakeTimers } from "../support/fake-timers.js";
import * as make from "../support/objects.js";
import { HOST } from "../support/settings.js";
import { ALL_TYPES, Rig } from "./rig.js";

const { uuid } = make;
const [MINE, OTHER, NEW] = [uuid(1), uuid(2), uuid(3)];
const [GROUP, REMOTE, SPARE, RULE, RULE2] = [uuid(0xf0001), uuid(0xf0002), uuid(0xf0003), uuid(0xe0001), uuid(0xe0002)];
const range = (from: number, count: number) => Array.from({ length: count }, (_, index) => uuid(from + index));

describe("the mirror", () => {
  let timers: FakeTimers;
  let server: FakeServer;
  let rig: Rig;
  const asked = (since = 0) => rig.pulls.slice(since).map(({ what, ids }) => `${what} ${ids.length}`);
  const putPorts = (ids: Uuid[], spec: Partial<make.PortSpec>) =>
    server.put(...ids.map((id) => make.port({ id, ...spec })));

  /** The server raises whenever `fails` says so of the ids asked for. */
  function failPulls(fails: (ids: Uuid[]) => boolean) {
    const sound = server.methods.bulk_pull!;
    server.methods.bulk_pull = (args) => {
      if (fails((args.filter_kwargs as { id?: Uuid[] }).id ?? [])) throw new RemoteError("ValueError", "bad row");
      return sound(args);
    };
    return () => (server.methods.bulk_pull = sound);
  }

  beforeEach(() => {
    timers = new FakeTimers().install();
    server = new FakeServer();
    server.put(make.group(GROUP), make.group(REMOTE), make.group(SPARE));
    server.put(make.rule(RULE, GROUP, { remote_group_id: REMOTE }));
    putPorts([MINE], { host: HOST, groups: [GROUP] });
    putPorts([OTHER], { host: "other", groups: [REMOTE] });
    rig = new Rig(server);
  });

  afterEach("stopping leaves no timer", async () => {
    rig.cache.stop();
    await drain();
    timers.uninstall();
    expect(timers.pending).to.equal(0);
  });

  describe("at start", () => {
    it("pulls nothing before the first resync, and is complete only with the last answer", async () => {
      rig.cache.want(new Set([MINE, NEW]));
      await drain();
      expect(asked()).to.deep.equal([]);
      void rig.cache.resync();
      for (await drain(); rig.out.length > 0; await drain()) {
        expect(rig.cache).to.include({ complete: false, fresh: false });
        rig.out[0]!.reply();
      }
      expect(asked()).to.deep.equal(["Port 2", "SecurityGroup 1", "listing 1", "Port 1"]);
      expect(rig.cache).to.deep.include({ complete: true, fresh: true, progress: { done: 4, total: 4 } });
      expect(rig.cache.resources.ports.get(NEW)).to.deep.equal({ kind: "absent" });
      expect(rig.members(REMOTE)).to.deep.equal(["10.0.0.2/32"]);
    });

    it("pulls each port once, in bounded batches, though it is a member too", async () => {
      const ports = range(100, 600);
      putPorts(ports, { host: HOST, groups: [GROUP, REMOTE] });
      await rig.start(...ports);
      const batches = rig.pulls.filter(({ what }) => what === "Port").map(({ ids }) => ids);
      expect(batches.flat().sort()).to.deep.equal([OTHER, ...ports]);
      expect(batches.map((ids) => ids.length)).to.deep.equal([125, 125, 125, 125, 101]);
      expect(rig.members(REMOTE)).to.have.length(601);
    });

    it("keeps a sync's pulls back until a new port has its answers", async () => {
      const ports = range(100, 200);
      putPorts(ports, { host: HOST });
      rig.cache.want(new Set([...ports, MINE]), new Set([MINE]));
      void rig.cache.resync();
      await rig.answer();
      expect(asked()).to.deep.equal(["Port 1", "SecurityGroup 1", "listing 1", "Port 1", "Port 125", "Port 75"]);
    });

    it("keeps them back for a second at most", async () => {
      const ports = range(100, 200);
      putPorts(ports, { host: HOST });
      rig.cache.want(new Set([...ports, MINE]), new Set([MINE]));
      void rig.cache.resync();
      await timers.advance(999);
      expect(asked()).to.deep.equal(["Port 1"]);
      await timers.advance(1);
      await rig.answer(({ ids }) => !ids.includes(MINE));
      expect(asked()).to.deep.equal(["Port 1", "Port 125", "Port 75"]);
    });

    it("lets a new port overtake a big sync", async () => {
      const ports = range(100, 600);
      putPorts(ports, { host: HOST });
      rig.pushes.length = 0;
      rig.cache.want(new Set(ports));
      void rig.cache.resync();
      const stuck = await rig.hold("Port");
      rig.cache.want(new Set([...ports, MINE]));
      await rig.answer((pull) => pull !== stuck);
      expect(rig.rules(GROUP)).to.deep.equal([RULE]);
      expect(rig.members(REMOTE)).to.have.length(1);
      expect(rig.cache.resources.ports.size).to.equal(1);
    });
  });

  describe("with pushes", () => {
    beforeEach(() => rig.start(MINE));

    it("has a port that is bound or migrating here, and its closure, before it is plugged", async () => {
      putPorts([NEW], { host: "other", groups: [SPARE], profile: { migrating_to: HOST } });
      rig.deliver();
      await rig.answer();
      const before = rig.pulls.length;
      rig.cache.want(new Set([MINE, NEW]));
      await drain();
      expect(rig.cache.complete).to.equal(true);
      expect(asked(before)).to.deep.equal([]);
    });

    it("spends no call, event or entry on what does not concern the host", async () => {
      const [pulls, changes, resources] = [rig.pulls.length, rig.changes, structuredClone(rig.cache.resources)];
      putPorts(range(100, 500), { host: "other", groups: [SPARE] });
      server.put(make.rule(RULE2, SPARE), make.network(make.NETWORK_ID), make.addressGroup(NEW, ["10.0.0.0/8"]));
      for (const id of [...range(100, 500), RULE2, SPARE]) server.delete(id);
      rig.deliver();
      await drain();
      expect([rig.pulls.length, rig.changes, rig.cache.resources]).to.deep.equal([pulls, changes, resources]);
    });

    it("keeps each answer's identity through a resync and through changes that do not matter", async () => {
      const { ports, groups, members } = rig.cache.resources;
      const answers = () => [ports.get(MINE), groups.get(GROUP), members.get(REMOTE)];
      const before = answers();
      server.update(OTHER, { status: "ACTIVE" });
      server.update(GROUP, { name: "renamed" });
      rig.deliver();
      const pulls = rig.pulls.length;
      await rig.start(MINE);
      expect(answers()).to.have.ordered.members(before);
      expect(asked(pulls)).to.deep.equal(["Port 1", "SecurityGroup 1", "listing 1"]);
    });

    it("counts an address once, and keeps it while any member has it", () => {
      const pairs = [
        { mac: "fa:16:3e:00:00:09", cidr: "10.0.0.2" },
        { mac: "fa:16:3e:00:00:09", cidr: "0.0.0.0/0" },
      ];
      putPorts([NEW], { groups: [REMOTE], ips: [], pairs });
      rig.deliver();
      const expected = ["0.0.0.0/0 fa:16:3e:00:00:09", "10.0.0.2/32"];
      expect(rig.members(REMOTE)).to.deep.equal(expected);
      server.delete(OTHER);
      rig.deliver();
      expect(rig.members(REMOTE)).to.deep.equal(expected);
    });

    it("keeps a port's old groups until its new ones are known", async () => {
      server.update(MINE, { security_group_ids: [SPARE] });
      rig.deliver();
      await rig.hold("SecurityGroup");
      expect(rig.members(REMOTE)).to.have.length(1);
      await rig.answer();
      expect([...rig.cache.resources.groups.keys()]).to.deep.equal([SPARE]);
      expect(rig.cache.resources.members.size).to.equal(0);
    });

    it("forgets a port that has left both the switch and the host", () => {
      rig.cache.want(new Set());
      expect(rig.port(MINE)).to.include({ id: MINE });
      server.delete(MINE);
      rig.deliver();
      expect(Object.values(rig.cache.resources).map((map) => map.size)).to.deep.equal([0, 0, 0, 0, 0]);
    });

    it("notices at a resync each member that came, changed or went unheard", async () => {
      putPorts([NEW, uuid(4)], { groups: [REMOTE] });
      rig.deliver();
      server.delete(OTHER);
      server.update(uuid(4), { security_group_ids: [] });
      putPorts([NEW], { groups: [REMOTE], ips: ["10.9.9.9"] });
      putPorts([uuid(5)], { groups: [REMOTE] });
      await rig.start(MINE);
      expect(rig.members(REMOTE)).to.deep.equal(["10.0.0.5/32", "10.9.9.9/32"]);
    });

    it("finds a push that the server never sent, in the background", async () => {
      server.delete(RULE);
      await timers.advance(750_000);
      expect(rig.cache.fresh).to.equal(true);
      await rig.answer();
      expect(rig.rules(GROUP)).to.deep.equal([]);
    });
  });

  describe("in a race", () => {
    it("never goes back to a policy's older rules, though a push has the revision from before its change", async () => {
      const policy = uuid(0xd0001);
      const marks: unknown[] = [];
      const remark = (dscp_mark: number) => {
        server.put(make.qosPolicy(policy, { QosDscpMarkingRule: { dscp_mark } }));
        const { objects, ...push } = rig.pushes.pop()!;
        const object = objects[0] as make.Versioned;
        const revision_number = (make.dataOf(object).revision_number as number) - 1;
        rig.cache.push({ ...push, objects: [make.withFields(object, { revision_number })] });
      };
      rig = new Rig(server, ALL_TYPES);
      rig.cache.on("change", () => {
        const [rule] = lastGood(rig.cache.resources.qosPolicies.get(policy))?.rules ?? [];
        if (rule?.kind === "dscp" && rule.mark !== marks.at(-1)) marks.push(rule.mark);
      });
      server.put(make.network(make.NETWORK_ID));
      server.update(MINE, { qos_policy_id: policy });
      remark(8);
      await rig.start(MINE);

      remark(10);
      const pull = await rig.hold("QosPolicy");
      remark(12);
      pull.reply();
      await rig.answer();
      expect(marks).to.deep.equal([8, 10, 12]);
    });

    const begin = (what: string) => {
      rig.pushes.length = 0;
      rig.cache.want(new Set([MINE, NEW]));
      void rig.cache.resync();
      return rig.hold(what);
    };
    const finish = () => {
      rig.deliver();
      return rig.answer();
    };

    it("lets no late reply undo a newer push, a deletion or a creation", async () => {
      await begin("Port");
      server.delete(MINE);
      putPorts([NEW], { host: HOST });
      await finish();
      expect(rig.cache.resources.ports.get(MINE)).to.deep.equal({ kind: "absent" });
      expect(rig.port(NEW)).to.include({ id: NEW });
    });

    it("lets no late copy of a group undo the pushes of its rules", async () => {
      await begin("SecurityGroup");
      server.delete(RULE);
      server.put(make.rule(RULE2, GROUP));
      rig.deliver();
      rig.out[0]!.reply();
      await drain();
      expect(rig.rules(GROUP)).to.deep.equal([RULE2]);
    });

    it("lets no late listing undo the pushes of its members", async () => {
      await begin("listing");
      server.update(OTHER, { security_group_ids: [] });
      putPorts([uuid(9)], { groups: [REMOTE] });
      await finish();
      expect(rig.members(REMOTE)).to.deep.equal(["10.0.0.9/32"]);
    });

    it("resolves a refresh only with an answer that was asked for after it", async () => {
      const early = await begin("Port");
      server.update(MINE, { status: "ACTIVE" });
      let status;
      void rig.cache.refreshPorts([MINE]).then(() => (status = rig.port(MINE)?.status));
      early.reply();
      await drain();
      expect(status).to.equal(undefined);
      await rig.answer();
      expect(status).to.equal("ACTIVE");
    });

    it("follows a database that was restored from a backup", async () => {
      const backup = server.objects.get(MINE)!;
      server.update(MINE, { status: "ACTIVE" });
      await rig.start(MINE);
      server.objects.set(MINE, backup);
      await rig.start(MINE);
      expect(rig.port(MINE)).to.include({ revision: 1, status: "DOWN" });
    });
  });

  describe("when things fail", () => {
    it("removes nothing, waits between tries, and says so once", async () => {
      await rig.start(MINE);
      const [resources, pulls] = [structuredClone(rig.cache.resources), rig.pulls.length];
      const mend = failPulls(() => true);
      void rig.cache.resync();
      for (let second = 0; second < 60; second++) await rig.answer().then(() => timers.advance(1000));
      expect(rig.cache.resources).to.deep.equal(resources);
      expect(rig.cache).to.include({ complete: true, fresh: false });
      expect(rig.pulls.length - pulls).to.be.within(3 * 2 * 10, 3 * 2 * 40);
      expect(rig.log.lines).to.have.length(3);
      mend();
      await timers.advance(4000).then(() => rig.answer());
      expect(rig.cache.fresh).to.equal(true);
    });

    it("splits a batch that timed out, and pulls it after the others", async () => {
      rig.cache.want(new Set(range(100, 500)));
      void rig.cache.resync();
      (await rig.hold("Port")).reply();
      (await rig.hold("Port")).fail(new CallTimeout("no reply"));
      await timers.advance(200).then(() => rig.answer());
      expect(asked().filter((pull) => pull.startsWith("Port"))).to.deep.equal(
        [125, 125, 1, 125, 125, 16, 16, 16, 16, 16, 16, 16, 13].map((n) => `Port ${n}`),
      );
    });

    it("does not make a new port wait for the time-out of another's request", async () => {
      await rig.start();
      rig.cache.want(new Set([NEW]));
      const lost = await rig.hold("Port");
      rig.cache.want(new Set([NEW, MINE]));
      await timers.advance(2000).then(() => rig.answer((pull) => pull !== lost));
      expect(rig.members(REMOTE)).to.have.length(1);
      expect(rig.cache.complete).to.equal(false);
    });

    it("cuts its wait short when the link is back", async () => {
      rig.cache.want(new Set([MINE]));
      void rig.cache.resync();
      (await rig.hold("Port")).fail(new LinkLost("lost"));
      await drain();
      await rig.start(MINE);
      expect(rig.cache).to.include({ complete: true, fresh: true });
    });

    it("finds the one port that the server chokes on, and takes it once it is mended", async () => {
      const ports = range(100, 64);
      const bad = ports[37]!;
      putPorts(ports, { host: HOST });
      const mend = failPulls((ids) => ids.includes(bad));
      await rig.start(...ports);
      expect(rig.cache).to.include({ complete: true, fresh: true });
      expect(ports.filter((id) => !rig.port(id))).to.deep.equal([bad]);
      expect(rig.pulls.length).to.be.below(25);
      await timers.advance(2000).then(() => rig.answer());
      expect(rig.log.lines).to.deep.equal([`warn: cannot read port ${bad}: ValueError: bad row`]);
      mend();
      await timers.advance(4000).then(() => rig.answer());
      expect(rig.port(bad)).to.include({ id: bad });
    });

    it("keeps the last good value of a port that turns unreadable", async () => {
      await rig.start(MINE);
      const last = rig.port(MINE);
      for (const status of ["BUILD", "ACTIVE"]) server.update(MINE, { status, mac_address: "x,actions=NORMAL" });
      rig.deliver();
      const reason = 'mac_address: "x,actions=NORMAL" is not a MAC address';
      expect(rig.cache.resources.ports.get(MINE)).to.deep.equal({ kind: "unreadable", reason, last });
      expect(rig.rules(GROUP)).to.deep.equal([RULE]);
      expect(rig.log.lines).to.have.length(1);
    });

    it("leaves out a group's bad rule, says so once, and lets its other rules be deleted", async () => {
      server.put(make.rule(RULE2, GROUP, { protocol: "pigeon" }));
      await rig.start(MINE);
      const answer = () => rig.cache.resources.groups.get(GROUP);
      expect(rig.rules(GROUP)).to.deep.equal([RULE]);
      server.delete(RULE);
      rig.deliver();
      const leftOut = [{ what: `rule ${RULE2}`, reason: 'protocol: "pigeon" is not a protocol' }];
      expect(answer()).to.deep.include({ kind: "found", leftOut });
      expect(rig.rules(GROUP)).to.deep.equal([]);
      expect(rig.log.lines).to.have.length(1);
      server.delete(RULE2);
      rig.deliver();
      expect(answer()).to.have.keys("kind", "value");
    });

    it("lets a remote group go on around an unreadable member", async () => {
      await rig.start(MINE);
      putPorts([OTHER], { groups: [REMOTE], ips: ["10.0.0.2", "nonsense"] });
      putPorts([NEW], { groups: [REMOTE] });
      rig.deliver();
      expect(rig.members(REMOTE)).to.deep.equal(["10.0.0.2/32", "10.0.0.3/32"]);
      expect(rig.log.lines).to.have.length(1);
    });

    it("owes nothing for ports that came and went during an outage", async () => {
      await rig.start();
      for (const id of range(100, 50)) {
        rig.cache.want(new Set([id]));
        await drain();
        rig.out[0]?.fail(new LinkLost("lost"));
      }
      await drain();
      const pulls = rig.pulls.length;
      await rig.start(uuid(149));
      expect(asked(pulls)).to.deep.equal(["Port 1"]);
    });
  });
});
