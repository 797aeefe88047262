"""Upstream runs every host's agent on one switch. Here each host has a namespace and a switch of its own."""
import itertools
import os
import signal

import fixtures
from neutron.agent.common import ovs_lib
from neutron.agent.linux import interface, ip_lib, iptables_manager
from neutron.common import utils
from neutron.tests.common import net_helpers
from neutron.tests.fullstack.resources import config, environment
from ovsdbapp.backend.ovs_idl import connection
from ovsdbapp.schema.open_vswitch import impl_idl

from support import LOGS, Daemon, replace, sh

serials = itertools.count(1)
# The central switch, and then the hosts'. What a fixture makes belongs to the last.
current = []
switch_of_bridge = {}


class Switch(fixtures.Fixture):
    """Open vSwitch on the userspace datapath, in a network namespace or beside the tests."""

    def __init__(self, namespace=None):
        self.namespace = namespace
        self.serial = next(serials)
        self.folder = f"/run/lab/switch{self.serial}"
        self.enter = ["env", f"OVS_RUNDIR={self.folder}", f"RUNTIME_DIRECTORY={self.folder}"]
        if namespace:
            self.enter += ["nsenter", f"--net=/run/netns/{namespace}"]

    def _setUp(self):
        database = f"{self.folder}/conf.db"
        sh(f"mkdir {self.folder}; ovsdb-tool create {database} /usr/share/openvswitch/vswitch.ovsschema")
        self.start("ovsdb-server", database, "--remote=punix:db.sock", "--remote=ptcp:6640:127.0.0.1")
        self.sh("ovs-vsctl --retry --timeout=60 --no-wait init")
        self.start("ovs-vswitchd", "--pidfile", "--disable-system")

    def start(self, *command):
        daemon = Daemon([*self.enter, *command, "-vsyslog:off"], LOGS / f"switch{self.serial}.log")
        self.addCleanup(daemon.stop, signal.SIGKILL)

    def sh(self, script):
        return sh(script, self.enter)

    def add_bridge(self, name, nic):
        self.sh(f"ovs-vsctl add-br {name} -- set Bridge {name} datapath_type=netdev -- add-port {name} {nic}")

    def cable(self, nic):
        """Adds a NIC, and returns the name of its other end, beside the tests. The kernel keeps quiet on both."""
        far = f"cable{next(serials)}"
        sh(f"""ip link add {far} mtu 1600 type veth peer {nic} mtu 1600 netns {self.namespace}
               echo 1 >/proc/sys/net/ipv6/conf/{far}/disable_ipv6
               ip link set {far} up""")
        self.sh(f"echo 1 >/proc/sys/net/ipv6/conf/{nic}/disable_ipv6; ip link set {nic} up")
        return far

    def make_current(self):
        client = connection.Connection(
            connection.OvsdbIdl.from_server(f"unix:{self.folder}/db.sock", "Open_vSwitch"), timeout=60)

        class Api(impl_idl.OvsdbIdl):
            """ovsdbapp has one connection for each class."""

        self.api = Api(client)
        current.append(self)
        self.addCleanup(current.remove, self)
        self.addCleanup(client.stop)


def separate_hosts():
    @replace(environment.Host, "_setUp")
    def _(original, host):
        number = next(serials)
        name = f"host{number}"
        sh(f"ip netns add {name}; ip -n {name} link set lo up")
        host.addCleanup(sh, f"ip netns delete {name}")
        host.switch = host.useFixture(Switch(name))
        host.switch.make_current()
        sh(f"""ip link set {host.switch.cable("eth0")} master management
               ip -n {name} address add 192.0.2.{10 + number % 240}/24 dev eth0
               ip neighbour flush dev management""")
        original(host)

    @replace(environment.Host, "connect_to_central_network_via_vlans")
    def _(_original, host, bridge):
        nic = f"nic{next(serials)}"
        host.central_bridge.add_port(host.switch.cable(nic))
        bridge.add_port(nic)

    @replace(environment.Host, "connect_to_central_network_via_tunneling")
    def _(_original, host):
        sh(f"ip link set {host.switch.cable('eth1')} master underlay")
        # A userspace tunnel leaves through the bridge that has its address.
        host.switch.add_bridge("br-underlay", "eth1")
        host.switch.sh(f"""echo 8 >/proc/sys/net/ipv4/conf/eth1/arp_ignore
                           echo 1 >/proc/sys/net/ipv4/conf/eth1/rp_filter
                           ip address add {host.local_ip}/4 dev br-underlay
                           ip link set br-underlay up""")
        # The queue of a minimum bandwidth needs a NIC on the physical bridge.
        if host.env_desc.qos:
            host.connect_to_central_network_via_vlans(host.br_phys)


