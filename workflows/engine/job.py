"""A job: one run of a workflow, from its checks to its records."""

from __future__ import annotations

import io
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.filesystem.cache import cache_limit
from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.filesystem.location import STORAGE_RETRIES, Location
from spanwise.storage.keys import content_key
from spanwise.storage.readers.formats.files import InputFile, find_files
from spanwise.storage.readers.summary import InputSummary
from spanwise.storage.results import records, tracker, tracking
from spanwise.storage.results.files import as_rows, declare_tables, write_rows
from spanwise.storage.results.tables import TIMINGS, Table
from spanwise.storage.results.views import refresh_database
from spanwise.storage.workspace.artifacts import ArtifactKind, Manifest
from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.storage.workspace.layout import Workspace
from spanwise.storage.workspace.summaries import summary_values
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer
from spanwise.tasks.plotting import Figure
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.display import printable
from spanwise.workflows.engine.background import repeating
from spanwise.workflows.engine.clock import Clock
from spanwise.workflows.engine.cluster import Cluster
from spanwise.workflows.engine.connecting import check_address
from spanwise.workflows.engine.embedded import variables
from spanwise.workflows.engine.executors import results_in_order
from spanwise.workflows.engine.hosts import RayHosts
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.result import Run
from spanwise.workflows.engine.scheduler import Scheduler
from spanwise.workflows.engine.units import Unit, find_stored, run_unit
from spanwise.workflows.registry import results_in

if TYPE_CHECKING:
    from spanwise.tasks.gim.ngram.index import Index

Result = TypeVar("Result")

_RESULT_FILE_BYTES = 128 << 20

log = logging.getLogger(__name__)


