import { expect } from "chai";
import { ICMPV6 } from "../../differential/packet.js";
import * as lab from "../../lab/index.js";
import { Bench, EVERYTHING, type Station } from "./bench.js";
import { frame } from "./frames.js";
import { EVERYBODY, stage } from "./stage.js";

const VIRTUAL = { mac: "00:00:5e:00:01:07", addresses: ["10.0.0.200", "fd00::200"] };
const ADVERTS = { mac: "01:00:5e:00:00:12", addresses: ["224.0.0.18"] };
const pairsFor = ({ mac, addresses }: typeof VIRTUAL) => addresses.map((ip) => ({ mac, ip }));

describe("a MAC that moves", () => {
  lab.useLab();

  it("is followed from one port without security to another, to the outside and back", async () => {
    const bench = await Bench.start();
    const { stations, heard } = await stage(bench, {
      first: bench.guest([], "none"),
      second: bench.guest([], "none"),
      client: bench.guest(EVERYTHING),
      outside: bench.outside(),
    });
    for (const holder of ["first", "second", "outside", "first"] as const) {
      await heard(holder, EVERYBODY, { as: stations.first });
      expect(await heard("client", "first"), `from here, with ${holder}`).to.deep.equal([holder]);
      if (holder !== "outside") expect(await heard("outside", "first"), `from outside`).to.deep.equal([holder]);
    }
  });

  describe("between filtered ports that share it as an address pair", () => {
    lab.useLab();
    let scene: Awaited<ReturnType<typeof build>>;

    async function build() {
      const bench = await Bench.start();
      const pairs = [...pairsFor(VIRTUAL), ...pairsFor(ADVERTS)];
      const staged = await stage(bench, {
        first: bench.guest(EVERYTHING, "stateful", pairs),
        second: bench.guest(EVERYTHING, "stateful", pairs),
        client: bench.guest(EVERYTHING),
        open: bench.guest([], "none"),
        outside: bench.outside(),
      });
      return { bench, ...staged };
    }
    before(async () => void (scene = await build()));

    it("leads to all that may hold it, until one has sent from it", async () => {
      expect(await scene.heard("client", VIRTUAL)).to.deep.equal(["first", "second", "outside"]);
      expect(await scene.heard("outside", VIRTUAL)).to.deep.equal(["first", "second"]);
    });

    it("leads to the one that last sent from it, wherever that is", async () => {
      for (const holder of ["second", "first", "outside", "second"] as const) {
        await scene.heard(holder, ADVERTS, { as: VIRTUAL });
        for (const sender of (["client", "open", "outside"] as const).filter((name) => name !== holder))
          expect(await scene.heard(sender, VIRTUAL), `from ${sender}`).to.deep.equal([holder]);
      }
    });

    it("is not drawn by a filtered port that does not list it", async () => {
      const { heard, stations } = scene;
      const own = { mac: VIRTUAL.mac, addresses: stations.client.addresses };
      const advertisement = { protocol: ICMPV6, ports: [136, 0], target: stations.client.ip6 } as const;
      expect(await heard("client", EVERYBODY, { as: VIRTUAL })).to.deep.equal([]);
      expect(await heard("client", "outside", { as: own, family: 6, ...advertisement })).to.deep.equal([]);
      expect(await heard("outside", VIRTUAL)).to.deep.equal(["second"]);
    });

    it("never leads to a port without security", async () => {
      await scene.heard("open", EVERYBODY, { as: VIRTUAL });
      expect(await scene.heard("outside", VIRTUAL)).to.deep.equal(["first", "second"]);
    });

    it("still faces its holder's rules", async () => {
      scene.bench.setRules(scene.stations.first, []);
      await scene.bench.install();
      expect(await scene.heard("outside", VIRTUAL)).to.deep.equal(["second"]);
    });

    it("reaches every port if it is a group address", async () => {
      expect(await scene.heard("outside", ADVERTS)).to.deep.equal(["first", "second", "client", "open"]);
    });
  });
});

describe("IPv6 discovery", () => {
  lab.useLab();
  const solicited = { mac: "33:33:ff:00:00:01", addresses: ["", "ff02::1:ff00:1"] };
  const addressless = ({ mac }: Station) => ({ mac, addresses: ["", "::"] });
  const icmpv6 = (type: number) => ({ family: 6, protocol: ICMPV6, ports: [type, 0], target: "fd00::1" }) as const;

  it("leaves a guest without egress rules from ::, and nothing else does", async () => {
    const bench = await Bench.start();
    const { stations, heard } = await stage(bench, {
      closed: bench.guest([]),
      free: bench.guest(EVERYTHING),
      outside: bench.outside(),
    });
    for (const type of [135, 131, 143]) {
      const as = addressless(stations.closed);
      expect(await heard("closed", solicited, { as, ...icmpv6(type) }), `type ${type}`).to.include("outside");
    }
    const as = addressless(stations.free);
    expect(await heard("free", solicited, { as, family: 6 }), "UDP").to.deep.equal([]);
    expect(await heard("free", solicited, { as, ...icmpv6(128) }), "an echo").to.deep.equal([]);
    expect(await heard("free", "outside", { as, ...icmpv6(135) }), "to one address").to.deep.equal([]);
    expect(await heard("free", solicited, { as: addressless(stations.closed), ...icmpv6(135) })).to.deep.equal([]);
  });

  it("reaches every port on a bridge that snoops multicast and floods none", async () => {
    const bench = await Bench.start("vlan", "[ovs]\nigmp_snooping_enable = true");
    await bench.ovs.vsctl(
      "set Bridge br-int mcast_snooping_enable=true other_config:mcast-snooping-disable-flood-unregistered=true",
    );
    const { stations, heard } = await stage(bench, {
      guest: bench.guest(EVERYTHING),
      open: bench.guest([], "none"),
      outside: bench.outside(),
    });
    const unjoined = { mac: "33:33:ff:00:00:77", addresses: ["", "ff02::1:ff00:77"] };
    for (const type of [133, 135]) {
      expect(await heard("guest", unjoined, icmpv6(type))).to.deep.equal(["open", "outside"]);
      expect(await heard("outside", unjoined, icmpv6(type))).to.deep.equal(["guest", "open"]);
    }
    const other = frame(stations.outside, unjoined, 6);
    expect(await bench.reaches(stations.outside, other, stations.open), "other multicast").to.equal(false);
  });
});
