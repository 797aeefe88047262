"""Commands, daemons, and the replacing of one of Neutron's functions."""
import contextlib
import functools
import os
import signal
import subprocess
from pathlib import Path

LOGS = Path(os.environ["OS_LOG_PATH"])
CONTROLLER = os.environ["FULLSTACK_CONTROLLER"]


def sh(script, enter=()):
    done = subprocess.run([*enter, "sh", "-ec", script], capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{script.strip()} failed: {done.stderr.strip()}")
    return done.stdout


class Daemon:
    def __init__(self, command, log):
        self.log = log
        with open(log, "a") as output:
            self.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)

    def check(self):
        """Fails at once if it has ended, with its last words."""
        if self.child.poll() is not None:
            words = self.log.read_text().strip().rpartition("\n")[2]
            raise RuntimeError(f"{self.log.stem} exited with {self.child.returncode}: {words}")

    def stop(self, first=signal.SIGKILL):
        self.child.send_signal(first)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(15)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()


def replace(owner, name):
    """Puts the decorated function in the place of `owner.name`. Its first argument is what was there."""
    original = getattr(owner, name)

    def put(new):
        @functools.wraps(original)
        def replacement(*args, **kwargs):
            return new(original, *args, **kwargs)
        setattr(owner, name, replacement)

    return put
