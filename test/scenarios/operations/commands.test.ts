import { readFileSync, statSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import type { Plan } from "../../../src/control/shapes.js";
import type { FlowLine, PortStatus, Status, Trace } from "../../../src/control/shapes.js";
import * as lab from "../../lab/index.js";

const METRICS_PORT = 9697;

describe("the commands", () => {
  const cloud = lab.useCloud();
  let host: lab.Host, vlan: lab.Network, group: lab.Resource, rule: lab.Resource, unbound: lab.Port;
  let a: lab.Guest, b: lab.Guest, near: lab.Guest, far: lab.Guest;

  async function json<T>(exitCode: number, ...args: string[]): Promise<T> {
    const outcome = await host.holdfast(...args, "--json");
    expect(outcome.exitCode, outcome.stdout + outcome.stderr).to.equal(exitCode);
    return JSON.parse(outcome.stdout) as T;
  }
  const files = () => ["--config-file", host.configFile];
  const inSync = () => json<Status>(0, "status", "--wait", "90");
  const get = (path: string) => fetch(`http://${host.address}:${METRICS_PORT}${path}`);
  const health = () => Promise.all(["/livez", "/readyz", "/connectedz"].map(async (path) => (await get(path)).status));
  const database = () => host.run(`ovsdb-client dump unix:${host.runDir}/db.sock Open_vSwitch Port`);

  /** Options that are laid over the host's own. */
  function overlay(text: string): string[] {
    const path = `${lab.scratch("commands")}/overlay.ini`;
    writeFileSync(path, text);
    return [...files(), "--config-file", path];
  }

  before(async () => {
    const [other, vxlan] = await Promise.all([cloud.host(), cloud.network("vxlan")]);
    [host, vlan, group] = await Promise.all([
      cloud.host({ proxy: true, config: { holdfast: { metrics_address: `0.0.0.0:${METRICS_PORT}` } } }),
      cloud.network("vlan", { ipv6: true }),
      cloud.group(),
    ]);
    rule = await cloud.rule(group, { protocol: "udp", port_range_min: lab.OPEN_PORT, port_range_max: lab.OPEN_PORT });
    const groups = [group];
    [a, b, near, far] = await Promise.all([
      host.guest(vlan, { groups }),
      host.guest(vlan, { groups }),
      host.guest(vxlan, { groups }),
      other.guest(vxlan, { groups }),
    ]);
    unbound = await cloud.port(vlan);
    await host.plugIdle([unbound]);
    await lab.waitConnected([
      [a, b],
      [near, far],
    ]);
    await lab.waitSettled(host, [a, b, near, far]);
  });

  beforeEach(async () => {
    host.proxy.mend();
    if (!host.agent.running) host.startAgent();
    await inSync();
  });

  it("status agrees with the switch, through a socket that only its owner can use", async () => {
    const status = await inSync();
    expect(status).to.include({ host: host.name, pid: host.agent.pid, live: true, phase: "in-sync", reason: null });
    expect(status.bridges.map(({ name, cookie }) => `${name} ${cookie}`)).to.have.members(await host.cookies());
    for (const { name, flows, cookie } of status.bridges)
      expect(flows, name).to.equal(await host.countFlows(name, `cookie=${cookie}/-1`));
    expect(status.ports).to.include({ total: 4, unwired: 1 });
    expect((await host.holdfast("status")).stdout)
      .to.match(/^Phase +in sync$/m)
      .and.contain(unbound.id);
    expect(statSync(`${host.runtimeDir}/status.sock`).mode & 0o777).to.equal(0o600);
  });

  it("ports tells what each port has, and why one is not wired", async () => {
    const { ports } = await json<{ ports: PortStatus[] }>(0, "ports");
    expect(ports.find(({ id }) => id === a.id)).to.deep.include({
      interface: a.device,
      networkId: vlan.id,
      segment: { type: "vlan", physnet: "physnet1", segmentationId: vlan.segment },
      localVlan: await a.tag(),
      groups: [group.id],
    });
    for (const name of [a.id.slice(0, 8), a.device, a.ip, a.port.mac_address])
      expect((await host.holdfast("ports", name)).stdout, name)
        .to.contain(a.id)
        .and.not.contain(b.id);
    expect((await host.holdfast("ports", unbound.id)).stdout).to.contain("unwired: it is not bound to any host");
    expect(await json(1, "ports", far.id))
      .to.have.property("error")
      .that.contains("Is it plugged on this host?");
  });

  it("trace gives the verdict that real packets meet, and the rule behind it", async () => {
    for (const [from, to] of [
      [b, a],
      [far, near],
    ] as const) {
      const ask = (port: number) => ["trace", to.id, "--from", from.ip, "--udp", String(port)];
      const allowed = await json<Trace>(0, ...ask(lab.OPEN_PORT));
      expect(allowed.filters.at(-1)).to.include({ portId: to.id, direction: "ingress" });
      expect(allowed.filters.at(-1)!.allowedBy).to.include({ id: rule.id, groupId: group.id });
      expect(allowed.outputs.map(({ portId }) => portId)).to.deep.equal([to.id]);
      expect(allowed.steps.filter(({ purpose }) => purpose === null)).to.deep.equal([]);

      const dropped = await json<Trace>(1, ...ask(lab.CLOSED_PORT));
      expect(dropped).to.deep.include({ reason: `no ingress rule of port ${to.id} allows it`, outputs: [] });
      expect(dropped.filters.at(-1)!.tried.map(({ id }) => id)).to.deep.equal([rule.id]);
      expect(await lab.answers(from, to, { port: lab.CLOSED_PORT, seconds: 0.3 })).to.equal(false);
    }
  });

  it("trace names the way out, or the check that drops the packet", async () => {
    const outputs = async (...args: string[]) => (await json<Trace>(0, "trace", ...args)).outputs;
    expect((await outputs(near.id, "--to", far.ip)).map(({ peer }) => peer)).to.deep.equal([far.host.localIp]);
    for (const packet of [
      ["192.0.2.99", "--tcp", "80"],
      ["2001:db8::99", "--icmp"],
      ["192.0.2.99", "--arp"],
    ])
      expect((await outputs(a.id, "--to", ...packet)).map((output) => output.interface)).to.include("eth1");

    const why = async (...args: string[]) => (await json<Trace>(1, "trace", ...args)).reason;
    expect(await why(a.id, "--to", b.id, "--address", "192.0.2.66")).to.contain("not one of the port's addresses");
    expect(await why(a.id, "--to", b.ip, "--udp", "68", "--source-port", "67")).to.contain("DHCP server");
    expect(await why(unbound.id, "--to", b.ip)).to.contain("is not wired: it is not bound to any host");
    await json(2, "trace", a.id, "--to", b.ip, "--mac", "00:00:00:00:00:01,in_port=1");
  });

  it("flows and trace tell holdfast's flows from somebody else's", async () => {
    const foreign = `table=0,priority=65535,in_port=${await a.ofport()}`;
    await host.ofctl(`add-flow br-int ${foreign},actions=drop`);
    try {
      const { flows } = await json<{ flows: FlowLine[] }>(0, "flows");
      const ofKind = (wanted: string) => flows.filter(({ kind }) => kind === wanted);
      expect(ofKind("own")).to.have.length(
        (await lab.statusOf(host)).bridges.reduce((sum, bridge) => sum + bridge.flows, 0),
      );
      expect([...ofKind("foreign"), ...ofKind("missing")].map(({ priority }) => priority)).to.deep.equal([65535]);
      expect((await json<Trace>(1, "trace", a.id, "--to", b.ip)).reason).to.contain("is not holdfast's drops it");
    } finally {
      await host.ofctl(`--strict del-flows br-int ${foreign}`);
    }
    await inSync();
    const { stdout } = await host.holdfast("flows", a.id);
    expect(stdout).to.contain("br-int, table 143 rules").and.contain(`rule ${rule.id}`).and.contain(`port/${a.id}`);
    expect(stdout).to.not.contain(b.id);
  });

  it("resync finds a change whose push was lost", async () => {
    const lost = host.proxy.drop(lab.pushOf("SecurityGroupRule"));
    const added = await cloud.rule(group, { protocol: "tcp", port_range_min: 81, port_range_max: 81 });
    try {
      await lost.waitCaught();
      await json(1, "trace", a.id, "--from", b.id, "--tcp", "81");
      await json(0, "resync");
      await json(0, "trace", a.id, "--from", b.id, "--tcp", "81");
    } finally {
      lost.release();
      await cloud.delete("security-group-rules", added);
      await json(0, "resync");
    }
  });

  it("wait-port spans a restart of the agent, and returns only for its own version", async () => {
    const [port] = await host.ports(vlan, 1, { fields: { "binding:profile": { "iface-id-ver": "2" } } });
    const device = lab.deviceOf(port!);
    const wait = (version: string, seconds: number) =>
      host.holdfast("wait-port", port!.id, "--iface-id-ver", version, "--timeout", String(seconds));
    const expectTimeOut = async (version: string, reason: string) => {
      const told = async () => {
        const { exitCode, stderr } = await wait(version, 0.2);
        expect(exitCode).to.equal(1);
        return stderr.includes(reason);
      };
      await lab.waitFor(`the reason "${reason}"`, told);
    };
    const waiting = wait("2", 90).then(async ({ exitCode }) => {
      return [exitCode, await host.vsctl(`--if-exists get Interface ${device} external_ids:holdfast-installed-ver`)];
    });
    await expectTimeOut("2", "no interface on br-int has this iface-id");
    await host.vsctl("", ...lab.plugClause(port!, { columns: ["type=dummy"], externalIds: { "iface-id-ver": "1" } }));
    try {
      await expectTimeOut("1", 'its binding has iface-id-ver "2"');
      await host.agent.kill();
      expect((await wait("2", 0.2)).exitCode).to.equal(3);
      await host.vsctl(`set Interface ${device} external_ids:iface-id-ver=2`);
      host.startAgent();
      expect(await waiting).to.deep.equal([0, '"2"']);
      await expectTimeOut("3", 'its interface has iface-id-ver "2"');
      expect((await host.holdfast("wait-port", port!.id, "--timeout", "0")).exitCode).to.equal(0);
    } finally {
      await host.vsctl(`del-port ${device}`);
    }
  });

  it("keeps live, synced and connected apart, while it catches up and while the broker is away", async () => {
    await host.agent.stop();
    const slow = host.proxy.hold(lab.replyTo("bulk_pull", { resource_type: "Port" }));
    host.startAgent();
    await slow.waitCaught();
    const catchingUp = await json<Status>(1, "status", "--wait", "0.2");
    expect(catchingUp).to.include({ live: true, phase: "syncing" });
    expect(catchingUp.bridges[0]).to.include({ cookie: null, staleFlows: (await host.flows("br-int")).length });
    expect(await health()).to.deep.equal([200, 503, 200]);
    slow.release();
    expect((await inSync()).waiting.find(({ id }) => id === unbound.id)?.reason).to.equal(
      "it is not bound to any host",
    );
    expect(await health()).to.deep.equal([200, 200, 200]);

    host.proxy.cut();
    await lab.waitFor("the loss of the broker to show", async () => !(await get("/connectedz")).ok);
    expect(await health()).to.deep.equal([200, 503, 503]);
    const holding = await json<Status>(1, "status");
    expect([holding.phase, holding.broker.connected, holding.switch.connected]).to.deep.equal(["holding", false, true]);
    expect(await json(1, "resync"))
      .to.have.property("error")
      .that.contains("holding");
    await json(0, "trace", a.id, "--from", b.id, "--udp", String(lab.OPEN_PORT));
  });

  it("serves metrics that promtool accepts, with every name that the alerts and the manual use", async () => {
    const metrics = await (await get("/metrics")).text();
    const path = `${lab.scratch("commands")}/metrics`;
    writeFileSync(path, metrics);
    await lab.sh(`promtool check metrics <${path}`);
    await lab.sh(`cd '${lab.CHECKOUT}'; promtool check rules etc/alerts.yml`);
    await lab.run(["promtool", "test", "rules", `${import.meta.dirname}/alerts.yml`]);

    expect(metrics).to.contain('holdfast_phase{phase="in-sync"} 1').and.contain('holdfast_ports{state="unwired"} 1');
    const namesIn = (text: string) => [
      ...new Set(text.replace(/_seconds_(bucket|sum|count)/g, "_seconds").match(/\b(holdfast_\w+|process_start\w+)/g)),
    ];
    const used = (file: string) => namesIn(readFileSync(`${lab.CHECKOUT}/${file}`, "utf8"));
    expect(namesIn(metrics)).to.include.members(used("etc/alerts.yml"));
    expect(namesIn(metrics)).to.have.members([...used("docs/monitoring.md"), "process_start_time_seconds"]);
  });

  it("check tells every problem at once, and hides the password", async () => {
    type Report = { problems: { check: string; option: string; mend: string }[]; settings: object };
    const good = await json<Report>(0, "check", ...files());
    expect(good.settings).to.have.nested.property("messaging.hosts[0].password", "***");
    const durable = await json<Report>(1, "check", ...overlay("[oslo_messaging_rabbit]\namqp_durable_queues = true\n"));
    expect(durable.problems.at(-1)!.mend).to.contain("amqp_durable_queues");

    host.proxy.cut();
    await json(0, "check", "--offline", ...files());
    await json(1, "check", ...files());
    const wrong = overlay("[ovs]\nlocal_ip = 203.0.113.9\nbridge_mappings = physnet1:br-missing\n");
    const { problems } = await json<Report>(2, "check", ...wrong);
    expect(problems.map(({ check, option }) => option ?? check)).to.include.members([
      "[ovs] local_ip",
      "[ovs] bridge_mappings",
      "broker",
    ]);
  });

  it("plan writes nothing beside a running agent, and finds nothing to change", async () => {
    const before = [await host.allFlows(), await database()];
    // A proxy of its own, so that the agent's messages are not counted.
    const proxy = await lab.AmqpProxy.start(cloud.broker);
    const plan = await json<Plan>(0, "plan", ...overlay(`[DEFAULT]\ntransport_url = ${proxy.transportUrl}\n`));
    expect(plan).to.deep.include({ found: "holdfast", hold: null, rows: [] });
    expect(plan.bridges.flatMap(({ add, remove }) => [...add, ...remove])).to.deep.equal([]);
    expect(plan.ports.map(({ action }) => action).sort()).to.deep.equal(["keep", "keep", "keep", "leave"]);

    const unmapped = await json<Plan>(1, "plan", ...overlay("[ovs]\nbridge_mappings =\n"));
    expect(unmapped.hold).to.contain("physnet1 is not in bridge_mappings");
    const routed = await json<Plan>(0, "plan", ...overlay("[agent]\nenable_distributed_routing = true\n"));
    expect(routed.bridges.flatMap(({ add }) => add)).to.not.be.empty;
    expect(routed.notes.join()).to.contain("no DVR MAC for this host yet");
    expect([await host.allFlows(), await database()]).to.deep.equal(before);
    const methods = proxy.sent.map(({ method }) => method);
    expect([...new Set(methods)]).to.have.members(["has_alive_neutron_server", "bulk_pull"]);
  });

  it("plan foretells the flows that a start adds", async () => {
    await host.agent.stop();
    const added = await cloud.rule(group, { protocol: "tcp", port_range_min: 82, port_range_max: 82 });
    try {
      const before = await host.allFlows({ cookies: false });
      const foretold = (await json<Plan>(0, "plan", ...files())).bridges.flatMap(({ add }) => add);
      host.startAgent();
      await inSync();
      const gained = (await host.allFlows({ cookies: false })).filter((flow) => !before.includes(flow));
      expect(foretold).to.have.length(gained.length).and.not.be.empty;
      for (const flow of [...foretold, ...gained]) expect(flow).to.match(/tp_(src|dst)=82\b|reg3=(82|0x52)\//);
    } finally {
      await cloud.delete("security-group-rules", added);
      await host.holdfast("resync");
    }
  });

  it("sweep refuses while holdfast's flows are live, and then takes only holdfast's", async () => {
    await host.agent.stop();
    const flows = await host.allFlows();
    expect(await json(1, "sweep", ...files()))
      .to.have.property("error")
      .that.contains("Refused");
    expect(await host.allFlows()).to.deep.equal(flows);

    // As a Python agent leaves it that sweeps table 0 and no table that it does not know.
    await host.ofctl("del-flows br-int table=0");
    for (const table of [0, 100]) await host.ofctl(`add-flow br-int cookie=0x7,table=${table},priority=7,actions=drop`);
    const others = await host.flows("br-int", "cookie=0x7/-1");
    expect(await json(0, "sweep", ...files()))
      .to.have.property("removed")
      .above(0);
    expect(await host.flows("br-int")).to.deep.equal(others);
  });
});
