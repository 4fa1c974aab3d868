"""Scoring a range of a data set's positions with each method."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.results.tables import PREDICTIONS
from spanwise.storage.workspace.commits import Attempt, Summary
from spanwise.tasks.gim.ngram.texts import Texts
from spanwise.tasks.gim.predict.assignment import Assignment
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.catalogue import METHODS, SOURCES, Tuning, Variant
from spanwise.tasks.gim.predict.methods import SOURCE_NAMES, Predictions, predict
from spanwise.tasks.gim.predict.sources import PinnedSources, Sources

# Raise this whenever the same input would give other rows.
ALGORITHM_VERSION = 1

# Longer matches are rare, so accuracy by match length pools them with this one.
LONGEST_REPORTED = 16

_IN_CORPUS = [number for number, source in enumerate(SOURCES) if source.in_corpus]


def score(
    pinned: PinnedSources, tuning: Tuning, variants: Sequence[Variant], task: Assignment, attempt: Attempt
) -> Summary:
    """Write `predictions.parquet`, and `tallies.parquet` with the hits in each block by source and match length."""
    sources, batch = pinned.open(), task.batch()
    made = predict(sources, batch, tuning, variants)
    documents = Texts(task.texts).ids().take(batch.documents).combine_chunks()
    shared = {"document": documents, "position": batch.positions, "target": batch.targets}
    shared["target_text"] = _texts(sources, batch.targets)
    tables = []
    for variant in variants:
        if not variant.without:
            labels = {"dataset": task.dataset, "context_length": task.context_length}
            labels |= {"method": variant.method, "threshold": variant.threshold}
            repeated = {
                name: pa.repeat(pa.scalar(value, PREDICTIONS.schema.field(name).type), len(batch))
                for name, value in labels.items()
            }
            tables.append(pa.table(repeated | shared | _columns(sources, made[variant], batch, documents)))
    attempt.write_table("predictions.parquet", pa.concat_tables(tables))

    exact = [made[Variant(name)].match_length for name in ("exact", "infinigram") if Variant(name) in made]
    tallies = [
        _tally(number, variant, made[variant], np.max(exact, axis=0), batch, task.block)
        for number, variant in enumerate(variants)
    ]
    attempt.write_table("tallies.parquet", pa.concat_tables(tallies))
    return {"verbatim": batch.verbatim(exact[1]) if sources.index else None}


def _columns(sources: Sources, made: Predictions, batch: Batch, documents: pa.Array) -> dict[str, pa.Array]:
    places, in_corpus = made.evidence.copy(), np.isin(made.source, _IN_CORPUS) & (made.evidence >= 0)
    if sources.index:
        holders, places[in_corpus] = sources.index.locate(made.evidence[in_corpus])
        documents = pc.replace_with_mask(documents, in_corpus, holders)
    return {
        "predicted": made.predicted,
        "predicted_text": _texts(sources, made.predicted),
        "correct": made.predicted == batch.targets,
        "probability": made.probability.astype(float),
        "target_probability": made.target_probability.astype(float),
        "source": pa.array(SOURCE_NAMES).take(made.source),
        "match_length": _known(made.match_length),
        "occurrences": _known(made.occurrences),
        "evidence_document": pc.if_else(places >= 0, documents, None),
        "evidence_position": _known(places),
    }


def _known(values: Ints) -> pa.Array:
    return pa.array(values.astype(np.int64), mask=values < 0)


def _texts(sources: Sources, tokens: Ints) -> pa.Array:
    return pa.array(sources.tokenizer.token_texts(tokens), pa.string())


def _tally(number: int, variant: Variant, made: Predictions, longest: Ints, batch: Batch, block: int) -> pa.Table:
    """longest: the longest exact match in any source, under which all but the two exact methods are reported."""
    length = made.match_length if variant.method in ("exact", "infinigram") else longest
    keys = {"variant": np.full(len(batch), number), "document": batch.documents, "block": batch.positions // block}
    keys |= {"source": made.source, "match_length": np.minimum(length, LONGEST_REPORTED)}
    # A model's smallest probabilities underflow.
    surprise = -np.log(np.maximum(made.target_probability, 1e-38), dtype=float) * METHODS[variant.method].full_support
    table = pa.table(keys | {"hits": made.predicted == batch.targets, "surprise": surprise})
    counted = table.group_by(list(keys), use_threads=False).aggregate(
        [("hits", "sum"), ("hits", "count"), ("surprise", "sum")]
    )
    return counted.rename_columns({"hits_sum": "hits", "hits_count": "tokens", "surprise_sum": "surprise"})
