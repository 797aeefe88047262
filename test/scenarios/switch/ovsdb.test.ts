import { expect } from "chai";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { OvsdbSettings } from "../../../src/config/settings.js";
import type { Guard, RowChange } from "../../../src/model/switch.js";
import { Ovsdb, readSwitch } from "../../../src/ovs/ovsdb/ovsdb.js";
import { OvsdbError } from "../../../src/ovs/ovsdb/errors.js";
import { failureOf, quiet, until, withSwitch, type LoneSwitch } from "./lone-switch.js";

describe("OVSDB client, against ovsdb-server", () => {
  let ovs: LoneSwitch;
  let db: Ovsdb;
  const clients: Ovsdb[] = [];

  async function connect(settings: Partial<OvsdbSettings> = {}) {
    const client = new Ovsdb({ ...ovs.settings, ...settings }, quiet);
    clients.push(client);
    client.start();
    await until("the client is connected", () => client.state.connected);
    return client;
  }
  const bridge = (name = "br-int") => db.view!.bridges.get(name)!;
  const port = (name: string) => bridge().ports.get(name)!;
  const plug = (name: string, externalIds = {}): RowChange => ({
    kind: "add-port",
    bridge: bridge().uuid,
    name,
    interfaceEdit: { type: "dummy", externalIds },
  });

  afterEach(() => clients.splice(0).forEach((client) => client.stop()));
  withSwitch(async (started) => {
    ovs = started;
    db = await connect();
  });

  it("makes a bridge with its local port and controller, edits it and deletes it", async () => {
    const addController = { target: `unix:${ovs.directory}/nobody`, inactivityProbeMs: 10_000 };
    const otherConfig = { "disable-in-band": "true" };
    const edit = {
      failMode: "secure",
      datapathType: "dummy",
      addProtocols: ["OpenFlow13"],
      addController,
      otherConfig,
    };
    expect(await db.apply([{ kind: "add-bridge", name: "br-tun", edit }], { wait: true })).to.equal(true);
    expect(bridge("br-tun")).to.deep.include({ failMode: "secure", otherConfig });
    expect(bridge("br-tun").ports.get("br-tun")!.interfaces[0]).to.include({ type: "internal", ofport: 65534 });
    expect(bridge("br-tun").controllers.map(({ target }) => target)).to.deep.equal([addController.target]);
    expect(await ovs.vsctl("get Controller br-tun connection_mode inactivity_probe")).to.equal("out-of-band\n10000");

    const { uuid } = bridge("br-tun");
    await db.apply([
      { kind: "edit-bridge", bridge: uuid, edit: { addProtocols: ["OpenFlow10"], mcastSnooping: true } },
    ]);
    expect(bridge("br-tun")).to.deep.include({ protocols: ["OpenFlow10", "OpenFlow13"], mcastSnooping: true });
    const ports = Array.from(bridge("br-tun").ports.values(), (port) => port.uuid);
    await db.apply([{ kind: "delete-bridge", bridge: uuid, ports }]);
    expect([...db.view!.bridges.keys()]).to.deep.equal(["br-int"]);
  });

  it("follows every kind of column to what a fresh read gives", async () => {
    await db.apply([plug("a", { keep: "1", drop: "2", change: "3" }), plug("b")], { wait: true });
    const untouched = port("b");
    const externalIds = { drop: null, change: "4", ["__proto__"]: 'é"}' };
    await db.apply([{ kind: "edit-interface", interface: port("a").interfaces[0]!.uuid, edit: { externalIds } }]);
    expect(port("a").interfaces[0]!.externalIds).to.deep.equal({ keep: "1", change: "4", ["__proto__"]: 'é"}' });

    for (const edit of [
      { tag: 4095, trunks: [7, 4095], vlanMode: "trunk" },
      { tag: 3, trunks: [7, 8], vlanMode: "access" },
      { tag: null, trunks: [], vlanMode: null },
    ]) {
      await db.apply([{ kind: "edit-port", port: port("a").uuid, edit }]);
      const { tag = null, trunks, vlanMode = null } = port("a");
      expect({ tag, trunks, vlanMode }).to.deep.equal(edit);
    }

    await ovs.vsctl(
      "set Port a qos=@q -- --id=@q create QoS type=linux-noop queues:0=@z -- --id=@z create Queue dscp=1",
    );
    // Open vSwitch 4's ovs-vsctl fails if it waits and sees that a device is missing.
    await ovs.vsctl("--no-wait add-port br-int absent -- add-bond br-int bond x y");
    await db.apply([], { wait: true });
    expect(db.view!.queues).to.have.all.keys(db.view!.qos.get(port("a").qos!)!.queues.get(0)!);
    expect(port("absent").interfaces[0]).to.have.property("error");
    expect(port("absent").interfaces[0]).not.to.have.property("ofport");
    expect(port("bond").interfaces).to.have.length(2);
    expect(port("b")).to.equal(untouched);
    expect(db.view).to.deep.equal(await readSwitch(ovs.settings));
  });

  it("writes nothing unless the guard holds", async () => {
    await db.apply([plug("a", { id: "one", blank: "" })], { wait: true });
    const { uuid, ofport } = port("a").interfaces[0]!;
    const attempt = (guard: Partial<Guard>) =>
      db.apply([
        plug("witness"),
        {
          kind: "edit-port",
          port: port("a").uuid,
          edit: { tag: 5 },
          guard: { interface: uuid, externalIds: {}, ...guard },
        },
      ]);
    const before = db.view;
    for (const guard of [
      { ofport: ofport! + 1 },
      { interface: port("a").uuid },
      { externalIds: { id: "two" } },
      { externalIds: { id: null } },
      { externalIds: { blank: null } },
      { externalIds: { version: "1" } },
    ] as Partial<Guard>[]) {
      expect(await attempt(guard), JSON.stringify(guard)).to.equal(false);
    }
    expect(db.view).to.equal(before);

    expect(await attempt({ ofport, externalIds: { id: "one", version: null } })).to.equal(true);
    expect(port("a").tag).to.equal(5);
    expect(port("a").interfaces[0]!.externalIds).to.deep.equal({ id: "one", blank: "" });
  });

  it("tells a taken name or a lost row from an error", async () => {
    await db.apply([plug("a")]);
    const { uuid } = port("a");
    const unplug: RowChange = { kind: "delete-port", bridge: bridge().uuid, port: uuid };
    expect(await db.apply([plug("a")])).to.equal(false);
    expect(await db.apply([{ kind: "add-bridge", name: "a", edit: {} }])).to.equal(false);
    expect(await failureOf(db.apply([{ kind: "edit-port", port: uuid, edit: { tag: 5000 } }]))).instanceOf(OvsdbError);
    expect(await db.apply([unplug, plug("a")])).to.equal(true);
    expect(port("a").uuid).not.to.equal(uuid);
    expect(await db.apply([unplug])).to.equal(false);
    expect(await db.apply([{ kind: "edit-port", port: uuid, edit: { tag: 1 } }])).to.equal(false);
  });

  it("gives up waiting for an ovs-vswitchd that hangs", async () => {
    const hasty = await connect({ timeoutSeconds: 2 });
    const error = await ovs.frozen("ovs-vswitchd", () => failureOf(hasty.apply([plug("a")], { wait: true })));
    expect(error.message).to.contain("ovs-vswitchd has not applied");
  });

  it("keeps the view over a restart of the server, and catches up", async () => {
    await db.apply([plug("stays"), plug("goes")], { wait: true });
    // A link's state is not stored, so it would go with the server and come back with ovs-vswitchd.
    await ovs.kill("ovs-vswitchd");
    await ovs.vsctl("--no-wait clear Interface stays link_state");
    await db.catchUp();
    const [view, stays] = [db.view, port("stays")];
    await Promise.all([once(db, "state"), ovs.kill("ovsdb-server")]);
    expect(db.state.connected).to.equal(false);
    expect(db.view).to.equal(view);
    expect(await failureOf(db.apply([plug("c")]))).instanceOf(OvsdbError);

    const mutations = [["ports", "delete", ["uuid", port("goes").uuid]]];
    const unplug = ["Open_vSwitch", { op: "mutate", table: "Bridge", where: [], mutations }];
    await ovs.run("ovsdb-tool", "transact", JSON.stringify(unplug));
    await ovs.startDatabase();
    await until("the client is back", () => db.state.connected);
    expect(bridge().ports).to.have.all.keys("br-int", "stays");
    expect(port("stays")).to.equal(stays);
  });

  it("notices a server that hangs, and keeps its lock when that is over", async () => {
    const hasty = await connect({ timeoutSeconds: 2 });
    expect(await hasty.lock("agent")).to.equal(true);
    const error = await ovs.frozen("ovsdb-server", async () => {
      const [failure] = await Promise.all([failureOf(hasty.transact([])), once(hasty, "state")]);
      return failure;
    });
    expect(error.message).to.equal("no answer for 2 s");
    await until("the client is back", () => hasty.state.connected);
    await until("it owns the lock", () => hasty.transact([{ op: "assert", lock: "agent" }]).catch(() => false));
    expect(await db.lock("agent")).to.equal(false);
    hasty.stop();
    await until("the lock is free", () => db.lock("agent"));
  });

  it("says when another client took its lock during an outage", async () => {
    const hasty = await connect({ timeoutSeconds: 2 });
    await hasty.lock("agent");
    hasty.stop();
    await until("the lock is free", () => db.lock("agent"));
    hasty.start();
    expect(await once(hasty, "lock-lost")).to.deep.equal(["agent"]);
    expect(await hasty.lock("agent")).to.equal(false);
  });

  /** Restarts the server with one more listener, on a free loopback port, and gives the target for that. */
  async function listen(scheme: string, ...options: string[]) {
    await ovs.kill("ovsdb-server");
    await ovs.startDatabase(`--remote=p${scheme}:0:127.0.0.1`, ...options);
    const number = () => /listening on port (\d+)/.exec(readFileSync(`${ovs.directory}/ovsdb-server.log`, "utf8"))?.[1];
    await until("the port is logged", number);
    return `${scheme}:127.0.0.1:${number()}`;
  }

  it("tries its connections in order, and says why each failed", async () => {
    const connections = [`unix:${ovs.directory}/absent`, "nonsense"];
    const error = await failureOf(readSwitch({ ...ovs.settings, connections }));
    expect(error.message).to.match(/absent: connect ENOENT.*; nonsense: not tcp:/);
    const client = await connect({ connections: [...connections, await listen("tcp")] });
    expect(client.view!.bridges).to.have.all.keys("br-int");
  });

  it("speaks ssl:, and only to a server that its authority has signed", async () => {
    const [server, client] = await Promise.all(
      ["server", "client"].map(async (name) => {
        const [keyFile, certFile] = [`${ovs.directory}/${name}.key`, `${ovs.directory}/${name}.pem`];
        const request = `req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=${name}`;
        await ovs.run("openssl", ...request.split(" "), "-keyout", keyFile, "-out", certFile);
        return { keyFile, certFile };
      }),
    );
    const connections = [await listen("ssl", "-p", server!.keyFile, "-c", server!.certFile, "-C", client!.certFile)];
    const secure = await connect({ connections, tls: { ...client, caFile: server!.certFile } });
    expect(await secure.apply([plug("a")])).to.equal(true);

    for (const [tls, reason] of [
      [{ ...client, caFile: client!.certFile }, /self.signed certificate/],
      [{ ...client, caFile: `${ovs.directory}/absent` }, /ENOENT/],
      [client, /needs ssl_ca_cert_file/],
    ] as const) {
      expect((await failureOf(readSwitch({ ...ovs.settings, connections, tls }))).message).to.match(reason);
    }
  });
});
