"""What a sweep leaves behind: adapters, scores, the comparison with `off`, and figures."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.hashing import content_key
from spanwise.storage.results.tables import FINETUNE_COMPARISON, FINETUNE_PREDICTIONS, FINETUNE_SCORES
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.models.causal import Model
from spanwise.tasks.twikers.finetune import comparison, figures
from spanwise.tasks.twikers.finetune.encoding import Task
from spanwise.tasks.twikers.finetune.metrics import headline
from spanwise.tasks.twikers.finetune.recipe import ADAPTER_FILES, ADAPTER_KIND, PREDICTIONS, SWEPT, varied
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.finetune.trials import Planned, record_trials

_GROUP = ("task", *SWEPT)


def report_sweep(
    job: Job, model: Model, trials: Sequence[Planned], outcomes: Mapping[str, Output | SpanwiseError]
) -> None:
    finished = [(trial, output) for trial in trials if isinstance(output := outcomes[trial.name], Output)]
    job.summary["adapters"] = {trial.name: _publish(job, model, trial, output) for trial, output in finished}
    curves = record_trials(job, trials, outcomes, job.summary["adapters"])

    rows = _compare(job, finished)
    job.publish(FINETUNE_COMPARISON, rows, model=model.name)
    job.summary["scores"] = headlines = [row for row in rows if row["headline"]]
    for row in rows:
        job.metric(row["metric"], row["task"], row["variant"].replace("+", "-"), *varied(row, rows), value=row["mean"])

    if compared := [row for row in headlines if row.get("ci_low") is not None]:
        job.figure("differences", figures.differences(compared))
    drawn = [(trial.settings, curves[trial.name]) for trial, _ in finished]
    job.figure("loss", figures.curves(drawn, "train_loss", "Training loss"))
    if with_kernels := [each for each, (trial, _) in zip(drawn, finished, strict=True) if trial.recipe.design]:
        job.figure("deviation", figures.curves(with_kernels, "mean_deviation", "Mean deviation of the kernels"))


def _publish(job: Job, model: Model, trial: Planned, output: Output) -> str:
    """Publish a trial's scores, its predictions and its adapter. Return the adapter's exact name."""
    scores = ({"metric": name, "value": value} for name, value in output.summary["metrics"].items())
    job.publish(FINETUNE_SCORES, scores, **trial.settings, trial=trial.name, model=model.name)
    job.publish_outputs(FINETUNE_PREDICTIONS, [output], PREDICTIONS, **trial.settings)
    adapters = job.workspace.artifacts(ADAPTER_KIND)
    part = adapters.parts(trial.name).adopt(output, ADAPTER_FILES)
    details = {
        "model": model.locator,
        "model_version": model.version,
        "dtype": model.dtype,
        "task": trial.data.summary["task"],
    }
    return adapters.publish(trial.name, [part], details | {"settings": trial.settings}).reference


def _compare(job: Job, finished: Sequence[tuple[Planned, Output]]) -> list[dict[str, Any]]:
    """Compare the variants within each group of trials that differ only in variant and seed."""
    groups: dict[tuple[Any, ...], dict[str, dict[int, Output]]] = {}
    for trial, output in finished:
        variants = groups.setdefault(tuple(trial.settings[key] for key in _GROUP), {})
        variants.setdefault(trial.settings["variant"], {})[trial.settings["seed"]] = output
    tasks = {trial.settings["task"]: Task.from_json(trial.data.summary["task"]) for trial, _ in finished}
    units = []
    for (task, *_), variants in groups.items():
        sources = [(variant, seed, each.key) for variant, seeds in variants.items() for seed, each in seeds.items()]
        key = content_key(comparison.ALGORITHM_VERSION, sources)
        units.append(Unit(key, partial(comparison.compare_trials, tasks[task], variants)))
    return [
        dict(zip(_GROUP, group, strict=True), **row, headline=row["metric"] == headline(tasks[group[0]], group[0]))
        for group, output in zip(groups, job.compute("compare", units), strict=True)
        for row in output.summary["rows"]
    ]
