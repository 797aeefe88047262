import { expect } from "chai";
import { planOn, traceOn } from "../lab/commands.js";
import * as lab from "../lab/index.js";
import { over6, RoutedScene } from "../lab/routed-scene.js";
import { dvrMacOf } from "../lab/router.js";

const config = { agent: { enable_distributed_routing: true, tunnel_types: "gre,geneve" } };

describe("a distributed router on two holdfast hosts, over GRE and Geneve", () => {
  const cloud = lab.useCloud();
  let scene: RoutedScene;
  /** From the outside to each guest, in IPv6. Both ways pass the router's SNAT namespace. */
  let northSouth: lab.Pair[];

  before("build it", async function () {
    this.timeout(480_000);
    scene = await RoutedScene.build(["gre", "geneve"], "holdfast", config);
    northSouth = [...scene.near, ...scene.far].map((guest) => [over6(scene.outside), over6(guest)]);
  });

  it("routes both families, and a guest sees its gateway's MAC", () => scene.expectGatewayMacs());

  it("carries IPv6 to and from the outside, behind the guests' filters", async () => {
    await lab.waitConnected(northSouth);
    const closed = northSouth.map(([a, b]) => lab.answers(a, b, { port: lab.CLOSED_PORT }));
    expect(await Promise.all(closed)).to.not.include(true);
  });

  it("traces a packet through the router, to the verdict that real ones meet", async () => {
    const { here, there, near, far, networks } = scene;
    const [a, b] = near as [lab.Guest, lab.Guest];
    const via = (family: 0 | 1) => networks.map(({ subnets }) => scene.gatewayOf(subnets[family]!).id);

    const local = await traceOn(here, a.id, "--to", b.ip, "--udp", lab.OPEN_PORT);
    expect(local).to.deep.include({ verdict: "allowed", via: via(0) });
    expect(local.filters.map(({ portId }) => portId)).to.deep.equal([a.id, b.id]);
    expect(local.outputs.map(({ portId }) => portId)).to.deep.equal([b.id]);
    await lab.waitAnswers(a, b);
    const refused = await traceOn(here, b.id, "--from", a.ip6, "--udp", lab.CLOSED_PORT);
    expect(refused).to.deep.include({ reason: `no ingress rule of port ${b.id} allows it`, via: via(1) });
    expect(await lab.answers(a, b.ip6, { port: lab.CLOSED_PORT })).to.equal(false);

    const leaving = await traceOn(here, a.id, "--to", far[1]!.ip);
    expect(leaving.outputs.map(({ peer }) => peer)).to.deep.equal([there.localIp]);
    expect(leaving.steps.map(({ actions }) => actions).join()).to.include(`${await dvrMacOf(here)}->eth_src`);
    const arriving = await traceOn(
      here,
      a.id,
      "--from",
      far[1]!.ip,
      "--udp",
      lab.OPEN_PORT,
      "--peer-mac",
      await dvrMacOf(there),
    );
    expect(arriving.verdict).to.equal("allowed");
    expect(arriving.steps.map(({ purpose }) => purpose)).to.include("give a routed frame its router's MAC back");
    const outward = await traceOn(here, a.id, "--to", scene.outside.ip, "--routed");
    expect(outward.outputs.map(({ portId }) => portId)).to.deep.equal([via(0)[0]]);
  });

  it("has nothing left to change in a plan", async () => {
    expect((await planOn(scene.here)).changes).to.deep.equal([]);
  });

  it("loses nothing when both hosts restart with the server down", async () => {
    const hosts = [scene.here, scene.there];
    await scene.expectUndisturbedBy(async () => {
      await cloud.server.kill();
      for (const host of hosts) await host.restartAgent({ signal: "SIGKILL", wait: false });
      for (const host of hosts) await host.waitLog(/waiting for the server/);
      await cloud.server.start();
      for (const host of hosts) await host.waitLog(/In sync/);
    }, northSouth);
  });

  it("goes on with the Python agent on one of the hosts", async () => {
    await scene.there.restartAgent({ agent: "python" });
    await scene.there.waitLog(/Agent rpc_loop - iteration:1 completed/);
    await lab.waitConnected([...scene.eastWest, ...northSouth]);
    await scene.expectGatewayMacs();
  });
});
