"""For what the machine's kernel may lack."""
import os
import socket

from neutron.tests.fullstack import test_securitygroup
from neutron.tests.fullstack.resources import machine

from hosts import Switch
from support import replace, sh


def has_sctp():
    try:
        socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_SCTP).close()
    except OSError:
        return False
    return True


def tag_with_a_switch():
    @replace(machine.FakeFullstackTrunkMachine, "add_vlan_interface")
    def _(_original, guest, mac, address, vlan):
        if not hasattr(guest, "inner_switch"):
            sh(f"ip -n {guest.namespace} link set lo up")
            guest.inner_switch = guest.useFixture(Switch(guest.namespace))
            guest.inner_switch.add_bridge("br-guest", guest.port.name)
        device = f"vlan{vlan}"
        guest.inner_switch.sh(f"""ovs-vsctl add-port br-guest {device} tag={vlan} -- set Interface {device} type=internal
                                  ip link set {device} address {mac} up
                                  ip address add {address} dev {device}""")


def leave_out_sctp():
    print("This kernel has no SCTP, so the two assertions about it in test_securitygroup are left out.")
    for name in ["assert_connection", "assert_no_connection"]:
        @replace(test_securitygroup.BaseSecurityGroupsSameNetworkTest, name)
        def _(original, test, *args, **kwargs):
            if "sctp" not in args:
                original(test, *args, **kwargs)


def install():
    if not os.path.exists("/proc/net/vlan"):
        tag_with_a_switch()
    if not has_sctp():
        leave_out_sctp()
