"""Asks the metadata address from a lab guest, and prints one JSON line for each answer. The argument is a JSON object."""
import http.client
import json
import signal
import sys
import time

aim = json.loads(sys.argv[1])
stopped = []
signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))


def connect():
    source = (aim.get("source", ""), 0)
    return http.client.HTTPConnection("169.254.169.254", timeout=aim.get("seconds", 20), source_address=source)


def ask():
    connection = connect()
    try:
        connection.request("GET", aim.get("path", "/"), headers=aim.get("headers", {}))
        response = connection.getresponse()
        return {"status": response.status, "body": response.read().decode()}
    except (OSError, http.client.HTTPException) as error:
        return {"status": 0, "body": repr(error)}
    finally:
        connection.close()


idle = [connect() for _ in range(aim.get("idle", 0))]
for each in idle:
    each.connect()
for _ in range(aim.get("count", 1)):
    if stopped:
        break
    began = {"at": time.time() * 1000} if aim.get("timed") else {}
    print(json.dumps({**ask(), **began}), flush=True)
    time.sleep(aim.get("pause", 0))
