"""Which trials a sweep stops, and how MLflow follows them."""

import json
from types import SimpleNamespace

from spanwise import SpanwiseError
from spanwise.storage.results.mlflow_store import open_store
from spanwise.storage.results.tracked_trials import PARENT_TAG, TrackedTrials
from spanwise.storage.workspace.commits import Output
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.twikers.finetune.recipe import TrialSummary
from spanwise.workflows.finetune.halving import better_half


def test_settings_are_kept_by_their_mean_over_seeds_within_each_variant():
    losses = {
        ("small", 1): [0.1, 0.9],
        ("small", 2): [0.4, 0.4],
        ("small", 3): [0.0, None],
        ("small", 4): [0.6, 0.6],
        ("off", 1): [7, 7],
        ("off", 2): [7, 7],
        ("off", 3): [8, 8],
        ("off", 4): [8, 8],
        ("large", 1): [None, 1],
    }
    trials = []
    outcomes = {}
    for (variant, rank), seeds in losses.items():
        for seed, loss in enumerate(seeds):
            settings = {"task": "t", "variant": variant, "rank": rank, "learning_rate": 1, "kernel_learning_rate": 1}
            trials.append(SimpleNamespace(name=f"{variant}{rank}-{seed}", settings=settings))
            output = Output("key", None, {}, TrialSummary({"validation_loss": loss}))
            outcomes[trials[-1].name] = SpanwiseError("nan") if loss is None else output
    kept = " ".join(trial.name for trial in better_half(trials, outcomes))
    assert kept == "small1-0 small1-1 small2-0 small2-1 off1-0 off1-1 off2-0 off2-1 large1-1"


def test_live_curves_and_the_final_mirror_log_each_point_once(workspace):
    points = [{"metric": "train_loss", "step": step, "value": 1 / step} for step in (1, 2, 3)]
    with open_store(Workspace.at(workspace)) as store:
        parent = store.client.create_run(store.experiment_id)

        def child():
            (found,) = store.search(PARENT_TAG, parent.info.run_id)
            steps = sorted(point.step for point in store.client.get_metric_history(found.info.run_id, "train_loss"))
            return found.info.status, steps, found.data.params, sorted(found.data.metrics)

        for moment, status in ((1, "running"), (2, "finished")):
            live = {"trial": "a", "status": status, "settings": {"rank": 4}, "curves": points[:moment]}
            TrackedTrials(store, parent).log_live([live], moment)
            assert child() == (status.upper(), [1, 2][:moment], {"rank": "4"}, ["train_loss"])
        row = {"trial": "a", "status": "finished", "steps": 3, "seconds": 0, "adapter": None, "error": None}
        row |= {"settings": '{"rank": 4}', "used": None, "metrics": json.dumps({"accuracy": 1})}
        curves = {"a": [(point["metric"], point["value"], point["step"]) for point in points]}
        for moment in (3, 4):
            TrackedTrials(store, parent).log_ended({"rank": [4, 8]}, [row], curves, moment)
            assert child() == ("FINISHED", [1, 2, 3], {"rank": "4"}, ["accuracy", "train_loss"])
