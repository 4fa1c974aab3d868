"""MLflow as a mirror of the workspace's own records, so that whatever it misses or loses can be replayed."""

import json
import logging
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanwise.storage.filesystem.credentials import redacted
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.results.files import Results, table_files
from spanwise.storage.results.history import RecordedRun, close_lost_runs, read_runs
from spanwise.storage.results.mlflow_store import NOTE_TAG, STATUS, STATUS_TAG, Point, Store, open_store, server_uri
from spanwise.storage.results.records import events_of, recorded_events, write_record
from spanwise.storage.results.tables import CURVES, TRIALS, Table
from spanwise.storage.results.tracked_trials import PARENT_TAG, TrackedTrials
from spanwise.storage.results.views import query
from spanwise.storage.workspace.layout import Workspace

if TYPE_CHECKING:
    from mlflow.entities import Run


_RUN_TAG = "spanwise.run_id"
_PLAIN_PART = re.compile(r"[\w\-][\w\-. ]{0,79}", re.ASCII)
_MIRRORED = ".mlflow.mirrored"  # It lists the runs that a store has whole, so that those are not read again.
_MOST_REPLAYED = 20  # A workflow waits for these when it ends. More are left to `spanwise ui`.

Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]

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
    with open_store(results.workspace) as store:
        states = _states(recorded_events(results.workspace))
        _note_mirrored(store, results.workspace, _settled(_mirror(store, results, None, progress), states))
        return store.experiment_id


def update(workspace: Workspace, run_id: str, *, catch_up: bool) -> None:
    """Mirror a run. With `catch_up`, also close the runs of dead drivers, and mirror those that have changed, if few.

    The embedded store of a remote workspace is one machine's view, and only `spanwise ui` fills it with others' runs.
    """
    results = Results(workspace, [CURVES, TRIALS])
    is_shared = workspace.root.is_local or server_uri()
    states = _states(close_lost_runs(workspace) if catch_up and is_shared else {run_id: events_of(workspace, run_id)})
    with open_store(workspace) as store:
        mirrored = _mirrored(store, workspace)
        if not mirrored and len(states) > _MOST_REPLAYED:  # The store may have them all the same.
            tags = (each.data.tags for each in store.search(_RUN_TAG, None))
            ended = (each[_RUN_TAG] for each in tags if each.get(STATUS_TAG, "running") != "running")
            mirrored = {states.get(run, "") for run in ended}
        behind = [run for run, state in sorted(states.items()) if state not in mirrored]
        if len(behind) > _MOST_REPLAYED:
            log.warning("MLflow lacks %s earlier runs. `spanwise ui` replays them.", f"{len(behind) - 1:,}")
            behind = [run_id]
        for chosen in behind:
            mirrored |= _settled(_mirror(store, results, chosen), states)
        _note_mirrored(store, workspace, mirrored)


def log_live(workspace: Workspace, run_id: str, trials: Sequence[Mapping[str, Any]]) -> None:
    """Log trials under way. Each has its `trial`, `status`, `settings` and `curves` so far."""
    with open_store(workspace) as store:
        for tracked in filter(_is_active, store.search(_RUN_TAG, run_id)):
            TrackedTrials(store, tracked).log_live(trials, _milliseconds(datetime.now(UTC)))


def _mirrored(store: Store, workspace: Workspace) -> set[str]:
    file = Location.parse(workspace.databases) / _MIRRORED
    key, *states = file.read_bytes().decode(errors="replace").split("\n") if file.is_file() else [""]
    return set(states) if key == store.key else set()


def _note_mirrored(store: Store, workspace: Workspace, states: set[str]) -> None:
    (Location.parse(workspace.databases) / _MIRRORED).write_bytes("\n".join([store.key, *states]).encode())


def _states(events: Mapping[str, set[str]]) -> dict[str, str]:
    return {run: f"{run} {'end' in recorded:d}{'lost' in recorded:d}" for run, recorded in events.items()}


def _settled(runs: Sequence[RecordedRun], states: Mapping[str, str]) -> set[str]:
    return {states[run.run_id] for run in runs if run.status != "running" and run.run_id in states}


def first_line(error: Exception) -> str:
    """Return the start of an error's message, without any secret."""
    return redacted(str(error).strip().partition("\n")[0])[:200] or type(error).__name__


