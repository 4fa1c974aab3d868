"""The stages that `finetune` and `style` share: from settings to trials, and from trials to their records."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.keys import UnitKey, unit_key
from spanwise.storage.results import tables
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.models.causal import Model
from spanwise.tasks.models.pretrained import WORKER_BYTES
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.batches import held_out_count
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.preparing import TrainingSet
from spanwise.tasks.twikers.finetune.recipe import CURVES, Recipe, TrialSummary
from spanwise.tasks.twikers.kernels.design import Design
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.reservations import Reservation
from spanwise.workflows.engine.trainee import Team, Trainee, Training
from spanwise.workflows.engine.training import train
from spanwise.workflows.finetune.config import TrialsConfig
from spanwise.workflows.finetune.tables import TrialsSummary
from spanwise.workflows.finetune.watching import LiveCurves

# A round of halving ends after the steps divided by one of these, where a trial has just measured its validation loss.
ROUND_DIVISORS = (4, 2)


@dataclass(frozen=True)
class PlannedTrial:
    name: str
    settings: dict[str, Any]  # What sets it apart from the run's other trials.
    recipe: Recipe
    data: Output[TrainingSet]

    @property
    def used(self) -> Row:
        """The settings that the config leaves open, or that others override, as this trial has them."""
        from spanwise.tasks.twikers.finetune.network import lora_targets

        recipe = self.recipe
        examples = _examples_trained_on(self.data, recipe.hold_out)
        epochs = round(recipe.steps / math.ceil(examples / recipe.batch_size), 3)
        sizes = {"steps": recipe.steps, "epochs": epochs, "max_length": self.data.summary.task.max_length}
        targets = lora_targets(recipe, _model_type(recipe.model)) if recipe.rank else None
        return sizes | {"examples": examples, "lora_targets": targets, "dtype": recipe.model.dtype}


TrialResults = dict[str, Output[TrialSummary] | SpanwiseError]  # By the trials' names.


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
    examples = _examples_trained_on(data, varying.get("hold_out", False))
    steps = config.steps or math.ceil(config.epochs * math.ceil(examples / config.batch_size))
    steps += varying.get("plain_steps", 0)
    shared = tuple(config.lora_targets), config.batch_size, config.gradient_checkpointing
    return Recipe(model, design, steps, *shared, **varying)


@dataclass(frozen=True)
class Sweep:
    job: Job
    config: TrialsConfig
    vocabulary: Vocabulary

    def run(self, trials: Sequence[PlannedTrial], paused: TrialResults | None = None, divisor: int = 1) -> TrialResults:
        """Train each trial for its steps over `divisor`, from its output in `paused` if it has one there."""
        earlier = {name: each for name, each in (paused or {}).items() if isinstance(each, Output)}
        trainings = [self._training(trial, earlier.get(trial.name), divisor) for trial in trials]
        live = LiveCurves(self.job)

        def watch(key: UnitKey, curves: list[Row]) -> None:
            for trial, training in zip(trials, trainings, strict=True):
                if training.key == key:
                    is_over = curves[-1]["step"] == trial.recipe.steps
                    live.show(trial.name, trial.used | trial.settings, curves, finished=is_over)

        workers = self.config.train_workers
        needs = Needs(self.config.gpus, _worker_bytes(trials[0], workers))
        store = self.job.workspace.units("train")
        with live.sending():
            outputs = train(self.job, trainings, store, workers, needs, stage=_stage(divisor), watch=watch)
        errors = [output for output in outputs if isinstance(output, SpanwiseError)]
        if len(errors) == len(outputs):
            raise errors[0]
        return {
            trial.name: _after(earlier.get(trial.name), output) if isinstance(output, Output) else output
            for trial, output in zip(trials, outputs, strict=True)
        }

    def _training(self, trial: PlannedTrial, paused: Output[TrialSummary] | None, divisor: int) -> Training:
        recipe = trial.recipe
        examples = trial.data.summary
        steps = recipe.steps // divisor
        # By the tokens themselves, so that a file that was only touched or moved trains nothing again.
        inputs = recipe, trial.data.files, examples.task
        key = unit_key(*inputs) if divisor == 1 else unit_key(*inputs, steps)
        begin = partial(_begin, recipe, trial.data, self.vocabulary, paused, steps)
        cost = steps * examples.tokens / examples.examples
        most = self.config.trials_per_pass
        # LLM.int8 picks its outliers from all the rows of a pass, so one trial's rows would change another's.
        cannot_share = recipe.sharded or recipe.full or recipe.quantize == "8bit"
        is_alone = cannot_share or most == 1 or self.config.train_workers > 1
        group: Hashable = None if is_alone else (examples.task.outputs, recipe.pack)
        team = None if is_alone else partial(_team, most)
        return Training(key, begin, steps, self.config.checkpoint_every, cost, group, team)


def record_trials(
    job: Job, trials: Sequence[PlannedTrial], results: TrialResults, adapters: Mapping[str, str]
) -> TrialsSummary:
    """Publish the tables `trials` and `curves`, from which MLflow's child runs are made, and return the counts."""
    rows = []
    curves = []
    for trial in trials:
        result = results[trial.name]
        row = {"trial": trial.name, "settings": json.dumps(trial.settings), "steps": trial.recipe.steps}
        row["used"] = json.dumps(trial.used)
        if isinstance(result, SpanwiseError):
            reason = str(result).partition("\n")[0]
            job.warn(f"the trial {trial.name} failed: {reason} The table `trials` has the whole message.")
            rows.append(row | {"status": "failed", "error": str(result), "metrics": "{}"})
            continue
        metrics = {name: value for name, value in result.summary.metrics.items() if value is not None}
        row |= {"metrics": json.dumps(metrics), "seconds": result.summary.seconds, "adapter": adapters.get(trial.name)}
        if placement := result.summary.placement:
            row |= {"node": placement.node, "gpu_ids": ",".join(map(str, placement.gpus))}
        if result.summary.paused_at:
            row["steps"] = result.summary.paused_at
        rows.append(row | {"status": "stopped" if result.summary.paused_at else "finished"})
        curves += [point | {"trial": trial.name} for point in (result.folder / CURVES).read_json()]
    job.publish(tables.TRIALS, rows)
    job.publish(tables.CURVES, curves)
    failed = [name for name, result in results.items() if isinstance(result, SpanwiseError)]
    # A trial that was stopped early has no last round, so the first one counts.
    return TrialsSummary(len(trials), job.reused(_stage(ROUND_DIVISORS[0])) or job.reused(_stage(1)), failed)


