"""Reads configurations with the real oslo.config and the Python agent's own options. See oslo-config.test.ts."""
import json
import os
import sys

sys.argv[0] = 'neutron-openvswitch-agent'  # Some defaults are made from it, on import.

from neutron.agent.common import utils
from neutron.agent.l2 import l2_agent_extensions_manager
from neutron.common import config
from neutron.conf import service
from neutron.conf.agent import common
from neutron_lib.placement import utils as placement
from neutron_lib.utils import helpers
from oslo_config import cfg
import oslo_messaging
import oslo_messaging.opts

CONF = cfg.CONF
config.register_common_config_options()
from neutron.plugins.ml2.drivers.openvswitch.agent import main  # Registers the agent's options.

l2_agent_extensions_manager.register_opts(CONF)
common.register_root_helper(CONF)
service.register_service_opts(service.RPC_EXTRA_OPTS)
oslo_messaging.set_transport_defaults('neutron')
for group, options in oslo_messaging.opts.list_opts():
    if group in (None, 'oslo_messaging_rabbit'):
        CONF.register_opts(options, group)

OPTIONS = {'[DEFAULT] ' + name: (None, name) for name in CONF._opts}
OPTIONS.update({'[%s] %s' % (group.lower(), name): (group, name)
                for group in CONF._groups for name in CONF._groups[group]._opts})


def brokers():
    url = oslo_messaging.TransportURL.parse(CONF)
    hosts = url.hosts or [oslo_messaging.TransportHost('localhost', None, 'guest', 'guest')]
    return {'vhost': url.virtual_host or '/', 'query': url.query,
            'hosts': [{'host': host.hostname, 'port': host.port or 5672, 'username': host.username or 'guest',
                       'password': host.password or 'guest'} for host in hosts]}


def reported():
    ovs = CONF.OVS
    bridges = {physnet: [bridge] for physnet, bridge in helpers.parse_mappings(ovs.bridge_mappings).items()}
    parsers = {
        'bandwidths': placement.parse_rp_bandwidths,
        'inventory_defaults': placement.parse_rp_inventory_defaults,
        'packet_processing_inventory_defaults': placement.parse_rp_inventory_defaults,
        'packet_processing_with_direction': lambda rates: placement.parse_rp_pp_with_direction(rates, CONF.host),
        'packet_processing_without_direction': lambda rates: placement.parse_rp_pp_without_direction(rates, CONF.host),
        'hypervisors': lambda named: utils.default_rp_hypervisors(named, bridges, ovs.resource_provider_default_hypervisor),
    }
    return {'resource_provider_' + name: parse(ovs['resource_provider_' + name]) for name, parse in parsers.items()}


def read(case, wanted):
    os.environ.update(case['env'])
    try:
        CONF(['--config-%s=%s' % (source['kind'], source['path']) for source in case['files']], project='neutron')
        values = {option: (CONF[group] if group else CONF)[name]
                  for option, (group, name) in OPTIONS.items() if option in wanted}
        values['[DEFAULT] transport_url'] = brokers()
        values['[ovs] bridge_mappings'] = helpers.parse_mappings(CONF.OVS.bridge_mappings)
        return {'values': values, 'reported': reported()}
    except (Exception, SystemExit) as error:
        return {'error': repr(error)}
    finally:
        for name in case['env']:
            del os.environ[name]


with open(sys.argv[1]) as file:
    request = json.load(file)
json.dump({'options': list(OPTIONS), 'readings': [read(case, request['wanted']) for case in request['cases']]}, sys.stdout)
