"""Runs inside the virtual machine, for vm.ts. A connection's first line is a JSON object that says what it is for:

{"script": TEXT}   runs a shell script on the optional "input", and answers with its outcome
{"socket": PATTERN} joins the connection to the Unix socket whose path matches, or closes it if none listens
"""
import glob
import json
import socket
import subprocess
import threading

PORT = 22000


def run(client, script, text):
    done = subprocess.run(["sh", "-ec", script], input=text, capture_output=True, text=True)
    outcome = {"exitCode": done.returncode, "stdout": done.stdout.rstrip(), "stderr": done.stderr.rstrip()}
    client.sendall(json.dumps(outcome).encode())


def copy(read, sink):
    try:
        while data := read(65536):
            sink.sendall(data)
    except OSError:
        pass
    try:
        sink.shutdown(socket.SHUT_RDWR)
    except OSError:
        pass


def relay(client, reader, pattern):
    for path in glob.glob(pattern):
        with socket.socket(socket.AF_UNIX) as daemon:
            if daemon.connect_ex(path) == 0:
                answers = threading.Thread(target=copy, args=(daemon.recv, client))
                answers.start()
                copy(reader.read1, daemon)
                answers.join()
                return


def serve(client):
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with client, client.makefile("rb") as reader:
        order = json.loads(reader.readline() or "{}")
        if "script" in order:
            run(client, order["script"], order.get("input", ""))
        elif "socket" in order:
            relay(client, reader, order["socket"])


listener = socket.create_server(("", PORT), backlog=128)
print("The virtual machine is ready", flush=True)
while True:
    threading.Thread(target=serve, args=(listener.accept()[0],)).start()