def _stage(divisor: int) -> str:
    return "train" if divisor == 1 else f"train to 1/{divisor}"


def _examples_trained_on(data: Output[TrainingSet], hold_out: bool) -> int:
    examples = data.summary.examples - hold_out * held_out_count(data.summary.examples)
    if not examples:
        raise InputError("a task has only one training example, so none can be held out.\nLeave out --stop-early.")
    return examples


@cache
def _model_type(model: Model) -> str:
    return str(model.config().model_type)


def _worker_bytes(trial: PlannedTrial, workers: int) -> int:
    recipe = trial.recipe
    if not recipe.quantize and not recipe.sharded:
        return recipe.model.memory()
    from spanwise.tasks.twikers.finetune.memory import estimate

    return WORKER_BYTES + estimate(recipe, trial.data.summary.task.outputs, 1, workers).frozen


def _after(paused: Output[TrialSummary] | None, output: Output) -> Output[TrialSummary]:
    """Count the seconds of a trial's earlier rounds too."""
    typed = output.typed(TrialSummary)
    seconds = typed.summary.seconds + (paused.summary.seconds if paused else 0)
    return replace(typed, summary=replace(typed.summary, seconds=seconds))


def _begin(
    recipe: Recipe,
    data: Output[TrainingSet],
    vocabulary: Vocabulary,
    paused: Output[TrialSummary] | None,
    steps: int,
    rank: int,
    workers: int,
) -> Trainee:
    from spanwise.tasks.twikers.finetune.training import Trial

    trial = Trial(recipe, data, vocabulary, rank, workers, pause_at=steps)
    if paused:
        with paused.as_folder() as folder:
            trial.restore(folder)
    return trial


def _team(most: int | None, memory_share: float) -> Team:
    from spanwise.tasks.twikers.finetune import team

    return team.Team(most, memory_share)