def try_to_attach(results: Results, run_id: str) -> None:
    """Log a run's files again, since one was added after its end."""
    with _or_warn("Run the command again when it is back."), open_store(results.workspace) as store:
        for run in _mirror(store, results, run_id):
            for tracked in filter(_is_active, store.search(_RUN_TAG, run_id)):
                _log_files(store, tracked, run, results.workspace)


def try_to_forget(workspace: Workspace, run_id: str) -> None:
    """Delete a run and its trials. A server keeps their files until its own `mlflow gc`."""
    with _or_warn("Delete the run in its UI."), open_store(workspace) as store:
        for tracked in list(store.search(_RUN_TAG, run_id)):
            for each in [*store.search(PARENT_TAG, tracked.info.run_id), tracked]:
                if _is_active(each):
                    store.client.delete_run(each.info.run_id)
                (Location.parse(workspace.databases) / "mlruns" / each.info.run_id).remove()


@contextmanager
def _or_warn(remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("MLflow was not updated (%s). %s", first_line(error), remedy)


def _is_active(tracked: "Run") -> bool:
    return bool(tracked.info.lifecycle_stage == "active")


def _mirror(store: Store, results: Results, run_id: str | None, progress: Progress = _no_progress) -> list[RecordedRun]:
    known = {each.data.tags.get(_RUN_TAG): each for each in store.search(_RUN_TAG, run_id)}
    runs = read_runs(results, run_id)
    with progress(len(runs)) as advance:
        for run in runs:
            about = _milliseconds(run.started_at), {_RUN_TAG: run.run_id}, f"{run.workflow} {run.name}"[:250]
            tracked = known.get(run.run_id) or store.client.create_run(store.experiment_id, *about)
            if run.mlflow_run_id != tracked.info.run_id:
                write_record(results.workspace, run.run_id, "mlflow", mlflow_run_id=tracked.info.run_id)
            if _is_active(tracked) and tracked.data.tags.get(STATUS_TAG) != run.status:
                _log(store, tracked, run, results)
            advance()
    return runs


def _log(store: Store, tracked: "Run", run: RecordedRun, results: Results) -> None:
    ended = _milliseconds(run.finished_at or datetime.now(UTC))
    tags = {"spanwise.workflow": run.workflow} | {f"spanwise.input.{key}": value for key, value in run.inputs.items()}
    curves: dict[str | None, list[Point]] = defaultdict(list)
    if run.status == "finished":
        for row in _rows(results, CURVES, run):
            if row["value"] is not None:
                curves[row["trial"]].append((row["metric"], row["value"], row["step"]))
        if trials := _rows(results, TRIALS, run):
            TrackedTrials(store, tracked).log_ended(_in_force(run.config), trials, curves, ended)
    elif run.status != "running":
        TrackedTrials(store, tracked).end_live(run.status, ended)
    final = [(key, value, 0) for key, value in run.metrics.items()]
    store.log(tracked, _in_force(run.config), tags | {NOTE_TAG: run.error}, final + curves[None], ended)
    if run.status == "running":
        store.client.update_run(tracked.info.run_id, STATUS[run.status])
    else:
        _log_files(store, tracked, run, results.workspace)
        store.client.set_terminated(tracked.info.run_id, STATUS[run.status], ended)
    store.client.set_tag(tracked.info.run_id, STATUS_TAG, run.status)  # Last: it marks the mirror as complete.


def _in_force(config: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the settings that would mislead: an empty list leaves the choice open, and steps replace epochs."""
    return {
        key: value for key, value in config.items() if value != [] and not (key == "epochs" and config.get("steps"))
    }


def _rows(results: Results, table: Table, run: RecordedRun) -> list[dict[str, Any]]:
    if not any(file.name.startswith(run.run_id) for file in table_files(results.workspace, table, run.run_id)):
        return []  # As for most runs, which are spared a query.
    return list(query(results, f"from {table.name}", run_id=run.run_id).to_pylist())


def _log_files(store: Store, tracked: "Run", run: RecordedRun, workspace: Workspace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        whole = {"config": run.config, "inputs": run.inputs, "summary": run.summary, "environment": run.environment}
        Path(folder, "run.json").write_text(json.dumps(whole, indent=1))
        for figure in workspace.figures(run.run_id).entries():
            figure.location.copy_to(Location.parse(folder) / figure.location.name)
        store.client.log_artifacts(tracked.info.run_id, folder)


def _milliseconds(moment: datetime) -> int:
    return int(moment.replace(tzinfo=UTC).timestamp() * 1000)
