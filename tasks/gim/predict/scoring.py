"""Scoring a range of a data set's positions with each method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.gim.ngram.texts import Texts
from spanwise.tasks.gim.predict.assignment import Assignment
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.catalogue import METHODS, NAMED, NUMBER, SOURCE_NAMES, Tuning, Variant
from spanwise.tasks.gim.predict.methods import Predictions, predict
from spanwise.tasks.gim.predict.sources import PinnedSources, Sources

PREDICTION = Algorithm("predicting and scoring tokens", 1)

# Longer matches are rare, so accuracy by match length pools them with this one.
LONGEST_REPORTED = 16

_IN_CORPUS = [NUMBER[name] for name, source in NAMED.items() if source.in_corpus]


@dataclass(frozen=True)
class ScoredRange:
    verbatim: int | None  # The positions that follow a long match in the corpus, if there is one.


def score(
    pinned: PinnedSources, tuning: Tuning, variants: Sequence[Variant], task: Assignment, attempt: Attempt
) -> ScoredRange:
    """Predict one range of positions with each variant, and return how many follow a long match in the corpus.

    Write `predictions.parquet`, and `tallies.parquet` with the hits in each block by source and match length.
    """
    sources = pinned.open()
    batch = task.batch()
    by_variant = predict(sources, batch, tuning, variants)
    documents = Texts(task.texts).ids().take(batch.documents).combine_chunks()
    shared = {"document": documents, "position": batch.positions, "target": batch.targets}
    shared["target_text"] = _texts(sources, batch.targets)
    tables = []
    for variant in variants:
        if not variant.without:
            labels = {"dataset": task.dataset, "context_length": task.context_length}
            labels |= {"method": variant.method, "threshold": variant.threshold}
            repeated = {name: pa.repeat(value, len(batch)) for name, value in labels.items()}
            tables.append(pa.table(repeated | shared | _columns(sources, by_variant[variant], batch, documents)))
    attempt.write_table("predictions.parquet", pa.concat_tables(tables, promote_options="default"))

    exact = [by_variant[Variant(name)].match_length for name in ("exact", "infinigram") if Variant(name) in by_variant]
    tallies = [
        _tally(number, variant, by_variant[variant], np.max(exact, axis=0), batch, task.block)
        for number, variant in enumerate(variants)
    ]
    attempt.write_table("tallies.parquet", pa.concat_tables(tallies))
    return ScoredRange(batch.verbatim(exact[1]) if sources.index else None)


def _columns(sources: Sources, predictions: Predictions, batch: Batch, documents: pa.Array) -> dict[str, pa.Array]:
    places = predictions.evidence.copy()
    in_corpus = np.isin(predictions.source, _IN_CORPUS) & (predictions.evidence >= 0)
    if sources.index:
        holders, places[in_corpus] = sources.index.locate(predictions.evidence[in_corpus])
        documents = pc.replace_with_mask(documents, in_corpus, holders)
    return {
        "predicted": predictions.predicted,
        "predicted_text": _texts(sources, predictions.predicted),
        "correct": predictions.predicted == batch.targets,
        "probability": predictions.probability.astype(float),
        "target_probability": predictions.target_probability.astype(float),
        "source": pa.array(SOURCE_NAMES).take(predictions.source),
        "match_length": _known(predictions.match_length),
        "occurrences": _known(predictions.occurrences),
        "evidence_document": pc.if_else(places >= 0, documents, None),
        "evidence_position": _known(places),
    }


def _known(values: Ints) -> pa.Array:
    return pa.array(values.astype(np.int64), mask=values < 0)


def _texts(sources: Sources, tokens: Ints) -> pa.Array:
    return pa.array(sources.tokenizer.token_texts(tokens), pa.string())


def _tally(
    number: int, variant: Variant, predictions: Predictions, longest: Ints, batch: Batch, block: int
) -> pa.Table:
    """longest: the longest exact match in any source, under which all but the two exact methods are reported."""
    length = predictions.match_length if variant.method in ("exact", "infinigram") else longest
    keys = {"variant": np.full(len(batch), number), "document": batch.documents, "block": batch.positions // block}
    keys |= {"source": predictions.source, "match_length": np.minimum(length, LONGEST_REPORTED)}
    # A model's smallest probabilities underflow.
    surprise = (
        -np.log(np.maximum(predictions.target_probability, 1e-38), dtype=float) * METHODS[variant.method].full_support
    )
    table = pa.table(keys | {"hits": predictions.predicted == batch.targets, "surprise": surprise})
    counted = table.group_by(list(keys), use_threads=False).aggregate(
        [("hits", "sum"), ("hits", "count"), ("surprise", "sum")]
    )
    return counted.rename_columns({"hits_sum": "hits", "hits_count": "tokens", "surprise_sum": "surprise"})
