"""Stopping a sweep's worst settings early, by successive halving."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from spanwise.storage.errors import InputError
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.rows import grouped_by
from spanwise.tasks.twikers.finetune.recipe import SWEPT, TrialSummary
from spanwise.workflows.finetune.trials import ROUND_DIVISORS, PlannedTrial, Sweep, TrialResults


def run_with_halving(sweep: Sweep, trials: Sequence[PlannedTrial]) -> TrialResults:
    """Return each trial's result. That of one which was stopped is its checkpoint.

    Each round waits for all its trials, so the same ones are stopped whatever the cluster and the order.
    """
    if (fewest := min(trial.recipe.steps for trial in trials)) < ROUND_DIVISORS[0]:
        raise InputError(f"a trial of {fewest} steps cannot be stopped early.\nRaise --steps or --epochs.")
    results: TrialResults = {}
    for divisor in ROUND_DIVISORS:
        results |= sweep.run(trials, paused=results, divisor=divisor)
        trials = better_half(trials, results)
    return results | sweep.run(trials, paused=results)


def better_half(trials: Sequence[PlannedTrial], results: TrialResults) -> list[PlannedTrial]:
    """Return the trials of the better half of the settings, for each task and variant.

    A setting's loss is the mean over its seeds, so no seed is chosen. One with a failed trial is the worst.
    """
    kept = []
    for rivals in grouped_by(trials, lambda trial: (trial.settings["task"], trial.settings["variant"])).values():
        by_setting = grouped_by(rivals, lambda trial: tuple(trial.settings[key] for key in SWEPT))
        losses = {setting: _loss(seeds, results) for setting, seeds in by_setting.items()}
        # Settings that make no difference, as the kernels' rate without kernels, count once.
        distinct = sorted({loss for loss in losses.values() if loss < math.inf})
        distinct += [math.inf] * sum(loss == math.inf for loss in losses.values())
        worst_kept = distinct[(len(distinct) - 1) // 2]
        kept += [trial for setting, seeds in by_setting.items() if losses[setting] <= worst_kept for trial in seeds]
    return [trial for trial in kept if isinstance(results[trial.name], Output)]


def _loss(seeds: Sequence[PlannedTrial], results: Mapping[str, Output[TrialSummary] | Exception]) -> float:
    outputs = [results[trial.name] for trial in seeds]
    losses = [each.summary.metrics["validation_loss"] if isinstance(each, Output) else None for each in outputs]
    return fmean(loss if loss is not None and math.isfinite(loss) else math.inf for loss in losses)
