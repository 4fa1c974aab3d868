"""One shard of an index, memory-mapped."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.storage.errors import VERIFY_REMEDY, SpanwiseError
from spanwise.storage.filesystem.arrays import Ints, Tokens, map_packed
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.ngram.texts import Texts, TextsSummary
from spanwise.tasks.models.tokenizer import StoredTokenizer

_BLOCK = 1 << 20


class SuffixArray(NamedTuple):
    """A shard as the compiled searches take it. An entry of `suffixes` or `buckets` is a word shifted by `shift`."""

    tokens: Tokens
    suffixes: NDArray[np.uint64]
    buckets: NDArray[np.uint64]
    shift: int


class Shard(Texts):
    def __init__(self, output: Output[TextsSummary], offset: int) -> None:
        """offset: the position in the whole corpus of the shard's first token."""
        super().__init__(output)
        self.offset = offset
        self.size = output.summary.size
        self.documents = output.summary.documents

    @cached_property
    def array(self) -> SuffixArray:
        """Its files, mapped on first use."""
        suffixes, shift = map_packed(self.output.local("suffixes.npy"))
        buckets, _ = map_packed(self.output.local("buckets.npy"))
        ranks = buckets >> np.uint64(shift)
        if ranks[-1] != self.size or (ranks[1:] < ranks[:-1]).any():  # The compiled searches take them on trust.
            raise SpanwiseError(f"{self.output.folder / 'buckets.npy'} is damaged.\n{VERIFY_REMEDY}")
        return SuffixArray(self.tokens, suffixes, buckets, shift)

    def positions(self, ranks: Ints | slice) -> Ints:
        """Return where in the shard the suffixes of these ranks start."""
        positions = (self.array.suffixes[ranks] >> np.uint64(self.array.shift)).astype(np.int64)
        if positions.max(initial=0) >= self.size:
            raise SpanwiseError(f"{self.output.folder / 'suffixes.npy'} is damaged.\n{VERIFY_REMEDY}")
        return positions

    def first_positions(self, ranks: range, count: int) -> list[int]:
        """Return where in the corpus the first `count` of these suffixes start."""
        first = np.empty(0, np.int64)
        step = max(_BLOCK, count)
        for rank in ranks[::step]:
            starts = np.concatenate([first, self.positions(slice(rank, min(rank + step, ranks.stop)))])
            first = np.partition(starts, count - 1)[:count]
        return list((self.offset + np.sort(first)).tolist())

    def place(self, position: int) -> tuple[int, int]:
        """Turn a position in the corpus into its document's number, and the position there."""
        number = int(self.numbers(np.array([position - self.offset]))[0])
        return number, position - self.offset - int(self.starts[number])

    def locate(self, positions: Ints) -> tuple[pa.Array, Ints]:
        """Turn positions in the corpus into the ids of their documents, and the positions there."""
        numbers = self.numbers(positions - self.offset)
        return self.rows(numbers, ["id"])["id"].combine_chunks(), positions - self.offset - self.starts[numbers]

    def following(self, position: int, limit: int) -> list[int]:
        """Return up to `limit` stored tokens from a position in the corpus."""
        return list(self.tokens[position - self.offset :][:limit].tolist())

    def number_of(self, column: str, name: str) -> int:
        """Return the number of the first document with this `id` or `source`, or -1."""
        return int(self.ids(column).index(name).as_py())

    def outline(self, number: int, tokenizer: StoredTokenizer) -> tuple[dict[str, Any], Ints | None]:
        """Return a long document's row of `documents.parquet`, and the places where `Tokenizer.marks` can cut it."""
        row = self.row(number)
        return row, tokenizer.load().marks(self.document_tokens(number)) if row["text"] is None else None

    def stretch(self, number: int, start: int, stop: int) -> Tokens:
        """Return some of a document's tokens."""
        return self.document_tokens(number)[start:stop]

    def document(self, number: int) -> tuple[dict[str, Any], Tokens]:
        """Return a document's row of `documents.parquet`, and its tokens."""
        return self.row(number), self.document_tokens(number)

    def stored(self, numbers: Ints) -> list[tuple[dict[str, Any], Tokens]]:
        """Return `document` of each of `numbers`."""
        return list(zip(self.rows(numbers).to_pylist(), map(self.document_tokens, numbers.tolist()), strict=True))

    def token_counts(self) -> Ints:
        """Return (vocabulary,): how often each token occurs."""
        firsts: Ints = (self.array.buckets >> np.uint64(self.array.shift)).astype(np.int64)
        return firsts[1:] - firsts[:-1]

    def find(self, query: list[int]) -> range:
        """Return the ranks of the suffixes that start with `query`.

        This is `bisect`, and not compiled: one search takes microseconds either way, and loading Numba takes a second.
        """
        if not query:
            return range(self.size)
        tokens, suffixes, buckets, shift = self.array
        low, high = (buckets.item(token) >> shift for token in (query[0], query[0] + 1))
        if len(query) == 1:
            return range(low, high)
        view = tokens.data
        length = len(query)
        ranks = range(self.size)

        def prefix(rank: int) -> list[int]:
            start = suffixes.item(rank) >> shift
            return view[start : start + length].tolist()

        low = bisect_left(ranks, query, low, high, key=prefix)
        if low == high or prefix(low) != query:
            return range(0)
        return range(low, bisect_right(ranks, query, low, high, key=prefix))
