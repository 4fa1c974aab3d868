"""The spans that OLMoTrace shows: maximal ones of whole words within a sentence, and of those the rarest."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.storage.keys import Algorithm, keyed
from spanwise.tasks.gim.ngram.words import word_mask
from spanwise.tasks.models.tokenizer import Encoding

RANKING = Algorithm("ranking rare spans and their documents", 1)

_APOSTROPHE = re.compile("(?<=\\w)['\N{RIGHT SINGLE QUOTATION MARK}](?=\\w)")
_SENTENCE_END = re.compile("[.!?\n\N{IDEOGRAPHIC FULL STOP}]")


@keyed("share documents")
@dataclass(frozen=True)
class Rarity:
    """An item keeps `share` spans for each of its tokens, rounded up, and each span up to so many `documents`."""

    share: float
    documents: int


def whole_word_spans(text: str, encoding: Encoding, lengths: Ints, min_length: int) -> tuple[Ints, Ints]:
    """Return the starts and stops, in tokens, of the longest spans that occur and are fit to show.

    Such a span starts with a word, does not end inside one, and ends a sentence or a line with its last token at most.
    lengths: (tokens,), the longest match that ends with each token.
    """
    count = len(encoding.ids)
    in_word = np.append(word_mask(_APOSTROPHE.sub("_", text)), False)
    splits_word = in_word[encoding.starts[1:] - 1] & in_word[encoding.starts[1:]]
    cuts = np.concatenate([[True], ~splits_word & (encoding.ends[:-1] <= encoding.starts[1:]), [True]])
    pieces = [text[start:end] for start, end in zip(encoding.starts.tolist(), encoding.ends.tolist(), strict=True)]
    openings = np.flatnonzero(cuts[:count] & np.array([piece.lstrip()[:1].isalnum() for piece in pieces], bool))
    sentences = np.flatnonzero([True, *(bool(_SENTENCE_END.search(piece)) for piece in pieces)])

    stops = np.flatnonzero(cuts[1 : count + 1]) + 1
    earliest = np.maximum(stops - lengths[stops - 1], sentences[np.searchsorted(sentences, stops) - 1])
    starts = np.append(openings, count)[np.searchsorted(openings, earliest)]
    # Starts never fall as stops rise, so the last span of each start is the one that no other holds.
    kept = (stops - starts >= min_length) & (np.append(starts[1:], -1) != starts)
    return starts[kept], stops[kept]


def log_probabilities(spans: Sequence[Ints], frequencies: Floats) -> Floats:
    """Return the natural log of each span's probability, were its tokens drawn one by one with these `frequencies`."""
    return np.array([math.fsum(np.log(frequencies[tokens])) for tokens in spans])


def rarest(log_probability: Floats, item: Ints, item_tokens: Ints, share: float) -> Ints:
    """Return, in order, the numbers of the spans that their items keep. Of equally rare ones, the earlier win."""
    order = np.lexsort((log_probability, item))
    ranks = np.arange(len(order)) - np.searchsorted(item[order], item[order])
    return np.sort(order[ranks < np.ceil(np.round(share * item_tokens, 9))[item[order]]])
