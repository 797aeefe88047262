import { writeFileSync } from "node:fs";
import { expect } from "chai";
import * as lab from "../lab/index.js";
import { buildPackage } from "../lab/packages.js";

const PYTHON = "neutron-openvswitch-agent";
/** OpenStack-Helm's, for the agent and for the switch. */
const USER = "42424:42424";

describe("the image", () => {
  const cloud = lab.useCloud();
  let host: lab.Host, pairs: lab.Pair[], buildah: string[], image: string;

  const build = (...args: string[]) => lab.run([...buildah, ...args]);
  const call = (method: string) =>
    host.run("python3", `${import.meta.dirname}/oslo-call.py`, host.configFile, host.name, method);

  /** What an engine would run, in the host's network. `buildah run` has no read-only root, and ignores the entry point. */
  async function containerOf(from: string, { user, command }: { user?: string; command?: string } = {}) {
    const root = await build("mount", await build("from", "--pull-never", from));
    const { config } = JSON.parse(await build("inspect", "--type=image", from)).OCIv1;
    const volumes = { "/run/openvswitch": host.runDir, [lab.LOGS]: lab.LOGS, "/dev": "/dev", "/proc": "/proc" };
    await lab.sh(`
      mkdir -p ${Object.keys(volumes)
        .map((path) => root + path)
        .join(" ")}
      mount --bind -o ro ${root} ${root}
      ${Object.entries(volumes)
        .map(([path, source]) => `mount --rbind ${source} ${root}${path}`)
        .join("; ")}
      mount -t tmpfs shm ${root}/dev/shm`);
    const enter = ["env", "-i", ...config.Env, "/usr/sbin/chroot", `--userspec=${user ?? config.User ?? 0}`, root];
    return { enter, agent: [...enter, ...(command ? [command] : [...config.Entrypoint, ...config.Cmd])] };
  }

  async function replaceAgent(agent: readonly string[]): Promise<void> {
    lab.expectUndisturbed(await lab.watch(pairs, () => host.restartAgent({ agent })));
  }

  before(async () => {
    const storage = lab.scratch("containers");
    buildah = ["buildah", `--root=${storage}/root`, `--runroot=${storage}/run`, "--storage-driver=vfs"];
    const [archive, network, group] = await Promise.all([
      buildPackage("image"),
      cloud.network("vlan"),
      cloud.group(lab.OPEN_RULES),
      cloud.host({ agent: "python" }).then((made) => (host = made)),
    ]);
    const guest = () => host.guest(network, { groups: [group] });
    [image, ...pairs] = await Promise.all([
      build("pull", "--quiet", `oci-archive:${archive}`),
      Promise.all([guest(), guest()]),
    ]);
    await lab.sh(`chmod a+rx ${lab.LOGS}`);
  });

  it("names a socket that its user may not use, and the cure", async () => {
    const { agent } = await containerOf(image, { user: USER });
    const { exitCode, stderr } = await host.attempt("", ...agent, "--config-file", host.configFile);
    expect(stderr).to.match(/user 42424 may not use \S+br-int\.mgmt: it belongs to 0:0 .* Run holdfast as user 0/);
    expect(exitCode).to.equal(1);
  });

  it("takes over through its entry point, as a user that only owns the sockets, and no packet is lost", async () => {
    const { enter, agent } = await containerOf(image, { user: USER });
    await lab.sh(`chown ${USER} ${host.runDir}/*.mgmt ${host.runDir}/ovs-vswitchd.*.ctl`);
    await replaceAgent(agent);
    await host.run("", ...enter, "holdfast", "status", "--wait", "60");
  });

  it("answers a call to a method that it lacks as oslo.messaging does, with l2population on", async () => {
    for (const method of ["no_such_method", "oslo_rpc_server_ping"])
      expect(await call(method)).to.equal(`RemoteError: Endpoint does not support RPC method ${method}`);
  });

  describe("added to an image of the Python agent", () => {
    before(async () => {
      // A stand-in for that image: the switch's tools, an agent that must not run, and a user that is not root.
      const base = await build("from", "--pull-never", image);
      const root = await build("mount", base);
      await lab.sh(`rm -r ${root}/usr/lib/holdfast ${root}/usr/bin/holdfast`);
      writeFileSync(`${root}/usr/bin/${PYTHON}`, "#!/usr/bin/python3\n", { mode: 0o755 });
      await build("config", "--env=PATH=/usr/bin", "--entrypoint=", "--cmd=", "--user=42435", base);
      await build("commit", "--quiet", base, "localhost/agent");
      await build("tag", image, "localhost/holdfast");
      const options = ["--isolation=chroot", "--pull-never", "--build-arg=AGENT_IMAGE=localhost/agent"];
      await build("build", ...options, "--tag=localhost/both", `${lab.CHECKOUT}/etc`);
    });

    it("runs under that agent's name, and no packet is lost", async () => {
      host.configure({ DEFAULT: { rpc_ping_enabled: true } });
      await replaceAgent((await containerOf("localhost/both", { command: PYTHON })).agent);
      expect(host.agent.log()).to.match(/holdfast \S+ starts/);
    });

    it("is a process of that name with a connection to the broker, which is what Kolla and Helm look for", async () => {
      const pids = lab.words(await lab.run(["pgrep", "--full", PYTHON]));
      const connections = await host.run(`ss --tcp --numeric --processes dport = :${cloud.broker.port}`);
      expect(/\bpid=(\d+)/.exec(connections)?.[1]).to.be.oneOf(pids);
    });

    it("answers the ping of rpc_ping_enabled", async () => {
      expect(await call("oslo_rpc_server_ping")).to.equal("pong");
    });
  });
});
