"""MLflow as a mirror of the workspace's own records, so that whatever it misses or loses can be replayed."""

import json
import logging
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.results.files import Results, table_files
from spanwise.storage.results.history import RecordedRun, close_lost_runs, read_runs
from spanwise.storage.results.mlflow_store import open_store, server_uri
from spanwise.storage.results.records import events_of, recorded_events, write_record
from spanwise.storage.results.tables import CURVES, TRIALS, Table
from spanwise.storage.results.views import query
from spanwise.storage.workspace.layout import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run


_STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_RUN_TAG = "spanwise.run_id"
_STATUS_TAG = "spanwise.status"
_TRIAL_TAG = "spanwise.trial"
_PARENT_TAG = "mlflow.parentRunId"
_NOTE_TAG = "mlflow.note.content"
_PLAIN_PART = re.compile(r"[\w\-][\w\-. ]{0,79}", re.ASCII)
_MAX_VALUE_LENGTH = 6000
_MOST_REPLAYED = 20  # A workflow waits for these when it ends. More are left to `spanwise ui`.

Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]
_Point = tuple[str, float, int]  # A metric, its value and its step.

log = logging.getLogger(__name__)


def metric_key(*parts: str) -> str:
    """Join `parts` into a key that MLflow accepts. A part that must change gets a hash, so no two keys collide."""
    return "/".join(
        part if _PLAIN_PART.fullmatch(part) else f"{re.sub(r'[^A-Za-z0-9-]', '_', part)[:70]}-{content_key(part)[:8]}"
        for part in parts
    )


