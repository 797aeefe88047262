// Each guest sends one packet, the instant that it is called ready. HOLDFAST_LAB_GUESTS=100 runs this at full size.
import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { useCloudWithNova } from "../../lab/nova.js";
import { firstPacket, Marks, plugAs, profileOf, unplugClause, waitRefused } from "./plugger.js";

const GUESTS = Number(process.env.HOLDFAST_LAB_GUESTS ?? 6);
const ROUNDS = 3;

async function inTurn<T, R>(items: readonly T[], work: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  for (let at = 0; at < items.length; at += 4) results.push(...(await Promise.all(items.slice(at, at + 4).map(work))));
  return results;
}

describe("the first packet of a guest that is called ready", function () {
  this.timeout(300_000 + GUESTS * 10_000);
  const { cloud, nova } = useCloudWithNova();
  let host: lab.Host, network: lab.Network, group: lab.Resource, outside: lab.Outside, marks: Marks;
  let identities = 0;

  before(async () => {
    [host, network, group] = await Promise.all([
      cloud.host({ proxy: true }),
      cloud.network("vlan"),
      cloud.group(lab.OPEN_RULES),
    ]);
    [outside, marks] = await Promise.all([lab.Outside.on(network), Marks.on(host)]);
  });

  async function boot(count: number, version?: string) {
    const fields = { ...nova.instance(), ...profileOf(version) };
    return inTurn(await host.ports(network, count, { groups: [group], fields }), (port) => lab.Guest.boot(host, port));
  }

  const plugAll = (guests: lab.Guest[], version?: string) =>
    host.vsctl("", ...guests.flatMap(({ port }) => lab.plugClause(port, plugAs(version))));

  /** Keeps all news of ports from the agent. */
  const holdNews = () => host.proxy.hold((message) => lab.pushOf("Port")(message) || lab.replyTo("bulk_pull")(message));

  /** Unplugs and unbinds the guests, and binds them again under the same ids, with new MACs and addresses. */
  async function recreate(guests: lab.Guest[], version?: string) {
    const subnet = network.subnets[0]!;
    await host.vsctl("", ...guests.flatMap(unplugClause));
    await inTurn(guests, async (guest) => {
      await marks.gone(guest);
      await guest.update({ "binding:host_id": "" });
      const n = identities++;
      const octets = [100 + Math.floor(n / 200), 1 + (n % 200)];
      await guest.update({
        mac_address: `fa:16:3f:00:${octets.map((octet) => octet.toString(16).padStart(2, "0")).join(":")}`,
        fixed_ips: [{ subnet_id: subnet.id, ip_address: subnet.cidr.replace("0.0/16", octets.join(".")) }],
        "binding:host_id": host.name,
        ...profileOf(version),
      });
    });
  }

  /** Each guest sends as soon as it is `ready`. The function returns the guests whose packet was lost. */
  async function arm(guests: lab.Guest[], ready: (guest: lab.Guest) => Promise<unknown>) {
    const senders = await inTurn(guests, (guest) => firstPacket(guest, outside));
    return async () => {
      const lost = guests.map(async (guest, i) => {
        await ready(guest);
        return (await senders[i]!()) ? [] : [guest.id];
      });
      return (await Promise.all(lost)).flat();
    };
  }

  describe(`with ${GUESTS} guests plugged at once`, () => {
    let guests: lab.Guest[], lostAtFirst: string[][];

    before(async () => {
      guests = await boot(GUESTS, "first");
      const atMark = await arm(guests, (guest) => marks.given(guest, "first"));
      const atActive = await arm(guests, (guest) => nova.waitEvent(guest, "plugged"));
      [, ...lostAtFirst] = await Promise.all([plugAll(guests, "first"), atMark(), atActive()]);
    });

    it("arrives, at the mark and at ACTIVE", () => {
      expect(lostAtFirst).to.deep.equal([[], []]);
    });

    it("arrives each time that they are created again under the same ids", async () => {
      for (let round = 1; round <= ROUNDS; round++) {
        const version = `prompt-${round}`;
        await recreate(guests, version);
        const send = await arm(guests, (guest) => marks.given(guest, version));
        const [lost] = await Promise.all([send(), plugAll(guests, version)]);
        expect(lost, `round ${round}`).to.deep.equal([]);
      }
    });

    it("arrives too when the old record is all that the agent has at the plug", async () => {
      for (let round = 1; round <= ROUNDS; round++) {
        const version = `held-${round}`;
        const news = holdNews();
        await recreate(guests, version);
        const send = await arm(guests, (guest) => marks.given(guest, version));
        const plug = async () => {
          await plugAll(guests, version);
          for (const guest of guests) await waitRefused(guest, `and the interface has "${version}"`);
          expect(guests.map((guest) => marks.of(guest) ?? {})).to.deep.equal(guests.map(() => ({})));
        };
        const [lost] = await Promise.all([send(), plug().finally(() => news.release())]);
        expect(lost, `round ${round}`).to.deep.equal([]);
      }
      await cloud.waitStatus(guests, "ACTIVE", { seconds: 90 + GUESTS });
    });
  });

  it("is lost without a version, since the old record earns the mark, but arrives at ACTIVE", async () => {
    const guests = await boot(3);
    await plugAll(guests);
    await Promise.all(guests.map((guest) => nova.waitEvent(guest, "plugged")));
    const news = holdNews();
    try {
      await recreate(guests);
      nova.forget(...guests);
      const senders = await inTurn(guests, (guest) => firstPacket(guest, outside));
      const atActive = await arm(guests, (guest) => nova.waitEvent(guest, "plugged"));
      await plugAll(guests);
      const arrived = await Promise.all(guests.map((guest, i) => marks.given(guest).then(() => senders[i]!(1))));
      expect(arrived).to.deep.equal([false, false, false]);
      expect(guests.flatMap((guest) => nova.events(guest))).not.to.include("plugged");
      news.release();
      expect(await atActive()).to.deep.equal([]);
    } finally {
      news.release();
    }
  });

  it("arrives although the datapath has been dropping the same conversation", async () => {
    const guests = await boot(3, "old");
    await cloud.waitStatus(guests, "DOWN");
    await plugAll(guests, "new");
    for (const guest of guests) {
      await guest.know(outside);
      const conversation = await lab.Conversation.open("udp", guest, outside);
      const noise = new lab.Stream(guest, outside, { everyMs: 5, seconds: 0.1 });
      expect(await conversation.alive(0.2), "before it is wired").to.equal(false);
      const [arrived] = await Promise.all([
        marks.given(guest, "new").then(() => conversation.alive(15)),
        guest.update(profileOf("new")),
      ]);
      await noise.stop();
      expect(arrived).to.equal(true);
    }
  });

  it("reaches another host from a tunnel network's first port, whose mark waits for the flood list", async () => {
    const [there, shared, fresh] = await Promise.all([cloud.host(), cloud.network("vxlan"), cloud.network("vxlan")]);
    const options = { groups: [group], fields: nova.instance() };
    const [near, far, peer, guest] = await Promise.all([
      host.guest(shared, options),
      there.guest(shared, options),
      there.guest(fresh, options),
      host.guest(fresh, { ...options, plug: false }),
    ]);
    // The other host takes tunnelled frames only from hosts that it knows, which no mark here can vouch for.
    await lab.waitConnected([[near, far]]);
    // Or the trap would catch the marker of that network's question.
    await lab.waitFor("the first network's table", () => near.externalId("holdfast-installed"));
    const send = await firstPacket(guest, peer);
    const tables = host.proxy.hold(({ routingKey }) => routingKey.endsWith(`l2population-update.${host.name}`));
    try {
      await guest.plug();
      await Promise.all([nova.waitEvent(guest, "plugged"), tables.waitCaught()]);
      expect(marks.of(guest)).to.deep.equal({});
      await lab.waitFor("the way back", () => there.countFlows("br-tun", `dl_dst=${guest.mac}`));
    } finally {
      tables.release();
    }
    await marks.given(guest);
    expect(await send()).to.equal(true);
  });
});
