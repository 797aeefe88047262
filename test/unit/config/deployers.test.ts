// The options that each deployment tool writes by default, and the usual ones that it may add.
import { join } from "node:path";
import { expect } from "chai";
import { inFolder, load, settingsOf } from "./files.js";

const FIREWALL = "[securitygroup]\nfirewall_driver = iptables_hybrid\n";
const CLASS_PATH = FIREWALL.replace(
  "iptables_hybrid",
  "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver",
);
const URL = "rabbit://neutron:secret@192.0.2.1:5672,neutron:secret@192.0.2.2:5672,neutron:secret@192.0.2.3:5672/";
const TUNNELS = "[ovs]\nlocal_ip = 192.0.2.9\nbridge_mappings = physnet1:br-ex\n[agent]\ntunnel_types = vxlan\n";
const ROOTWRAP = "root_helper = sudo neutron-rootwrap /etc/neutron/rootwrap.conf";

/** `[section] a = 1; b = 2` becomes a file's lines. */
const ini = (...sections: string[]) => sections.map((text) => `${text.replace(/(?<=^\S+\]) |; /g, "\n")}\n`).join("");

const DEFAULTS: Record<string, string[]> = {
  "Kolla-Ansible": [
    ini(
      `[DEFAULT] transport_url = ${URL}/; debug = False; log_dir = /var/log/kolla/neutron; use_stderr = false`,
      "[DEFAULT] bind_host = 192.0.2.9; bind_port = 9696; api_workers = 5; rpc_workers = 3; rpc_state_report_workers = 3",
      "[DEFAULT] state_path = /var/lib/neutron/kolla; interface_driver = openvswitch; dns_domain = openstacklocal",
      `[agent] ${ROOTWRAP}`,
      "[oslo_messaging_rabbit] use_queue_manager = true; heartbeat_in_pthread = false; rabbit_quorum_queue = true",
      "[oslo_messaging_rabbit] rabbit_transient_quorum_queue = true; rabbit_stream_fanout = true",
      "[oslo_messaging_rabbit] rabbit_qos_prefetch_count = 1",
      `[oslo_messaging_notifications] transport_url = ${URL}/; driver = noop`,
    ),
    ini("[agent] l2_population = true; arp_responder = true", "[ovs] datapath_type = system; ovsdb_timeout = 10"),
    ini("[ovs] ovsdb_connection = tcp:127.0.0.1:6640"),
    CLASS_PATH,
  ],
  "OpenStack-Ansible": [
    ini(
      `[DEFAULT] transport_url = ${URL}neutron?ssl=1&ssl_version=TLSv1_2&ssl_ca_file=; use_stderr = False`,
      "[DEFAULT] use_journal = True; fatal_deprecations = False; executor_thread_pool_size = 64",
      `[agent] polling_interval = 5; report_interval = 60; ${ROOTWRAP}; root_helper_daemon = sudo daemon`,
      "[oslo_messaging_rabbit] rpc_conn_pool_size = 30; rabbit_quorum_queue = True; use_queue_manager = True",
      "[oslo_messaging_rabbit] rabbit_transient_quorum_queue = True; rabbit_qos_prefetch_count = 10",
      "[oslo_messaging_rabbit] hostname = compute1-neutron; rabbit_stream_fanout = True",
      "[oslo_messaging_rabbit] rabbit_quorum_delivery_limit = 0; rabbit_quorum_max_memory_bytes = 0",
    ),
    ini("[securitygroup] enable_security_group = True; enable_ipset = True"),
    ini("[agent] l2_population = False; enable_distributed_routing = False; extensions ="),
    FIREWALL,
  ],
  "puppet-neutron, on Red Hat's packages": [
    ini("[DEFAULT] verbose = True; lock_path = $state_path/lock; use_stderr = False", `[agent] ${ROOTWRAP}`),
    ini(`[DEFAULT] transport_url = ${URL}; log_dir = /var/log/neutron; control_exchange = neutron`),
    ini("[ovs] integration_bridge = br-int; tunnel_bridge = br-tun", "[agent] vxlan_udp_port = 4789"),
    FIREWALL,
  ],
  Juju: [
    ini(
      `[DEFAULT] transport_url = ${URL}openstack; verbose = False; debug = False; use_syslog = True`,
      "[DEFAULT] state_path = /var/lib/neutron; bind_host = 0.0.0.0; host = compute1.example; rpc_response_timeout = 60",
      `[AGENT] ${ROOTWRAP}; report_interval = 30; availability_zone = nova`,
      "[oslo_concurrency] lock_path = $state_path/lock",
    ),
    ini(
      "[ovs] enable_tunneling = True; of_inactivity_probe = 10",
      "[agent] l2_population = True; enable_distributed_routing = False; prevent_arp_spoofing = True",
      "[agent] veth_mtu = 1500; polling_interval = 2",
      "[securitygroup] enable_security_group = True",
    ),
    FIREWALL,
  ],
  DevStack: [
    ini(
      `[DEFAULT] transport_url = ${URL}; debug = True; use_syslog = False; use_journal = True`,
      "[DEFAULT] logging_exception_prefix = ERROR %(name)s %(instance)s; state_path = /opt/stack/data/neutron",
    ),
    ini(
      `[agent] ${ROOTWRAP}; root_helper_daemon = sudo daemon`,
      "[ovs] datapath_type = system; tunnel_bridge = br-tun",
    ),
    ini("[securitygroup] firewall_driver = openvswitch"),
  ],
};

