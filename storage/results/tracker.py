"""The tracker: a process that writes runs to MLflow, so that MLflow's seconds of imports pass beside the work.

A driver starts one, sends it a line of JSON for each request, and reads a line for each answer. It ends with its
driver. This module imports little, so that the tracker can start before the rest of the driver has loaded.
"""

from __future__ import annotations

import atexit
import gc
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spanwise.storage.workspace.layout import Workspace

_MISSED = "MLflow was not updated (%s). The next workflow, or `spanwise ui`, replays it."

log = logging.getLogger(__name__)


class _Tracker:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._unanswered = 0

    def start(self) -> subprocess.Popen[bytes]:
        """Return the tracker's process, which is started unless it runs."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._unanswered = 0
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    start_new_session=True,  # After Ctrl-C, it still has to record the run as interrupted.
                )
                atexit.register(self._process.kill)
            return self._process

    def send(self, workspace: Workspace, run_id: str, *, catch_up: bool = False, live: Sequence[object] = ()) -> None:
        """Have a run brought up to date in MLflow; and with `catch_up`, whatever else MLflow has missed.

        live: trials under way, as `log_live` takes them. Then only they are logged.
        """
        request = {"workspace": workspace.root.uri, "run_id": run_id, "catch_up": catch_up, "live": live}
        context = {"variables": dict(os.environ), "folder": str(Path.cwd())}
        with self._lock, suppress(BrokenPipeError):
            requests = self.start().stdin
            assert requests
            self._unanswered += 1
            requests.write(json.dumps(request | context).encode() + b"\n")
            requests.flush()

    def wait(self) -> bool:
        """Wait until all that was sent is done, and return whether all went well. If not, that is only a warning."""
        messages: list[str] = []
        with self._lock:
            while self._unanswered and self._process and self._process.stdout:
                answer = self._process.stdout.readline()
                messages += json.loads(answer) if answer else [_MISSED % "the process that writes to it was killed"]
                self._unanswered -= 1
        for message in dict.fromkeys(messages):
            log.warning("%s", message)
        return not messages


_tracker = _Tracker()
os.register_at_fork(after_in_child=_tracker.__init__)  # type: ignore[misc]
start = _tracker.start
send = _tracker.send
wait = _tracker.wait


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    gc.disable()  # Imports leave little garbage, and looking for it takes a fifth of their time.
    from spanwise.storage.results import mlflow_store, tracking
    from spanwise.storage.workspace.layout import Workspace

    with suppress(Exception):  # It is raised again, and reported, with the first request.
        mlflow_store.load_mlflow()
    gc.freeze()
    gc.enable()
    warnings = BufferingHandler(capacity=100)
    logging.getLogger(__package__).addHandler(warnings)
    for request in map(json.loads, sys.stdin):
        try:
            os.environ.clear()
            os.environ.update(request["variables"])
            os.chdir(request["folder"])
            workspace = Workspace.at(request["workspace"])
            if request["live"]:
                tracking.log_live(workspace, request["run_id"], request["live"])
            else:
                tracking.update(workspace, request["run_id"], catch_up=request["catch_up"])
        except Exception as error:
            tracking.log.warning(_MISSED, tracking.first_line(error))
        print(json.dumps([record.getMessage() for record in warnings.buffer]), file=answers)
        warnings.flush()


if __name__ == "__main__":
    _serve()
