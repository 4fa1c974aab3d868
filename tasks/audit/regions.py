"""Finding the regions of documents that may be copies of items, and aligning each item with its region word by word."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.audit.catalog import SEED_WORDS, Catalog
from spanwise.tasks.audit.grams import Characters, Grams, find_grams

_GAP_WORDS = 40  # Seeds that lie further apart are in different regions.
# A region has this share of a field's seeds, or else this many.
_SEED_SHARE = 0.2
_ENOUGH_SEEDS = 10
_MARGIN_WORDS = 50  # A region reaches the item's length past its seeds, and this much more.
_RUN_WORDS = 3  # Shorter runs agree by chance.
_RUN_FACTORS = np.array([1, 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D])
_FOUND_SHARE = 0.7  # A question or a context that is found so far keeps its words from the later fields.


class WordRun(NamedTuple):
    """Neighbouring words of the catalog that are neighbours in a document too, between its `start` and its `end`."""

    word: int
    words: int
    start: int
    end: int


@dataclass(frozen=True)
class Region:
    item: int
    document: int  # Its number among the texts that were searched.
    runs: list[WordRun]

    @property
    def start(self) -> int:
        """The first character that matches."""
        return min(run.start for run in self.runs)

    @property
    def end(self) -> int:
        """The character after the last that matches."""
        return max(run.end for run in self.runs)


def find_regions(catalog: Catalog, documents: Characters) -> Iterator[Region]:
    """Yield the regions in which enough of an item's words match, document by document."""
    for document, item, start, end in _windows(catalog, documents):
        text = documents.texts[document]
        words = find_grams(Characters([text[start:end]]), catalog.folding, 1)
        whole = words[int(start > 0) : len(words) - (end < len(text))]  # The window may cut a word at either end.
        runs = [run._replace(start=start + run.start, end=start + run.end) for run in _align(catalog, item, whole)]
        if sum(run.words for run in runs) >= catalog.matching.min_words:
            yield Region(item, document, runs)


def _windows(catalog: Catalog, documents: Characters) -> list[list[int]]:
    """Return [document, item, start, end] around each cluster of seeds. Those of an item do not overlap."""
    merged: list[list[int]] = []
    for document, item, start, end in sorted(_clusters(catalog, documents)):
        if merged and merged[-1][:2] == [document, item] and start < merged[-1][3]:
            merged[-1][3] = max(merged[-1][3], end)
        else:
            merged.append([document, item, start, end])
    return merged


def _clusters(catalog: Catalog, documents: Characters) -> Iterator[tuple[int, int, int, int]]:
    hits, ranks = catalog.seeds.find(documents)
    if not len(hits):
        return
    # One entry for each hit and each field that has its seed, by field and then in the documents' order.
    counts = np.diff(catalog.seed_bounds)[ranks]
    of_hit = np.repeat(np.arange(len(hits)), counts)
    within = np.arange(len(of_hit)) - (np.cumsum(counts) - counts)[of_hit]
    fields = catalog.seed_fields[catalog.seed_bounds[ranks][of_hit] + within]
    order = np.argsort(fields, kind="stable")
    fields = fields[order]
    hits = hits[of_hit[order]]
    ranks = ranks[of_hit[order]]

    opens = np.append(True, (np.diff(fields) != 0) | (np.diff(hits.text) != 0) | (np.diff(hits.word) > _GAP_WORDS))
    firsts = np.flatnonzero(opens)
    lasts = np.append(firsts[1:], len(hits)) - 1
    distinct = np.bincount(np.unique((np.cumsum(opens) - 1) * len(catalog.seeds) + ranks) // len(catalog.seeds))
    enough = distinct >= np.minimum(_SEED_SHARE * catalog.seed_counts[fields[firsts]], _ENOUGH_SEEDS)
    enough &= ~catalog.too_short[catalog.item_of_field[fields[firsts]]]
    for first, last in zip(firsts[enough], lasts[enough], strict=True):
        item = int(catalog.item_of_field[fields[first]])
        own = catalog.fields_of(item)
        reach = catalog.word_bounds[own.stop] - catalog.word_bounds[own.start] + _MARGIN_WORDS
        # Escapes and indents make words longer, so their length is taken from the region itself.
        word_length = (hits.end[last] - hits.start[first]) / (hits.word[last] - hits.word[first] + SEED_WORDS)
        margin = int(reach * max(8, 1.5 * word_length))
        yield int(hits.text[first]), item, max(0, int(hits.start[first]) - margin), int(hits.end[last]) + margin


def _align(catalog: Catalog, item: int, window: Grams) -> Iterator[WordRun]:
    """Yield the runs of each field: contexts first, then questions, then answers, which follow a question if they can.

    An answer often repeats its question, and a question its context, so the words of those are taken once found.
    """
    free = window.hash.copy()
    after = 0
    order = ["context", "question", "choice", "answer"]
    for field in sorted(catalog.fields_of(item), key=lambda field: order.index(catalog.fields[field].role)):
        role = catalog.fields[field].role
        numbers = catalog.words_of(field)
        words = catalog.words.hash[numbers]
        blocks = _blocks(words, free, 0)
        if role != "question" and blocks and blocks[0][1] < after:
            blocks = max(_blocks(words, free, after), blocks, key=_size)
        for word, place, size in blocks:
            yield WordRun(int(numbers.start + word), size, int(window.start[place]), int(window.end[place + size - 1]))
        if role in order[:2] and blocks and _size(blocks) >= _FOUND_SHARE * len(words):
            for _, place, size in blocks:
                free[place : place + size] = 0
                after = max(after, place + size) if role == "question" else 0


def _blocks(words: Ints, window: Ints, start: int) -> list[tuple[int, int, int]]:
    """Return (word, place in the window, size) for each run that both have in the same order, from `start` on.

    The sequences are of triples of words, which seldom repeat, so the matcher's time stays near to linear.
    """
    length = min(_RUN_WORDS, len(words))
    matcher = SequenceMatcher(None, _joined(window[start:], length), _joined(words, length), autojunk=False)
    return [(word, start + place, size + length - 1) for place, word, size in matcher.get_matching_blocks() if size]


def _joined(words: Ints, length: int) -> list[int]:
    """Return a hash of each run of `length` words."""
    return np.convolve(words, _RUN_FACTORS[:length], "valid").tolist() if 0 < length <= len(words) else []


def _size(blocks: list[tuple[int, int, int]]) -> int:
    return sum(size for *_, size in blocks)
