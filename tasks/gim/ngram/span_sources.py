"""The documents that hold an item's spans, ranked by BM25 against the whole item as OLMoTrace does."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Tokens
from spanwise.tasks.gim.ngram.hits import find_hits
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer
from spanwise.tasks.rows import grouped_by

RANKED_CONTEXT = 250  # The tokens on either side of a span by which its document is ranked.

_SHOWN_CONTEXT = 20
_WORD = re.compile(r"\w+")
_SATURATION = 1.5  # BM25's k1,
_LENGTH_WEIGHT = 0.75  # and its b.
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Source:
    """The first occurrence of a span in a document, with up to `RANKED_CONTEXT` tokens on either side."""

    document: str
    document_start: int  # In the corpus. It tells apart documents with one id.
    position: int  # In the document.
    length: int
    window: Tokens
    window_start: int

    def texts(self, tokenizer: Tokenizer) -> tuple[str, str, str]:
        """Return a few words before the span, the span, and a few after it."""
        start = self.position - self.window_start
        stops = start, start + self.length, start + self.length + _SHOWN_CONTEXT
        # Each is decoded from the same token on, since some decoders drop a first space.
        before, through, whole = (tokenizer.decode(self.window[max(0, start - _SHOWN_CONTEXT) : end]) for end in stops)
        cut_character = "\N{REPLACEMENT CHARACTER}"
        return before.lstrip(cut_character), through[len(before) :], whole[len(through) :].rstrip(cut_character)


@dataclass(frozen=True)
class Occurrences:
    count: int
    sources: list[Source]  # In the order of the corpus.


@dataclass(frozen=True)
class Rank:
    rank: int  # From 1.
    score: float


def find_sources(index: Index, spans: Sequence[Ints], most: int) -> list[Occurrences]:
    """Return each span's count, and the documents that hold it: of more than `most`, a fixed pseudo-random choice."""
    counts = np.zeros(len(spans), np.int64)
    candidates: list[list[tuple[int, int, int]]] = [[] for _ in spans]
    for holder, of_shard in enumerate(index.shards.ask_all(_draw, spans, most, index.stored_tokenizer)):
        for span, (count, drawn) in enumerate(of_shard):
            counts[span] += count
            candidates[span] = sorted(candidates[span] + [(lot, holder, position) for lot, position in drawn])[:most]
    chosen = sorted((holder, position, span) for span, drawn in enumerate(candidates) for _, holder, position in drawn)
    by_shard = grouped_by(chosen, lambda each: each[0])
    requests = [(holder, [(at, len(spans[span])) for _, at, span in own]) for holder, own in by_shard.items()]
    read = (source for of_shard in index.shards.ask(_read_sources, requests) for source in of_shard)
    found = [Occurrences(count, []) for count in counts.tolist()]
    for (*_, span), source in zip(chosen, read, strict=True):
        found[span].sources.append(source)
    return found


def rank_documents(text: str, sources: Iterable[Source], tokenizer: Tokenizer) -> dict[int, Rank]:
    """Rank the documents of an item's `sources`, which are also BM25's collection. The key is `document_start`."""
    documents = grouped_by(sources, lambda source: source.document_start)
    scores = bm25(text, [_surroundings(of_document, tokenizer) for of_document in documents.values()])
    ranked = sorted(zip(documents, scores, strict=True), key=lambda pair: (-pair[1], pair[0]))
    return {start: Rank(rank, score) for rank, (start, score) in enumerate(ranked, 1)}


def bm25(query: str, documents: Sequence[str]) -> list[float]:
    """Return each document's BM25 score over case-folded words, with the idf log(1 + (N - n + 0.5) / (n + 0.5))."""
    asked, *bags = (Counter(_WORD.findall(text.casefold())) for text in (query, *documents))
    holders = Counter(word for bag in bags for word in bag if word in asked)
    weights = {word: asked[word] * math.log((len(bags) + 1) / (holding + 0.5)) for word, holding in holders.items()}
    mean_length = max(1, sum(bag.total() for bag in bags)) / max(1, len(bags))
    scores = []
    for bag in bags:
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * bag.total() / mean_length)
        shares = (weights[word] * count / (count + damping) for word, count in bag.items() if word in weights)
        scores.append((_SATURATION + 1) * math.fsum(shares))
    return scores


def _surroundings(sources: Iterable[Source], tokenizer: Tokenizer) -> str:
    """Return the windows of one document, with no token twice."""
    stretches: list[list[Tokens]] = []
    done = -1
    for source in sorted(sources, key=lambda source: source.window_start):
        stretches += [[]] * (source.window_start > done)
        stretches[-1].append(source.window[max(0, done - source.window_start) :])
        done = max(done, source.window_start + len(source.window))
    return "\n".join(tokenizer.decode(np.concatenate(parts)) for parts in stretches)


def _draw(
    shard: Shard, spans: Sequence[Ints], most: int, tokenizer: StoredTokenizer
) -> list[tuple[int, list[tuple[int, int]]]]:
    """Return each span's count, and (lot, first position) for the `most` documents with the lowest lots.

    A document's lot is a hash of where it starts in the corpus, so the choice does not depend on the sharding.
    """
    everywhere = np.ones(shard.documents, bool)
    answers = []
    for span in spans:
        count = 0
        positions = np.empty(0, np.int64)
        lots = np.empty(0, np.uint64)
        for hits in find_hits(shard, tuple(span.tolist()), tokenizer, everywhere):
            count += len(hits.position)
            positions = np.sort(np.concatenate([positions, hits.position]))
            lots = (shard.offset + 1 + shard.starts[shard.numbers(positions)]).astype(np.uint64) * _GOLDEN_RATIO
            lots, firsts = np.unique(lots, return_index=True)
            positions = positions[firsts[:most]]
        answers.append((count, list(zip(lots[:most].tolist(), positions.tolist(), strict=True))))
    return answers


def _read_sources(shard: Shard, places: Sequence[tuple[int, int]]) -> list[Source]:
    """places: (position in the shard, tokens), by rising position."""
    numbers = shard.numbers(np.array([position for position, _ in places]))
    ids = (name for _, rows in shard.row_batches(numbers, ["id"]) for name in rows["id"].to_pylist())
    sources = []
    for (position, length), number, name in zip(places, numbers.tolist(), ids, strict=True):
        start = int(shard.starts[number])
        first = max(0, position - start - RANKED_CONTEXT)
        window = shard.stretch(number, first, position - start + length + RANKED_CONTEXT)
        sources.append(Source(name, shard.offset + start, position - start, length, window, first))
    return sources
