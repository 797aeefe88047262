import { expect } from "chai";
import { load, settingsOf } from "./files.js";

const metadata = "[agent]\nextensions = metadata_path";
const rabbit = "[oslo_messaging_rabbit]\n";

/** Each text must give exactly one problem, which starts like this. */
const MISTAKES: [text: string, start: string][] = [
  ["debug = true", "1: this option comes before any section"],
  ["[ovs\nlocal_ip = 192.0.2.1", "1: this section header is incomplete"],
  ["[ovs]\nlocal_ip 192.0.2.1", "2: this line is no option"],
  ["[DEFAULT]\ndebug = maybe", '2: [DEFAULT] debug: "maybe" is not a boolean. Write true or false.'],
  ["[DEFAULT]\nhost = $hostnam", '2: [DEFAULT] host: "$hostnam" has a $name that is no option'],
  ["[DEFAULT]\nhost = $host", '2: [DEFAULT] host: "$host" refers to itself'],
  ["[DEFAULT]\nconfig_source = vault", "2: [DEFAULT] config_source: holdfast reads options only"],
  ["[DEFAULT]\ntransport_url = kafka://h", "2: [DEFAULT] transport_url: the value asks for a transport other"],
  ["[DEFAULT]\ntransport_url = rabbit://h/?nope=1", "2: [DEFAULT] transport_url: its query has an unknown key"],
  ["[agent]\ntunnel_types = vxlan", "2: [agent] tunnel_types: tunnels need an endpoint"],
  ["[agent]\ntunnel_types = stt", '2: [agent] tunnel_types: "stt" is not supported'],
  ["[agent]\ntunnel_types = gre\n[ovs]\nlocal_ip = 10.0.0.1/24", '4: [ovs] local_ip: "10.0.0.1/24" is not an IP'],
  [
    "[ovs]\nlocal_ip = ::1\n[agent]\ntunnel_types = gre\nenable_distributed_routing = 1",
    "5: [agent] enable_distributed",
  ],
  ["[agent]\ndscp = 64", '2: [agent] dscp: "64" is out of range. Give a whole number from 0 to 63.'],
  ["[agent]\nreport_interval = 1e10", '2: [agent] report_interval: "1e10" is out of range'],
  ["[agent]\nextensions = qos,dns_forwarder", '2: [agent] extensions: "dns_forwarder" asks for an extension'],
  [
    "[agent]\nextensions = metadata_path\n[ovs]\nbridge_mappings = a:br-meta",
    "2: [agent] extensions: metadata_path needs br-meta",
  ],
  [
    `[METADATA]\nprovider_cidr = 240.0.0.0/31\n${metadata}`,
    '2: [metadata] provider_cidr: "240.0.0.0/31" is not an IPv4 network',
  ],
  [
    `[METADATA]\nmetadata_proxy_shared_secret = a$ecret\n${metadata}`,
    "2: [metadata] metadata_proxy_shared_secret: the value has a $name",
  ],
  [
    "[agent]\nextensions = metadata_path\n[METADATA]\nnova_metadata_protocol = https\nauth_ca_cert = /no/such.pem",
    "5: [metadata] auth_ca_cert: /no/such.pem: no such",
  ],
  ["[agent]\nextensions = fdb", "2: [agent] extensions: fdb has no device"],
  [
    "[agent]\nextensions = fdb\n[FDB]\nshared_physical_device_mappings = p:a b",
    "4: [fdb] shared_physical_device_mappings: it is not",
  ],
  [
    "[agent]\nextensions = local_ip\n[securitygroup]\nfirewall_driver = openvswitch",
    "2: [agent] extensions: local_ip cannot share",
  ],
  ["[agent]\nextensions = dhcp\n[DEFAULT]\ndns_domain = a..b", "4: [DEFAULT] dns_domain: it is not a domain name"],
  ["[securitygroup]\nfirewall_driver = iptables", '2: [securitygroup] firewall_driver: "iptables" is a'],
  ["[securitygroup]\npermitted_ethertypes = 4008", "2: [securitygroup] permitted_ethertypes"],
  ["[ovs]\nintegration_bridge = --help", '2: [ovs] integration_bridge: "--help" is not usable'],
  ["[ovs]\nbridge_mappings = a:../br", '2: [ovs] bridge_mappings: "a:../br" is not usable'],
  ["[ovs]\nbridge_mappings = a:tcp:h", '2: [ovs] bridge_mappings: "a:tcp:h" is not usable'],
  ["[ovs]\nbridge_mappings = br-ex", '2: [ovs] bridge_mappings: "br-ex" is not a list of pairs'],
  ["[ovs]\nbridge_mappings = a:x,a:y", '2: [ovs] bridge_mappings: "a:x,a:y" has a key twice'],
  ["[ovs]\nbridge_mappings = a:x,b:x", '2: [ovs] bridge_mappings: "a:x,b:x" maps two'],
  ["[ovs]\nbridge_mappings = a:br-int", "2: [ovs] bridge_mappings: br-int is also the name in"],
  ["[ovs]\nresource_provider_bandwidths = br-x:1:1", "2: [ovs] resource_provider_bandwidths: it names a bridge"],
  ["[ovs]\novsdb_connection = ptcp:6640", "2: [ovs] ovsdb_connection"],
  ["[ovs]\novsdb_connection = ssl:127.0.0.1:6640", "2: [ovs] ovsdb_connection: an ssl: connection needs"],
  ["[holdfast]\nmetrics_address = 9633", '2: [holdfast] metrics_address: "9633" is not HOST:PORT'],
  [`${rabbit}ssl = true\nssl_ca_file = /no/such.pem`, "3: [oslo_messaging_rabbit] ssl_ca_file: /no/such.pem: no such"],
  [`${rabbit}rabbit_ha_queues = 1\nrabbit_quorum_queue = 1`, "2: [oslo_messaging_rabbit] rabbit_ha_queues"],
  [`${rabbit}rabbit_stream_fanout = 1`, "2: [oslo_messaging_rabbit] rabbit_stream_fanout"],
  [`${rabbit}kombu_compression = bz2`, "2: [oslo_messaging_rabbit] kombu_compression"],
];