class Job:
    """What a workflow is handed. The workflow checks its inputs, calls `start`, and returns its summary:

    files = job.find_files(config.texts)
    job.start(name)
    outputs = job.compute("trace", units)
    job.publish_outputs(TRACES, outputs, "traces.parquet")
    return TraceSummary(...)
    """

    def __init__(self, workflow: str, config: WorkflowConfig) -> None:
        self.clock = Clock("startup")
        self.workflow = self.name = workflow
        self.config = config
        self.workspace = Workspace.at(config.workspace)
        self.results = results_in(self.workspace)
        self.run_id = records.new_run_id()
        self.inputs: dict[str, Any] = {}  # The exact versions of what the run used.
        self._summary: dict[str, Any] = {}
        self._metrics: dict[str, float] = {}
        self._warnings: list[str] = []
        self._files: list[Location] = []
        self._started = False
        self._resources = ExitStack()
        self.scheduler = Scheduler(config.address, config.workers, self.clock, self._resources)
        check_address(config.address)

    def run(self, workflow: Callable[[Job, Any], object]) -> Run:
        """Call `workflow` with this job and its config, record how it ends, and return the finished run."""
        try:
            with self._resources:
                self._summary |= summary_values(workflow(self, self.config))
                self.publish(TIMINGS, map(asdict, self.clock.read()))
                for timing in self.clock.read():
                    self.metric("seconds", timing.stage, value=timing.seconds)
        except BaseException as error:
            # The first error is the one to report. Without this record, the run's silence ends it.
            with suppress(OSError):
                self._end("failed" if isinstance(error, Exception) else "interrupted", str(error) or None)
            raise
        with variables(STORAGE_RETRIES):
            self._end("finished", None)
        timings = {timing.stage: round(timing.seconds, 3) for timing in self.clock.read()}
        where = str(self.workspace.root)
        return Run(self.run_id, self.workflow, self.name, where, self._summary, timings, self._warnings)

    def start(self, name: str | None = None) -> None:
        """Record the run as started, if it is not yet. A mistake that is found before this records no run."""
        if self._started:
            return
        self.name = name or self.name
        declare_tables(self.results, quickly=True)
        settings = self.config.model_dump(mode="json")
        config_key = content_key(self.workflow, self.config.result_settings())
        about = {"workflow": self.workflow, "name": self.name, "environment": records.this_environment()}
        self._record("start", config=settings, config_key=config_key, **about)
        self._started = True
        self._resources.enter_context(variables(STORAGE_RETRIES))
        self._resources.callback(self.workspace.scratch(self.run_id).remove)
        self._resources.enter_context(repeating(self._beat, records.HEARTBEAT_SECONDS))
        tracker.send(self.workspace, self.run_id, catch_up=True)
        refresh_database(self.results, [])
        self.clock.switch("driver")

    def find_files(self, arguments: Sequence[str]) -> list[InputFile]:
        """Return the files that a user's paths, folders and globs name."""
        return find_files(arguments, self.workspace.root, self.warn)

    def report_input(self, summary: InputSummary) -> None:
        """Say how some files are read."""
        log.info("%s", printable(str(summary)))

    def note_in_plan(self, describe: Callable[[], Sequence[str]]) -> None:
        """Add the lines that `describe` returns to the plan of a dry run. A real run does not call it."""

    def prepare_workers(self, preparation: Callable[[], object]) -> None:
        """Have workers call `preparation`, to fill their caches, as part of starting up."""
        self.scheduler.preparations.append(preparation)

    def cluster(self) -> Cluster:
        """Return the cluster. It is connected on first use, so that a run with nothing to do never starts Ray."""
        return self.scheduler.cluster()

    def missing(self, units: Sequence[Unit[Any]], store: UnitStore) -> list[Unit[Any]]:
        """Return the units that `compute` would run."""
        return find_stored(units, store)[1]

    def announce(self, stage: str, missing: int, reused: int) -> None:
        """Count a stage's units, and say how many are left."""
        self.start()
        with self.clock.stage(stage) as timing:
            timing.units += missing + reused
            timing.reused += reused
        if missing or reused:
            log.info("%s: %d to do, %d reused", stage, missing, reused)

    def host(self, index: Index, more_bytes: int = 0) -> None:
        """Leave a remote index's shards with the nodes that own them, if it would not fit in each node's cache."""
        if not self.workspace.root.is_local and index.size_in_bytes + more_bytes > cache_limit():
            log.info("The index is larger than a node's cache, so its shards are spread over the nodes.")
            index.shards.hosts = RayHosts(self.cluster())

    def compute(
        self,
        stage: str,
        units: Sequence[Unit[Result]],
        store: UnitStore | None = None,
        *,
        gpus: float | None = 0,
        memory: int = 0,
        actors: bool = False,
    ) -> list[Output[Result]]:
        """Return each unit's output, running only those that the store lacks. `Needs` explains the options."""
        store = store or self.workspace.units(stage)
        with self.clock.stage(stage):
            outputs, missing = find_stored(units, store)
            self.announce(stage, len(missing), len(outputs))
            calls = [partial(run_unit, unit, store, self.workspace) for unit in missing]
            seconds = sum(unit.seconds for unit in missing)
            computed = self.map(stage, calls, Needs(gpus, memory, actors), seconds=seconds, done=len(outputs))
            outputs |= {output.key: output for output in computed}
        return [outputs[unit.key].typed(unit.summary_type) for unit in units]

    def reused(self, stage: str) -> int:
        """Return how many of a stage's units were there already."""
        return sum(timing.reused for timing in self.clock.read() if timing.stage == stage)

    def map(
        self,
        stage: str,
        calls: Sequence[Callable[[], Result]],
        needs: Needs | None = None,
        *,
        seconds: float = math.inf,
        done: int = 0,
    ) -> list[Result]:
        """Return the results of `calls`, with a progress bar from `done`. Nothing is kept for a later run.

        seconds: about how long all of them take on one CPU, as for a `Unit`.
        """
        if not calls:
            return []
        executor = self.scheduler.executor(needs or Needs(), len(calls), seconds)
        with self.clock.stage(stage):
            return results_in_order(executor, stage, calls, done)

    def write(self, action: Callable[..., object], *arguments: Any) -> None:
        """Call `action`, which changes the workspace outside any unit. A dry run leaves it out."""
        self.start()
        action(*arguments)

    def store_tokenizer(self, tokenizer: Tokenizer, folder: Location | None = None) -> StoredTokenizer:
        """Put a tokenizer where workers can load it, and return it as they take it."""
        folder = folder or self.workspace.tokenizers
        self.write(tokenizer.save, folder)
        return StoredTokenizer(tokenizer.identity, folder)

    def save_artifact(
        self, kind: ArtifactKind, name: str, parts: Sequence[Output], details: dict[str, Any], files: Sequence[str] = ()
    ) -> Manifest:
        """Make `parts` the current version of an artifact, and return that.

        files: those to copy from each part, if the parts were not computed in the artifact's own store.
        """
        artifacts = self.workspace.artifacts(kind)
        kept = [artifacts.parts(name).adopt(part, files) for part in parts] if files else parts
        return artifacts.publish(name, kept, details)

    def publish(self, table: Table, rows: Iterable[Mapping[str, Any]], **constants: Any) -> None:
        """Add a few rows to a table, with `constants` in each. They show once the run has finished."""
        constants["run_id"] = self.run_id
        self.write(write_rows, self._next_file(table), table, [as_rows(table, rows)], constants)

    def publish_outputs(self, table: Table, outputs: Sequence[Output], file: str, **constants: Any) -> None:
        """Add the rows of each output's `file` to a table, gathered into a few large files."""
        groups: dict[int, list[Location]] = {}
        size = 0
        for output in outputs:
            groups.setdefault(size // _RESULT_FILE_BYTES, []).append(output.folder / file)
            size += output.files[file]["size"]
        constants["run_id"] = self.run_id
        calls = [partial(_gather, self._next_file(table), table, group, constants) for group in groups.values()]
        if len(calls) == 1:  # Not worth starting Ray for.
            self.write(calls[0])
        else:
            self.write(self.map, "publish", calls)

    def metric(self, *name: str, value: float | None) -> None:
        """Log a metric to MLflow, under the parts of `name` joined by slashes. An undefined one is left out."""
        if value is not None and math.isfinite(value):
            self._metrics[tracking.metric_key(*name)] = float(value)

    def figure(self, name: str, figure: Figure) -> None:
        """Keep a Matplotlib figure, for MLflow and the report."""
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=150)
        self.write((self.workspace.figures(self.run_id) / f"{name}.png").write_bytes, image.getvalue())

    def leave_out(self, *counts: Mapping[str, int]) -> None:
        """Add records that were not read, by their reason, to the summary's `left_out`."""
        left_out = sum(map(Counter, [*counts, self._summary.get("left_out", {})]), Counter[str]())
        self._summary["left_out"] = dict(left_out)
        if left_out["bad"]:
            self.warn(f"bad records left out: {left_out['bad']:,}. Run without --skip-bad-records to see the first.")

    def warn(self, message: str) -> None:
        """Show a warning once, and keep it with the run."""
        if (message := redacted(message)) not in self._warnings:
            log.warning("%s", message)
            self._warnings.append(message)

    def _next_file(self, table: Table) -> Location:
        if table not in self.results.tables:
            raise ValueError(f"no spec has {table.name} among its tables")
        self._files.append(self.workspace.results / table.name / f"{self.run_id}.{len(self._files) + 1:05}.parquet")
        return self._files[-1]

    def _record(self, event: str, **columns: Any) -> None:
        records.write_record(self.workspace, self.run_id, event, **columns)

    def _end(self, status: str, error: str | None) -> None:
        if not self._started:
            return
        summary = self._summary | {"warnings": self._warnings}
        error = error and redacted(error).encode(errors="backslashreplace").decode()
        self._record("end", status=status, error=error, inputs=self.inputs, summary=summary, metrics=self._metrics)
        tracker.send(self.workspace, self.run_id)
        tracker.wait()
        refresh_database(self.results, [*self._files, *records.record_files(self.workspace, self.run_id)])

    def _beat(self) -> None:
        with suppress(OSError):
            self._record("heartbeat")


def _gather(target: Location, table: Table, files: Sequence[Location], constants: Mapping[str, Any]) -> None:
    parts = (pq.ParquetFile(pa.BufferReader(file.read_bytes())).read() for file in files)
    write_rows(target, table, parts, constants)
