// The link and the mirror together, in front of a server that one tenant keeps busy.
import { expect } from "chai";
import type { Request } from "../../../src/messaging/session.js";
import { lastGood } from "../../../src/model/resources.js";
import type { Uuid } from "../../../src/model/values.js";
import { ServerLink } from "../../../src/neutron/link.js";
import { ResourceCache } from "../../../src/neutron/cache/resource-cache.js";
import { FakeBroker } from "../support/fake-broker.js";
import { FakeServer } from "../support/fake-server.js";
import { FakeTimers } from "../support/fake-timers.js";
import * as make from "../support/objects.js";
import { HOST, recordingLog, settingsWith } from "../support/settings.js";
import { GROUP_TYPES } from "./rig.js";

const { uuid } = make;
const [PORT, OTHER_PORT, GROUP, OTHER_GROUP, HUGE, SMALL] = [uuid(1), uuid(2), uuid(3), uuid(4), uuid(5), uuid(6)];
const ADDRESSES = Array.from({ length: 1200 }, (_, i) => `10.1.${i >> 8}.${i & 255}/32`);

const filterOf = ({ args }: Request) => (args.filter_kwargs ?? {}) as { id?: Uuid[]; fields?: string[] };
const pulls = (id: Uuid) => (request: Request) => !!filterOf(request).id?.includes(id) && !filterOf(request).fields;

