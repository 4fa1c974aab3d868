"""What a sweep leaves behind: adapters, scores, the comparison with `off`, and figures."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.models.causal import Model
from spanwise.tasks.rows import Row, grouped
from spanwise.tasks.twikers.finetune import comparison, figures
from spanwise.tasks.twikers.finetune.metrics import headline
from spanwise.tasks.twikers.finetune.recipe import ADAPTER_FILES, CURVES, PREDICTIONS, SWEPT, TrialSummary, varied
from spanwise.workflows.display import counted
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.finetune import ADAPTER, tables
from spanwise.workflows.finetune.trials import PlannedTrial, TrialResults, record_trials

_GROUP = ("task", *SWEPT)


def report_sweep(
    job: Job, model: Model, tasks: dict[str, Row], trials: Sequence[PlannedTrial], results: TrialResults
) -> tables.FinetuneSummary:
    """Store the adapters, publish the scores and their comparison, and return the run's summary."""
    trained = [(trial, output) for trial in trials if isinstance(output := results[trial.name], Output)]
    finished = [(trial, output) for trial, output in trained if not output.summary.paused_at]
    stopped = [trial.name for trial, output in trained if output.summary.paused_at]
    adapters = {trial.name: _publish(job, model, trial, output) for trial, output in finished}
    counts = record_trials(job, trials, results, adapters)
    rows = _compare(job, finished)
    job.publish(tables.FINETUNE_COMPARISON, rows, model=model.name)
    headlines = [row for row in rows if row["headline"]]
    _warn_of_missing_intervals(job, headlines)
    for row in rows:
        job.metric(row["metric"], row["task"], row["variant"].replace("+", "-"), *varied(row, rows), value=row["mean"])
    if compared := [row for row in headlines if row.get("ci_low") is not None]:
        job.figure("differences", figures.differences(compared))
    drawn = [(trial.settings, (output.folder / CURVES).read_json()) for trial, output in trained]
    job.figure("loss", figures.curves(drawn, "train_loss", "Training loss"))
    if any(point["metric"] == "validation_loss" for _, points in drawn for point in points):
        job.figure("validation", figures.curves(drawn, "validation_loss", "Validation loss"))
    if with_kernels := [each for each, (trial, _) in zip(drawn, trained, strict=True) if trial.recipe.design]:
        job.figure("deviation", figures.curves(with_kernels, "mean_deviation", "Mean deviation of the kernels"))
    return tables.FinetuneSummary(**vars(counts), tasks=tasks, adapters=adapters, scores=headlines, stopped=stopped)


def _publish(job: Job, model: Model, trial: PlannedTrial, output: Output[TrialSummary]) -> str:
    """Publish a trial's scores, its predictions and its adapter. Return the adapter's exact name."""
    scores = ({"metric": name, "value": value} for name, value in output.summary.metrics.items())
    job.publish(tables.FINETUNE_SCORES, scores, **trial.settings, trial=trial.name, model=model.name)
    job.publish_outputs(tables.FINETUNE_PREDICTIONS, [output], PREDICTIONS, **trial.settings)
    details = {
        "model": model.locator,
        "model_version": model.version,
        "dtype": model.dtype,
        "quantize": trial.recipe.quantize,
        "task": asdict(trial.data.summary.task),
        "settings": trial.settings,
    }
    return job.save_artifact(ADAPTER, trial.name, [output], details, ADAPTER_FILES).reference


def _warn_of_missing_intervals(job: Job, rows: Sequence[Row]) -> None:
    missing = [row for row in rows if row.get("difference") is not None and row["ci_low"] is None]
    for task, of_task in grouped(missing, "task").items():
        examples = of_task[0]["examples"]
        if examples < comparison.FEWEST_EXAMPLES:
            job.warn(
                f"{task} has {counted(examples, 'scored example')}, too few for an interval, so its differences from "
                f"off may be chance. An interval needs {comparison.FEWEST_EXAMPLES}."
            )
        else:
            variants = ", ".join(dict.fromkeys(row["variant"] for row in of_task))
            job.warn(
                f"in {task}, nearly every resample gives {variants} the same difference from off in "
                f"{of_task[0]['metric']}, so there is no interval. Score more examples, or train for longer."
            )


def _compare(job: Job, finished: Sequence[tuple[PlannedTrial, Output]]) -> list[dict[str, Any]]:
    """Compare the variants within each group of trials that differ only in variant and seed."""
    groups: dict[tuple[Any, ...], dict[str, dict[int, Output]]] = {}
    for trial, output in finished:
        variants = groups.setdefault(tuple(trial.settings[key] for key in _GROUP), {})
        variants.setdefault(trial.settings["variant"], {})[trial.settings["seed"]] = output
    tasks = {trial.settings["task"]: trial.data.summary.task for trial, _ in finished}
    units = []
    for (task, *_), variants in groups.items():
        sources = [(variant, seed, each.key) for variant, seeds in variants.items() for seed, each in seeds.items()]
        key = unit_key(comparison.COMPARISON, sources)
        units.append(Unit(key, partial(comparison.compare_trials, tasks[task], variants)))
    return [
        dict(zip(_GROUP, group, strict=True), **row, headline=row["metric"] == headline(tasks[group[0]], group[0]))
        for group, output in zip(groups, job.compute("compare", units), strict=True)
        for row in output.summary.rows
    ]
