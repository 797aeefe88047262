import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { useCloudWithNova } from "../../lab/nova.js";
import { firstPacket, Marks, plugAs, profileOf, reportsFlushed, unplugClause, waitRefused } from "./plugger.js";

describe("plugging", () => {
  const { cloud, nova } = useCloudWithNova();
  let host: lab.Host, network: lab.Network, group: lab.Resource, outside: lab.Outside, marks: Marks;
  let bystander: lab.Guest;

  before(async () => {
    [host, network, group] = await Promise.all([
      cloud.host({ proxy: true }),
      cloud.network("vlan"),
      cloud.group(lab.OPEN_RULES),
    ]);
    [outside, marks, bystander] = await Promise.all([lab.Outside.on(network), Marks.on(host), running()]);
  });

  afterEach(async () => {
    host.proxy.mend();
    if (!host.vswitchd.running) await host.startVswitchd();
    if (!host.agent.running) host.startAgent();
  });

  const unplugged = (fields: lab.Fields = {}, on = network) =>
    host.guest(on, { groups: [group], fields: { ...nova.instance(), ...fields }, plug: false });

  /** A guest whose plugging is over, and of which Nova has heard nothing since. */
  async function running(version?: string, on = network) {
    const guest = await unplugged(profileOf(version), on);
    await guest.plug(plugAs(version));
    await nova.waitEvent(guest, "plugged");
    await lab.waitFor("its note", async () => (await guest.externalId("holdfast-reported"))?.includes(" up "));
    nova.forget(guest);
    return guest;
  }

  const setVersion = (guest: lab.Guest, version: string) =>
    host.vsctl(`set Interface ${guest.device} external_ids:iface-id-ver=${version}`);

  const flowsOf = async ({ mac, ip }: { mac: string; ip: string }) =>
    (await host.allFlows()).filter((flow) => flow.includes(mac) || flow.split(/[=, ]/).includes(ip));

  /** Sends one packet the instant that `ready` resolves, which `action` is to bring about. */
  async function expectWiredAt(guest: lab.Guest, ready: () => Promise<unknown>, action: () => unknown) {
    const send = await firstPacket(guest, outside);
    const [arrived] = await Promise.all([ready().then(() => send()), action()]);
    expect(arrived, `the first packet of ${guest.id}`).to.equal(true);
  }

  async function expectReleased(guest: lab.Guest) {
    await marks.gone(guest);
    await lab.waitBlocked(guest, outside);
    await guest.waitStatus("DOWN");
    expect(await flowsOf(guest)).to.deep.equal([]);
  }

  async function startWithoutServer() {
    host.proxy.cut();
    host.startAgent();
    await host.waitLog(/Found \d+ Neutron ports/);
  }

  describe("the mark", () => {
    it("has the time and the version, and wait-port returns with it, for that version alone", async () => {
      const guest = await unplugged(profileOf("a"));
      const waitPort = (version: string, seconds: string) =>
        host.holdfast("wait-port", guest.id, "--iface-id-ver", version, "--timeout", seconds);
      const began = Date.now();
      const ready = async () => expect((await waitPort("a", "60")).exitCode).to.equal(0);
      await expectWiredAt(guest, ready, () => guest.plug(plugAs("a")));
      await marks.given(guest, "a");
      const { "holdfast-installed-ts": time, ...rest } = marks.of(guest)!;
      expect(rest).to.deep.equal({ "holdfast-installed": "true", "holdfast-installed-ver": "a" });
      expect(Number(time)).to.be.within(began, Date.now());

      const other = await waitPort("b", "2");
      expect(other.exitCode).to.equal(1);
      expect(other.stderr).to.include('iface-id-ver "a", not "b"');
    });

    it("is never written to a row that has moved on to another version", async () => {
      const guest = await running("a");
      const monitor = "monitor Interface external_ids --format=json".split(" ");
      const history = host.service("history", ["ovsdb-client", ...monitor]).start();
      await history.waitLog(/initial/);
      // Each change also clears the mark, so a mark beside "b" can only have been written after it.
      const change = (version: string) =>
        `ovs-vsctl --no-wait set Interface ${guest.device} external_ids:iface-id-ver=${version} ` +
        `-- remove Interface ${guest.device} external_ids holdfast-installed holdfast-installed-ver`;
      await host.sh(`for ms in $(seq -w 5 10 195); do ${change("b")}; sleep 0.03; ${change("a")}; sleep 0.$ms; done`);
      await setVersion(guest, "last");
      await history.waitLog(/"last"/);
      await history.stop();
      const rows = history.log().split('["map",');
      const marked = (version: string) =>
        rows.filter((row) => row.includes(`["iface-id-ver","${version}"]`) && row.includes('"holdfast-installed"'));
      expect(marked("a")).not.to.deep.equal([]);
      expect(marked("b")).to.deep.equal([]);
      await guest.unplug();
    });

    it("is left alone by a restart, with or without a server, and the port is not reported again", async () => {
      const guest = await running("a");
      await marks.given(guest, "a");
      const [mark, cookies, calls] = [marks.of(guest), await host.cookies(), host.proxy.sent.length];
      await host.agent.kill();
      await startWithoutServer();
      host.proxy.mend();
      await host.agent.until("the old cookies to go", () => host.cookiesGone(cookies));
      await reportsFlushed(bystander, nova);
      expect(marks.of(guest)).to.deep.equal(mark);
      const reports = host.proxy.sent.slice(calls).filter(({ method }) => method === "update_device_list");
      expect(JSON.stringify(reports)).to.include(bystander.id).and.not.to.include(guest.id);
    });

    it("goes with ovs-vswitchd and comes back with the flows, while there is no server", async () => {
      const guest = await running("a");
      await marks.given(guest, "a");
      host.proxy.cut();
      await host.vswitchd.kill();
      await marks.gone(guest);
      await expectWiredAt(
        guest,
        () => marks.given(guest, "a"),
        () => host.startVswitchd(),
      );
    });

    it("is withdrawn after a reboot, and stays so until the server answers", async () => {
      const guest = await running("a");
      await marks.given(guest, "a");
      await Promise.all([host.agent.kill(), host.vswitchd.kill(), host.ovsdb.kill()]);
      await host.startOvsdb();
      await host.startVswitchd();
      expect(await guest.externalId("holdfast-installed")).to.equal("true");
      await startWithoutServer();
      await marks.gone(guest);
      await expectWiredAt(
        guest,
        () => marks.given(guest, "a"),
        () => host.proxy.mend(),
      );
    });

    it("is withdrawn without a server if the interface got another version while the agent was stopped", async () => {
      const guest = await running("a");
      await marks.given(guest, "a");
      await host.agent.kill();
      await setVersion(guest, "b");
      await startWithoutServer();
      await marks.gone(guest);
      host.proxy.mend();
      await expectReleased(guest);
    });
  });

  describe("iface-id-ver", () => {
    it("releases a port when either side changes, and wires it again when they agree", async () => {
      const guest = await running("a");
      await setVersion(guest, "b");
      await expectReleased(guest);
      await expectWiredAt(
        guest,
        () => marks.given(guest, "b"),
        () => guest.update(profileOf("b")),
      );
      await guest.waitStatus("ACTIVE");

      await guest.update(profileOf("c"));
      await expectReleased(guest);
      await expectWiredAt(
        guest,
        () => marks.given(guest, "c"),
        () => setVersion(guest, "c"),
      );
      await guest.waitStatus("ACTIVE");
    });

    it("means nothing on an interface whose binding has none", async () => {
      const guest = await running();
      lab.expectUndisturbed(await lab.watch([[outside, guest]], () => setVersion(guest, "a")));
      await marks.given(guest, undefined);
      await reportsFlushed(bystander, nova);
      expect(nova.events(guest)).to.deep.equal([]);
    });

    it("is pulled if the push of the new version is lost", async () => {
      const guest = await running("a");
      await guest.unplug();
      await nova.waitEvent(guest, "unplugged");
      const pushes = host.proxy.drop(lab.pushOf("Port"));
      try {
        await guest.update(profileOf("b"));
        await guest.plug(plugAs("b"));
        await Promise.all([marks.given(guest, "b"), nova.waitEvent(guest, "plugged")]);
      } finally {
        pushes.release();
      }
    });
  });

  describe("a replug", () => {
    const replugClause = (guest: lab.Guest) => [...unplugClause(guest), ...lab.plugClause(guest.port)];
    const inOneTransaction = (guests: lab.Guest[]) => host.vsctl("", ...guests.flatMap(replugClause));
    const ways: Record<string, (guests: lab.Guest[]) => Promise<unknown>> = {
      "in two transactions": (guests) => Promise.all(guests.map((guest) => guest.unplug().then(() => guest.plug()))),
      "in one transaction": inOneTransaction,
      "while the agent is stopped": async (guests) => {
        await host.agent.kill();
        await inOneTransaction(guests);
        host.startAgent();
      },
    };

    for (const [way, replug] of Object.entries(ways)) {
      it(`passes through DOWN and then ACTIVE, ${way}`, async () => {
        const guests = await Promise.all([running(), running()]);
        const senders = await Promise.all(guests.map((guest) => firstPacket(guest, outside)));
        const arrivals = guests.map((guest, i) => nova.waitEvent(guest, "plugged").then(() => senders[i]!()));
        const [, ...arrived] = await Promise.all([replug(guests), ...arrivals]);
        expect(arrived).to.deep.equal([true, true]);
        for (const guest of guests) expect(nova.events(guest)).to.deep.equal(["unplugged", "plugged"]);
      });
    }

    it("is not taken for reported when it overtakes its predecessor's report", async () => {
      const guest = await unplugged();
      const replies = host.proxy.hold(lab.replyTo("update_device_list"));
      try {
        await guest.plug();
        await nova.waitEvent(guest, "plugged");
        nova.forget(guest);
        await inOneTransaction([guest]);
      } finally {
        replies.release();
      }
      expect(await nova.waitEvent(guest, "plugged")).to.deep.equal(["unplugged", "plugged"]);
    });
  });

  describe("while the agent is stopped", () => {
    it("ports come, change and leave, and it catches up with each", async () => {
      const [came, changed, left, deleted] = await Promise.all([unplugged(), running(), running(), running()]);
      const before = { mac: "no MAC", ip: changed.ip };
      await host.agent.kill();
      await Promise.all([
        came.plug(),
        changed.update({ fixed_ips: [{ ip_address: changed.ip.replace(/\d+\.\d+$/, "200.1") }] }),
        left.unplug(),
        deleted.unplug().then(() => cloud.delete("ports", deleted)),
      ]);
      expect(await flowsOf(left)).not.to.deep.equal([]);
      await expectWiredAt(
        came,
        () => nova.waitEvent(came, "plugged"),
        () => host.startAgent(),
      );
      expect(await nova.waitEvent(left, "unplugged")).to.deep.equal(["unplugged"]);
      await lab.waitAnswers(outside, changed);
      expect((await Promise.all([before, left, deleted].map(flowsOf))).flat()).to.deep.equal([]);
      expect(nova.events(changed)).to.deep.equal([]);
    });

    it("a port that moves to another local bridge is not reported down", async () => {
      const [moved, left] = await Promise.all([running(), running()]);
      await host.addBridge("br-other");
      await host.agent.kill();
      await Promise.all([moved.unplug().then(() => moved.plug({ bridge: "br-other" })), left.unplug()]);
      host.startAgent();
      await nova.waitEvent(left, "unplugged");
      await reportsFlushed(bystander, nova);
      expect(await moved.status()).to.equal("ACTIVE");
    });
  });

  describe("a number that is used again", () => {
    for (const stopped of [false, true]) {
      it(`carries nothing over from an ofport's last owner${stopped ? ", with the agent stopped" : ""}`, async () => {
        const elsewhere = await cloud.network("vlan", { fields: { project_id: "other" } });
        const everything = await cloud.group([{}]);
        const [old, heir] = await Promise.all([running(undefined, elsewhere), unplugged()]);
        const neighbour = await host.guest(elsewhere, { groups: [everything] });
        const ofport = await old.ofport();
        if (stopped) await host.agent.kill();
        await old.unplug();
        await heir.plug({ columns: [`ofport_request=${ofport}`] });
        await old.plug();
        if (stopped) host.startAgent();
        await Promise.all([old, heir].map((guest) => nova.waitEvent(guest, "plugged")));
        expect(await heir.ofport()).to.equal(ofport);

        const heard = await lab.Capture.start(heir);
        await Promise.all([heir.know(outside), neighbour.know(old)]);
        const answered = await Promise.all([
          lab.answers(heir, outside, { seconds: 15 }),
          lab.answers(neighbour, old, { seconds: 15 }),
          lab.answers(outside, heir, { port: lab.CLOSED_PORT }),
        ]);
        expect(answered).to.deep.equal([true, true, false]);
        expect((await heard.stop()).filter(({ source }) => [old.mac, neighbour.mac].includes(source))).to.deep.equal(
          [],
        );
        const onOfport = new RegExp(
          `(in_port=${ofport}|reg5=0x${ofport.toString(16)}|:0x${ofport.toString(16)}->reg5)\\b`,
        );
        expect((await flowsOf(heir)).filter((flow) => onOfport.test(flow))).not.to.deep.equal([]);
        expect((await flowsOf(old)).filter((flow) => onOfport.test(flow))).to.deep.equal([]);
      });
    }

    it("carries no connection over from a local VLAN's last network", async () => {
      const [first, second] = await Promise.all([cloud.network("local"), cloud.network("local")]);
      // A new run gives out the lowest free number, so both networks get the same one.
      await host.restartAgent();
      const pair = await Promise.all([running(undefined, first), running(undefined, first)]);
      const tag = await pair[0].tag();
      const connections = () => host.appctl(`dpctl/dump-conntrack netdev@ovs-netdev zone=${tag}`);
      await lab.Conversation.open("tcp", ...pair);
      expect(await connections()).to.include(pair[0].ip);
      await host.vsctl("", ...pair.flatMap(unplugClause));
      await Promise.all(pair.map((guest) => nova.waitEvent(guest, "unplugged")));
      await host.restartAgent();

      expect(await (await running(undefined, second)).tag()).to.equal(tag);
      expect(await connections()).not.to.include(pair[0].ip);
    });
  });

  describe("the two halves", () => {
    const ORDERS = [
      ["row", "iface-id", "version", "host", "profile"],
      ["profile", "host", "row", "version", "iface-id"],
      ["row", "iface-id", "host", "profile", "version"],
      ["row", "version", "iface-id", "profile", "host"],
    ] as const;

    for (const order of ORDERS) {
      it(`may come as ${order.join(", ")}: the port comes up at the last, and delays no other`, async () => {
        const guest = await unplugged({ "binding:host_id": "", ...profileOf("old") });
        const steps = {
          row: () => host.vsctl(`add-port br-int ${guest.device} tag=4095`),
          "iface-id": () => host.vsctl(`set Interface ${guest.device} external_ids:iface-id=${guest.id}`),
          version: () => setVersion(guest, "new"),
          host: () => guest.update({ "binding:host_id": host.name }),
          profile: () => guest.update(profileOf("new")),
        };
        for (const step of order.slice(0, -1)) await steps[step]();
        await reportsFlushed(bystander, nova);
        expect([marks.of(guest), nova.events(guest)]).to.deep.equal([{}, []]);
        await expectWiredAt(guest, () => marks.given(guest, "new"), steps[order[4]]);
        expect(await nova.waitEvent(guest, "plugged")).to.deep.equal(["plugged"]);
      });
    }

    it("may come before the device exists", async () => {
      const [port] = await host.ports(network, 1, { groups: [group], fields: nova.instance() });
      // Open vSwitch 4's ovs-vsctl fails if it waits to hear that the device is missing.
      await host.vsctl("--no-wait", ...lab.plugClause(port!));
      await host.vsctl(`wait-until Interface ${lab.deviceOf(port!)} ofport=-1`);
      await reportsFlushed(bystander, nova);
      expect(nova.events(port!)).to.deep.equal([]);
      const guest = await lab.Guest.boot(host, port!);
      await Promise.all([marks.given(guest), nova.waitEvent(guest, "plugged")]);
      await lab.waitAnswers(guest, outside);
    });

    it("leave a port that is administratively down unwired, until it is up", async () => {
      const guest = await unplugged({ admin_state_up: false });
      await guest.plug();
      await waitRefused(guest, "administratively down");
      await expectWiredAt(
        guest,
        () => nova.waitEvent(guest, "plugged"),
        () => guest.update({ admin_state_up: true }),
      );
    });
  });
});
