"""Calls an agent through the real oslo.messaging, as health checks do. Arguments: a configuration file, a host, a method."""
import os
import sys

import oslo_messaging
from oslo_config import cfg

config, host, method = sys.argv[1:]
oslo_messaging.set_transport_defaults(control_exchange="neutron")
cfg.CONF(["--config-file", config])
target = oslo_messaging.Target(topic="q-agent-notifier-tunnel-update", server=host)
client = oslo_messaging.RPCClient(oslo_messaging.get_rpc_transport(cfg.CONF), target, timeout=20)
try:
    print(client.call({}, method))
except oslo_messaging.RemoteError as error:
    print(f"RemoteError: {error.value}")
# The library takes ten seconds to close its connections.
sys.stdout.flush()
os._exit(0)
