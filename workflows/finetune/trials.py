"""The stages that `finetune` and `style` share: from settings to trials, and from trials to their records."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.hashing import content_key
from spanwise.storage.results import tables as schemas
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.models.causal import Model
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.recipe import CURVES, Recipe
from spanwise.tasks.twikers.kernels.design import Design
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.trainee import Trainee, Training
from spanwise.workflows.engine.training import train
from spanwise.workflows.finetune.config import TrialsConfig


@dataclass(frozen=True)
class Planned:
    name: str
    settings: dict[str, Any]  # What sets it apart from the run's other trials.
    recipe: Recipe
    data: Output


def on_device(job: Job, config: TrialsConfig, model: Model) -> Model:
    """Settle the precision, and refuse now what the cluster can never run."""
    if not config.dtype:
        gpus = job.cluster().gpus_for(config.gpus)
        job.cluster().require(config.train_workers, gpus)
        model = replace(model, dtype="bfloat16" if gpus else "float32")
    job.inputs |= {"model": model.reference, "dtype": model.dtype}
    return model


def recipe(config: TrialsConfig, model: Model, data: Output, design: Design | None, **own: Any) -> Recipe:
    """own: the trial's rank, rates, seed and head."""
    steps = config.steps or math.ceil(config.epochs * math.ceil(data.summary["examples"] / config.batch_size))
    shared = tuple(config.lora_targets), config.batch_size, config.gradient_checkpointing
    return Recipe(model, design, steps, *shared, **own)


def run_trials(
    job: Job, config: TrialsConfig, trials: Sequence[Planned], vocabulary: Vocabulary
) -> dict[str, Output | SpanwiseError]:
    """Return each trial's output or error by its name. It is an error only if none finishes."""
    trainings = [
        Training(
            # By the tokens themselves, so that a file that was only touched or moved trains nothing again.
            content_key(trial.recipe.key, trial.data.files, trial.data.summary["task"]),
            partial(_begin, trial.recipe, trial.data, vocabulary),
            trial.recipe.steps,
            config.checkpoint_every,
            trial.recipe.steps * trial.data.summary["tokens"] / trial.data.summary["examples"],
        )
        for trial in trials
    ]
    outcomes = train(job, trainings, job.workspace.units("train"), config.train_workers, config.gpus)
    errors = [outcome for outcome in outcomes if isinstance(outcome, SpanwiseError)]
    if len(errors) == len(outcomes):
        raise errors[0]
    job.summary |= {"trials": len(trials), "trials_reused": job.reused("train")}
    return {trial.name: outcome for trial, outcome in zip(trials, outcomes, strict=True)}


def record_trials(
    job: Job, trials: Sequence[Planned], outcomes: Mapping[str, Output | SpanwiseError], adapters: Mapping[str, str]
) -> dict[str, list[dict[str, Any]]]:
    """Publish the tables `trials` and `curves`, from which MLflow's child runs are made. Return the curves."""
    rows, curves, job.summary["failed"] = [], {}, []
    for trial in trials:
        outcome = outcomes[trial.name]
        row = {"trial": trial.name, "settings": json.dumps(trial.settings), "steps": trial.recipe.steps}
        if isinstance(outcome, SpanwiseError):
            reason = str(outcome).partition("\n")[0]
            job.warn(f"the trial {trial.name} failed: {reason} The table `trials` has the whole message.")
            job.summary["failed"].append(trial.name)
            rows.append(row | {"status": "failed", "error": str(outcome), "metrics": "{}"})
        else:
            metrics = json.dumps(
                {name: value for name, value in outcome.summary["metrics"].items() if value is not None}
            )
            found = {"metrics": metrics, "seconds": outcome.summary["seconds"], "adapter": adapters.get(trial.name)}
            if placement := outcome.summary.get("placement"):
                found |= {"node": placement["node"], "gpu_ids": ",".join(map(str, placement["gpus"]))}
            rows.append(row | found | {"status": "finished"})
            curves[trial.name] = (outcome.folder / CURVES).read_json()
    job.publish(schemas.TRIALS, rows)
    job.publish(schemas.CURVES, (point | {"trial": name} for name, points in curves.items() for point in points))
    return curves


def _begin(recipe: Recipe, data: Output, vocabulary: Vocabulary, rank: int, workers: int) -> Trainee:
    from spanwise.tasks.twikers.finetune.training import Trial

    return Trial(recipe, data, vocabulary, rank, workers)
