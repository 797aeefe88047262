import { expect } from "chai";
import { certificates, type SecureBroker } from "../../lab/broker-cluster.js";
import { startClusteredCloud } from "../../lab/clustered-cloud.js";
import * as lab from "../../lab/index.js";

describe("the agent on a cluster of three brokers, with TLS, quorum queues, streams and the queue manager", () => {
  const { cloud } = lab;
  let nodes: SecureBroker[], host: lab.Host, network: lab.Network, group: lab.Resource;
  let a: lab.Guest, b: lab.Guest;
  lab.useLab();

  before("start the cluster and a server that knows streams", async () => void (nodes = await startClusteredCloud()));

  before("wire two guests", async () => {
    const { ca, client } = await certificates();
    const config = {
      DEFAULT: { transport_url: `rabbit://${nodes.map((node) => `guest:guest@${node.host}:${node.tlsPort}`).join()}/` },
      oslo_messaging_rabbit: {
        ssl: true,
        ssl_enforce_hostname_verification: true,
        ssl_ca_file: ca,
        ssl_cert_file: client.cert,
        ssl_key_file: client.key,
      },
    };
    [host, network, group] = await Promise.all([
      cloud.host({ config }),
      cloud.network("vxlan"),
      cloud.group(lab.OPEN_RULES),
    ]);
    [a, b] = await Promise.all([host.guest(network, { groups: [group] }), host.guest(network, { groups: [group] })]);
  });

  const open = (port: number) => cloud.rule(group, { protocol: "udp", port_range_min: port, port_range_max: port });
  const queues = async () => (await cloud.broker.ctl("list_queues name type --no-table-headers")).split("\n");
  const isOwn = (row: string) => /^holdfast_|^reply_(?!.*neutron-server)/.test(row);

  it("applies a pushed rule, and after a stop leaves the streams but none of its own queues", async () => {
    const rule = await open(lab.CLOSED_PORT);
    await lab.waitAnswers(a, b, { port: lab.CLOSED_PORT });
    await cloud.delete("security-group-rules", rule);
    await lab.waitBlocked(a, b, { port: lab.CLOSED_PORT });

    await host.restartAgent({ signal: "SIGKILL" });
    const running = await queues();
    expect(running.filter(isOwn).map((row) => row.split("\t")[1])).to.deep.equal(["quorum", "quorum"]);
    expect(running.filter((row) => /^neutron-vo-SecurityGroupRule-.*\tstream$/.test(row))).not.to.be.empty;
    await host.agent.stop();
    try {
      // The reply queue stays if the stop cut a call short.
      const kept = (rows: string[]) => rows.filter((row) => !row.startsWith("reply_"));
      expect(kept(await queues())).to.have.members(kept(running).filter((row) => !isOwn(row)));
    } finally {
      host.startAgent();
    }
  });

  it("fails over when its node is killed, loses no packet, and goes on working", async () => {
    const [, port] = await host.waitLog(/answers through the broker at [\d.]+:(\d+)/);
    const [victim, survivor] = nodes[0]!.tlsPort === Number(port) ? nodes : nodes.toReversed();
    const tally = await lab.watch([[a, b]], async () => {
      await victim!.kill();
      await host.waitLog(new RegExp(`answers through the broker at [\\d.]+:${survivor!.tlsPort}`));
    });
    lab.expectUndisturbed(tally);
    const inboxes = async () => (await queues()).filter((row) => row.startsWith("holdfast_fanout_"));
    await lab.waitFor("the last session's queue to go", async () => (await inboxes()).length === 1);
    expect((await inboxes())[0]).to.match(/:2\tquorum$/);

    const c = await host.guest(network, { groups: [group] });
    await lab.waitAnswers(a, c);
    const rule = await open(lab.CLOSED_PORT);
    await lab.waitAnswers(a, c, { port: lab.CLOSED_PORT });
    await cloud.delete("security-group-rules", rule);
    await lab.waitBlocked(a, c, { port: lab.CLOSED_PORT });
  });

  it("restarts while that node is still down, and costs the server no push by deleting its queues", async () => {
    // Each is pushed to the inbox that the last run has left, for as long as that is bound.
    let restarted = false;
    const pushing = async () => {
      for (let n = 0; !restarted; n++) await cloud.update("ports", b, { name: `n${n}` }).then(() => lab.sleep(250));
    };
    const restart = () => host.restartAgent({ signal: "SIGKILL" }).then(() => lab.waitInSync(host));
    const inboxes = async () => (await queues()).filter((row) => row.startsWith("holdfast_fanout_"));
    const tidied = () => lab.waitFor("one inbox", async () => (await inboxes()).length === 1);
    const pushed = pushing();
    const tally = await lab.watch([[a, b]], () => restart().then(tidied)).finally(() => (restarted = true));
    await pushed;
    lab.expectUndisturbed(tally);
    expect(cloud.server.service.log()).not.to.include("INTERNAL_ERROR");
    await open(lab.CLOSED_PORT);
    await lab.waitAnswers(a, b, { port: lab.CLOSED_PORT });
  });
});