def _no_progress(_total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


def mirror(results: Results, progress: Progress = _no_progress) -> str:
    """Log each run that MLflow lacks, or has out of date. Return the experiment's id."""
    with open_store(results.workspace) as (client, experiment):
        states = _states(recorded_events(results.workspace))
        runs = _mirror(client, experiment.experiment_id, results, None, progress)
        _Note.of(results.workspace, experiment).write(_settled(runs, states))
        return str(experiment.experiment_id)


def update(workspace: Workspace, run_id: str, *, catch_up: bool) -> None:
    """Mirror a run. With `catch_up`, also close the runs of dead drivers, and mirror those that have changed, if few.

    The embedded store of a remote workspace is one machine's view, and only `spanwise ui` fills it with others' runs.
    """
    results = Results(workspace, [CURVES, TRIALS])
    is_shared = workspace.root.is_local or server_uri()
    states = _states(close_lost_runs(workspace) if catch_up and is_shared else {run_id: events_of(workspace, run_id)})
    with open_store(workspace) as (client, experiment):
        note = _Note.of(workspace, experiment)
        mirrored = note.read()
        if not mirrored and len(states) > _MOST_REPLAYED:  # The store may have them all the same.
            tags = (each.data.tags for each in _search(client, experiment.experiment_id, _RUN_TAG, None))
            mirrored = {
                states.get(each[_RUN_TAG], "") for each in tags if each.get(_STATUS_TAG, "running") != "running"
            }
        behind = [run for run, state in sorted(states.items()) if state not in mirrored]
        if len(behind) > _MOST_REPLAYED:
            log.warning("MLflow lacks %s earlier runs. `spanwise ui` replays them.", f"{len(behind) - 1:,}")
            behind = [run_id]
        for chosen in behind:
            mirrored |= _settled(_mirror(client, experiment.experiment_id, results, chosen), states)
        note.write(mirrored)


@dataclass(frozen=True)
class _Note:
    """A file beside the databases. It lists the runs that a store has whole, so that those are not read again."""

    file: Location
    store: str

    @classmethod
    def of(cls, workspace: Workspace, experiment: "Experiment") -> "_Note":
        store = content_key(server_uri(), experiment.experiment_id, experiment.creation_time)
        return cls(Location.parse(workspace.databases) / ".mlflow.mirrored", store)

    def read(self) -> set[str]:
        store, *noted = self.file.read_bytes().decode(errors="replace").split("\n") if self.file.is_file() else [""]
        return set(noted) if store == self.store else set()

    def write(self, states: set[str]) -> None:
        self.file.write_bytes("\n".join([self.store, *states]).encode())


def _states(events: Mapping[str, set[str]]) -> dict[str, str]:
    return {run: f"{run} {'end' in recorded:d}{'lost' in recorded:d}" for run, recorded in events.items()}


def _settled(runs: Sequence[RecordedRun], states: Mapping[str, str]) -> set[str]:
    return {states[run.run_id] for run in runs if run.status != "running" and run.run_id in states}


def first_line(error: Exception) -> str:
    """Return the start of an error's message, without any secret."""
    return redacted(str(error).strip().partition("\n")[0])[:200] or type(error).__name__


def try_to_attach(results: Results, run_id: str) -> None:
    """Log a run's files again, since one was added after its end."""
    with _or_warn("Run the command again when it is back."), open_store(results.workspace) as (client, experiment):
        for run in _mirror(client, experiment.experiment_id, results, run_id):
            for tracked_run in _search(client, experiment.experiment_id, _RUN_TAG, run_id):
                if tracked_run.info.lifecycle_stage == "active":
                    _log_files(client, tracked_run.info.run_id, run, results.workspace)


def try_to_forget(workspace: Workspace, run_id: str) -> None:
    """Delete a run and its trials. A server keeps their files until its own `mlflow gc`."""
    with _or_warn("Delete the run in its UI."), open_store(workspace) as (client, experiment):
        for tracked_run in list(_search(client, experiment.experiment_id, _RUN_TAG, run_id)):
            trials = _search(client, experiment.experiment_id, _PARENT_TAG, tracked_run.info.run_id)
            for each in [*trials, tracked_run]:
                if each.info.lifecycle_stage == "active":
                    client.delete_run(each.info.run_id)
                (Location.parse(workspace.databases) / "mlruns" / each.info.run_id).remove()


@contextmanager
def _or_warn(remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("MLflow was not updated (%s). %s", first_line(error), remedy)


def _search(client: "MlflowClient", experiment: str, tag: str, value: str | None) -> Iterator["Run"]:
    from mlflow.entities import ViewType

    wanted = f"tags.`{tag}` LIKE '{value or '%'}'"
    page_token = None
    while True:
        page = client.search_runs([experiment], wanted, ViewType.ALL, page_token=page_token)
        yield from page
        if not (page_token := page.token):
            return


def _mirror(
    client: "MlflowClient", experiment: str, results: Results, run_id: str | None, progress: Progress = _no_progress
) -> list[RecordedRun]:
    tracked = {each.data.tags.get(_RUN_TAG): each for each in _search(client, experiment, _RUN_TAG, run_id)}
    runs = read_runs(results, run_id)
    with progress(len(runs)) as advance:
        for run in runs:
            tracked_run = tracked.get(run.run_id) or client.create_run(
                experiment, _milliseconds(run.started_at), {_RUN_TAG: run.run_id}, f"{run.workflow} {run.name}"[:250]
            )
            if run.mlflow_run_id != tracked_run.info.run_id:
                write_record(results.workspace, run.run_id, "mlflow", mlflow_run_id=tracked_run.info.run_id)
            if tracked_run.info.lifecycle_stage == "active" and tracked_run.data.tags.get(_STATUS_TAG) != run.status:
                _log(client, tracked_run.info.run_id, run, results)
            advance()
    return runs


def _log(client: "MlflowClient", mlflow_id: str, run: RecordedRun, results: Results) -> None:
    ended = _milliseconds(run.finished_at) if run.finished_at else int(time.time() * 1000)
    tags = {"spanwise.workflow": run.workflow} | {f"spanwise.input.{key}": value for key, value in run.inputs.items()}
    curves: dict[str | None, list[_Point]] = defaultdict(list)
    if run.status == "finished":
        for row in _rows(results, CURVES, run):
            if row["value"] is not None:
                curves[row["trial"]].append((row["metric"], row["value"], row["step"]))
        _log_trials(client, mlflow_id, run, results, curves, ended)
    final = [(key, value, 0) for key, value in run.metrics.items()]
    _log_values(client, mlflow_id, run.config, tags | {_NOTE_TAG: run.error}, final + curves[None], ended)
    if run.status == "running":
        client.update_run(mlflow_id, _STATUS[run.status])
    else:
        _log_files(client, mlflow_id, run, results.workspace)
        client.set_terminated(mlflow_id, _STATUS[run.status], ended)
    client.set_tag(mlflow_id, _STATUS_TAG, run.status)  # Last: it marks the mirror as complete.


def _rows(results: Results, table: Table, run: RecordedRun) -> list[dict[str, Any]]:
    if not any(file.name.startswith(run.run_id) for file in table_files(results.workspace, table, run.run_id)):
        return []  # As for most runs, which are spared a query.
    return list(query(results, f"from {table.name}", run_id=run.run_id).to_pylist())


def _log_files(client: "MlflowClient", mlflow_id: str, run: RecordedRun, workspace: Workspace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        whole = {"config": run.config, "inputs": run.inputs, "summary": run.summary, "environment": run.environment}
        Path(folder, "run.json").write_text(json.dumps(whole, indent=1))
        for figure in workspace.figures(run.run_id).entries():
            figure.location.copy_to(Location.parse(folder) / figure.location.name)
        client.log_artifacts(mlflow_id, folder)


def _log_trials(
    client: "MlflowClient",
    parent: str,
    run: RecordedRun,
    results: Results,
    curves: Mapping[str | None, list[_Point]],
    ended: int,
) -> None:
    """Give each trial a child run. A mirror that was cut short has made some of them already."""
    if not (trials := _rows(results, TRIALS, run)):
        return
    experiment = client.get_run(parent).info.experiment_id
    children = {child.data.tags.get(_TRIAL_TAG): child for child in _search(client, experiment, _PARENT_TAG, parent)}
    for trial in trials:
        name = trial["trial"]
        started = ended - round(1000 * (trial["seconds"] or 0))
        child = children.get(name) or client.create_run(
            experiment, started, {_PARENT_TAG: parent, _TRIAL_TAG: name}, name[:250]
        )
        if child.info.status == _STATUS["running"] and child.info.lifecycle_stage == "active":
            final = {(key, value, trial["steps"]) for key, value in json.loads(trial["metrics"]).items()}
            tags = {"spanwise.adapter": trial["adapter"], _NOTE_TAG: trial["error"]}
            settings = run.config | json.loads(trial["settings"])
            _log_values(client, child.info.run_id, settings, tags, sorted(final.union(curves[name])), ended)
            client.set_terminated(child.info.run_id, _STATUS[trial["status"]], ended)


def _log_values(
    client: "MlflowClient",
    mlflow_id: str,
    settings: Mapping[str, Any],
    tags: Mapping[str, Any],
    points: list[_Point],
    moment: int,
) -> None:
    from mlflow.entities import Metric, Param, RunTag

    client.log_batch(
        mlflow_id,
        metrics=[Metric(key, value, moment, step) for key, value, step in points],
        params=[Param(key, _short(value)) for key, value in settings.items() if value is not None],
        tags=[RunTag(key, _short(value)) for key, value in tags.items() if value is not None],
    )


def _short(value: Any) -> str:
    """Fit a value into MLflow's limit. The whole of it is in the run's `run.json`."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 30]}... {content_key(text)}"


def _milliseconds(moment: datetime) -> int:
    return int(moment.replace(tzinfo=UTC).timestamp() * 1000)
