// The core of the metadata_path extension, which needs Neutron 26. test/slow/metadata*.test.ts have the rest.
import { expect } from "chai";
import * as lab from "../../lab/index.js";
import { Nova, signatureOf } from "./nova.js";
import { ask, expectUnbroken, instanceOn, isRunning, metadataHost, ownAnswer } from "./stage.js";
import { providerOf, proxyPid, waitPythonIdle, waitServed } from "./stage.js";

describe("the metadata_path extension", () => {
  const cloud = lab.useCloud();
  let nova: Nova, host: lab.Host, network: lab.Network, guest: lab.Guest, other: lab.Guest;

  before(async () => {
    nova = await Nova.start();
    [host, network] = await Promise.all([metadataHost(nova, { agent: "python" }), cloud.network("vlan")]);
    guest = await instanceOn(host, network);
    await waitPythonIdle(() => host.agent.log());
    await host.agent.kill();
    await waitServed(guest);
  });

  it("is taken over with the Python agent's addresses and headers, and its haproxy makes way", async () => {
    const state = async () => {
      const { X_INSTANCE_ID, X_TENANT_ID, X_INSTANCE_ID_SIGNATURE } = nova.requests.at(-1)!;
      const provider = [await providerOf(guest), await providerOf(guest, "provider_mac")];
      return [X_INSTANCE_ID, X_TENANT_ID, X_INSTANCE_ID_SIGNATURE, ...provider, await host.ofport("tap-meta")];
    };
    const [before, pythons] = [await state(), proxyPid(host)];
    expect(isRunning(pythons)).to.equal(true);
    const held = ask(guest, { path: "/held", seconds: 60 });
    await lab.waitFor("the held request", () => nova.held.length > 0);
    host.startAgent("holdfast");
    await host.waitLog(/Started the metadata proxy/);
    nova.held.shift()!();
    await lab.waitInSync(host);
    expect([await held, await ask(guest)]).to.deep.equal([ownAnswer(guest), ownAnswer(guest)]);
    expect(await state()).to.deep.equal(before);
    await lab.waitFor("the Python agent's haproxy to end", () => !isRunning(pythons));
    expect(await host.run("ss -Hltn sport = :80")).to.match(/^LISTEN +\d+ +\d+ +240\.0\.0\.1:80 +\S+ *$/);
  });

  it("serves a port as soon as it is up, and breaks no request for that or for a crash", async () => {
    const proxy = proxyPid(host);
    await expectUnbroken(nova, guest, async () => {
      other = await instanceOn(host, network, { port_security_enabled: false });
      expect(await ask(other)).to.deep.equal(ownAnswer(other));
      await host.restartAgent({ signal: "SIGKILL" });
      await lab.waitInSync(host);
    });
    expect([proxyPid(host), isRunning(proxy)]).to.deep.equal([proxy, true]);
  });

  it("changes no link or address in a restart, which would cost the userspace datapath tunnel packets", async () => {
    const monitor = host.service("monitor", ["ip", "-oneline", "monitor", "link", "address"]).start();
    const changeShows = (address: string) =>
      monitor.until("the test's own change", async () => {
        await host.run(`ip address replace ${address} dev lo`);
        return monitor.log().includes(address);
      });
    await changeShows("127.0.0.2");
    await host.restartAgent();
    await lab.waitInSync(host);
    await changeShows("127.0.0.3");
    await monitor.stop();
    expect(monitor.log().match(/^.*tap-meta.*$/gm)).to.equal(null);
  });

  it("misses no uplink on br-meta", async () => {
    expect((await lab.statusOf(host)).troubles).to.deep.equal([]);
  });

  it("lets no guest pose as another, by its headers or by its addresses", async () => {
    const victim = guest.port.device_id as string;
    const forged = { "X-Instance-ID": victim, "X-Instance-ID-Signature": signatureOf(victim) };
    const headers = { ...forged, X_Instance_ID: victim, "X-Metadata-Provider": "x", "X-Forwarded-For": guest.ip };
    expect(await ask(other, { headers })).to.deep.equal(ownAnswer(other));
    expect(nova.requests.at(-1)).to.include({ X_FORWARDED_FOR: other.ip }).and.not.have.any.keys("X_METADATA_PROVIDER");

    const count = nova.requests.length;
    await other.readdress(guest.mac, [guest.ip]);
    await other.run("ip route replace 169.254.169.254 dev eth0");
    expect((await ask(other, { seconds: 1 })).body).to.match(/Timeout/);
    expect(nova.requests).to.have.length(count);
    expect(await ask(guest)).to.deep.equal(ownAnswer(guest));
  });
});
