"""Clears up after an embedded cluster whose driver is killed outright, when Ray's agents would linger for a minute.

Run as a script, with the cluster's folder and the driver's process id. Its standard input is a pipe from the driver.
"""

import select
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil


def watch(folder: str, driver: int) -> None:
    """Wait until the driver is gone, then kill the cluster's processes and remove its folder."""
    family: set[psutil.Process] = set()
    while not select.select([sys.stdin], [], [], 1)[0]:
        with suppress(psutil.Error):
            family |= cluster_processes(folder, psutil.Process(driver).children())
    family |= cluster_processes(folder, psutil.process_iter())  # Those of the last second are orphans by now.
    kill(family)
    psutil.wait_procs(family, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)


def kill(processes: Iterable[psutil.Process]) -> None:
    """Kill those of `processes` that are still there."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def cluster_processes(folder: str, candidates: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Return those of `candidates` that were started for the cluster in `folder`, with their descendants."""
    processes = set()
    for process in candidates:
        with suppress(psutil.Error):
            if process.environ().get("HOME") == folder:
                processes |= {process, *process.children(recursive=True)}
    return processes


if __name__ == "__main__":
    watch(sys.argv[1], int(sys.argv[2]))
