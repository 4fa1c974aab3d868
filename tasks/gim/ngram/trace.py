"""Tracing: the maximal spans of a text that occur verbatim in the corpus."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.corpus.documents import read_documents
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.gim.ngram.coverage import Coverage
from spanwise.tasks.gim.ngram.index import Index, PinnedIndex
from spanwise.tasks.gim.ngram.matches import match_prefixes
from spanwise.tasks.models.bulk import encode_texts
from spanwise.tasks.models.tokenizer import Encoding
from spanwise.tasks.rows import rows_table

TRACING = Algorithm("tracing", 2)
SPANS = "traces.parquet"
SCORES = "scores.parquet"


@dataclass(frozen=True)
class TracedPack:
    left_out: dict[str, int]
    coverage: Coverage


@dataclass(frozen=True)
class Spans:
    """Spans `[start, stop)` of a text in order, each with its count and one position in the corpus."""

    start: Ints
    stop: Ints
    count: Ints
    position: Ints

    def covered(self, size: int) -> Ints:
        """Return the positions that lie in some span of a text of `size` tokens."""
        edges = np.bincount(self.start, minlength=size + 1) - np.bincount(self.stop, minlength=size + 1)
        return np.flatnonzero(np.cumsum(edges)[:size])


def maximal_spans(index: Index, text: Ints, min_length: int) -> tuple[Spans, Ints]:
    """Return the spans of at least `min_length` tokens that occur, and would not with a token more at either end.

    Also return the length of the longest match that ends with each token.
    """
    blocks = [(m.length, m.counts(), m.examples()) for m in match_prefixes(index.shards, text, index.end_of_text)]
    length, count, position = np.concatenate(blocks, axis=1)
    stop = np.flatnonzero((length >= min_length) & (np.append(length[1:], 0) <= length))
    return Spans(stop - length[stop], stop, count[stop], position[stop]), length[1:]


def trace_pieces(pinned: PinnedIndex, min_length: int, pieces: Sequence[Piece], attempt: Attempt) -> TracedPack:
    """Trace each document of `pieces`, field by field, into `SPANS` and `SCORES`. Return the totals."""
    index = pinned.open()
    left_out = Counter[str]()
    items = [(piece.file.dataset, document) for piece in pieces for document in read_documents([piece], left_out)]
    fields = [(number, *field) for number, (_, item) in enumerate(items) for field in item.fields.items()]
    encoded, _ = encode_texts(index.tokenizer, [text for *_, text in fields])

    # All the fields are traced as one text, with end-of-text tokens between them.
    starts = np.cumsum([0, *(len(ids) + 1 for ids in encoded)])
    joined = np.concatenate([np.empty(0, np.int64), *(part for ids in encoded for part in (ids, [index.end_of_text]))])
    spans, lengths = maximal_spans(index, joined, min_length)
    documents, positions = index.locate(spans.position)

    rows = []
    span_bounds = np.searchsorted(spans.start, starts)
    for field in np.flatnonzero(np.diff(span_bounds)):
        number, place, text = fields[field]
        encoding = index.tokenizer.align(text, encoded[field])
        dataset, item = items[number]
        for span in range(span_bounds[field], span_bounds[field + 1]):
            start = spans.start[span] - starts[field]
            stop = spans.stop[span] - starts[field]
            char_start, char_end = _whole_characters(text, encoding, start, stop)
            rows.append(
                {"dataset": dataset, "item": item.id, "field": place, "char_start": char_start, "char_end": char_end}
                | {"text": text[char_start:char_end], "tokens": stop - start, "count": spans.count[span]}
                | {"document": documents[span].as_py(), "document_position": positions[span]}
            )
    attempt.write_table(SPANS, rows_table(rows))

    owner = np.repeat([number for number, *_ in fields], np.diff(starts)).astype(np.int64)
    tokens = np.bincount(owner[joined != index.end_of_text], minlength=len(items))
    covered = np.bincount(owner[spans.covered(len(joined))], minlength=len(items))
    longest = np.zeros(len(items), np.int64)
    np.maximum.at(longest, owner, lengths)
    coverage = np.divide(covered, tokens, out=np.full(len(items), np.nan), where=tokens > 0)
    scores = {
        "dataset": [dataset for dataset, _ in items],
        "item": [item.id for _, item in items],
        "coverage": coverage,
        "longest": longest,
        "tokens": tokens,
        "spans": np.bincount(owner[spans.start], minlength=len(items)),
    }
    attempt.write_table(SCORES, pa.table(scores))
    return TracedPack(dict(left_out), Coverage.of(tokens, covered, longest))


def _whole_characters(text: str, encoding: Encoding, start: int, stop: int) -> tuple[int, int]:
    """Return the characters of tokens `[start, stop)`, less one at either end of which they hold only some bytes."""
    first = int(encoding.starts[start])
    last = int(encoding.ends[stop - 1])
    if start > 0 and encoding.ends[start - 1] > first and not text[first].isascii():
        first += 1
    if stop < len(encoding.ids) and encoding.starts[stop] < last:
        last -= 1
    return first, max(first, last)
