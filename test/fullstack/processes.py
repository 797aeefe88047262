"""Upstream starts its programs from a source tree, with a new database, vhost and server for each test."""
import json
import os
import socket
from pathlib import Path

import sqlalchemy
from neutron.common import utils
from neutron.tests import base as tests_base
from neutron.tests.common.exclusive_resources import resource_allocator
from neutron.tests.fullstack import base
from neutron.tests.fullstack.resources import config, process

import hosts
from support import CONTROLLER, LOGS, Daemon, replace

API_PORT = 9696
SERVER_CONFIG = Path("/run/lab/server.conf")
PROGRAMS = {
    "neutron-openvswitch-agent": json.loads(os.environ["FULLSTACK_HOLDFAST"]),
    "neutron-l3-agent": ["python3", f"{base.ROOTDIR}/agents/l3_agent.py"],
    "neutron-dhcp-agent": ["python3", f"{base.ROOTDIR}/agents/dhcp_agent.py"],
    "placement": ["python3", f"{base.ROOTDIR}/servers/placement.py"],
}
database = sqlalchemy.create_engine(os.environ["FULLSTACK_DATABASE"])


def empty(*tables):
    with database.begin() as session:
        for statement in ["set foreign_key_checks = 0", *(f"delete from `{table}`" for table in tables)]:
            session.execute(sqlalchemy.text(statement))


class Server:
    """It takes long to start, so it lives on while its configuration is the same and no test has left a network."""

    def __init__(self):
        self.daemon = self.settings = None

    def prepare(self, fixture):
        fixture.neutron_cfg_fixture.config["DEFAULT"].update(
            bind_port=str(API_PORT), host="controller", state_path="/run/lab/server", debug="False",
            rpc_state_report_workers="0")
        fixture.neutron_cfg_fixture.write_config_to_configfile()
        files = [fixture.neutron_cfg_fixture.filename, fixture.plugin_cfg_fixture.filename]
        settings = "".join(Path(name).read_text() for name in files)
        if settings == self.settings and not fixture.client.list_networks()["networks"]:
            empty("agents", "ml2_vxlan_endpoints", "ml2_gre_endpoints")
            return
        if self.daemon:
            self.daemon.stop()
        empty(*set(sqlalchemy.inspect(database).get_table_names()) - {"alembic_version"})
        SERVER_CONFIG.write_text(settings)
        self.settings = None
        self.daemon = Daemon(["neutron-server", "--config-file", str(SERVER_CONFIG)], LOGS / "server.log")
        utils.wait_until_true(lambda: self.listens() and fixture.server_is_live(), timeout=180, sleep=0.5)
        self.settings = settings

    def listens(self):
        self.daemon.check()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", API_PORT)) == 0


def share_control_plane():
    server = Server()
    process.NeutronServerFixture._setUp = lambda fixture: server.prepare(fixture)
    base.BaseFullStackTestCase._setup_database_fixtures = lambda test: setattr(test, "engine", database)
    config.NeutronConfigFixture._generate_api_paste = lambda _: "/etc/neutron/api-paste.ini"

    @replace(process.RabbitmqEnvironmentFixture, "_setUp")
    def _(_original, broker):
        broker.user, broker.password, broker.host, broker.vhost = "guest", "guest", CONTROLLER, ""


def start_on_hosts():
    @replace(process.ProcessFixture, "start")
    def _(_original, fixture):
        switch = vars(fixture).setdefault("switch", hosts.current[-1])
        folder = Path(base.DEFAULT_LOG_DIR, tests_base.sanitize_log_path(fixture.test_name))
        folder.mkdir(parents=True, exist_ok=True)
        name = f"{fixture.process_name}-{switch.serial}"
        files = [f"--config-file={file}" for file in fixture.config_filenames]
        command = [*PROGRAMS[fixture.process_name], "--log-dir", str(folder), "--log-file", f"{name}.log", *files]
        fixture.process = Daemon([*switch.enter, *command], folder / f"{name}.out")

    @replace(process.ProcessFixture, "stop")
    def _(_original, fixture, kill_signal=None):
        fixture.process.stop(kill_signal or fixture.kill_signal)

    @replace(config.L3ConfigFixture, "_setUp")
    def _(original, fixture):
        fixture.config["DEFAULT"]["enable_metadata_proxy"] = "False"
        original(fixture)


def stay_out_of_tmp():
    """The lab's /tmp is the machine's. One process runs the tests, so their allocator needs no lock there."""
    resource_allocator.TMP_DIR = "/run/lab/allocations"
    for name in ["allocate", "release"]:
        allocator = resource_allocator.ResourceAllocator
        setattr(allocator, name, getattr(allocator, name).__wrapped__)


def install(python_agent):
    if python_agent:
        PROGRAMS["neutron-openvswitch-agent"] = ["python3", f"{base.ROOTDIR}/agents/ovs_agent.py"]
    share_control_plane()
    start_on_hosts()
    stay_out_of_tmp()
