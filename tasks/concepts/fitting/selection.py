"""Fitting one kind of vector at one layer, and choosing each detector's threshold. No test sample is in reach here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.concepts.datasets.labels import UNKNOWN, Concept
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting.probe import Probe, write_probes
from spanwise.tasks.concepts.fitting.recipe import POOLED_DETECTORS, Choice, Choices, Recipe, best_layers, probe_name
from spanwise.tasks.concepts.fitting.reductions import reduce_scores, reduction_of, states_for
from spanwise.tasks.concepts.fitting.thresholds import Scores, conformal_threshold, f1_at, sweep, tail_thresholds
from spanwise.tasks.concepts.fitting.vectors import Candidates, vector_rounds
from spanwise.tasks.models.devices import device
from spanwise.tasks.rounds import Rounds, run_in_process
from spanwise.tasks.rows import grouped_by

_SCORES_AT_ONCE = 1 << 23

_Best = tuple[int, float | None, float | None, float]  # A column, its sparsity, its threshold and its F1.


def fit_layer(
    train: Stream, calibration: Stream, concepts: Sequence[Concept], recipe: Recipe, attempt: Attempt
) -> Choices:
    """Fit in this process, write the probes, and return each concept's choices."""
    train = replace(train)  # A copy, so that its files stay mapped no longer than this.
    fitted = run_in_process(layer_rounds(train, concepts, recipe))
    return select(train, replace(calibration), concepts, recipe, fitted, attempt)


def layer_rounds(train: Stream, concepts: Sequence[Concept], recipe: Recipe) -> Rounds[dict[str, Candidates]]:
    """Return the candidates of each probe that the recipe's detectors need, by its name."""
    fitted = {}
    for name, detectors in _by_probe(recipe, train.layer).items():
        states = states_for(detectors[0], train)
        if len(states.groups()) > 1:
            fitted[name] = yield from vector_rounds(states, concepts, recipe)
        else:
            (fitted[name],) = yield [partial(_fit_one_group, states, concepts, recipe)]
    return fitted


def select(
    train: Stream,
    calibration: Stream,
    concepts: Sequence[Concept],
    recipe: Recipe,
    fitted: Mapping[str, Candidates],
    attempt: Attempt,
) -> Choices:
    """Write the probes of `fitted`, cut down to the columns that were chosen, and return each concept's choices."""
    probes: dict[str, Probe] = {}
    choices: list[Choice] = []
    for name, detectors in _by_probe(recipe, train.layer).items():
        candidates = replace(fitted[name], probe=fitted[name].probe.to(device()))
        streams = states_for(detectors[0], train), states_for(detectors[0], calibration)
        best = best_layers(choose(*streams, candidates, concepts, replace(recipe, detectors=tuple(detectors))))
        columns = sorted({choice.column for choice in best})
        probes[name] = candidates.probe.take(columns)
        choices += [replace(choice, column=columns.index(choice.column)) for choice in best]
    write_probes(attempt, probes)
    return Choices(choices)


def _fit_one_group(train: Stream, concepts: Sequence[Concept], recipe: Recipe) -> Candidates:
    return run_in_process(vector_rounds(train, concepts, recipe))


def _by_probe(recipe: Recipe, layer: int) -> dict[str, list[str]]:
    detectors = sorted(recipe.detectors, key=lambda name: name in POOLED_DETECTORS)
    return grouped_by(detectors, lambda name: probe_name(recipe.vector, layer, name))


def choose(
    train: Stream, calibration: Stream, candidates: Candidates, concepts: Sequence[Concept], recipe: Recipe
) -> Iterator[Choice]:
    """Yield each detector's best choice in each run of columns. The runs are as short as memory asks."""
    labels = calibration.sample_labels()
    train_labels = train.sample_labels()
    tokens = calibration.counts()[0] * [concept.located for concept in concepts]
    tokens *= "superactivator" in recipe.detectors
    owners = candidates.owners
    rows = max(calibration.samples, train.samples * ("conformal" in recipe.detectors), 0 if owners else tokens.sum())
    step = max(1, _SCORES_AT_ONCE // int(rows))
    for first in range(0, len(candidates.probe), step):
        columns = range(first, min(first + step, len(candidates.probe)))
        probe = candidates.probe.take(columns)
        if owners:
            columns_by_concept = {owners[column]: range(at, at + 1) for at, column in enumerate(columns)}
        else:
            columns_by_concept = dict.fromkeys(range(len(concepts)), range(len(columns)))
        inside = {number: candidates_at for number, candidates_at in columns_by_concept.items() if tokens[number]}
        reduced = reduce_scores(calibration, probe, set(map(reduction_of, recipe.detectors)), recipe.seed, inside)
        train_scores = reduce_scores(train, probe).samples["max"] if "conformal" in recipe.detectors else None
        for number, candidates_at in columns_by_concept.items():
            known = labels[:, number] != UNKNOWN
            part = slice(candidates_at.start, candidates_at.stop)
            samples = {name: scores[known, part] for name, scores in reduced.samples.items()}
            # Without labelled calibration tokens, `sweep` stands in for `superactivator`.
            usable = ("sweep" if d == "superactivator" and number not in inside else d for d in recipe.detectors)
            for detector in dict.fromkeys(usable):
                if detector == "conformal" and train_scores is not None:
                    negatives = samples["max"][labels[known, number] == 0]
                    chosen = _conformal(train_scores[:, part], train_labels[:, number], negatives, recipe.alpha)
                else:
                    positive = labels[known, number] == 1
                    chosen = _best(detector, samples, positive, reduced.inside.get(number), recipe.sparsities)
                column = first + candidates_at[chosen[0]]
                about = concepts[number].name, recipe.vector, detector, calibration.layer
                fault = candidates.faults[column] if candidates.faults else None
                # A vector of zeros gives every sample one score, and any threshold on that says yes to all.
                verdict = (None, None, 0.0) if fault == "zero" else chosen[1:]
                yield Choice(*about, column, None if owners else column, *verdict, fault)


def _best(
    detector: str, samples: Mapping[str, Scores], labels: np.ndarray, tokens: Scores | None, sparsities: Sequence[float]
) -> _Best:
    """Return the column, the sparsity, the threshold and the F1 that do best on calibration."""
    scores = samples[reduction_of(detector)]
    if detector == "sweep":
        thresholds, f1 = sweep(scores, labels)
        return int(f1.argmax()), None, float(thresholds[f1.argmax()]), float(f1.max())
    positives = tokens if detector == "superactivator" and tokens is not None else scores[labels]
    thresholds = tail_thresholds(positives, sparsities)
    f1 = f1_at(scores, labels, thresholds)
    row, column = divmod(int(f1.argmax()), f1.shape[1])
    return column, sparsities[row], float(thresholds[row, column]), float(f1.max())


def _conformal(train: Scores, labels: np.ndarray, negatives: Scores, alpha: float) -> _Best:
    """Choose on the training split, so that the calibration negatives stay as fresh as any new one."""
    tried = np.nextafter(conformal_threshold(train[labels == 0], alpha), np.inf)
    f1 = f1_at(train[labels != UNKNOWN], labels[labels != UNKNOWN] == 1, tried[None])[0]
    threshold = float(conformal_threshold(negatives[:, f1.argmax()], alpha))
    return int(f1.argmax()), None, threshold if np.isfinite(threshold) else None, float(f1.max())
