"""os-vif.py plug|unplug PORT_JSON DEVICE: what nova-compute asks of os-vif, with os-vif's default options."""
import json
import sys
import uuid

import os_vif
from os_vif.objects import instance_info, network, vif
from oslo_config import cfg

action, port, device = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
cfg.CONF([])
os_vif.initialize()

# The lab runs as root, and has no sudo for the helper daemon.
from vif_plug_ovs import privsep  # noqa: E402

privsep.vif_plug.set_client_mode(False)

description = vif.VIFOpenVSwitch(
    id=port["id"],
    address=port["mac_address"],
    plugin="ovs",
    vif_name=device,
    network=network.Network(id=port["network_id"], bridge="br-int"),
    port_profile=vif.VIFPortProfileOpenVSwitch(interface_id=port["id"], datapath_type="netdev", create_port=True),
)
getattr(os_vif, action)(description, instance_info.InstanceInfo(uuid=str(uuid.uuid4()), name="guest"))
