import { expect } from "chai";
import * as lab from "../lab/index.js";

describe("a new host, whose ovsdb-server is started as distributions start it", () => {
  const cloud = lab.useCloud();
  let host: lab.Host;

  const osVif = (action: string, port: lab.Port) =>
    host.run(`python3 ${lab.CHECKOUT}/test/lab/os-vif.py ${action}`, JSON.stringify(port), lab.deviceOf(port));
  const waitListener = () => lab.waitFor("the listener", async () => (await host.run("ss -Hltn sport = 6640")) !== "");

  before(async () => void (host = await cloud.host({ listener: false, start: false })));

  it("gets the Manager row that os-vif needs, as plan foresees", async () => {
    expect((await host.holdfast("plan", "--config-file", host.configFile)).stdout).to.include("add manager ptcp:6640");
    expect(await host.run("ss -Hltn sport = 6640")).to.equal("");
    host.startAgent();
    await lab.waitInSync(host);
    expect(await host.vsctl("get-manager")).to.equal("ptcp:6640:127.0.0.1");
    await waitListener();
  });

  it("wires the guests that the real os-vif plugs before their taps exist, and lets go of one that it unplugs", async () => {
    const [network, group] = await Promise.all([cloud.network("vlan"), cloud.group(lab.OPEN_RULES)]);
    const ports = await host.ports(network, 2, { groups: [group] });
    await Promise.all(ports.map((port) => osVif("plug", port)));
    const [a, b] = await Promise.all(ports.map((port) => lab.Guest.boot(host, port)));
    await cloud.waitStatus(ports, "ACTIVE");
    await lab.waitConnected([[a!, b!]]);
    expect(await lab.answers(a!, b!, { port: lab.CLOSED_PORT })).to.equal(false);

    await osVif("unplug", b!.port);
    await b!.waitStatus("DOWN");
  });

  it("gets the row back when somebody deletes it, and never a second one", async () => {
    await host.restartAgent();
    await host.vsctl("del-manager");
    await lab.waitFor("the row", async () => (await host.vsctl("get-manager")) === "ptcp:6640:127.0.0.1");
    await waitListener();
    await lab.waitInSync(host);
  });
});
