import { expect } from "chai";
import type { RemoteError } from "../../../src/messaging/errors.js";
import { bulkPull } from "../../../src/neutron/api.js";
import { orFailure } from "../../../src/util/errors.js";
import { withServer } from "../../../src/neutron/probe.js";
import * as lab from "../../lab/index.js";
import { recordingLog, settingsWith } from "../../unit/support/settings.js";

describe("faults between the agent and the server", () => {
  const cloud = lab.useCloud();
  let host: lab.Host, group: lab.Resource, client: lab.Guest, server: lab.Guest;
  const closed = { port: lab.CLOSED_PORT };

  async function openClosedPort(): Promise<lab.Resource> {
    const rule = await cloud.rule(group, {
      protocol: "udp",
      port_range_min: lab.CLOSED_PORT,
      port_range_max: lab.CLOSED_PORT,
    });
    await lab.waitAnswers(client, server, closed);
    return rule;
  }

  before(async () => {
    host = await cloud.host({ proxy: true, config: { agent: { report_interval: 1 } } });
    group = await cloud.group(lab.OPEN_RULES);
    const network = await cloud.network("vlan");
    [client, server] = await Promise.all([
      host.guest(network, { groups: [group] }),
      host.guest(network, { groups: [group] }),
    ]);
  });

  it("applies a deletion and a change that were made while it was cut off", async () => {
    const rule = await openClosedPort();
    host.proxy.cut();
    await cloud.delete("security-group-rules", rule);
    await client.update({
      fixed_ips: [
        { subnet_id: client.port.fixed_ips[0]!.subnet_id, ip_address: client.ip.replace(/\d+\.\d+$/, "200.1") },
      ],
    });
    expect(await lab.answers(client, server), "from an address that the agent has not heard of").to.equal(false);
    host.proxy.mend();
    await lab.waitAnswers(client, server);
    await lab.waitBlocked(client, server, closed);
  });

  it("pulls again when the server says that it had taken the agent for dead", async () => {
    const rule = await openClosedPort();
    const lost = host.proxy.drop(lab.pushOf());
    await cloud.delete("security-group-rules", rule);
    await lost.waitCaught();
    expect(await lab.answers(client, server, { ...closed, seconds: 10 })).to.equal(true);
    const revived = host.proxy.alter(lab.replyTo("report_state"), ({ body }) => ({ ...body, result: "revived" }));
    await revived.waitCaught();
    revived.release();
    await lab.waitBlocked(client, server, closed);
    lost.release();
  });

  it("keeps a port's flows when its object cannot be read, says so once, and goes on with the rest", async () => {
    const flows = await host.allFlows();
    const spoil = ({ body }: lab.Message) =>
      JSON.parse(JSON.stringify(body).replaceAll(server.port.mac_address, "fa:16:3e,actions=NORMAL"));
    const spoiled = host.proxy.alter(lab.pushOf("Port"), spoil);
    const tally = await lab.watch([[client, server]], async () => {
      await server.update({ name: "renamed" });
      await host.waitLog(/keeps its last flows: cannot read the port/);
    });
    spoiled.release();
    lab.expectUndisturbed(tally);
    expect(await host.allFlows()).to.deep.equal(flows);
    for (const line of [/WARN Port .* keeps its last flows/g, /Out of sync: Port .* keeps its last flows/g])
      expect(host.agent.log().match(line), line.source).to.have.length(1);
    await openClosedPort();
  });

  it("refuses a server that is older than Yoga, before it writes or reports anything", async () => {
    const settings = settingsWith(`[DEFAULT]\ntransport_url = ${cloud.broker.transportUrl}\n`);
    const unknown = { resource_type: "NotInvented", version: null, filter_kwargs: {} };
    const refusal = await withServer(settings, recordingLog(), ({ call }) => orFailure(call(bulkPull, unknown)));

    const fresh = await cloud.host({ proxy: true, start: false });
    const asked = lab.replyTo("bulk_pull", { resource_type: "LocalIPAssociation" });
    fresh.proxy.fail(asked, (refusal as RemoteError).remoteClass);
    const check = await fresh.holdfast("check", "--config-file", fresh.configFile);
    expect(check.exitCode).to.equal(1);
    fresh.startAgent();
    expect(await fresh.agent.exited).to.equal(2);
    for (const text of [check.stdout, fresh.agent.log()]) expect(text).to.include("older than Yoga");
    expect(fresh.proxy.calls("report_state")).to.deep.equal([]);
    expect(await fresh.bridges()).not.to.include("br-int");
  });
});
