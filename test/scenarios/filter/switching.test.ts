import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { ALL_EGRESS, Bench, EVERYTHING, LOCAL_VLAN } from "./bench.js";
import { frame } from "./frames.js";
import { EVERYBODY, stage } from "./stage.js";

const NOBODY = { mac: "02:00:00:00:00:99", addresses: ["10.0.0.99"] };

describe("unicast", () => {
  lab.useLab();

  for (const type of ["vlan", "flat"] as const) {
    it(`on a ${type} network reaches a known address alone, and an unknown one no filtered guest`, async () => {
      const bench = await Bench.start(type);
      const { heard } = await stage(bench, {
        guest: bench.guest(EVERYTHING),
        bystander: bench.guest(EVERYTHING),
        open: bench.guest([], "none"),
        outside: bench.outside(),
      });
      expect(await heard("outside", "guest")).to.deep.equal(["guest"]);
      expect(await heard("guest", "outside")).to.deep.equal(["outside"]);
      expect(await heard("outside", "open")).to.deep.equal(["open"]);
      expect(await heard("open", "outside")).to.deep.equal(["outside"]);
      expect(await heard("open", "guest")).to.deep.equal(["guest"]);
      expect(await heard("guest", "open")).to.deep.equal(["open"]);
      expect(await heard("guest", NOBODY)).to.deep.equal(["open", "outside"]);
      expect(await heard("outside", NOBODY)).to.deep.equal(["open"]);
      expect(await heard("guest", EVERYBODY)).to.deep.equal(["bystander", "open", "outside"]);
    });
  }
});

describe("other people's ports", () => {
  lab.useLab();

  async function withForeign(settings: string, type?: "flat") {
    const bench = await Bench.start(type);
    const staged = await stage(bench, {
      foreign: bench.foreign(settings),
      guest: bench.guest(EVERYTHING),
      closed: bench.guest([ALL_EGRESS]),
      open: bench.guest([], "none"),
      outside: bench.outside(),
    });
    return { bench, ...staged };
  }

  it("reach the guests and the physical network if they are tagged by hand", async () => {
    const { heard } = await withForeign(`tag=${LOCAL_VLAN}`);
    expect(await heard("foreign", EVERYBODY)).to.deep.equal(["guest", "closed", "open", "outside"]);
    for (const peer of ["guest", "open", "outside"] as const) {
      expect(await heard(peer, "foreign")).to.deep.equal(["foreign"]);
      expect(await heard("foreign", peer)).to.deep.equal([peer]);
    }
    expect(await heard("foreign", "open", { vlan: LOCAL_VLAN }), "a tag on an access port").to.deep.equal([]);
  });

  for (const [name, settings, type, vlan] of [
    ["a trunk of every VLAN", "", undefined, LOCAL_VLAN],
    ["a trunk that lists the VLAN", `trunks=${LOCAL_VLAN},9`, undefined, LOCAL_VLAN],
    ["tagged by hand on a flat network", `tag=${LOCAL_VLAN}`, "flat", undefined],
  ] as const) {
    it(`face a guest's rules if they are ${name}, and the answers do not flood`, async () => {
      const { heard, stations } = await withForeign(settings, type);
      expect(await heard("foreign", "closed", { vlan })).to.deep.equal([]);
      expect(await heard("foreign", "open", { vlan }), "before it has sent").to.deep.equal(["open", "outside"]);
      await heard("open", EVERYBODY);
      for (const peer of ["guest", "open"] as const) {
        expect(await heard("foreign", peer, { vlan })).to.deep.equal([peer]);
        expect(await heard(peer, "foreign")).to.deep.equal(["foreign"]);
        expect(stations.foreign.wire.frames.at(-1)!.vlans).to.deep.equal(vlan ? [vlan] : []);
      }
      expect(await heard("outside", "foreign")).to.deep.equal(["foreign"]);
      expect(await heard("foreign", "outside", { vlan })).to.deep.equal(["outside"]);
    });
  }

  it("cannot enter a VLAN that their trunk does not list", async () => {
    const { heard } = await withForeign("trunks=9");
    for (const to of ["guest", "open", EVERYBODY] as const) {
      expect(await heard("foreign", to, { vlan: LOCAL_VLAN })).to.deep.equal([]);
    }
  });

  it("include the bridge's own port", async () => {
    const bench = await Bench.start();
    const { stations } = await stage(bench, { guest: bench.guest(EVERYTHING), bystander: bench.guest(EVERYTHING) });
    const { guest, bystander } = stations;
    await bench.ovs.run("ip link set br-int up");
    const local = { mac: "02:00:00:00:00:77", addresses: ["10.0.0.77"] };
    const capture = await lab.Capture.start(bench.ovs, "br-int");
    capture.send(frame(local, guest, 4, { vlan: LOCAL_VLAN }));
    await lab.waitFor("the guest to hear", () => guest.wire.frames.some(({ source }) => source === local.mac));
    expect(await bench.reaches(guest, frame(guest, local), bystander), "flooded").to.equal(false);
    const answer = await lab.waitFor("the answer", () =>
      capture.frames.find(({ destination }) => destination === local.mac),
    );
    expect(answer.vlans).to.deep.equal([LOCAL_VLAN]);
  });
});