describe("the deployers' files", () => {
  for (const [deployer, files] of Object.entries(DEFAULTS))
    it(`of ${deployer} load without a warning`, () => {
      expect(settingsOf([...files, TUNNELS]).messaging.hosts).to.have.length(3);
    });

  function loadHelm(handler: string) {
    const logging = ini("[handler_null] class = logging.NullHandler", `[handler_main] class = ${handler}`);
    return inFolder({ "logging.conf": logging }, (folder) =>
      load([
        ini(
          `[DEFAULT] transport_url = ${URL}neutron; log_config_append = ${join(folder, "logging.conf")}`,
          "[oslo_messaging_rabbit] rabbit_ha_queues = false; amqp_durable_queues = true; rabbit_quorum_queues = true",
          "[oslo_messaging_rabbit] rabbit_transient_quorum_queue = true; use_queue_manager = true",
        ),
        TUNNELS + CLASS_PATH + ini("[agent] l2_population = True; arp_responder = True"),
        ini("[agent] extensions ="),
      ]),
    ).lines;
  }

  it("of OpenStack-Helm have one misspelling, and the advice says that the server must match", () => {
    const [only, ...others] = loadHelm("StreamHandler");
    expect(only).to.match(/^warning .*rabbit_quorum_queues: .*only if the server has it too/);
    expect(others).to.deep.equal([]);
  });

  it("get a warning if Python's logging configuration leads elsewhere than to the standard streams", () => {
    expect(loadHelm("handlers.WatchedFileHandler").join("\n")).to.match(/^warning .*log_config_append: ignored/m);
  });

  it("are refused for the one extension that holdfast lacks", () => {
    expect(load("[agent]\nextensions = qos, taas\n").lines[0]).to.match(/^error .*extensions: "taas" asks/);
  });

  it("name a facility of syslog as oslo.log does, which is checked only if it is used", () => {
    const facility = (name: string) => `[DEFAULT]\nuse_syslog = true\nsyslog_log_facility = ${name}\n`;
    const numbers = ["LOG_USER", "local0", "LOG_LOCAL7"].map((name) => settingsOf(facility(name)).log.syslogFacility);
    expect(numbers).to.deep.equal([1, 16, 23]);
    expect(load(facility("LOG_LOCAL8")).lines[0]).to.match(/^error .*syslog_log_facility: no such facility/);
    expect(settingsOf("[DEFAULT]\nsyslog_log_facility = LOG_LOCAL8\n").log).to.not.have.property("syslogFacility");
  });
});
