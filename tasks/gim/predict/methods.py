"""Each method's predictions for a batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.ngram.results import Scan
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.block import Block
from spanwise.tasks.gim.predict.catalogue import FAMILIES, NAMED, NUMBER, Family, Source, Tuning, Variant
from spanwise.tasks.gim.predict.context import scan_context
from spanwise.tasks.gim.predict.continuations import Continuations
from spanwise.tasks.gim.predict.evidence import gather
from spanwise.tasks.gim.predict.mixture import Mixture
from spanwise.tasks.gim.predict.sources import Sources

# The source that a method asks for its whole distribution.
_ASKS = {"fuzzy": "fuzzy", "corpus-fuzzy": "corpus-fuzzy", "gim": "fuzzy"}
# The families that the gate mixes for a method. For `gim` it does so only to choose between two sources.
_MIXES: dict[str, tuple[Family, ...]] = {
    "gim": ("corpus", "context", "fuzzy"),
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


def gim_choice_in(sources: Sources, block: Block, variant: Variant) -> Ints:
    """Return the number of the source that `gim` takes at each position of a block in which all three were asked.

    If it is gated, `fuzzy` replaces a short exact match only where the mixture finds its top token no less likely.
    """
    block = block.only(mixed_families(variant))
    corpus, context, fuzzy = map(block.by_source.get, ("corpus", "context", "fuzzy"))
    lengths = corpus.strength if corpus else None, context.strength if context else None
    if not fuzzy or not (corpus or context):
        return gim_choice(*lengths, None, None)
    usable = fuzzy.distinct > 0
    if variant.gated:
        in_corpus = gim_choice(*lengths, None, None) == NUMBER["corpus"]
        exact_top = np.where(in_corpus, corpus.top() if corpus else -1, context.top() if context else -1)
        mixture = sources.gate.mix(block, sources.unigram)
        usable &= mixture.contributions(fuzzy.top()).sum(axis=1) >= mixture.contributions(exact_top).sum(axis=1)
    return gim_choice(*lengths, usable, variant.threshold)


def mixed_families(variant: Variant) -> set[Family]:
    """Return the families of sources that a variant combines."""
    return {family for family in _MIXES.get(variant.method, ()) if family != variant.without}


def ask(sources: Sources, batch: Batch, tuning: Tuning, variants: Collection[Variant], *more: str) -> Iterator[Block]:
    """Yield the continuations that `variants` need, and those of the sources named in `more`."""
    names = {*more, *(_ASKS[variant.method] for variant in variants if variant.method in _ASKS)}
    if not sources.matcher:
        names.discard("fuzzy")  # The stand-in serves the mixture alone.
    families = {
        each for variant in variants if variant.method != "gim" or variant.gated for each in mixed_families(variant)
    }
    names.update(sources.gate.source_names(families))
    at_hand = [name for name in NAMED if name in names and NAMED[name].family in sources.families]
    if at_hand or any(variant.method == "llm" for variant in variants):
        yield from gather(sources, batch, tuning, at_hand, records=bool(families) and not sources.gate.is_classic)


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

    parts = defaultdict(list)
    choices = defaultdict(list)
    for block in ask(sources, batch, tuning, variants):
        for variant, predictions in _predict_block(sources, block, tuning, variants):
            parts[variant].append(predictions)
        for variant in (variant for variant in variants if variant.gated):
            choices[variant].append(gim_choice_in(sources, block, variant))
    by_variant |= {variant: Predictions.join(by_block) for variant, by_block in parts.items()}

    exact = by_variant[Variant("exact")]
    fuzzy = by_variant.get(Variant("fuzzy"))
    for variant in by_variant.keys() & {Variant("fuzzy"), Variant("corpus-fuzzy")}:
        # It finds nothing after a single token, or where the lists that were probed are empty.
        by_variant[variant] = Predictions.chosen(by_variant[variant].predicted < 0, [by_variant[variant], exact])
    for variant in variants:
        if variant.method == "gim":
            choice = np.concatenate(choices[variant]) if variant.gated else None
            by_variant[variant] = _gim(by_variant.get(Variant("infinigram")), exact, fuzzy, variant, choice)
    return by_variant


def _gim(
    corpus: Predictions | None, context: Predictions, fuzzy: Predictions | None, variant: Variant, choice: Ints | None
) -> Predictions:
    """choice: the gate's, if it has a say. The paper's rule needs no more than the two scans."""
    if choice is None:
        choice = gim_choice(
            corpus.match_length if corpus and variant.without != "corpus" else None,
            context.match_length if variant.without != "context" else None,
            fuzzy.predicted >= 0 if fuzzy and variant.without != "fuzzy" else None,
            variant.threshold,
        )
    option = (choice == NUMBER["corpus"]) + 2 * (choice == NUMBER["fuzzy"])
    return Predictions.chosen(option, [context, corpus or context, fuzzy or context])


def _predict_block(
    sources: Sources, block: Block, tuning: Tuning, variants: Collection[Variant]
) -> Iterator[tuple[Variant, Predictions]]:
    targets = block.targets
    for name in ("fuzzy", "corpus-fuzzy"):
        if continuations := block.by_source.get(name):
            yield Variant(name), _traced(continuations, NAMED[name], continuations.top(), targets)
    for variant in variants:
        if variant.method == "mixture":
            mixture = sources.gate.mix(block.only(mixed_families(variant)), sources.unigram)
            yield variant, _mixed(mixture, mixture.likeliest(), targets)
    methods = {variant.method for variant in variants}
    if sources.llm and methods & {"llm", "llm+corpus"}:
        from spanwise.tasks.models.next_token import next_token_probabilities

        model = next_token_probabilities(sources.llm, block.text[: block.positions[-1]], len(targets))
        rows = np.arange(len(targets))
        unknown = np.full(len(targets), -1)
        best = model.argmax(axis=1)
        shares = model[rows, best], model[rows, targets]
        yield Variant("llm"), Predictions(unknown, unknown, best, *shares, unknown, np.full(len(rows), NUMBER["llm"]))
        if "llm+corpus" in methods:
            mixture = sources.gate.mix(block.only(_MIXES["llm+corpus"]), sources.unigram).scaled(1 - tuning.llm_weight)
            model *= np.float32(tuning.llm_weight)
            best = np.concatenate([(dense + model[some]).argmax(axis=1) for some, dense in mixture.dense()])
            yield Variant("llm+corpus"), _mixed(mixture, best, targets, model[rows, best], model[rows, targets])


def _traced(continuations: Continuations, source: Source, predicted: Ints, targets: Ints) -> Predictions:
    """Describe `predicted` as one source sees it."""
    unknown = np.full(len(targets), -1)
    length, occurrences = (
        (continuations.strength, continuations.totals.astype(np.int64)) if source.is_exact else (unknown, unknown)
    )
    shares = continuations.share(predicted), continuations.share(targets)
    number = np.full(len(targets), NUMBER[source.name])
    return Predictions(length, occurrences, predicted, *shares, continuations.place(predicted), number)


def _mixed(
    mixture: Mixture,
    predicted: Ints,
    targets: Ints,
    model_predicted: NDArray[Any] | float = 0,
    model_target: NDArray[Any] | float = 0,
) -> Predictions:
    """Describe a mixture's predictions, each by the source that gives it most. A model may add its part."""
    parts = np.column_stack([mixture.contributions(predicted), np.broadcast_to(model_predicted, len(targets))])
    hits = mixture.contributions(targets).sum(axis=1) + model_target
    numbers = np.array([*(NUMBER[source.name] for source in mixture.sources), NUMBER["llm"]])[parts.argmax(axis=1)]
    length, occurrences, evidence = np.full((3, len(targets)), -1)
    for name, continuations in mixture.continuations.items():
        if len(rows := np.flatnonzero(numbers == NUMBER[name])):
            seen = _traced(continuations[rows], NAMED[name], predicted[rows], targets[rows])
            length[rows] = seen.match_length
            occurrences[rows] = seen.occurrences
            evidence[rows] = seen.evidence
    return Predictions(length, occurrences, predicted, parts.sum(axis=1), hits, evidence, numbers)
