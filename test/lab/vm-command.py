#!/usr/bin/python3 -IS
"""Runs the program that it is named after inside the virtual machine, for an agent that runs outside it."""
import json
import os
import shlex
import socket
import sys

name = os.path.basename(sys.argv[0])
reads_input = name.endswith("-restore") or "restore" in sys.argv
order = {"script": shlex.join([name, *sys.argv[1:]]), "input": sys.stdin.read() if reads_input else ""}
address, port = open(os.path.join(os.path.dirname(sys.argv[0]), "address")).read().split()
with socket.create_connection((address, int(port))) as server:
    server.sendall(json.dumps(order).encode() + b"\n")
    outcome = json.load(server.makefile())
print(outcome["stdout"])
print(outcome["stderr"], end="", file=sys.stderr)
sys.exit(outcome["exitCode"])
