"""A job: one run of a workflow, from its checks to its records."""

from __future__ import annotations

import io
import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.errors import InputError, WorkLeft
from spanwise.storage.filesystem.cache import cache_limit
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.filesystem.location import PATIENT_STORAGE, Location
from spanwise.storage.hashing import content_key
from spanwise.storage.results import records, tracking
from spanwise.storage.results.files import as_rows, write_rows
from spanwise.storage.results.history import settle
from spanwise.storage.results.tables import TIMINGS, Table
from spanwise.storage.results.views import refresh_database
from spanwise.storage.workspace.commits import Attempt, Output, Summary, UnitStore
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.engine.clock import Clock
from spanwise.workflows.engine.cluster import Cluster
from spanwise.workflows.engine.config import WorkflowConfig
from spanwise.workflows.engine.connecting import check_address, connect
from spanwise.workflows.engine.embedded import variables
from spanwise.workflows.engine.hosts import RayHosts
from spanwise.workflows.engine.progress import progress
from spanwise.workflows.engine.result import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from spanwise.tasks.gim.ngram.index import Index

Result = TypeVar("Result")

_RESULT_FILE_BYTES = 128 << 20
_WARMED_WORKERS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unit:
    """A piece of work. `key` must hash everything that can change what `work` writes."""

    key: str
    work: Callable[[Attempt], Summary]


