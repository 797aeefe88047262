// The operator's own edits, and options that stand in a file that holdfast does not read.
import { expect } from "chai";
import type { Plan } from "../../../src/control/shapes.js";
import * as lab from "../../lab/index.js";

describe("a configuration that would take something from the guests", () => {
  const cloud = lab.useCloud();
  let edits = 0;
  let host: lab.Host, onVlan: lab.Guest, onVxlan: lab.Guest, outside: lab.Outside, good: lab.Ini;

  /** Runs a command on the host's configuration with these changes. */
  async function ask(command: string, changes: lab.Ini, ...args: string[]) {
    const file = `${lab.scratch("edits")}/${++edits}.ini`;
    lab.writeIni(file, lab.mergeIni(good, changes));
    const { exitCode, stdout, stderr } = await host.holdfast(command, "--config-file", file, ...args);
    return { exitCode, stdout, text: stdout + stderr };
  }

  async function restartWith(changes: lab.Ini): Promise<void> {
    host.config = lab.mergeIni(good, changes);
    await host.restartAgent({ agent: "holdfast", wait: false });
  }

  before(async () => {
    const agent = { extensions: "qos", enable_distributed_routing: true };
    host = await cloud.host({ agent: "python", proxy: true, config: { agent } });
    good = host.config;
    const [vlan, vxlan, group, policy] = await Promise.all([
      cloud.network("vlan"),
      cloud.network("vxlan"),
      cloud.group(lab.OPEN_RULES),
      cloud.create("qos/policies", { name: "marked" }),
    ]);
    await cloud.request("POST", `qos/policies/${policy.id}/dscp_marking_rules`, {
      dscp_marking_rule: { dscp_mark: 8 },
    });
    [onVlan, onVxlan, outside] = await Promise.all([
      host.guest(vlan, { groups: [group], fields: { qos_policy_id: policy.id } }),
      host.guest(vxlan, { groups: [group] }),
      lab.Outside.on(vlan),
    ]);
  });

  for (const agent of ["the Python agent", "holdfast"]) {
    describe(`after ${agent}`, () => {
      before(async () => {
        if (agent !== "holdfast") return;
        await restartWith({});
        await lab.waitInSync(host);
        await host.agent.until("its notes", async () =>
          (await onVlan.externalId("holdfast-reported"))?.includes(" up "),
        );
      });

      it("is told of by check and plan where it switches off security groups, QoS or distributed routing", async () => {
        const without = {
          securitygroup: { firewall_driver: "noop" },
          agent: { extensions: undefined, enable_distributed_routing: undefined },
        };
        const [check, plan, unchanged] = await Promise.all([
          ask("check", without),
          ask("plan", without, "--json"),
          ask("check", {}),
        ]);
        expect([check.exitCode, plan.exitCode, unchanged.exitCode], check.text + plan.text).to.deep.equal([0, 0, 0]);
        for (const option of ["firewall_driver", "extensions", "enable_distributed_routing"]) {
          expect(check.text).to.match(new RegExp(`^warning: .*${option}`, "m"));
          expect((JSON.parse(plan.stdout) as Plan).notes.join()).to.include(option);
          expect(unchanged.text).not.to.include(option);
        }
      });

      it("fails check and restart where it would cut a port off, and they name the port", async () => {
        const cuts: [string, lab.Ini, lab.Guest][] = [
          ["tunnel_types", { agent: { tunnel_types: "gre" } }, onVxlan],
          ["bridge_mappings", { ovs: { bridge_mappings: "physnet2:br-provider" } }, onVlan],
          ["[DEFAULT] host", { DEFAULT: { host: `${host.name}.example.org` } }, onVlan],
        ];
        for (const [option, edit, { id }] of cuts) {
          const outcomes = await Promise.all([ask("check", edit), ask("restart", edit)]);
          for (const { exitCode, text } of outcomes) {
            expect(exitCode, text).to.equal(2);
            expect(text).to.include(option).and.include(id);
          }
          expect(outcomes[1].text).to.include("Refused");
        }
        for (const option of ["integration_bridge", "tunnel_bridge"]) {
          const { exitCode, text } = await ask("check", { ovs: { [option]: "br-other" } });
          expect([exitCode, text.includes(option)], text).to.deep.equal([2, true]);
        }
      });

      it("is refused where firewall_driver is merely unset", async () => {
        const unset = { securitygroup: { firewall_driver: undefined } };
        for (const { exitCode, text } of await Promise.all([ask("check", unset), ask("plan", unset)])) {
          expect(exitCode, text).to.equal(2);
          expect(text).to.include("[securitygroup] firewall_driver");
        }
        await host.agent.stop();
        const flows = await host.allFlows();
        await restartWith(unset);
        expect(await host.agent.exited).to.equal(2);
        expect(host.agent.log()).to.include("[securitygroup] firewall_driver");
        expect(await host.allFlows()).to.deep.equal(flows);
      });
    });
  }

  describe("at a start", () => {
    it("makes an agent that holds for it send no heartbeat, until the port is gone", async () => {
      const reports = () => host.proxy.calls("report_state").length;
      await restartWith({ agent: { tunnel_types: "gre", report_interval: 0.3 } });
      await host.waitLog(new RegExp(`Holding.*${onVxlan.id}`));
      await lab.waitAnswers(outside, onVlan);
      expect(await lab.statusOf(host)).to.include({ phase: "holding" });
      const before = reports();
      await lab.sleep(1500); // Five heartbeats' worth.
      expect(reports()).to.equal(before);

      await onVxlan.unplug();
      await lab.waitInSync(host);
      await lab.waitFor("heartbeats", () => reports() >= before + 2);
    });

    it("is obeyed where firewall_driver is noop, and the log says what is lost", async () => {
      await restartWith({ securitygroup: { firewall_driver: "noop" } });
      await host.waitLog(/WARN .*firewall_driver: it is noop: .*security groups/);
      await lab.waitAnswers(outside, onVlan, { port: lab.CLOSED_PORT });
      await lab.waitInSync(host);
      await restartWith({ securitygroup: { firewall_driver: undefined } });
      await lab.waitInSync(host);
    });
  });
});
