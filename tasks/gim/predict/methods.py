"""Each method's predictions for a batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.gim.ngram.results import Scan
from spanwise.tasks.gim.predict import mixture
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.catalogue import FAMILIES, NUMBER, SOURCES, UNIGRAM, Family, Tuning, Variant
from spanwise.tasks.gim.predict.context import scan_context
from spanwise.tasks.gim.predict.evidence import Block, gather
from spanwise.tasks.gim.predict.findings import Findings
from spanwise.tasks.gim.predict.gate import Statistics
from spanwise.tasks.gim.predict.sources import Sources

LLM = len(SOURCES)
SOURCE_NAMES = (*NUMBER, "llm")

_USES: dict[str, tuple[Family, ...]] = {
    "fuzzy": ("fuzzy",),
    "corpus-fuzzy": ("corpus-fuzzy",),
    "gim": ("fuzzy",),
    "mixture": FAMILIES,
    "llm+corpus": ("corpus", "corpus-fuzzy"),
}


@dataclass(frozen=True)
class Predictions(Scan):
    """A scan, with the source that gave each prediction most. What a source cannot tell is -1."""

    source: Ints

    @classmethod
    def of(cls, scan: Scan, source: str) -> Predictions:
        """Return a scan's predictions, all from one source."""
        return cls(**vars(scan), source=np.full(len(scan), NUMBER[source]))

    @classmethod
    def chosen(cls, choice: NDArray[Any], options: Sequence[Predictions]) -> Predictions:
        """Take each position from the option that `choice` names."""
        return cls(*(np.choose(choice, [getattr(option, field.name) for option in options]) for field in fields(cls)))


def gim_choice(
    corpus: Ints | None, context: Ints | None, fuzzy: NDArray[np.bool_] | None, threshold: int | None
) -> Ints:
    """Return the number of the source that the paper's rule takes at each position. A source that is None is absent.

    corpus, context: the longest matches' lengths. fuzzy: where that source found anything.
    """
    in_corpus, in_context = (-1 if lengths is None else lengths for lengths in (corpus, context))
    choice = np.where(np.greater(in_corpus, in_context), NUMBER["corpus"], NUMBER["context"])
    if fuzzy is None or threshold is None:
        return choice
    return np.where(fuzzy & (np.maximum(in_corpus, in_context) < threshold), NUMBER["fuzzy"], choice)


def predict(
    sources: Sources, batch: Batch, tuning: Tuning, variants: Collection[Variant]
) -> dict[Variant, Predictions]:
    """Return the predictions of `variants`, and of `exact` and `infinigram`, which cost little."""
    in_context = Scan.join([scan_context(text)[window.scored - window.start :] for window, text in batch])
    in_context.evidence[:] += batch.starts
    by_variant = {Variant("exact"): Predictions.of(in_context, "context")}
    if sources.index:
        text, positions = batch.joined(sources.index.end_of_text)
        by_variant[Variant("infinigram")] = Predictions.of(sources.index.scan(text)[positions], "corpus")

    families = {family for variant in variants for family in _USES.get(variant.method, ())} & {*sources.families}
    parts = defaultdict(list)
    if families or any(variant.method == "llm" for variant in variants):
        for block in gather(sources, batch, tuning, families):
            for variant, predictions in _predict_block(sources, block, batch.targets[block.rows], tuning, variants):
                parts[variant].append(predictions)
    by_variant |= {variant: Predictions.join(by_block) for variant, by_block in parts.items()}

    exact = by_variant[Variant("exact")]
    fuzzy = by_variant.get(Variant("fuzzy"))
    for variant in (Variant("fuzzy"), Variant("corpus-fuzzy")):
        if (
            variant in by_variant
        ):  # It finds nothing after a single token, or where the lists that were probed are empty.
            by_variant[variant] = Predictions.chosen(by_variant[variant].predicted < 0, [by_variant[variant], exact])
    for variant in variants:
        if variant.method == "gim":
            by_variant[variant] = _gim(by_variant.get(Variant("infinigram")), exact, fuzzy, variant)
    return by_variant


