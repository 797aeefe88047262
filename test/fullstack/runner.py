"""Runs the fullstack tests that Debian installs with Neutron. They are imported, and only their fixtures change."""
import neutron.tests.fullstack  # It sets eventlet up, so it comes before any other import.

import argparse
import importlib
import os
import pkgutil
import re
import sys
import time
import unittest
import warnings

import testscenarios
from neutron.common import config
from neutron.tests.fullstack import base

import hosts
import layout
import processes
import stand_ins
from support import LOGS

OUR_AGENT = "Open vSwitch agent"
# These ask nothing of an L2 agent, or start another kind.
UNRELATED = [
    r"^test_(mtu|quota|ports_api)\.",
    r"\.(SecurityGroupRulesTest|TestQoSWithL2Population|TestQoSPolicyIsDefault|TestSubnetDeleteRace)\.",
    r"\.test_create_subnet_",
    r"\.test_change_segmentation_id_(no|with_unbound)_ports",
    r"vxlan_not_supported",
]


def installed_tests():
    for module in pkgutil.iter_modules([base.ROOTDIR], f"{neutron.tests.fullstack.__name__}."):
        if ".test_" in module.name:
            suites = unittest.TestLoader().loadTestsFromModule(importlib.import_module(module.name))
            yield from testscenarios.generate_scenarios(suites)


def choose(patterns):
    tests = {}
    for test in installed_tests():
        name = test.id().removeprefix(f"{neutron.tests.fullstack.__name__}.")
        ours = getattr(test, "l2_agent_type", OUR_AGENT) == OUR_AGENT and isinstance(test, base.BaseFullStackTestCase)
        if ours and not any(re.search(pattern, name) for pattern in UNRELATED):
            tests[name] = test
    return {name: test for name, test in tests.items() if re.search("|".join(patterns), name)}


def run(name, test):
    """Prints the verdict, and returns whether the test passed. A skip is no pass."""
    began, result = time.monotonic(), unittest.TestResult()
    test.run(result)
    troubles = [text for _, text in result.failures + result.errors + result.skipped]
    verdict = "skipped" if result.skipped else "FAILED" if troubles else "ok"
    print(f"{verdict:7} {time.monotonic() - began:4.0f} s  {name}", flush=True)
    if troubles:
        (LOGS / f"{re.sub(r'[^A-Za-z0-9_.]+', '-', name)}.txt").write_text("\n".join(troubles))
        print(f"{'':16}{troubles[0].strip().splitlines()[-1][:300]}", flush=True)
    return not troubles


def main():
    parser = argparse.ArgumentParser("tools/fullstack", description=__doc__)
    parser.add_argument("--python", action="store_true", help="try Neutron's own agent in place of holdfast")
    parser.add_argument("--list", action="store_true", help="print the names of the tests, and run none")
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="a regular expression for a test's name")
    options = parser.parse_args()
    warnings.showwarning = lambda *_: None  # Each test turns Neutron's deprecation warnings back on.
    config.register_common_config_options()
    tests = choose(options.patterns)
    if not tests:
        parser.error("no test matches")
    if options.list:
        print("\n".join(tests))
        return 0

    processes.install(options.python)
    hosts.install()
    stand_ins.install()
    if not options.python:
        layout.install()
    passed = sum(run(name, test) for name, test in tests.items())
    print(f"{passed} of {len(tests)} passed")
    return int(passed < len(tests))


status = main()
sys.stdout.flush()
os._exit(status)  # The threads of OVSDB clients never end.
