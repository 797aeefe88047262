"""An RPC server on the real oslo.messaging. Arguments: a configuration file."""
import sys
import threading
import time

import oslo_messaging
from oslo_config import cfg

cfg.CONF(["--config-file", sys.argv[1]])
transport = oslo_messaging.get_rpc_transport(cfg.CONF)


class Endpoint:
    target = oslo_messaging.Target(version="1.2")

    def repeat(self, context, value):
        return value

    def context(self, context):
        return context

    def fail(self, context, text):
        raise ValueError(text)

    def sleep(self, context, seconds):
        time.sleep(seconds)
        return seconds

    def notify(self, context, casts):
        for cast in casts:
            host = cast.get("host")
            target = oslo_messaging.Target(topic=cast["topic"], server=host, fanout=not host)
            oslo_messaging.RPCClient(transport, target).cast({"auth_token": "secret"}, "notice", n=cast["n"])


class Trunks:
    target = oslo_messaging.Target(version="1.0", namespace="trunk")

    def repeat(self, context, value):
        return ["trunk", value]


target = oslo_messaging.Target(topic="q-plugin", server="controller")
oslo_messaging.get_rpc_server(transport, target, [Endpoint(), Trunks()], executor="threading").start()
print("serving", flush=True)
threading.Event().wait()
