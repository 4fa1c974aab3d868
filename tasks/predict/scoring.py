"""Scoring a range of a data set's positions with each method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spanwise.storage.arrays import Ints
from spanwise.storage.commits import Attempt, Output, Summary
from spanwise.tasks.ngram.results import Scan
from spanwise.tasks.ngram.texts import Texts
from spanwise.tasks.predict.context import scan_context
from spanwise.tasks.predict.sources import PinnedSources, Sources
from spanwise.tasks.predict.windows import Window, windows

# Raise this whenever the same input would give other rows.
ALGORITHM_VERSION = 1

# Longer matches are rare, so accuracy by match length pools them with this one.
LONGEST_REPORTED = 16
# A position counts as verbatim after a corpus match this long, or one that is the whole of a shorter context.
VERBATIM_TOKENS = 50
_VERBATIM_AT_LEAST = 16


@dataclass(frozen=True)
class Assignment:
    """Positions `[start, stop)` of one pack of a data set's texts."""

    dataset: str
    pack: int
    texts: Output
    start: int
    stop: int
    methods: Sequence[str]
    context_length: int
    stride: int
    block: int  # The positions that the bootstrap resamples together.


def score(pinned: PinnedSources, task: Assignment, attempt: Attempt) -> Summary:
    """Write `predictions.parquet`, and `tallies.parquet` with the hits in each block by source and match length."""
    sources, texts = pinned.open(), Texts(task.texts)
    found = list(windows(np.diff(texts.starts) - 1, task.context_length, task.stride, range(task.start, task.stop)))
    contexts = [texts.document_tokens(window.document)[window.start : window.stop].astype(np.int64) for window in found]
    sizes = [window.stop - window.scored for window in found]
    number, start = (np.repeat([getattr(window, name) for window in found], sizes) for name in ("document", "start"))
    position = np.concatenate([np.arange(window.scored, window.stop) for window in found])
    target = texts.tokens[texts.starts[number] + position].astype(np.int64)
    document = texts.ids().take(number)

    scans = [scan_context(text)[window.scored - window.start :] for window, text in zip(found, contexts, strict=True)]
    context = Scan.join(scans)
    tables = {"exact": _columns(context, "context", document, start + context.evidence)}
    tables["gim"], verbatim = tables["exact"], None
    if sources.index:
        corpus = _scan_corpus(sources, found, contexts)
        tables["infinigram"] = _columns(corpus, "corpus", *sources.index.locate(corpus.evidence))
        tables["gim"] = _choose(corpus.match_length > context.match_length, tables["infinigram"], tables["exact"])
        verbatim = int((corpus.match_length >= np.clip(position - start, _VERBATIM_AT_LEAST, VERBATIM_TOKENS)).sum())

    shared = {"document": document, "position": position, "target": target, "target_text": _texts(sources, target)}
    predictions, tallies = [], []
    for method in task.methods:
        predicted = tables[method]["predicted"].to_numpy()
        own = {"predicted_text": _texts(sources, predicted), "correct": predicted == target}
        labels = {"dataset": task.dataset, "method": method, "context_length": task.context_length}
        own |= {name: pa.repeat(value, len(target)) for name, value in labels.items()}
        table = pa.table(shared | own | dict(zip(tables[method].column_names, tables[method].columns, strict=True)))
        predictions.append(table)
        tallies.append(_tally(table, number, position // task.block))
    attempt.write_table("predictions.parquet", pa.concat_tables(predictions))
    attempt.write_table("tallies.parquet", pa.concat_tables(tallies))
    return {"verbatim": verbatim}


def _scan_corpus(sources: Sources, found: Sequence[Window], contexts: Sequence[Ints]) -> Scan:
    """Scan all the windows in one call, with end-of-text tokens between them."""
    assert sources.index
    joined = np.concatenate([part for text in contexts for part in (text, [sources.index.end_of_text])])
    ends = np.cumsum([len(text) + 1 for text in contexts]) - 1
    scored = [np.arange(end - (window.stop - window.scored), end) for window, end in zip(found, ends, strict=True)]
    return sources.index.scan(joined)[np.concatenate(scored)]


def _columns(scan: Scan, source: str, documents: pa.Array, positions: Ints) -> pa.Table:
    columns = {name: column for name, column in vars(scan).items() if name != "evidence"}
    evidence = {"evidence_document": documents, "evidence_position": positions}
    return pa.table(columns | evidence | {"source": pa.repeat(source, len(scan))})


def _choose(first: NDArray[np.bool_], one: pa.Table, other: pa.Table) -> pa.Table:
    return pa.table({name: pc.if_else(first, one[name], other[name]) for name in one.column_names})


def _texts(sources: Sources, tokens: Ints) -> pa.Array:
    return pa.array(sources.tokenizer.token_texts(tokens), pa.string())


def _tally(predictions: pa.Table, documents: Ints, blocks: Ints) -> pa.Table:
    keys = {"method": predictions["method"], "document": documents, "block": blocks, "source": predictions["source"]}
    keys["match_length"] = pc.min_element_wise(predictions["match_length"], LONGEST_REPORTED, skip_nulls=False)
    grouped = pa.table(keys | {"correct": predictions["correct"]}).group_by(list(keys), use_threads=False)
    counted = grouped.aggregate([("correct", "sum"), ("correct", "count")])
    return counted.rename_columns({"correct_sum": "hits", "correct_count": "tokens"})
