"""Tracing: the maximal spans of a text that occur verbatim in the corpus."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.corpus.documents import Document, read_documents
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.gim.ngram.coverage import Coverage
from spanwise.tasks.gim.ngram.index import Index, PinnedIndex
from spanwise.tasks.gim.ngram.matches import match_prefixes
from spanwise.tasks.gim.ngram.rare_spans import Rarity, log_probabilities, rarest, whole_word_spans
from spanwise.tasks.gim.ngram.span_sources import find_sources, rank_documents
from spanwise.tasks.models.bulk import encode_texts
from spanwise.tasks.models.tokenizer import Encoding
from spanwise.tasks.rows import Row, grouped_by, rows_table

TRACING = Algorithm("tracing", 2)
SPANS = "traces.parquet"
SCORES = "scores.parquet"
TEXTS = "texts.parquet"
DOCUMENTS = "documents.parquet"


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


def maximal_spans(index: Index, text: Ints, min_length: int) -> tuple[Spans, Ints]:
    """Return the spans of at least `min_length` tokens that occur, and would not with a token more at either end.

    Also return the length of the longest match that ends with each token.
    """
    blocks = [(m.length, m.counts(), m.examples()) for m in match_prefixes(index.shards, text, index.end_of_text)]
    length, count, position = np.concatenate(blocks, axis=1)
    stop = np.flatnonzero((length >= min_length) & (np.append(length[1:], 0) <= length))
    return Spans(stop - length[stop], stop, count[stop], position[stop]), length[1:]


def trace_pieces(
    pinned: PinnedIndex, min_length: int, rarity: Rarity | None, pieces: Sequence[Piece], attempt: Attempt
) -> TracedPack:
    """Trace each document of `pieces`, field by field, into `SPANS`, `SCORES` and `TEXTS`. Return the totals.

    rarity: keep only the rare spans of whole words, and write their ranked `DOCUMENTS` too.
    """
    index = pinned.open()
    left_out = Counter[str]()
    items = [(piece.file.dataset, document) for piece in pieces for document in read_documents([piece], left_out)]
    fields = _Fields(index, items)
    owner = np.repeat(fields.items, np.diff(fields.starts))
    tokens = np.bincount(owner[fields.joined != index.end_of_text], minlength=len(items))

    spans, lengths = maximal_spans(index, fields.joined, min_length)
    if rarity:
        start, stop = fields.whole_word_spans(lengths, min_length)
        logs = log_probabilities(fields.tokens(start, stop), index.token_counts / index.token_count)
        kept = rarest(logs, owner[start], tokens, rarity.share)
        start = start[kept]
        stop = stop[kept]
        rows = fields.span_rows(start, stop)
        for row, log in zip(rows, logs[kept].tolist(), strict=True):
            row["log_probability"] = log
        documents = _add_ranked_documents(index, rarity, fields.tokens(start, stop), rows, owner[start], items)
        attempt.write_table(DOCUMENTS, documents)
    else:
        start = spans.start
        stop = spans.stop
        rows = fields.span_rows(start, stop)
        ids, positions = index.locate(spans.position)
        for row, count, name, position in zip(rows, spans.count, ids.to_pylist(), positions, strict=True):
            row |= {"count": count, "document": name, "document_position": position}
    attempt.write_table(SPANS, rows_table(rows))
    attempt.write_table(TEXTS, rows_table(fields.rows[field] for field in np.unique(fields.holding(start))))

    edges = np.bincount(start, minlength=len(owner) + 1) - np.bincount(stop, minlength=len(owner) + 1)
    covered = np.bincount(owner[np.flatnonzero(np.cumsum(edges))], minlength=len(items))
    longest = np.zeros(len(items), np.int64)
    np.maximum.at(longest, owner, lengths)
    coverage = np.divide(covered, tokens, out=np.full(len(items), np.nan), where=tokens > 0)
    scores = {
        "dataset": [dataset for dataset, _ in items],
        "item": [item.id for _, item in items],
        "coverage": coverage,
        "longest": longest,
        "tokens": tokens,
        "spans": np.bincount(owner[start], minlength=len(items)),
    }
    attempt.write_table(SCORES, pa.table(scores))
    return TracedPack(dict(left_out), Coverage.of(tokens, covered, longest))


class _Fields:
    """The fields of a pack's items. They are traced as one text, `joined`, with an end-of-text token after each."""

    def __init__(self, index: Index, items: Sequence[tuple[str, Document]]) -> None:
        self._tokenizer = index.tokenizer
        self.items = np.repeat(np.arange(len(items)), np.array([len(item.fields) for _, item in items], np.int64))
        self.rows = [
            {"dataset": dataset, "item": item.id, "field": place, "text": text}
            for dataset, item in items
            for place, text in item.fields.items()
        ]
        self._encoded, _ = encode_texts(index.tokenizer, [row["text"] for row in self.rows])
        self.starts = np.cumsum([0, *(len(ids) + 1 for ids in self._encoded)])
        parts = (part for ids in self._encoded for part in (ids, [index.end_of_text]))
        self.joined = np.concatenate([np.empty(0, np.int64), *parts])

    def holding(self, positions: Ints) -> Ints:
        """Return the field of each position."""
        return np.searchsorted(self.starts, positions, side="right") - 1

    def tokens(self, starts: Ints, stops: Ints) -> list[Ints]:
        """Return the tokens of each span."""
        return [self.joined[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]

    def whole_word_spans(self, lengths: Ints, min_length: int) -> Ints:
        """Return (2, spans): the starts and stops of each field's `whole_word_spans`."""
        spans = [np.empty((2, 0), np.int64)]
        for field in np.unique(self.holding(np.flatnonzero(lengths >= min_length))).tolist():
            own = lengths[self.starts[field] : self.starts[field + 1] - 1]
            found = whole_word_spans(self.rows[field]["text"], self._encoding(field), own, min_length)
            spans.append(self.starts[field] + np.array(found))
        return np.concatenate(spans, axis=1)

    def span_rows(self, starts: Ints, stops: Ints) -> list[Row]:
        """Return what each span is in its own field. The spans are in order."""
        rows = []
        bounds = np.searchsorted(starts, self.starts)
        for field in np.flatnonzero(np.diff(bounds)).tolist():
            text = self.rows[field]["text"]
            encoding = self._encoding(field)
            for span in range(bounds[field], bounds[field + 1]):
                start = starts[span] - self.starts[field]
                stop = stops[span] - self.starts[field]
                first, last = _whole_characters(text, encoding, start, stop)
                own = {"char_start": first, "char_end": last, "text": text[first:last], "tokens": stop - start}
                rows.append(self.rows[field] | own)
        return rows

    def _encoding(self, field: int) -> Encoding:
        return self._tokenizer.align(self.rows[field]["text"], self._encoded[field])


def _add_ranked_documents(
    index: Index,
    rarity: Rarity,
    spans: Sequence[Ints],
    rows: Sequence[Row],
    owners: Ints,
    items: Sequence[tuple[str, Document]],
) -> pa.Table:
    """Give each span's row its count and its best document, and return a row for each span in each document."""
    found = find_sources(index, spans, rarity.documents)
    documents: list[Row] = []
    for item, own in grouped_by(range(len(spans)), owners.item).items():
        sources = (source for span in own for source in found[span].sources)
        ranks = rank_documents(items[item][1].text, sources, index.tokenizer)
        of_item = []
        for span in own:
            best = min(found[span].sources, key=lambda source: ranks[source.document_start].rank)
            rows[span].update(count=found[span].count, document=best.document, document_position=best.position)
            for source in found[span].sources:
                of_item.append(
                    {name: rows[span][name] for name in ("dataset", "item", "field", "char_start", "char_end")}
                    | vars(ranks[source.document_start])
                    | {"document": source.document, "document_position": source.position}
                    | dict(zip(("before", "text", "after"), source.texts(index.tokenizer), strict=True))
                )
        documents += sorted(of_item, key=itemgetter("rank"))
    return rows_table(documents)


def _whole_characters(text: str, encoding: Encoding, start: int, stop: int) -> tuple[int, int]:
    """Return the characters of tokens `[start, stop)`, less one at either end of which they hold only some bytes."""
    first = int(encoding.starts[start])
    last = int(encoding.ends[stop - 1])
    if start > 0 and encoding.ends[start - 1] > first and not text[first].isascii():
        first += 1
    if stop < len(encoding.ids) and encoding.starts[stop] < last:
        last -= 1
    return first, max(first, last)
