// Needs Neutron 26: HOLDFAST_LAB_RELEASE=epoxy. The core is in test/scenarios/metadata.
import { randomUUID } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { expect } from "chai";
import type { Trace } from "../../src/control/shapes.js";
import * as lab from "../lab/index.js";
import { Nova, SECRET, signatureOf } from "../scenarios/metadata/nova.js";
import { ADDRESS, ask, askMany, expectUnbroken, instanceOn, isRunning } from "../scenarios/metadata/stage.js";
import { metadataHost, ownAnswer, providerOf, proxyPid, waitServed } from "../scenarios/metadata/stage.js";

describe("the metadata_path extension", () => {
  const cloud = lab.useCloud();
  let nova: Nova, host: lab.Host, network: lab.Network, guest: lab.Guest;

  const holdfast = (...args: string[]) => host.holdfast(...args, "--config-file", host.configFile);
  const killProxy = async () => {
    const pid = proxyPid(host)!;
    process.kill(pid, "SIGKILL");
    await lab.waitFor("the proxy to end", () => !isRunning(pid));
  };
  const restartWith = async (METADATA: lab.Ini[string]) => {
    host.configure({ METADATA });
    await host.restartAgent();
    await lab.waitInSync(host);
  };

  before(async () => {
    nova = await Nova.start();
    const config = { DEFAULT: { debug: true } };
    [host, network] = await Promise.all([metadataHost(nova, { config }), cloud.network("vxlan")]);
    guest = await instanceOn(host, network);
    expect(await ask(guest)).to.deep.equal(ownAnswer(guest));
  });

  it("tells apart two guests with one MAC and one address, and serves each address of a port", async () => {
    const second = await cloud.create<lab.Network>("networks", {});
    await cloud.create("subnets", {
      network_id: second.id,
      ip_version: 4,
      cidr: network.subnets[0]!.cidr,
      enable_dhcp: false,
    });
    const addresses = [guest.ip, guest.ip.replace(/\d+$/, (last) => String((Number(last) % 200) + 2))];
    const fixed_ips = addresses.map((ip_address) => ({ ip_address }));
    const twin = await instanceOn(host, second, { mac_address: guest.mac, fixed_ips });
    for (const source of addresses) {
      expect(await ask(twin, { source })).to.deep.equal(ownAnswer(twin));
      expect(nova.requests.at(-1)).to.include({ X_FORWARDED_FOR: source });
    }
    expect(await ask(guest)).to.deep.equal(ownAnswer(guest));
    await expectUnbroken(nova, guest, async () => {
      await twin.update({ device_id: randomUUID() });
      await waitServed(twin);
      await twin.unplug();
      await twin.waitStatus("DOWN");
    });
  });

  it("answers ARP for a DHCP port that is down, when a guest's route leads there", async () => {
    const routed = await instanceOn(host, network);
    const dhcp = await cloud.port(network, { device_owner: "network:dhcp" });
    await routed.run(`ip route replace ${ADDRESS} via ${dhcp.fixed_ips[0]!.ip_address}`);
    await waitServed(routed);
    expect(await routed.run("ip neighbour")).to.include(dhcp.mac_address);
    await cloud.delete("ports", dhcp);
    await lab.waitFor("the flows to go", async () => !(await host.flows("br-int")).join().includes(dhcp.mac_address));
  });

  it("passes no flooded frame with a guest's addresses, and none for another port of the host", async () => {
    // It has no instance, so its frames take the usual way, and a broadcast is flooded to br-meta too.
    const open = await host.guest(network, { fields: { port_security_enabled: false } });
    await open.readdress(guest.mac, [guest.ip]);
    await open.sh(`ip route add ${ADDRESS} dev eth0; ip neighbour add ${ADDRESS} lladdr ${lab.BROADCAST} dev eth0`);
    const heard = await lab.Capture.start(guest);
    const packets = async () => JSON.parse(await host.run("ip -json -stats link show tap-meta"))[0].stats64.rx.packets;
    await lab.waitFor("the last connections to end", async () => (await host.run("ss -Htn dst 240.0.0.0/16")) === "");
    const before = await packets();
    expect((await ask(open, { seconds: 2 })).body).to.match(/Timeout/);
    expect(await lab.answers(guest, ADDRESS, { port: 6640 })).to.equal(false);
    expect(await packets()).to.equal(before);
    const floods = (await heard.stop()).filter((it) => it.destination === lab.BROADCAST && it.ethertype === 0x800);
    expect(floods).to.not.deep.equal([]);
    await open.unplug();
  });

  it("leaves out a port whose device_id is not an id, and serves the rest", async () => {
    const bad = await instanceOn(host, network, { device_id: "x; del map y\r\nX-Tenant-ID: z" });
    await host.waitLog(new RegExp(`${bad.id}.*device_id or project_id is not an id`));
    expect((await ask(bad, { seconds: 1 })).status).to.equal(0);
    expect(await ask(guest)).to.deep.equal(ownAnswer(guest));
    await lab.waitInSync(host);
  });

  it("bounds one guest's requests, connections and packets, and the others do not notice", async () => {
    const [busy, greedy] = await Promise.all([instanceOn(host, network), instanceOn(host, network)]);
    await expectUnbroken(nova, guest, async () => {
      const isLimited = async () => (await askMany(busy, { count: 500 })).some(({ status }) => status === 429);
      await lab.waitFor("the limit on requests", isLimited);
      expect((await ask(greedy, { idle: 16, seconds: 2 })).status).to.equal(0);
      const meter = `meter=${4_000_000 + (await greedy.ofport())}`;
      const syns = `import socket\nfor _ in range(20000):\n s = socket.socket(); s.setblocking(False); s.connect_ex(("${ADDRESS}", 80)); s.close()`;
      await lab.waitFor("the meter to drop packets", async () => {
        await greedy.run("python3 -c", syns);
        return /0: packet_count:[1-9]/.test(await host.ofctl(`meter-stats br-int ${meter}`));
      });
    });
  });

  it("is traced and planned, and prints neither the secret nor a signature", async () => {
    const traced = JSON.parse((await host.holdfast("trace", guest.id, "--metadata", "--json")).stdout) as Trace;
    expect(traced).to.include({ verdict: "allowed", lost: null, remote: null });
    expect(traced.outputs.map((output) => output.interface)).to.deep.equal(["metadata_path", "tap-meta"]);
    const plan = await holdfast("plan", "--json");
    const { bridges, rows } = JSON.parse(plan.stdout) as { bridges: { add: []; remove: [] }[]; rows: [] };
    expect([...bridges.flatMap(({ add, remove }) => [...add, ...remove]), ...rows]).to.deep.equal([]);
    const check = await holdfast("check", "--json");
    expect([check.exitCode, JSON.parse(check.stdout).problems]).to.deep.equal([0, []]);

    const folder = lab.scratch("bundle");
    expect((await holdfast("support-bundle", `${folder}/bundle.tar.gz`)).exitCode).to.equal(0);
    const bundle = await host.sh(`cd ${folder}; tar xf bundle.tar.gz; grep -rh . .`);
    expect(bundle).to.include("240.0.0.0/16");
    const printed = [plan.stdout, check.stdout, bundle, host.agent.log(), await host.run("ps axww")].join();
    expect([SECRET, signatureOf(guest.port.device_id as string)].filter((it) => printed.includes(it))).to.deep.equal(
      [],
    );
    expect(
      await host.sh(`cd ${host.stateDir}; find metadata -perm /077 ! -name haproxy.pid; ! grep -rl ${SECRET} .`),
    ).to.equal("");
    expect(statSync(`/proc/${proxyPid(host)}`).uid).to.not.equal(0);
  });

  it("has check name a missing capability, program and bridge", async () => {
    const check = (...before: string[]) =>
      host.attempt("", ...before, ...lab.HOLDFAST, "check", "--config-file", host.configFile);
    const weak = await check("setpriv", "--bounding-set=-net_admin,-net_bind_service");
    expect(weak.exitCode).to.equal(2);
    expect(weak.stdout).to.include("metadata_path needs CAP_NET_ADMIN, CAP_NET_BIND_SERVICE");
    expect((await check("env", "PATH=/usr/local/bin:/usr/bin")).stdout).to.include("haproxy is not installed");
    const mapped = "OS_OVS__BRIDGE_MAPPINGS=physnet1:br-provider,meta:br-absent";
    expect((await check("env", mapped)).stdout).to.include("ovs-vsctl add-br br-absent");
  });

  it("breaks no request in a restart during an outage, nor for a new option", async () => {
    await expectUnbroken(nova, guest, async () => {
      host.proxy.cut();
      await host.restartAgent({ signal: "SIGKILL", wait: false });
      await host.waitLog(/Found \d+ Neutron ports/);
      expect(await ask(guest)).to.deep.equal(ownAnswer(guest));
      host.proxy.mend();
      await lab.waitInSync(host);
    });
    const [proxy, moved] = [proxyPid(host), await Nova.start()];
    const held = ask(guest, { path: "/held" });
    await lab.waitFor("the held request", () => nova.held.length > 0);
    await restartWith(moved.options);
    nova.held.shift()!();
    expect([await held, await ask(guest)]).to.deep.equal([ownAnswer(guest), ownAnswer(guest)]);
    expect(moved.requests).to.have.length(1);
    await lab.waitFor("the old proxy to end", () => !isRunning(proxy));
    nova = moved;
  });

  it("makes a request wait for a proxy that has died, also when the agent starts during an outage", async () => {
    await killProxy();
    expect(await ask(guest)).to.deep.equal(ownAnswer(guest));
    host.proxy.cut();
    await host.agent.kill();
    await killProxy();
    host.startAgent();
    expect(await ask(guest, { seconds: 40 })).to.deep.equal(ownAnswer(guest));
    host.proxy.mend();
    await lab.waitInSync(host);
  });

  it("comes back after a restart of the switch while the server is away, and after the loss of tap-meta", async () => {
    host.proxy.cut();
    await host.vswitchd.kill();
    await host.run("ip link delete tap-meta");
    await host.startVswitchd();
    await waitServed(guest);
    host.proxy.mend();
    await host.vsctl("del-port tap-meta");
    await waitServed(guest);
    await lab.waitInSync(host);
  });

  it("speaks TLS to Nova, with a client certificate, and refuses a certificate that does not fit", async () => {
    const dir = lab.scratch("nova-certificates");
    await lab.sh(`
      cd ${dir}
      new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $name.key -out $name.pem "$@"; }
      signed="-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
      new ca -subj /CN=lab; new stranger -subj /CN=stranger; new client -subj /CN=client $signed
      new nova -subj /CN=nova $signed -addext subjectAltName=DNS:nova.test
      echo "${lab.CONTROLLER} nova.test other.test" >>/etc/hosts`);
    const [ca, cert, key] = ["ca.pem", "nova.pem", "nova.key"].map((name) => readFileSync(`${dir}/${name}`));
    const secure = await Nova.start({ ca, cert, key, requestCert: true });
    const good = {
      ...secure.options,
      nova_metadata_host: "nova.test",
      nova_metadata_protocol: "https",
      nova_metadata_insecure: false,
      auth_ca_cert: `${dir}/ca.pem`,
      nova_client_cert: `${dir}/client.pem`,
      nova_client_priv_key: `${dir}/client.key`,
    };
    const cases: [lab.Ini[string], boolean][] = [
      [{}, true],
      [{ auth_ca_cert: `${dir}/stranger.pem` }, false],
      [{ auth_ca_cert: undefined }, false],
      [{ nova_metadata_host: "other.test" }, false],
      [{ nova_client_cert: undefined, nova_client_priv_key: undefined }, false],
      [{ nova_metadata_host: lab.CONTROLLER, auth_ca_cert: undefined, nova_metadata_insecure: true }, true],
    ];
    for (const [change, works] of cases) {
      await restartWith({ ...good, ...change });
      expect((await ask(guest)).status, JSON.stringify(change)).to.be.oneOf(works ? [200] : [502, 503]);
    }
    await restartWith({ ...nova.options, nova_metadata_protocol: "http" });
  });

  it("is handed back to the Python agent, which stops holdfast's proxy and keeps the addresses", async () => {
    // That agent finds only a proxy that is recorded in its own folder, which it makes at its first start.
    await host.run(`mkdir -p ${host.config.DEFAULT!.state_path}/external/pids`);
    await restartWith({});
    const [proxy, address] = [proxyPid(host), await providerOf(guest)];
    // Its haproxy would not start with this port's device_id.
    for (const port of await cloud.list("ports"))
      if (/\s/.test(port.device_id as string)) await cloud.delete("ports", port);
    await host.restartAgent({ agent: "python" });
    await lab.waitFor("holdfast's proxy to end", () => !isRunning(proxy));
    await waitServed(guest);
    expect(await providerOf(guest)).to.equal(address);
  });

  describe("with five provider addresses", () => {
    lab.useLab();

    it("does not give a new port the address of one that has left, even after a crash", async () => {
      const small = await metadataHost(nova, {
        config: { METADATA: { provider_cidr: "240.0.0.0/29", host_proxy_listen_port: 8080 } },
      });
      const guests = await Promise.all([1, 2, 3, 4].map(() => instanceOn(small, network)));
      const taken = await Promise.all(guests.map((each) => providerOf(each)));
      for (const gone of guests.slice(1)) await gone.unplug();
      await guests[3]!.waitStatus("DOWN");
      await small.restartAgent({ signal: "SIGKILL" });
      const fifth = await instanceOn(small, network);
      expect(await providerOf(fifth)).to.not.be.oneOf(taken);
      expect(await ask(fifth)).to.deep.equal(ownAnswer(fifth));
      const sixth = await instanceOn(small, network);
      await small.waitLog(new RegExp(`${sixth.id}.*provider_cidr has no free address`));
      expect((await ask(sixth, { seconds: 1 })).status).to.equal(0);
    });
  });
});
