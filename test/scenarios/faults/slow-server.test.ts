import { expect } from "chai";
import * as lab from "../../lab/index.js";

const ADDRESSES = 50_000;

describe(`a rule that names an address group of ${ADDRESSES} addresses`, () => {
  const cloud = lab.useCloud();
  let host: lab.Host, group: lab.Resource, addresses: lab.Resource, client: lab.Guest, server: lab.Guest;
  const closed = { port: lab.CLOSED_PORT, seconds: 180 };

  const pulls = (type: string) =>
    host.proxy.calls("bulk_pull").filter(({ args }) => {
      const { id, fields } = args.filter_kwargs as { id?: string[]; fields?: string[] };
      return args.resource_type === type && !fields && id?.some((each) => each === addresses.id || each === group.id);
    }).length;

  before(async () => {
    host = await cloud.host({ proxy: true });
    group = await cloud.group(lab.OPEN_RULES);
    const network = await cloud.network("vlan");
    [client, server] = await Promise.all([
      host.guest(network, { groups: [group] }),
      host.guest(network, { groups: [group] }),
    ]);
    const pushes = host.proxy.drop(lab.pushOf("AddressGroup"));
    addresses = await cloud.addressGroup([`${client.ip}/32`]);
    await pushes.waitCaught();
    // The API takes minutes over so many.
    await cloud.database.write(`
      insert into address_associations (address, address_group_id)
      select concat('172.16.', seq div 256, '.', seq mod 256, '/32'), '${addresses.id}' from seq_2_to_${ADDRESSES}`);
  });

  it("comes into force with one pull, though the server falls silent over it", async () => {
    const before = pulls("SecurityGroup");
    const reply = host.proxy.hold(({ kind }) => kind === "reply");
    await cloud.rule(group, {
      protocol: "udp",
      port_range_min: lab.CLOSED_PORT,
      port_range_max: lab.CLOSED_PORT,
      remote_address_group_id: addresses.id,
    });
    // Holding the replies makes the silence as long on a fast machine as on a slow one.
    await host.waitLog(/neutron-server does not answer/);
    reply.release();
    await lab.waitAnswers(client, server, closed);
    await host.waitLog(/does not answer[^]*In sync/);
    expect([pulls("AddressGroup"), pulls("SecurityGroup") - before]).to.deep.equal([1, 0]);
  });

  it("is not pulled again after a gap in the link", async () => {
    const logged = host.agent.log().length;
    host.proxy.cut();
    host.proxy.mend();
    await host.agent.until("the sync", () => host.agent.log().slice(logged).includes("In sync"));
    expect(pulls("AddressGroup")).to.equal(1);
    expect(await lab.answers(client, server, closed)).to.equal(true);
  });

  it("can tell by a group's revision that its addresses have changed", async () => {
    const small = await cloud.addressGroup(["192.0.2.1/32"]);
    const revisions = new Set<string>();
    const read = () =>
      cloud.database.sql(`
        select revision_number from standardattributes s join address_groups a on a.standard_attr_id = s.id
        where a.id = '${small.id}'`);
    revisions.add(await read());
    for (const change of ["add_addresses", "remove_addresses"]) {
      await cloud.request("PUT", `address-groups/${small.id}/${change}`, { addresses: ["192.0.2.2/32"] });
      revisions.add(await read());
    }
    expect(revisions.size).to.equal(3);
  });
});
