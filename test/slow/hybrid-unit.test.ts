import { expect } from "chai";
import { enableIpv6, HYBRID } from "../lab/hybrid.js";
import * as lab from "../lab/index.js";
import { Systemd } from "../lab/systemd.js";

const PYTHON = "neutron-openvswitch-agent";
const CLOSED = { protocol: "udp", port_range_min: lab.CLOSED_PORT, port_range_max: lab.CLOSED_PORT };

describe("a unit that runs as neutron with the hybrid firewall", () => {
  const cloud = lab.useCloud();

  for (const backEnd of ["nft", "legacy"])
    it(`is taken over and handed back on the ${backEnd} back end, and no packet is lost or let through`, async () => {
      const config = lab.mergeIni(HYBRID, {
        DEFAULT: { state_path: "/var/lib/neutron" },
        oslo_concurrency: { lock_path: "/var/lib/neutron/lock" },
        agent: { root_helper: "sudo" },
      });
      const host = await cloud.host({ start: false, config });
      await enableIpv6(host);
      const node = await Systemd.boot(host);
      node.write(`/etc/systemd/system/${PYTHON}.service.d/user.conf`, "[Service]\nUser=neutron\nKillSignal=SIGKILL\n");
      node.write("/etc/sudoers.d/lab", "neutron ALL = (root) NOPASSWD: ALL\n");
      for (const name of ["iptables", "ip6tables"])
        await node.run(`update-alternatives --set ${name} /usr/sbin/${name}-${backEnd}`);
      await node.run("sh -ec", `echo "127.0.0.1 $(hostname)" >>/etc/hosts; systemctl daemon-reload`);
      await node.run(`systemctl start ${PYTHON}`);
      const [network, group] = await Promise.all([cloud.network("vlan"), cloud.group(lab.OPEN_RULES)]);
      await lab.waitFor("the agent's report", async () => (await cloud.list("agents", `host=${host.name}`)).length > 0);
      const guest = () => host.guest(network, { groups: [group] });
      const [a, b] = await Promise.all([guest(), guest()]);
      expect(b.onSwitch).to.match(/^qvo/);

      const takeOver = async () => expect(await node.run("holdfast take-over")).to.contain("CAP_NET_ADMIN");
      lab.expectUndisturbed(await lab.watch([[a, b]], takeOver));
      // The old chains would still drop this.
      const rule = await cloud.rule(group, CLOSED);
      await lab.waitAnswers(a, b, { port: lab.CLOSED_PORT });
      await cloud.delete("security-group-rules", rule);
      await lab.waitBlocked(a, b, { port: lab.CLOSED_PORT });
      lab.expectUndisturbed(await lab.watch([[a, b]], () => node.run("holdfast hand-back")));
    });
});
