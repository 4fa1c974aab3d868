"""The exact index, as users query it."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Ints, Tokens
from spanwise.storage.workspace.artifacts import Artifacts
from spanwise.tasks.gim.ngram.hits import Term
from spanwise.tasks.gim.ngram.metadata import Condition, Where, metadata_of, written_conditions
from spanwise.tasks.gim.ngram.pattern import Pattern
from spanwise.tasks.gim.ngram.results import Document, Excerpt, NextTokens, Passage, Scan
from spanwise.tasks.gim.ngram.selection import Options, Query, Selection, whole_number
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.ngram.shards import Hosts, Shards
from spanwise.tasks.gim.ngram.tallies import Question
from spanwise.tasks.gim.ngram.texts import TextsSummary
from spanwise.tasks.gim.ngram.units import TextUnit, units_of
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer, TokenizerIdentity


@dataclass(frozen=True)
class PinnedIndex:
    """One version of an index, small enough to send to a worker."""

    indices: Artifacts
    reference: str
    hosts: Hosts | None

    def open(self) -> Index:
        """Return the index. Its files are not checked again."""
        return Index(self.indices, self.reference, check_files=False, hosts=self.hosts)


class Index:
    """One version of an exact index. Queries take text or token ids, and any number of threads may share it.

    No match crosses the end of a document, which counts as the end-of-text token.
    """

    def __init__(
        self, indices: Artifacts, reference: str, *, check_files: bool = True, hosts: Hosts | None = None
    ) -> None:
        """hosts: the machines that hold the shards, and check them. Without them, this one does."""
        self._indices = indices
        manifest = indices.open(reference)
        if check_files and not hosts:
            manifest.require_valid()
        self._parts = manifest.parts
        self.name = manifest.name
        self.version = manifest.version
        self.text_version = manifest.content_version  # Merging leaves it as it is.
        self.reference = manifest.reference
        self.size_in_bytes = manifest.size_in_bytes
        self.token_count: int = manifest.details["tokens"]
        self.document_count: int = manifest.details["documents"]
        identity = TokenizerIdentity(**manifest.details["tokenizer"])
        self.stored_tokenizer = StoredTokenizer(identity, indices.tokenizers(manifest.name))
        self.end_of_text = identity.end_of_text
        self.vocabulary = identity.vocabulary
        stored = (part.typed(TextsSummary) for part in manifest.parts)
        parts = [part for part in stored if part.summary.documents]
        offsets = accumulate((part.summary.size for part in parts), initial=0)
        self.shards = Shards(map(Shard, parts, offsets), hosts)
        self._document = lru_cache(maxsize=4)(self._read_document)
        self._outline = lru_cache(maxsize=4)(self._read_outline)
        self._stretch = lru_cache(maxsize=4)(self._read_stretch)

    @property
    def pinned(self) -> PinnedIndex:
        """This very version, in a form that can be sent to a worker."""
        return PinnedIndex(self._indices, self.reference, self.shards.hosts)

    @cached_property
    def units(self) -> list[TextUnit]:
        """Its units in the order of the corpus's positions. Some may be empty."""
        return [unit for part in self._parts for unit in units_of(part)]

    def __repr__(self) -> str:
        return f"<Index {self.reference}: {self.token_count:,} tokens, {self.document_count:,} documents>"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer that it was built with."""
        return self.stored_tokenizer.load()

    @cached_property
    def token_counts(self) -> Ints:
        """(vocabulary,): how often each token occurs. The end-of-text token counts the documents."""
        return sum(self.shards.ask_all(Shard.token_counts), np.zeros(self.vocabulary, np.int64))

    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`."""
        return list(self.tokenizer.encode(text).ids.tolist())

    def decode(self, token_ids: Sequence[int] | Tokens) -> str:
        """Return the text of `token_ids`."""
        return self.tokenizer.decode(self._ids(token_ids))

    def select(
        self,
        query: Query | None = None,
        *,
        substring: bool = False,
        ignore_case: bool = False,
        ignore_spacing: bool = False,
        whole_words: bool = False,
        and_: str | Sequence[Query] = (),
        not_: str | Sequence[Query] = (),
        where: Where = (),
    ) -> Selection:
        """Select the occurrences of `query` in the documents that have all of `and_`, none of `not_`, and meet `where`.

        substring: match each text by its characters, and not by its tokens. The next three imply it.
        ignore_case: compare as `str.casefold` does.
        ignore_spacing: any run of white space matches any other, and that at a text's ends is dropped.
        whole_words: no match starts or ends inside a word.
        where: conditions on metadata such as "year>=1900", or a dictionary of the values that fields must have.
        """

        def term(given: Query) -> Term:
            if not (substring or ignore_case or ignore_spacing or whole_words):
                return tuple(self._ids(given).tolist())
            return Pattern.of(given, ignore_case, ignore_spacing, whole_words)

        required, excluded = (tuple(map(term, [each] if isinstance(each, str) else each)) for each in (and_, not_))
        if () in required + excluded:
            raise InputError("the tokenizer makes no tokens of a text to require or exclude.\nPass one with a word.")
        conditions = tuple(map(Condition.parse, written_conditions(where)))
        sought = None if query is None else term(query)
        return Selection(self, Question(self.stored_tokenizer, sought, required, excluded, conditions))

    def documents(self, query: Query | None = None, **options: Unpack[Options]) -> Iterator[Document]:
        """Yield every document in order, or those that `select` finds."""
        return self.select(query, **options).documents()

    def count(self, query: Query, *, documents: bool = False, **options: Unpack[Options]) -> int:
        """Return how often `query` occurs, or in how many `documents`. The options are those of `select`."""
        if documents or options:
            selection = self.select(query, **options)
            return selection.document_count if documents else selection.hit_count
        return sum(map(len, self._find(self._ids(query))))

    def count_many(self, queries: Iterable[Query]) -> Ints:
        """Return how often each of `queries` occurs. This is many times faster than `count` in a loop."""
        from spanwise.tasks.gim.ngram.searches import count_queries

        tokens, bounds = self._flatten(queries)
        starts = bounds[:-1]
        stops = bounds[1:]
        counts = np.where(starts == stops, self.token_count + self.document_count, 0)
        possible = starts < stops
        ends = np.flatnonzero(tokens == self.end_of_text)
        holders = np.searchsorted(stops, ends, side="right")
        possible[holders[ends + 1 < stops[holders]]] = False
        rows = np.flatnonzero(possible)
        rows = rows[np.argsort(tokens[starts[rows]].astype(np.uint16), kind="stable")]  # Of 16 bits, a radix sort.
        starts = starts[rows]
        stops = stops[rows]
        counts[rows] = sum(self.shards.ask_all(count_queries, tokens, starts, stops))
        return counts

    def next_tokens(self, context: Query) -> NextTokens:
        """Count the tokens that follow the longest suffix of `context` that occurs."""
        from spanwise.tasks.gim.ngram.matches import match_context

        match = match_context(self.shards, self._ids(context), self.end_of_text)
        _, tokens, counts, _ = match.continuations(self.vocabulary)
        order = np.argsort(-counts, kind="stable")
        return NextTokens(int(match.length[0]), tokens[order], counts[order])

    def scan(self, token_ids: Query) -> Scan:
        """Predict every token from those before it: entry i summarises `next_tokens(token_ids[:i])`."""
        from spanwise.tasks.gim.ngram.matches import match_prefixes

        text = self._ids(token_ids)
        parts = []
        done = 0
        for matches in match_prefixes(self.shards, text[:-1], self.end_of_text):
            targets = text[done : done + len(matches)] if len(text) else np.zeros(1, np.int64)
            predicted = matches.most_frequent()
            total = matches.counts()
            winners = matches.followed_by(predicted)
            hits = matches.followed_by(targets)
            evidence = winners.examples() + matches.length
            parts.append(
                Scan(matches.length, total, predicted, winners.counts() / total, hits.counts() / total, evidence)
            )
            done += len(matches)
        return Scan.join(parts)[: len(text)]

    def positions(self, query: Query, limit: int | None) -> list[int]:
        """Return where in the corpus the first `limit` occurrences of `query` start. None is no limit."""
        limit = self.token_count + self.document_count if limit is None else whole_number("limit", limit)
        requests = []
        for number, ranks in enumerate(self._find(self._ids(query))):
            if (wanted := min(limit, len(ranks))) > 0:
                requests.append((number, ranks, wanted))
                limit -= wanted
        return [position for of_shard in self.shards.ask(Shard.first_positions, requests) for position in of_shard]

    def search(
        self,
        query: Query,
        limit: int | None = 10,
        context: int = 12,
        *,
        offset: int = 0,
        documents: bool = False,
        **options: Unpack[Options],
    ) -> list[Passage]:
        """Return `limit` occurrences of `query` after the first `offset`, with `context` tokens on either side.

        With `documents`, only the first of each document counts. The options are those of `select`.
        """
        if offset or documents or options:
            return self.select(query, **options).page(limit, context, offset=offset, documents=documents)
        ids = self._ids(query)
        reach = len(ids) + whole_number("context", context)
        places = (self.excerpt_at(position, reach) for position in self.positions(ids, limit))
        return [document.passage(position, len(ids), context) for document, position in places]

    def document_at(self, position: int) -> tuple[Document, int]:
        """Turn a position in the corpus, such as a scan's `evidence`, into its document and the position there."""
        holder, number, within = self._place(position)
        return self._document(holder, number), within

    def excerpt_at(self, position: int, reach: int) -> tuple[Document, int]:
        """Like `document_at`, but only passages within `reach` tokens can be taken, so that less need be decoded."""
        holder, number, within = self._place(position)
        _, marks = self._outline(holder, number)
        if marks is None:
            return self._document(holder, number), within
        first = max(0, int(np.searchsorted(marks[0], within - reach)) - 1)
        last = min(int(np.searchsorted(marks[0], within + reach + 1, side="right")), marks.shape[1] - 1)
        return self._stretch(holder, number, first, last), within

    def following(self, position: int, limit: int) -> list[int]:
        """Return up to `limit` tokens from a position in the corpus, as far as its document goes."""
        limit = whole_number("limit", limit)
        (tokens,) = self.shards.ask(Shard.following, [(self._shard_numbers(np.array([position]))[0], position, limit)])
        return tokens[: tokens.index(self.end_of_text)] if self.end_of_text in tokens else tokens

    def document(self, document_id: str) -> Document:
        """Return the first document with this id, or else the one with this source, such as `crawl.jsonl:212`."""
        for column in ("id", "source"):
            for holder, number in enumerate(self.shards.ask_all(Shard.number_of, column, str(document_id))):
                if number >= 0:
                    return self._document(holder, number)
        raise InputError(f"the index {self.name!r} has no document {document_id!r}.\nTake an id from `search`.")

    def locate(self, positions: Ints) -> tuple[pa.Array, Ints]:
        """Turn positions in the corpus into the ids of their documents, and positions within those."""
        holder = self._shard_numbers(positions)
        by_shard = list(
            self.shards.ask(Shard.locate, ((each, positions[holder == each]) for each in np.unique(holder)))
        )
        ids = pa.concat_arrays([pa.array([], pa.large_string()), *(of_shard for of_shard, _ in by_shard)])
        within = np.concatenate([np.empty(0, np.int64), *(of_shard for _, of_shard in by_shard)])
        order = np.argsort(np.argsort(holder, kind="stable"))
        return ids.take(order), within[order]

    def _shard_numbers(self, positions: Ints) -> Ints:
        size = self.token_count + self.document_count
        if len(positions) and not 0 <= positions.min() <= positions.max() < size:
            raise InputError(
                f"positions in the index {self.name!r} go from 0 to {size - 1}.\n"
                "If the index gave this one, run `spanwise verify`."
            )
        return np.searchsorted([shard.offset for shard in self.shards], positions, side="right") - 1

    def _read_document(self, holder: int, number: int) -> Document:
        ((row, ids),) = self.shards.ask(Shard.document, [(holder, number)])
        return Document.of(row, ids, self.tokenizer)

    def _read_outline(self, holder: int, number: int) -> tuple[dict[str, Any], Ints | None]:
        return next(self.shards.ask(Shard.outline, [(holder, number, self.stored_tokenizer)]))

    def _read_stretch(self, holder: int, number: int, first_mark: int, last_mark: int) -> Excerpt:
        row, marks = self._outline(holder, number)
        assert marks is not None
        first_token, first_char = marks[:, first_mark].tolist()
        (ids,) = self.shards.ask(Shard.stretch, [(holder, number, first_token, int(marks[0, last_mark]))])
        text = self.tokenizer.decode(ids)
        encoding = self.tokenizer.align(text, ids)
        return Excerpt(row["id"], row["source"], metadata_of(row), text, encoding, first_token, first_char)

    def _place(self, position: int) -> tuple[int, int, int]:
        """Return the shard and the document that hold a position in the corpus, and the position in the document."""
        holder = int(self._shard_numbers(np.array([position]))[0])
        ((number, within),) = self.shards.ask(Shard.place, [(holder, int(position))])
        return holder, number, within

    def _find(self, ids: Ints) -> list[range]:
        query = ids.tolist()
        if self.end_of_text in query[:-1] or max(query, default=0) >= self.vocabulary:
            return []
        return list(self.shards.ask_all(Shard.find, query))

    def _ids(self, query: Query) -> Ints:
        if isinstance(query, str):
            return np.ascontiguousarray(self.tokenizer.encode(query).ids)
        ids = np.asarray(query)
        if ids.ndim != 1 or (len(ids) and (ids.dtype.kind not in "iu" or not 0 <= ids.min() <= ids.max() < 1 << 32)):
            raise InputError(f"a query is text, or one flat sequence of token ids from 0 up, not {query!r:.80}.")
        return ids.astype(np.int64)

    def _flatten(self, queries: Iterable[Query]) -> tuple[Ints, Ints]:
        """Return all the queries' tokens, and the bounds of each query in them."""
        if isinstance(queries, str):
            raise InputError("count_many takes a list of queries.\nUse count for one text.")
        listed: list[Any] = queries.tolist() if isinstance(queries, np.ndarray) else list(queries)
        if not set(map(type, listed)) <= {list}:
            listed = [list(query) if isinstance(query, tuple) else self._ids(query).tolist() for query in listed]
        bounds = np.zeros(len(listed) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, listed), np.int64, len(listed)), out=bounds[1:])
        flat = array("I")
        try:
            deque(map(flat.fromlist, listed), maxlen=0)
        except (TypeError, OverflowError):
            raise InputError("count_many takes a list of queries, each a text or token ids from 0 up.") from None
        return np.asarray(flat, np.int64), bounds