const SLIPS: [text: string, part: string][] = [
  ["[securitygroup]\nfirewal_driver = openvswitch", "If you meant firewall_driver"],
  ["[agent]\nl2population = true", "If you meant l2_population"],
  ["[ovs]\nLocal-IP = 192.0.2.1", "If you meant local_ip"],
  ["[DEFAULT]\ndeubg = true", "If you meant debug"],
  ["[ovs]\nanything = 1", "no such option"],
  ["[ovs]\ntunnel_types = vxlan", "Move it to [agent]"],
  ["[DEFAULT]\nfirewall_driver = openvswitch", "Move it to [securitygroup]"],
  ["[default]\nhost = a", "section on line 1. Write its header as [DEFAULT]"],
  ["[security_group]\nfirewall_driver = openvswitch", "Write its header as [securitygroup]"],
  ["[agent]\nl2_population = true # yes", "Put the comment on a line of its own"],
  ["[DEFAULT]\ncontrol_exchange = a ; b", "is read as part of the value"],
  [`${rabbit}ssl_enforce_fips_mode = true`, "FIPS mode is set for the whole system"],
  ["[agent]\ndrop_flows_on_start = true", "never empties a bridge"],
];

describe("problems in the configuration", () => {
  for (const [text, start] of MISTAKES) {
    it(`refuses ${JSON.stringify(text)}`, () => {
      const { settings, lines } = load(text);
      const expected = `error 1.ini:${start}`;
      expect(lines.map((line) => line.slice(0, expected.length))).to.deep.equal([expected]);
      expect(settings).to.equal(undefined);
    });
  }

  for (const [text, part] of SLIPS) {
    it(`warns of ${JSON.stringify(text)}`, () => {
      const { settings, lines } = load(text);
      expect(lines).to.have.length(1);
      expect(lines[0])
        .to.match(/^warning 1\.ini:2: /)
        .and.contain(part);
      expect(settings).to.be.an("object");
    });
  }

  it("warns of an option that an indent turns into part of the value above", () => {
    const { lines } = load("[securitygroup]\nenable_ipset = true\n  firewall_driver = openvswitch");
    expect(lines.join()).to.match(/^warning 1\.ini:3: firewall_driver is indented/);
  });

  it("reports all problems at once, errors first", () => {
    const { problems } = load("[ovs]\nlocl_ip = 1\ndatapath_type = x\n[agent]\ndscp = x\nextensions = taas");
    expect(problems.map(({ line }) => line)).to.deep.equal([3, 5, 6, 2]);
  });

  it("names a file or folder that cannot be read", () => {
    const files = [
      { kind: "file", path: "/no/such.conf" },
      { kind: "dir", path: "/no/such.d" },
    ] as const;
    expect(load("", { files }).lines).to.deep.equal(
      files.map(({ path }) => `error ${path}: no such file or folder. Correct the path.`),
    );
  });

  it("names the variable that a bad value came from", () => {
    expect(load("", { env: { OS_AGENT__DSCP: "x" } }).lines.join()).to.contain("variable OS_AGENT__DSCP: [agent] dscp");
  });

  it("refuses text that is not UTF-8, except in a comment", () => {
    expect(load(Buffer.from("\uFEFF[ovs]\n", "utf16le")).lines.join()).to.contain("Save the file as UTF-8");
    expect(load(Buffer.from("[DEFAULT]\ntransport_url = rabbit://u:é@h", "latin1")).lines.join()).to.contain("UTF-8");
    expect(load(Buffer.from("# é\n[ovs]\n", "latin1")).lines).to.deep.equal([]);
  });

  it("keeps quiet about the options of the server and of other agents", () => {
    settingsOf(`[DEFAULT]\nbind_host = 0.0.0.0\nuse_ssl = true\nssl_ca_file = /a\nl3_ha = true # as planned
[agent]\navailability_zone = nova\nroot_helper = sudo x\ndrop_flows_on_start = false\nbaremetal_smartnic = false
[oslo_messaging_notifications]\ntransport_url = kafka://h\n[vxlan]\nlocal_ip = 192.0.2.1\n[nova]\npassword = $nothing`);
  });

  describe("what oslo.config rejects, but has one meaning", () => {
    it("takes a byte-order mark, a comment after a header, and indented options", () => {
      const { bridges } = settingsOf(
        "\uFEFF[ovs] # the switch\n  # a note\n  tunnel_bridge = a\n  integration_bridge = b",
      );
      expect(bridges).to.include({ tunnel: "a", integration: "b" });
    });

    it("drops a comment, and only the comment, from a list of several lines", () => {
      const { settings, lines } = load("[ovs]\nbridge_mappings = a:br-a, # first\n  #b:br-b,\n  c:br-c");
      expect([...settings!.bridges.mappings.keys()]).to.deep.equal(["a", "c"]);
      expect(lines).to.have.length(1);
    });

    it("takes a choice in another case", () => {
      expect(settingsOf("[ovs]\ndatapath_type = NetDev").bridges.datapathType).to.equal("netdev");
    });

    it("keeps a bare $ in a password, with a warning", () => {
      const { settings, lines } = load("[DEFAULT]\ntransport_url = rabbit://u:pa$sword@h/");
      expect(settings?.messaging.hosts[0]?.password).to.equal("pa$sword");
      expect(lines.join()).to.match(/^warning 1\.ini:2: .*Write \$\$/);
    });
  });

  it("do not include the options of an extension that is not named, as under the Python agent", () => {
    const unused =
      "[METADATA]\nnova_metadata_host =\nmetadata_proxy_shared_secret = a$ecret\n[network_log]\nrate_limit = 1";
    expect(settingsOf(unused)).to.not.have.any.keys("metadata");
  });
});