describe("a slow server", () => {
  let timers: FakeTimers, server: FakeServer, broker: FakeBroker, link: ServerLink, cache: ResourceCache;
  let readies: number;

  const sent = (choice: (request: Request) => boolean) => broker.sent.filter(choice).length;
  const calls = (name: string) => sent(({ method }) => method === name);
  const sizeOf = (id: Uuid) => lastGood(cache.resources.members.get(id))?.length;
  const name = (addresses: Uuid, group: Uuid) =>
    server.put(make.rule(uuid(0x100 + server.objects.size), group, { remote_address_group_id: addresses }));
  const hugeCosts = (ms: number) => (broker.costOf = (request) => (pulls(HUGE)(request) ? ms : 0));

  async function start(ini = "") {
    const log = recordingLog();
    const state = { devices: 2, datapathTypes: [], ifaceTypes: [] };
    link = new ServerLink(settingsWith(ini), log, () => state, broker.open);
    for (const type of GROUP_TYPES) link.subscribeToObjects(type);
    cache = new ResourceCache(HOST, link.api, log, GROUP_TYPES);
    link.on("push", (push) => cache.push(push));
    link.on("ready", () => {
      readies++;
      void cache.resync();
    });
    cache.want(new Set([PORT, OTHER_PORT]));
    link.start();
    await timers.advance(1000);
  }

  beforeEach(() => {
    timers = new FakeTimers().install();
    server = new FakeServer();
    broker = new FakeBroker(server);
    readies = 0;
    server.put(make.group(GROUP), make.group(OTHER_GROUP));
    server.put(make.addressGroup(HUGE, ADDRESSES), make.addressGroup(SMALL, ["10.2.0.0/16"]));
    server.put(make.port({ id: PORT, host: HOST, groups: [GROUP] }));
    server.put(make.port({ id: OTHER_PORT, host: HOST, groups: [OTHER_GROUP] }));
  });

  afterEach(async () => {
    cache.stop();
    await link.stop();
    timers.uninstall();
  });

  for (const seconds of [10, 45, 200]) {
    it(`is asked once for a group that takes it ${seconds} s, and for nothing else again`, async () => {
      await start();
      hugeCosts(seconds * 1000);
      name(HUGE, GROUP);
      await timers.advance(seconds * 1000 + 100);
      expect([sizeOf(HUGE), link.state.kind]).to.deep.equal([ADDRESSES.length, "ready"]);
      expect(calls("has_alive_neutron_server"), "probes").to.be.below(18 + seconds / 10);
      await timers.advance(200_000);
      expect([sent(pulls(HUGE)), sent(pulls(PORT)), readies]).to.deep.equal([1, 1, 1]);
      expect(cache.oldestDue).to.equal(undefined);
    });
  }

  it("is asked for everything again, and for the call that it died with, if it has in fact restarted", async () => {
    await start();
    hugeCosts(20_000);
    name(HUGE, GROUP);
    await timers.advance(10_000);
    broker.killServer();
    server.removeAllListeners("message");
    server.update(PORT, { admin_state_up: false });
    hugeCosts(0);
    await timers.advance(10_000);
    broker.startServer();
    await timers.advance(5000);
    expect([sizeOf(HUGE), lastGood(cache.resources.ports.get(PORT))?.adminUp]).to.deep.equal([ADDRESSES.length, false]);
  });

  it("keeps its call if the restart that it then owns up to is an old one", async () => {
    await start();
    broker.killServer();
    broker.startServer();
    await timers.advance(200_000);
    // Another worker answers meanwhile.
    broker.loses = pulls(HUGE);
    hugeCosts(10_000);
    name(HUGE, GROUP);
    await timers.advance(50_000);
    expect([sent(pulls(HUGE)), readies]).to.deep.equal([1, 2]);
  });

  it("is asked for a large group again only when its revision has changed", async () => {
    name(HUGE, GROUP);
    await start();
    await Promise.all([cache.resync(), timers.advance(2_000_000)]);
    expect([sent(pulls(HUGE)), sizeOf(HUGE)]).to.deep.equal([1, ADDRESSES.length]);
    server.removeAllListeners("message");
    server.put(make.addressGroup(HUGE, ADDRESSES.slice(1)));
    await Promise.all([cache.resync(), timers.advance(1000)]);
    expect([sent(pulls(HUGE)), sizeOf(HUGE)]).to.deep.equal([2, ADDRESSES.length - 1]);
  });

  it("gets a large security group in a call of its own, once that is known", async () => {
    server.put(...ADDRESSES.map((remote_ip_prefix, i) => make.rule(uuid(0x1000 + i), GROUP, { remote_ip_prefix })));
    await start();
    broker.sent.length = 0;
    await Promise.all([cache.resync(), timers.advance(1000)]);
    const groups = broker.sent.filter(({ args }) => args.resource_type === "SecurityGroup");
    expect(groups.map((request) => filterOf(request).id)).to.deep.equal([[OTHER_GROUP], [GROUP]]);
  });

  it("answers for the other tenants while one's reply never arrives, and is then asked for it rarely", async () => {
    name(HUGE, GROUP);
    name(SMALL, OTHER_GROUP);
    broker.loses = pulls(HUGE);
    await start();
    await timers.advance(10_000);
    expect([sizeOf(SMALL), cache.complete]).to.deep.equal([1, false]);
    await timers.advance(150_000);
    expect([cache.resources.members.get(HUGE)?.kind, cache.complete, cache.fresh]).to.deep.equal([
      "unreadable",
      true,
      true,
    ]);
    await timers.advance(3_600_000);
    expect(sent(pulls(HUGE))).to.be.below(16);
    expect(performance.now() - cache.oldestDue!.since).to.be.above(3_600_000);
    expect(cache.oldestDue!.what).to.include(HUGE);
    broker.loses = () => false;
    await timers.advance(700_000);
    expect([sizeOf(HUGE), cache.oldestDue]).to.deep.equal([ADDRESSES.length, undefined]);
  });

  it("has the one security group found whose reply never arrives", async () => {
    broker.loses = pulls(GROUP);
    await start();
    await timers.advance(100_000);
    expect(cache.resources.groups.get(OTHER_GROUP)?.kind).to.equal("found");
    await timers.advance(300_000);
    expect([cache.resources.groups.get(GROUP)?.kind, cache.complete]).to.deep.equal(["unreadable", true]);
  });

  it("gets more time for any other call that has timed out", async () => {
    await start();
    broker.costOf = ({ method }) => (method === "update_device_list" ? 90_000 : 0);
    const outcomes: string[] = [];
    for (let i = 0; i < 2; i++) {
      link.api.updateDevices({ up: [PORT], down: [], refreshTunnels: false }).then(
        () => outcomes.push("answered"),
        () => outcomes.push("timed out"),
      );
      await timers.advance(100_000);
    }
    expect(outcomes).to.deep.equal(["timed out", "answered"]);
  });

  it("has no more than two heartbeats waiting", async () => {
    await start("[agent]\nreport_interval = 1");
    broker.loses = ({ method }) => method === "report_state";
    broker.sent.length = 0;
    await timers.advance(50_000);
    expect(calls("report_state")).to.equal(2);
  });

  it("is not overdue with a long line that moves", async () => {
    await start();
    broker.latencyMs = 3000;
    cache.want(new Set(Array.from({ length: 5000 }, (_, i) => uuid(0x10000 + i))));
    await timers.advance(40_000);
    expect(cache.oldestDue).to.include({ what: "pulling ports from the server" });
    expect(performance.now() - cache.oldestDue!.since).to.be.at.most(3000);
  });
});