def _gim(corpus: Predictions | None, context: Predictions, fuzzy: Predictions | None, variant: Variant) -> Predictions:
    choice = gim_choice(
        corpus.match_length if corpus and variant.without != "corpus" else None,
        context.match_length if variant.without != "context" else None,
        fuzzy.predicted >= 0 if fuzzy and variant.without != "fuzzy" else None,
        variant.threshold,
    )
    option = (choice == NUMBER["corpus"]) + 2 * (choice == NUMBER["fuzzy"])
    return Predictions.chosen(option, [context, corpus or context, fuzzy or context])


def _predict_block(
    sources: Sources, block: Block, targets: Ints, tuning: Tuning, variants: Collection[Variant]
) -> Iterator[tuple[Variant, Predictions]]:
    for name in ("fuzzy", "corpus-fuzzy"):
        if findings := block.findings.get(name):
            yield Variant(name), _traced(findings, NUMBER[name], findings.top(), targets)
    methods = {variant.method for variant in variants}
    if methods & {"mixture", "llm+corpus"}:
        statistics = Statistics.of(block.findings, len(targets))
    for variant in variants:
        if variant.method == "mixture":
            weights = sources.gate.weights(statistics, {*FAMILIES} - {variant.without})
            yield (
                variant,
                _mixed(sources, block, weights, mixture.likeliest(block.findings, sources.unigram, weights), targets),
            )
    if sources.llm and methods & {"llm", "llm+corpus"}:
        from spanwise.tasks.models.next_token import next_token_probabilities

        model = next_token_probabilities(sources.llm, block.text[: block.positions[-1]], len(targets))
        rows = np.arange(len(targets))
        unknown = np.full(len(targets), -1)
        best = model.argmax(axis=1)
        alone = Predictions(unknown, unknown, best, model[rows, best], model[rows, targets], unknown, unknown * 0 + LLM)
        yield Variant("llm"), alone
        if "llm+corpus" in methods:
            weights = sources.gate.weights(statistics, _USES["llm+corpus"]) * (1 - tuning.llm_weight)
            model *= np.float32(tuning.llm_weight)
            best = (mixture.mix(block.findings, sources.unigram, weights) + model).argmax(axis=1)
            yield (
                Variant("llm+corpus"),
                _mixed(sources, block, weights, best, targets, model[rows, best], model[rows, targets]),
            )


def _traced(findings: Findings, number: int, predicted: Ints, targets: Ints) -> Predictions:
    """Describe `predicted` as one source sees it."""
    unknown = np.full(len(targets), -1)
    fuzzy = SOURCES[number].is_fuzzy
    length, occurrences = (unknown, unknown) if fuzzy else (findings.strength, findings.totals.astype(np.int64))
    shares = findings.share(predicted), findings.share(targets)
    return Predictions(
        length, occurrences, predicted, *shares, findings.place(predicted), np.full(len(targets), number)
    )


def _mixed(
    sources: Sources,
    block: Block,
    weights: Floats,
    predicted: Ints,
    targets: Ints,
    model_predicted: NDArray[Any] | float = 0,
    model_target: NDArray[Any] | float = 0,
) -> Predictions:
    """Describe a weighted sum's predictions, each by the source that gives it most. A model may add its part."""
    weighted_shares = weights * mixture.source_shares(block.findings, sources.unigram, predicted)
    weighted_shares = np.column_stack([weighted_shares, np.broadcast_to(model_predicted, len(targets))])
    hits = (weights * mixture.source_shares(block.findings, sources.unigram, targets)).sum(axis=1) + model_target
    source = weighted_shares.argmax(axis=1)
    length, occurrences, evidence = np.full((3, len(targets)), -1)
    for number in np.unique(source[source < UNIGRAM]):
        rows = np.flatnonzero(source == number)
        seen = _traced(block.findings[SOURCES[number].name][rows], number, predicted[rows], targets[rows])
        length[rows] = seen.match_length
        occurrences[rows] = seen.occurrences
        evidence[rows] = seen.evidence
    return Predictions(length, occurrences, predicted, weighted_shares.sum(axis=1), hits, evidence, source)
