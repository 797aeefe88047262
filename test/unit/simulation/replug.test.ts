// The host's only guest on a network is unplugged and plugged again, as in a hard reboot.
import { expect } from "chai";
import { FakeTimers } from "../support/fake-timers.js";
import { uuid } from "../support/objects.js";
import { flowsOf, isMarked, isWired } from "./promises.js";
import { GROUPS, NETWORKS, PEERS, Site } from "./site.js";

const [GUEST, FAR, FARTHER] = [uuid(1), uuid(0x21), uuid(0x22)];
const [VXLAN, VLAN] = [NETWORKS[0]!, NETWORKS[1]!];
const SETTLE_MS = 60_000;

describe("a network's last guest in simulation", () => {
  let clock: FakeTimers, site: Site;

  const OUTAGES = {
    server: { begin: () => site.broker.killServer(), end: () => site.broker.startServer() },
    broker: { begin: () => Object.assign(site.broker, { up: false }).cut(), end: () => (site.broker.up = true) },
  };

  const tunnels = (): unknown[] =>
    [...site.sw.view.bridges.get("br-tun")!.ports.values()].flatMap(
      ({ interfaces }) => interfaces[0]!.options.remote_ip ?? [],
    );
  /** The last byte of each MAC that br-tun sends to a peer. */
  const remoteMacs = (): string[] =>
    flowsOf(site.sw).flatMap((flow) => /^br-tun table=20,priority=2,.*dl_dst=[\w:]+:(\w\w)/.exec(flow)?.[1] ?? []);

  async function after(event: () => unknown, ms = SETTLE_MS): Promise<void> {
    event();
    await clock.advance(ms);
    expect(site.process.failure).to.equal(undefined);
  }

  async function boot(network: (typeof NETWORKS)[number]): Promise<void> {
    site.put(GUEST, { ...network, groups: [GROUPS[0]!] });
    site.plug(GUEST);
    if (network === VXLAN) site.addRemote(FAR, PEERS[0]!, VXLAN);
    await after(() => site.start());
    expect(site.statusOf(GUEST)).to.equal("ACTIVE");
  }

  beforeEach(() => {
    clock = new FakeTimers().install();
    site = new Site();
  });

  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
  });

  for (const [part, { begin, end }] of Object.entries(OUTAGES)) {
    it(`gets its peers back while the ${part} is down, and their changes afterwards`, async () => {
      await boot(VXLAN);
      await after(begin);
      for (let reboots = 0; reboots < 2; reboots++) {
        await after(() => site.unplug(GUEST));
        expect(tunnels()).to.deep.equal([PEERS[0]]);
        await after(() => site.plug(GUEST));
        expect([isWired(site, GUEST), isMarked(site, GUEST), remoteMacs()]).to.deep.equal([true, true, ["21"]]);
      }
      site.removeRemote(FAR);
      site.addRemote(FARTHER, PEERS[1]!, VXLAN);
      await after(end, 3 * SETTLE_MS);
      expect([tunnels(), remoteMacs(), site.statusOf(GUEST)]).to.deep.equal([[PEERS[1]], ["22"], "ACTIVE"]);
    });

    it(`is wired to its VLAN again while the ${part} is down`, async () => {
      await boot(VLAN);
      await after(begin);
      await after(() => site.unplug(GUEST));
      await after(() => site.plug(GUEST));
      expect([isWired(site, GUEST), isMarked(site, GUEST)]).to.deep.equal([true, true]);
    });

    it(`takes the tunnel ports with it once the ${part} is back, if it stays away`, async () => {
      await boot(VXLAN);
      await after(begin);
      await after(() => site.unplug(GUEST));
      await after(end, 3 * SETTLE_MS);
      expect([tunnels(), site.statusOf(GUEST)]).to.deep.equal([[], "DOWN"]);
    });
  }

  it("finds the changes that were announced while it was away", async () => {
    await boot(VXLAN);
    await after(OUTAGES.server.begin, 0);
    await after(() => site.unplug(GUEST), 1000);
    site.removeRemote(FAR);
    site.addRemote(FARTHER, PEERS[1]!, VXLAN);
    await after(() => site.plug(GUEST), 1000);
    expect([tunnels(), remoteMacs()]).to.deep.equal([[PEERS[1]], ["22"]]);
  });

  it("asks for the table again, though the link has had no gap", async () => {
    await boot(VXLAN);
    await after(OUTAGES.server.begin, 0);
    await after(() => site.unplug(GUEST), 500);
    await after(() => site.plug(GUEST), 500);
    site.server.requests.length = 0;
    await after(OUTAGES.server.end, 5000);
    expect(site.server.requests.filter(({ args }) => args.refresh_tunnels)).to.have.length(1);
  });

  it("takes the tunnel ports with it when its port is bound elsewhere", async () => {
    await boot(VXLAN);
    site.unplug(GUEST);
    await after(() => site.put(GUEST, { host: "elsewhere" }));
    expect([tunnels(), site.statusOf(GUEST)]).to.deep.equal([[], "ACTIVE"]);
  });
});
