"""The stages that `finetune` and `style` share: from settings to trials, and from trials to their records."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.keys import unit_key
from spanwise.storage.results import tables
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.models.causal import Model
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.preparing import TrainingSet
from spanwise.tasks.twikers.finetune.recipe import CURVES, Recipe, TrialSummary
from spanwise.tasks.twikers.kernels.design import Design
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.reservations import Reservation
from spanwise.workflows.engine.trainee import Trainee, Training
from spanwise.workflows.engine.training import train
from spanwise.workflows.finetune.config import TrialsConfig
from spanwise.workflows.finetune.tables import TrialsSummary


@dataclass(frozen=True)
class PlannedTrial:
    name: str
    settings: dict[str, Any]  # What sets it apart from the run's other trials.
    recipe: Recipe
    data: Output[TrainingSet]


Outcomes = Mapping[str, Output[TrialSummary] | SpanwiseError]  # By the trials' names.


def on_device(job: Job, config: TrialsConfig, model: Model) -> Model:
    """Return the model in the precision that it will train in, and refuse now what the cluster can never run."""
    if not config.dtype:
        gpus = job.cluster().gpus_for(config.gpus)
        job.cluster().require(Reservation(gpus=gpus), config.train_workers)
        model = replace(model, dtype="bfloat16" if gpus else "float32")
    job.inputs |= {"model": model.reference, "dtype": model.dtype}
    return model


def recipe(
    config: TrialsConfig, model: Model, data: Output[TrainingSet], design: Design | None, **varying: Any
) -> Recipe:
    """Return a trial's recipe. `varying` gives its rank, rates, seed and head."""
    steps = config.steps or math.ceil(config.epochs * math.ceil(data.summary.examples / config.batch_size))
    steps += varying.get("plain_steps", 0)
    shared = tuple(config.lora_targets), config.batch_size, config.gradient_checkpointing
    return Recipe(model, design, steps, *shared, **varying)


def run_trials(job: Job, config: TrialsConfig, trials: Sequence[PlannedTrial], vocabulary: Vocabulary) -> Outcomes:
    """Return each trial's output or error by its name. It is an error only if none finishes."""
    trainings = []
    for trial in trials:
        examples = trial.data.summary
        # By the tokens themselves, so that a file that was only touched or moved trains nothing again.
        key = unit_key(trial.recipe, trial.data.files, examples.task)
        begin = partial(_begin, trial.recipe, trial.data, vocabulary)
        cost = trial.recipe.steps * examples.tokens / examples.examples
        trainings.append(Training(key, begin, trial.recipe.steps, config.checkpoint_every, cost))
    needs = Needs(config.gpus, trials[0].recipe.model.memory())
    outcomes = train(job, trainings, job.workspace.units("train"), config.train_workers, needs)
    errors = [outcome for outcome in outcomes if isinstance(outcome, SpanwiseError)]
    if len(errors) == len(outcomes):
        raise errors[0]
    typed = [outcome.typed(TrialSummary) if isinstance(outcome, Output) else outcome for outcome in outcomes]
    return {trial.name: outcome for trial, outcome in zip(trials, typed, strict=True)}


def record_trials(
    job: Job, trials: Sequence[PlannedTrial], outcomes: Outcomes, adapters: Mapping[str, str]
) -> TrialsSummary:
    """Publish the tables `trials` and `curves`, from which MLflow's child runs are made, and return the counts."""
    rows = []
    curves = []
    for trial in trials:
        outcome = outcomes[trial.name]
        row = {"trial": trial.name, "settings": json.dumps(trial.settings), "steps": trial.recipe.steps}
        if isinstance(outcome, SpanwiseError):
            reason = str(outcome).partition("\n")[0]
            job.warn(f"the trial {trial.name} failed: {reason} The table `trials` has the whole message.")
            rows.append(row | {"status": "failed", "error": str(outcome), "metrics": "{}"})
            continue
        metrics = {name: value for name, value in outcome.summary.metrics.items() if value is not None}
        row |= {"metrics": json.dumps(metrics), "seconds": outcome.summary.seconds, "adapter": adapters.get(trial.name)}
        if placement := outcome.summary.placement:
            row |= {"node": placement.node, "gpu_ids": ",".join(map(str, placement.gpus))}
        rows.append(row | {"status": "finished"})
        curves += [point | {"trial": trial.name} for point in (outcome.folder / CURVES).read_json()]
    job.publish(tables.TRIALS, rows)
    job.publish(tables.CURVES, curves)
    failed = [name for name, outcome in outcomes.items() if isinstance(outcome, SpanwiseError)]
    return TrialsSummary(len(trials), job.reused("train"), failed)


def _begin(recipe: Recipe, data: Output[TrainingSet], vocabulary: Vocabulary, rank: int, workers: int) -> Trainee:
    from spanwise.tasks.twikers.finetune.training import Trial

    return Trial(recipe, data, vocabulary, rank, workers)