def find_bridges():
    """The tests name a bridge without its switch."""
    ovs_lib.impl_idl.api_factory = lambda: current[-1].api
    interface.OVSInterfaceDriver.check_bridge_exists = lambda _driver, _bridge: None

    @replace(ovs_lib.OVSBridge, "__init__")
    def _(original, bridge, br_name, datapath_type=None):
        original(bridge, br_name, "netdev")
        if br_name not in switch_of_bridge:
            switch_of_bridge[br_name] = current[-1]
            os.symlink(f"{current[-1].folder}/{br_name}.mgmt", f"/run/openvswitch/{br_name}.mgmt")
        bridge.ovsdb = switch_of_bridge[br_name].api

    @replace(interface.OVSInterfaceDriver, "_ovs_add_port")
    def _(original, driver, bridge, device, *args, **kwargs):
        original(driver, bridge, device, *args, **kwargs)
        switch = switch_of_bridge[bridge]
        if switch.namespace:
            switch.sh(f"ip link set {device} netns {os.getpid()}")

    @replace(config.OVSConfigFixture, "_setUp")
    def _(original, fixture):
        fixture.config["ovs"]["datapath_type"] = "netdev"
        original(fixture)


def plug_hybrid_on_hosts():
    """A hybrid guest's Linux bridge, and the iptables rules that the tests look for, are in its host's namespace."""
    @replace(net_helpers.OVSPortFixture, "hybrid_plug_port")
    def _(_original, guest, name):
        switch, end = switch_of_bridge[guest.bridge.br_name], guest.port_id[:11]
        # The userspace datapath fills in no checksums.
        switch.sh(f"""ip link add qbr{end} up type bridge forward_delay 0
                      ip link add qvb{end} master qbr{end} up type veth peer qvo{end}
                      ip link add tap{end} master qbr{end} up type veth peer {name} netns {guest.namespace}
                      ip link set qvo{end} up
                      ethtool -K qvb{end} tx off
                      ip -n {guest.namespace} link set {name} address {guest.mac} up""")
        ids = {"iface-id": guest.port_id, "iface-status": "active", "attached-mac": guest.mac}
        guest.bridge.add_port(f"qvo{end}", ("external_ids", ids))
        guest.addCleanup(guest.bridge.delete_port, f"qvo{end}")
        guest.port = ip_lib.IPDevice(name, guest.namespace)

    @replace(iptables_manager.IptablesManager, "get_rules_for_table")
    def _(_original, _manager, table):
        return current[-1].sh(f"iptables-save -t {table}").splitlines()


def watch_agents():
    """An agent that refuses its configuration fails the test at once, with its reason."""
    @replace(environment.Environment, "wait_until_env_is_up")
    def _(_original, cloud):
        def is_up():
            for host in cloud.hosts:
                for agent in host.agents.values():
                    agent.process_fixture.process.check()
            return cloud._processes_are_ready()
        utils.wait_until_true(is_up, timeout=180, sleep=1)


def install():
    sh("mkdir -p /run/openvswitch; echo 0 >/proc/sys/net/ipv6/conf/default/disable_ipv6")
    central = Switch()
    central.setUp()
    central.make_current()
    separate_hosts()
    find_bridges()
    plug_hybrid_on_hosts()
    watch_agents()
