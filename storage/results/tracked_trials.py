"""A run's trials as child runs in MLflow. Their curves arrive while they train, and the rest when the run has ended."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from spanwise.storage.results.mlflow_store import NOTE_TAG, STATUS, STATUS_TAG, Point, Store

if TYPE_CHECKING:
    from mlflow.entities import Run

PARENT_TAG = "mlflow.parentRunId"
_TRIAL_TAG = "spanwise.trial"


class TrackedTrials:
    """Logging a thing twice adds nothing, so a mirror that was cut short can start again. Moments are milliseconds."""

    def __init__(self, store: Store, parent: "Run") -> None:
        self._store = store
        self._parent = parent
        self._children = {each.data.tags.get(_TRIAL_TAG): each for each in store.search(PARENT_TAG, parent.info.run_id)}

    def log_live(self, trials: Sequence[Mapping[str, Any]], moment: int) -> None:
        """Log each trial's settings and its curves so far."""
        for trial in trials:
            if child := self._incomplete(trial["trial"], moment):
                points = [(point["metric"], point["value"], point["step"]) for point in trial["curves"]]
                self._log(child, self._parent.data.params | trial["settings"], {STATUS_TAG: "running"}, points, moment)
                if trial["status"] != "running":
                    self._store.client.set_terminated(child.info.run_id, STATUS[trial["status"]], moment)

    def log_ended(
        self, config: dict[str, Any], trials: Sequence[Any], curves: Mapping[str | None, list[Point]], moment: int
    ) -> None:
        """Log all that the rows of the table `trials` and their curves say."""
        for trial in trials:
            if child := self._incomplete(trial["trial"], moment - round(1000 * (trial["seconds"] or 0))):
                final = {(key, value, trial["steps"]) for key, value in json.loads(trial["metrics"]).items()}
                settings = config | json.loads(trial["used"] or "{}") | json.loads(trial["settings"])
                tags = {"spanwise.adapter": trial["adapter"], NOTE_TAG: trial["error"]}
                self._log(child, settings, tags, final.union(curves[trial["trial"]]), moment)
                self._end(child, trial["status"], child.info.end_time or moment)

    def end_live(self, status: str, moment: int) -> None:
        """Give the trials that were under way the status of their run, which did not finish."""
        for child in self._children.values():
            if child.info.status == STATUS["running"] and child.info.lifecycle_stage == "active":
                self._store.client.set_terminated(child.info.run_id, STATUS[status], moment)

    def _incomplete(self, name: str, started: int) -> "Run | None":
        tags = {PARENT_TAG: self._parent.info.run_id, _TRIAL_TAG: name}
        store = self._store
        child = self._children.get(name) or store.client.create_run(store.experiment_id, started, tags, name[:250])
        is_open = child.info.status == STATUS["running"] or child.data.tags.get(STATUS_TAG) == "running"
        return child if is_open and child.info.lifecycle_stage == "active" else None

    def _log(
        self, child: "Run", settings: dict[str, Any], tags: dict[str, Any], points: Iterable[Point], moment: int
    ) -> None:
        histories = (self._store.client.get_metric_history(child.info.run_id, key) for key in child.data.metrics)
        logged = {(point.key, point.step) for history in histories for point in history}
        new_points = sorted((key, value, step) for key, value, step in points if (key, step) not in logged)
        new_settings = {key: value for key, value in settings.items() if key not in child.data.params}
        self._store.log(child, new_settings, tags, new_points, moment)

    def _end(self, child: "Run", status: str, moment: int) -> None:
        self._store.client.set_terminated(child.info.run_id, STATUS[status], moment)
        self._store.client.set_tag(child.info.run_id, STATUS_TAG, status)
