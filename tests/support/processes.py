"""Running the product as a user does, in processes of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

SPANWISE = str(Path(sys.executable).with_name("spanwise"))
LOOPBACK_ONLY = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_PORTS_GIVEN = set()


@cache
def can_isolate():
    with suppress(OSError):
        return subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0
    return False


def environment(**extra):
    """The test process's variables, less those of the embedded Ray that it may be running."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | extra


def command(*arguments, code=0, cwd=None, timeout=600, **variables):
    done = subprocess.run(
        [SPANWISE, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(**variables),
        timeout=timeout,
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def command_json(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


def start(*arguments, **variables):
    """Start a command in a process group of its own, as a shell does."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits "ignore".
    return psutil.Popen([SPANWISE, *map(str, arguments)], env=environment(**variables), **options)


def alive(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return [process for process in processes if runs(process)]


def child_called(parent, name):
    for child in parent.children():
        with suppress(psutil.NoSuchProcess):
            if child.name() == name:
                return child
    return None


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def free_port():
    """The system may offer a port again before its server has bound it, so none is returned twice."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        if port not in _PORTS_GIVEN:
            _PORTS_GIVEN.add(port)
            return port


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
