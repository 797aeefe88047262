import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { join, relative } from "node:path";
import { Command } from "commander";
import { expect } from "chai";
import { addConfigOptions, sourcesOf } from "../../../src/cli/options.js";
import { withDefaults } from "../../../src/config/files.js";
import { loadConfig, viewSettings, type Configurable } from "../../../src/config/load.js";
import { UNSUPPORTED, CORE_OPTIONS, number, type OptionName } from "../../../src/config/options.js";
import { optionsPage, PAGE } from "./options-page.js";
import { inFolder, load, settingsOf } from "./files.js";
import { FEATURES } from "../../../src/features/index.js";
import { integer } from "../../../src/config/types.js";

const TUNNELS = "[ovs]\nlocal_ip = 192.0.2.1\n[agent]\ntunnel_types = vxlan\n";
const sample = (name: string) => readFileSync(new URL(`../../../etc/${name}`, import.meta.url), "utf8");

describe("configuration", () => {
  it("has the Python agent's defaults", () => {
    const settings = settingsOf("");
    expect(settings).to.include({ host: hostname(), tunnels: undefined, qos: false, trunks: true });
    expect(settings.firewall).to.deep.equal({
      driver: "noop",
      driverNamed: false,
      enabled: true,
      permittedEthertypes: [],
    });
    expect(settings.messaging).to.deep.include({
      hosts: [{ host: "localhost", port: 5672, username: "guest", password: "guest" }],
      vhost: "/",
      exchange: "neutron",
    });
  });

  it("reads the samples, also with their commented options turned on", () => {
    const texts = [sample("neutron.conf"), sample("openvswitch_agent.ini")];
    expect(settingsOf(texts).tunnels).to.deep.include({ types: ["vxlan"], localIp: "192.0.2.21", arpResponder: true });
    const all = settingsOf(texts.map((text) => text.replace(/^#(?!ssl_ca_file)(?=\w+ =)/gm, "")));
    expect(all).to.deep.include({ qos: true, distributedRouting: true, metrics: { host: "127.0.0.1", port: 9633 } });
  });

  it("falls back to db.sock only from the default connection", () => {
    const connections = (text: string) => settingsOf(text, { env: { OVS_RUNDIR: "/ovs" } }).ovsdb.connections;
    expect(connections("")).to.deep.equal(["tcp:127.0.0.1:6640", "unix:/ovs/db.sock"]);
    expect(connections("[ovs]\novsdb_connection = tcp:[::1]:6641")).to.deep.equal(["tcp:[::1]:6641"]);
    expect(connections("[ovs]\novsdb_connection = unix:/a/b.sock")).to.deep.equal(["unix:/a/b.sock"]);
  });

  it("answers ARP only with l2population, and always with distributed routing", () => {
    const responder = (text: string) => settingsOf(TUNNELS + text).tunnels?.arpResponder;
    expect(responder("arp_responder = true")).to.equal(false);
    expect(responder("arp_responder = true\nl2_population = true")).to.equal(true);
    expect(responder("enable_distributed_routing = true\nl2_population = true")).to.equal(true);
  });

  it("lets an inherited DSCP win, and takes 0 for none", () => {
    const dscp = (text: string) => settingsOf(TUNNELS + text).tunnels?.dscp;
    expect(["dscp = 8", "dscp = 0", "dscp = 8\ndscp_inherit = on"].map(dscp)).to.deep.equal([8, undefined, "inherit"]);
  });

  it("knows the firewall by its class path", () => {
    for (const tail of [":OVSFirewallDriver", ".firewall.OVSFirewallDriver"]) {
      const text = `[securitygroup]\nfirewall_driver = neutron.agent.linux.openvswitch_firewall${tail}`;
      expect(settingsOf(text).firewall.driver).to.equal("openvswitch");
    }
  });

  it("shapes the Placement options as the server expects them", () => {
    const { reported } = settingsOf(`[DEFAULT]\nhost = c1\n[ovs]\nbridge_mappings = a:br-a,b:br-b
resource_provider_bandwidths = br-a:10:,br-b
resource_provider_hypervisors = br-b:other
resource_provider_default_hypervisor = c1.example
resource_provider_packet_processing_without_direction = :5`);
    expect(reported).to.deep.include({
      resource_provider_bandwidths: { "br-a": { egress: 10, ingress: null }, "br-b": { egress: null, ingress: null } },
      resource_provider_hypervisors: { "br-a": "c1.example", "br-b": "other" },
      resource_provider_packet_processing_without_direction: { c1: { any: 5 } },
    });
  });

  it("names a hypervisor for the packet rates of a host that has only tunnels", () => {
    const { reported } = settingsOf(`[ovs]\nresource_provider_default_hypervisor = c1.example
resource_provider_packet_processing_without_direction = c1.example:5`);
    expect(reported).to.deep.include({ resource_provider_hypervisors: { rp_tunnelled: "c1.example" } });
  });

  it("shows the settings as JSON without passwords", () => {
    const settings = settingsOf("[DEFAULT]\ntransport_url = rabbit://u:hunter2@h/\n[ovs]\nbridge_mappings = a:br-a");
    const json = JSON.stringify(viewSettings(settings));
    expect(json).to.contain('"mappings":{"a":"br-a"}').and.not.contain("hunter2");
  });

  it("blames an option later, with its file and line", () => {
    const problem = load(["", TUNNELS]).problemAt("[ovs] local_ip", "not here", "Mend it");
    expect(problem).to.include({ severity: "error", line: 2 });
    expect(problem.file).to.match(/2\.ini$/);
  });

  it("declares each option once, and docs/options.md says the same", () => {
    const tables = [CORE_OPTIONS, ...FEATURES.map(({ options = {} }) => options)];
    const all = [...tables.flatMap((table) => Object.keys(table)), ...UNSUPPORTED.flatMap(({ options }) => options)];
    expect(all).to.have.length(new Set(all).size);
    expect(readFileSync(PAGE, "utf8"), "run npx tsx test/unit/config/options-page.ts").to.equal(optionsPage());
  });

  it("checks a new feature's options and extension like any other", () => {
    const options = { "[agent] burst": number(integer(1), 25, "Packets", "[agent] old_burst") };
    const seen: unknown[] = [];
    const feature: Configurable = {
      options,
      extension: "taas",
      configure(values) {
        seen.push(values.get("[agent] burst" as OptionName), values.get("[agent] extensions"));
        return {};
      },
    };
    const linesOf = (text: string) => load(`[agent]\n${text}`, {}, [...FEATURES, feature]).lines;
    expect(linesOf("old_burst = 7\nextensions = qos,taas")).to.deep.equal([]);
    expect(seen).to.deep.equal([7, ["qos", "taas"]]);
    expect(linesOf("burst = 0").join()).to.match(/^error 1.ini:2: \[agent\] burst: "0" is out of range/);
    expect(linesOf("brust = 7").join()).to.include("If you meant burst");
    expect(linesOf("extensions = sfc").join()).to.match(/Remove all but qos, .*taas/);
  });

  describe("precedence", () => {
    const parse = (...args: string[]) =>
      sourcesOf(addConfigOptions(new Command().exitOverride()).parse(args, { from: "user" }));

    it("is the command line, then the environment, then the last file", () => {
      const files = ["[DEFAULT]\nlog_file = /1", "[DEFAULT]\nlog_file = /2"];
      const env = { OS_DEFAULT__LOG_FILE: "/env" };
      expect(settingsOf(files).log.file).to.equal("/2");
      expect(settingsOf(files, { env }).log.file).to.equal("/env");
      expect(settingsOf(files, { env, overrides: { log_file: "/cli" } }).log.file).to.equal("/cli");
    });

    it("prefers the current name within a file, and a later file's alias over it", () => {
      const both = "[ovs]\nintegration_bridge = new\novs_integration_bridge = old";
      expect(settingsOf(both).bridges.integration).to.equal("new");
      expect(settingsOf([both, "[ovs]\novs_integration_bridge = later"]).bridges.integration).to.equal("later");
    });

    it("lets the URL's query override the rabbit section", () => {
      const text = "[DEFAULT]\ntransport_url = rabbit://h/?ssl=1\n[oslo_messaging_rabbit]\nssl = false";
      expect(settingsOf(text).messaging.tls).to.include({ checkHostName: true });
    });

    it("reads files and folders in the order of the command line, and a folder's *.conf by name", () => {
      const names = ["file", "d/10.conf", "d/9.conf", "d/z.conf.bak", "d/.z.conf"];
      const files = Object.fromEntries(names.map((name) => [name, `[DEFAULT]\ncontrol_exchange = ${name}`]));
      inFolder(files, (folder) => {
        const [file, dir] = [`--config-file=${folder}/file`, `--config-dir=${folder}/d`];
        const exchange = (...args: string[]) =>
          loadConfig({ ...parse(...args), env: {} }, FEATURES).settings?.messaging.exchange;
        expect([exchange(file, dir), exchange(dir, file)]).to.deep.equal(["d/9.conf", "file"]);
      });
    });

    it("searches for the defaults of each kind that is not named", () => {
      const agent = ["etc/neutron/plugins/ml2/openvswitch_agent.ini", "etc/neutron/agent.conf.d"];
      const names = [
        agent[0],
        `${agent[1]}/a.conf`,
        "etc/neutron/neutron.conf",
        "home/neutron.conf",
        "etc/neutron.conf.d/a",
      ];
      inFolder(Object.fromEntries(names.map((name) => [name, ""])), (folder) => {
        const found = (...named: { kind: "file" | "dir"; path: string }[]) =>
          withDefaults(named, join(folder, "home"), join(folder, "etc")).map(({ path }) => relative(folder, path));
        expect(found()).to.deep.equal([...agent, "home/neutron.conf", "etc/neutron.conf.d"]);
        expect(found({ kind: "file", path: "~/x" })).to.deep.equal(["etc/neutron.conf.d", "home/x"]);
        expect(found({ kind: "dir", path: "~/d" })).to.deep.equal([...agent, "home/neutron.conf", "home/d"]);
      });
    });

    it("takes the flags that distributions give the Python agent", () => {
      const { overrides } = parse(
        ...["--use-syslog", "--nouse-syslog", "--use-journal", "--watch-log-file", "--state_path", "/s", "-d"],
        ...["--use-json", "--log-dir", "/var/log/neutron", "--log-file=agent.log", "--syslog-log-facility", "LOG_USER"],
      );
      expect(settingsOf("", { overrides }).log).to.deep.equal({
        debug: true,
        json: true,
        file: "/var/log/neutron/agent.log",
      });
      expect(settingsOf("[DEFAULT]\ndebug = true", { overrides: parse("--nodebug").overrides }).log.debug).to.equal(
        false,
      );
    });
  });
});
