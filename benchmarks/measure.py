"""Timing, peak memory, and the table that a benchmark prints."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

SPANWISE = str(Path(sys.executable).with_name("spanwise"))


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    """Time `call`, after one run that warms the caches."""
    call()
    return statistics.median(seconds(call) for _ in range(repeats))


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@dataclass(frozen=True)
class Finished:
    """A `spanwise` command that has ended."""

    result: dict[str, Any]
    wall_seconds: float
    worker_peak_bytes: int
    peak_bytes: int  # Of all its processes at once, with the files that they have mapped.

    @property
    def work_seconds(self) -> float:
        return sum(seconds for stage, seconds in self.result["timings"].items() if stage != "startup")


def run_spanwise(*arguments: object) -> Finished:
    """Run a workflow as a user would, watching the most memory that any of its workers has held."""
    start = time.perf_counter()
    peak = 0
    total = 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([SPANWISE, *map(str, arguments), "--json"], stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                family = [process, *process.children(recursive=True)]
                workers = [child for child in family if child.name().startswith("ray::")]
                peak = max([peak, *map(peak_bytes, workers)])
                total = max(total, sum(each.memory_info().rss for each in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        output.seek(0)
        return Finished(json.load(output), time.perf_counter() - start, peak, total)


def peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 if "VmHWM:" in status else 0


@dataclass
class Report:
    rows: list[tuple[str, ...]] = field(default_factory=list)

    def add(self, work: str, ours: str, peer: str, result: str, target: str, met: bool) -> None:
        self.rows.append((work, ours, peer, result, target, "met" if met else "MISSED"))
        print(" | ".join(self.rows[-1]), file=sys.stderr, flush=True)

    def print(self) -> None:
        print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
        for row in [("Work", "Spanwise", "Against", "Result", "Target", ""), ("---",) * 6, *self.rows]:
            print(f"| {' | '.join(row)} |")


def run_parts(about: str, folders: Sequence[str], parts: Sequence[Callable[..., None]]) -> None:
    """Call the parts that the command line names after the folders, or else all, and print their report."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    for folder in folders:
        parser.add_argument(folder, type=Path)
    parser.add_argument("parts", nargs="*", default=list(named))
    options = parser.parse_args()
    report = Report()
    for part in options.parts:
        named[part](report, options)
    report.print()


def require(agrees: bool, what: str) -> None:
    if not agrees:
        sys.exit(f"The answers differ: {what}")
