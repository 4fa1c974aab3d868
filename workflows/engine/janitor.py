"""Clears up after an embedded cluster whose driver is killed outright, when Ray's agents would linger for a minute.

Run as a script, with the cluster's folder and process ids. Its standard input is a pipe from the driver.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil


def watch(folder: str, pids: list[int]) -> None:
    """Wait until the driver is gone, then kill the cluster's processes and remove its folder."""
    family = set()
    for pid in pids:
        with suppress(psutil.Error):
            family.add(psutil.Process(pid))
    roots = list(family)
    while not select.select([sys.stdin], [], [], 1)[0]:
        for root in roots:
            with suppress(psutil.Error):
                family.update(root.children() if root.name() == "raylet" else ())
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(family, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watch(sys.argv[1], list(map(int, sys.argv[2:])))
