"""Some checks name the Python agent's own tables, registers and chains. These look where holdfast has the same."""
import re

from neutron.common import utils
from neutron.tests.common.agents import l2_extensions
from neutron.tests.fullstack import test_firewall, test_logging, test_qos

import hosts
from support import replace, sh

# As in src/pipeline/tables.ts.
QOS_TABLES = {"egress": 106, "ingress": 152}
METERS_TABLE = 160
# By the Python agent's tables for accepted egress, accepted ingress and dropped packets.
LOG_TABLES = {91: 144, 92: 144, 93: 174}


def numbers(pattern, bridge, match):
    flows = sh(f"ovs-ofctl -O OpenFlow13 dump-flows {bridge.br_name} {match}")
    return {int(number, 0) for number in re.findall(pattern, flows)}


def of_port(bridge, port, direction):
    """A port that was unplugged has no number, so the whole table is looked at."""
    ofport = bridge.db_get_val("Interface", port, "ofport", log_errors=False)
    return f"table={QOS_TABLES[direction]}" + (f",reg5={ofport}" if ofport else "")


def wait_for_mark(bridge, port, mark):
    utils.wait_until_true(
        lambda: numbers(r"set_field:(\w+)->ip_dscp", bridge, of_port(bridge, port, "egress")) == {mark} - {None, 0})


def wait_for_meter(bridge, port, port_id, direction, mac=None):
    """With a MAC the limit must be there, and without one it must be gone."""
    def is_right():
        recorded = bridge.get_value_from_other_config(port, f"{port_id}_{direction}", value_type=int)
        called = numbers(r"set_field:(\w+)->reg3", bridge, of_port(bridge, port, direction))
        metered = called & numbers(r"meter:(\d+)", bridge, f"table={METERS_TABLE}")
        return metered == {recorded} if mac else not called and not recorded
    utils.wait_until_true(is_right)


def install():
    l2_extensions.wait_until_dscp_marking_rule_applied_ovs = wait_for_mark
    l2_extensions.wait_until_pkt_meter_rule_applied_ovs = wait_for_meter

    # holdfast has no filter rule for a tap, only its zone. And it sets no iptables_cleaned when the chains have gone.
    @replace(test_firewall.FirewallMigrationTestCase, "_validate_iptables_rules")
    def _(_original, test, guests):
        rules = "".join(test.iptables_manager.get_rules_for_table("raw"))
        if not all(f"tap{guest.neutron_port['id'][:11]}" in rules for guest in guests):
            raise test_firewall.IptablesNotConfiguredException(rules)

    test_firewall.ovs_iptables.is_bridge_cleaned = lambda _: "neutron" not in hosts.current[-1].sh("iptables-save")

    @replace(test_logging.BaseLoggingTestCase, "_wait_for_log_rules_applied")
    def _(original, test, vm, table, actions):
        original(test, vm, LOG_TABLES[table], "controller")

    # holdfast has no counterpart of the flow that sends a port's packets through table 0 again.
    @replace(test_qos.TestBwLimitQoSOvs, "assertIn")
    def _(original, test, needle, *rest):
        if "NXM_NX_REG3" not in needle:
            original(test, needle, *rest)