class Job:
    """Make one, check the inputs, and then do the work inside `running`:

    job = Job("trace", config)
    files = find_files(config.texts)
    with job.running(name):
        outputs = job.compute("trace", units)
        job.publish_outputs(TRACES, outputs, "traces.parquet")
    return job.result()
    """

    def __init__(self, workflow: str, config: WorkflowConfig) -> None:
        self.clock = Clock("startup")
        self.workflow, self.config = workflow, config
        self.workspace = Workspace.at(config.workspace)
        self.run_id = records.new_run_id()
        self.inputs: dict[str, Any] = {}  # The exact versions of what the run used.
        self.summary: dict[str, Any] = {}
        self._name = workflow
        self._metrics: dict[str, float] = {}
        self._warnings: list[str] = []
        self._files = 0
        self._cluster: Cluster | None = None
        self._preparations: list[Callable[[], object]] = []
        self._resources = ExitStack()
        check_address(config.address)

    @contextmanager
    def running(self, name: str) -> Iterator[None]:
        """Record the run as started, and as finished, failed or interrupted when the block ends."""
        self._name = name
        if self.workspace.root.is_rehearsed:
            with self._resources:
                yield
            return
        settle(self.workspace)
        settings = self.config.model_dump(mode="json")
        config_key = content_key(self.workflow, self.config.science())
        about = {"workflow": self.workflow, "name": name, "environment": records.this_environment()}
        self._record("start", config=settings, config_key=config_key, **about)
        try:
            with variables(PATIENT_STORAGE), self._resources, self._heartbeat():
                self._resources.callback(self.workspace.scratch(self.run_id).remove)
                tracking.try_to_mirror(self.workspace)
                self.clock.switch("driver")
                yield
                self.publish(TIMINGS, map(asdict, self.clock.read()))
                for timing in self.clock.read():
                    self.metric("seconds", timing.stage, value=timing.seconds)
        except BaseException as error:
            # The first error is the one to report. Without this record, the run's silence ends it.
            with suppress(OSError):
                self._end("failed" if isinstance(error, Exception) else "interrupted", str(error) or None)
            raise
        with variables(PATIENT_STORAGE):
            self._end("finished", None)

    def result(self) -> Run:
        timings = {timing.stage: round(timing.seconds, 3) for timing in self.clock.read()}
        return Run(
            self.run_id, self.workflow, self._name, str(self.workspace.root), self.summary, timings, self._warnings
        )

    def prepare_workers(self, preparation: Callable[[], object]) -> None:
        """Have workers call `preparation`, to fill their caches, as part of starting up."""
        self._preparations.append(preparation)

    def cluster(self) -> Cluster:
        """Connect to Ray on first use, so that a run with nothing to do never starts it."""
        if self._cluster is None:
            with self.clock.stage("startup"):
                cluster = self._resources.enter_context(connect(self.config.address))
                cluster.require(self.config.workers or 1)
                workers = min(self.config.workers or int(cluster.capacity("CPU")), _WARMED_WORKERS)
                list(cluster.map([partial(_prepare, self._preparations)] * workers))
                self._cluster = cluster
        return self._cluster

    def missing(self, units: Sequence[Unit], store: UnitStore) -> list[Unit]:
        """Return the units that `compute` would run."""
        found = [unit for unit, output in zip(units, _look_up(units, store), strict=True) if output is None]
        self._stop_if_rehearsing(store.root.name, len(found))
        return found

    def announce(self, stage: str, missing: int, reused: int) -> None:
        """Count a stage's units, and say how many are left."""
        self._stop_if_rehearsing(stage, missing)
        with self.clock.stage(stage) as timing:
            timing.units, timing.reused = timing.units + missing + reused, timing.reused + reused
        if missing or reused:
            log.info("%s: %d to do, %d reused", stage, missing, reused)

    def host(self, index: Index, more_bytes: int = 0) -> None:
        """Leave a remote index's shards with the nodes that own them, if it would not fit in each node's cache."""
        if (
            not self.workspace.root.is_local
            and index.size_in_bytes + more_bytes > cache_limit()
            and not self.workspace.root.is_rehearsed
        ):
            log.info("The index is larger than a node's cache, so its shards are spread over the nodes.")
            index.shards.hosts = RayHosts(self.cluster())

    def compute(
        self,
        stage: str,
        units: Sequence[Unit],
        store: UnitStore | None = None,
        *,
        gpus: float | None = 0,
        actors: bool = False,
    ) -> list[Output]:
        """Return each unit's output, running on Ray only those that the store lacks.

        gpus: for each worker; None takes one where the cluster has any. Work on GPUs always runs on actors.
        """
        store = store or self.workspace.units(stage)
        with self.clock.stage(stage):
            distinct = list({unit.key: unit for unit in units}.values())
            outputs = {output.key: output for output in _look_up(distinct, store) if output}
            calls = [partial(_attempt, unit, store, self.workspace) for unit in distinct if unit.key not in outputs]
            self.announce(stage, len(calls), len(outputs))
            outputs |= {output.key: output for output in self.map(stage, calls, len(outputs), gpus=gpus, actors=actors)}
        return [outputs[unit.key] for unit in units]

    def reused(self, stage: str) -> int:
        """Return how many of a stage's units were there already."""
        return sum(timing.reused for timing in self.clock.read() if timing.stage == stage)

    def map(
        self,
        stage: str,
        calls: Sequence[Callable[[], Result]],
        done: int = 0,
        *,
        gpus: float | None = 0,
        actors: bool = False,
    ) -> list[Result]:
        """Run `calls` on Ray, with a progress bar that starts at `done`. Nothing is kept for a later run."""
        if not calls:
            return []
        cluster, workers, results = self.cluster(), self.config.workers, {}
        gpus = cluster.gpus_for(gpus)
        cluster.require(workers or 1, gpus)
        with self.clock.stage(stage), progress(stage, done + len(calls), done) as advance:
            for index, result in (
                cluster.map_on_actors(calls, workers, gpus) if gpus or actors else cluster.map(calls, workers)
            ):
                results[index] = result
                advance()
        return [results[index] for index in range(len(calls))]

    def publish(self, table: Table, rows: Iterable[Mapping[str, Any]], **constants: Any) -> None:
        """Add a few rows to a table. They show once the run has finished."""
        write_rows(self._next_file(table), table, [as_rows(table, rows)], {"run_id": self.run_id, **constants})

    def publish_outputs(self, table: Table, outputs: Sequence[Output], file: str, **constants: Any) -> None:
        """Add the rows of each output's `file` to a table, gathered into a few large files."""
        groups: dict[int, list[Location]] = {}
        size = 0
        for output in outputs:
            groups.setdefault(size // _RESULT_FILE_BYTES, []).append(output.folder / file)
            size += output.files[file]["size"]
        constants["run_id"] = self.run_id
        calls = [partial(_gather, self._next_file(table), table, group, constants) for group in groups.values()]
        if self.workspace.root.is_rehearsed:
            return
        if len(calls) == 1:  # Not worth starting Ray for.
            calls[0]()
        else:
            self.map("publish", calls)

    def metric(self, *name: str, value: float | None) -> None:
        """Log a metric to MLflow, under the parts of `name` joined by slashes. An undefined one is left out."""
        if value is not None and math.isfinite(value):
            self._metrics[tracking.metric_key(*name)] = float(value)

    def figure(self, name: str, figure: Figure) -> None:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=150)
        (self.workspace.figures(self.run_id) / f"{name}.png").write_bytes(image.getvalue())

    def warn(self, message: str) -> None:
        if (message := redacted(message)) not in self._warnings:
            log.warning("%s", message)
            self._warnings.append(message)

    def _stop_if_rehearsing(self, stage: str, missing: int) -> None:
        if missing and self.workspace.root.is_rehearsed:
            raise WorkLeft(f"{missing:,} {'unit' if missing == 1 else 'units'} of {stage}, and what follows")

    def _next_file(self, table: Table) -> Location:
        self._files += 1
        return self.workspace.results / table.name / f"{self.run_id}.{self._files:05}.parquet"

    def _record(self, event: str, **columns: Any) -> None:
        records.write_record(self.workspace, self.run_id, event, **columns)

    def _end(self, status: str, error: str | None) -> None:
        summary = self.summary | {"warnings": self._warnings}
        error = error and redacted(error).encode(errors="backslashreplace").decode()
        self._record("end", status=status, error=error, inputs=self.inputs, summary=summary, metrics=self._metrics)
        tracking.try_to_mirror(self.workspace, self.run_id)
        refresh_database(self.workspace)

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(records.HEARTBEAT_SECONDS):
                with suppress(OSError):
                    self._record("heartbeat")

        threading.Thread(target=beat, name="spanwise-heartbeat", daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def _look_up(units: Sequence[Unit], store: UnitStore) -> list[Output | None]:
    with ThreadPoolExecutor(1 if store.root.is_local else 16) as threads:
        return list(threads.map(store.sound, (unit.key for unit in units)))


def _prepare(preparations: Sequence[Callable[[], object]]) -> None:
    for preparation in preparations:
        preparation()


def _attempt(unit: Unit, store: UnitStore, workspace: Workspace) -> Output:
    if not workspace.results.is_folder():
        raise InputError(
            f"a worker cannot see the workspace {workspace.root}.\n"
            "Use a --workspace that every node has: a shared folder, or s3://."
        )
    earlier = store.committed(unit.key)
    if earlier and not earlier.fault():  # Another job, or a worker that was lost at the last moment, has done it.
        return earlier
    attempt = store.attempt(unit.key)
    try:
        summary = unit.work(attempt)
    except BaseException:
        attempt.folder.remove()
        raise
    output = attempt.commit(summary)
    if earlier:
        earlier.folder.remove()
    return output


def _gather(target: Location, table: Table, files: Sequence[Location], constants: Mapping[str, Any]) -> None:
    def parts() -> Iterator[pa.Table]:
        for file in files:
            with file.open() as stream:
                yield pq.ParquetFile(stream).read()

    write_rows(target, table, parts(), constants)
