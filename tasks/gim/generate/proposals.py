"""Where a text might go on. Each source follows the text token by token, and offers one span to copy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.matcher.reader import Reader
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.matches import Matches, match_context

# Longer matches are no surer than this one, so a prompt's matches are settled by its last so many tokens.
LONGEST_MATCH = 32
# An edit interrupts a copy of at least so many tokens, which then goes on within so many of where it stopped.
COPY = 4
EDIT = 12
# A draft that so little of the corpus agrees with is never worth verifying.
_LEAST_AGREEMENT = 0.02


@dataclass(frozen=True)
class Proposal:
    """`tokens` are those of the source from `position` on."""

    source: str
    position: int
    tokens: list[int]
    shares: list[float]  # For each token: how much of the evidence that is left agrees with it.
    match_length: int


class Source(Protocol):
    def extend(self, tokens: Sequence[int]) -> None:
        """Take note of the text's next tokens."""

    def propose(self, limit: int) -> Proposal | None:
        """Offer up to `limit` tokens."""


class ContextSource:
    """Exact matches in the text itself. A new token extends the matches that it continues, and ends the others."""

    def __init__(self) -> None:
        self.text = np.empty(0, np.int64)
        self.shared = np.zeros(1, np.int64)  # For each position: how many tokens before it are those that end the text.
        self._copied_to = 0

    def extend(self, tokens: Sequence[int]) -> None:
        """Take the text's next tokens, and update the matches."""
        self.text = np.concatenate([self.text, np.array(tokens, np.int64)])
        if len(tokens) > LONGEST_MATCH:
            self.shared = np.zeros(len(self.text) - LONGEST_MATCH + 1, np.int64)
        for token in tokens[-LONGEST_MATCH:]:
            before = self.shared
            self.shared = np.zeros(len(before) + 1, np.int64)
            same = np.flatnonzero(self.text[: len(before) - 1] == token)
            self.shared[same + 1] = np.minimum(before[same] + 1, LONGEST_MATCH)
            if (long := same[before[same] + 1 >= COPY] + 1).size:
                self._copied_to = int(long[::-1][self.shared[long[::-1]].argmax()])

    def propose(self, limit: int) -> Proposal | None:
        """Return what followed the longest match, if anything matches."""
        length = int(self.shared.max())
        if not length:
            return None
        places = np.flatnonzero(self.shared == length)[::-1]
        resumed = places[(places >= self._copied_to) & (places < self._copied_to + EDIT)]
        if self._copied_to and length < COPY:  # The place where the last copy would go on gets a second vote.
            places = np.concatenate([resumed[-1:], places])
        return _vote("context", self.text, places, length, limit)


class FuzzySource:
    """The earlier position after which a matcher expects most nearly what it expects now."""

    def __init__(self, matcher: Matcher) -> None:
        self.reader = Reader(matcher)
        self.text = np.empty(0, np.int64)

    def extend(self, tokens: Sequence[int]) -> None:
        """Take the text's next tokens. They are embedded only when a proposal is wanted."""
        self.text = np.concatenate([self.text, np.array(tokens, np.int64)])

    def propose(self, limit: int) -> Proposal | None:
        """Return what followed the most similar earlier position."""
        if len(self.text) < 2:
            return None
        vectors = self.reader.read(self.text)
        return _vote("fuzzy", self.text, (vectors[:-1] @ vectors[-1]).argmax(keepdims=True) + 1, 0, limit)


class CorpusSource:
    """The longest match in an index. It is narrowed by each new token, and sought again only when that ends it."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._text: list[int] = []
        self._read = 0
        self._match = Matches.everywhere(index.shards, np.array([True]))

    def extend(self, tokens: Sequence[int]) -> None:
        """Take the text's next tokens. They are searched only when a proposal is wanted."""
        self._text += tokens

    def propose(self, limit: int) -> Proposal | None:
        """Return what most often follows the longest match, if anything matches."""
        self._catch_up()
        match = self._match
        tokens: list[int] = []
        shares: list[float] = []
        length = int(match.length[0])
        while (
            length and len(tokens) < limit and (count := match.counts()[0]) > 1 and np.prod(shares) > _LEAST_AGREEMENT
        ):
            longer = match.followed_by(best := match.most_frequent())
            if best[0] == self.index.end_of_text:
                break
            match = longer
            tokens = [*tokens, int(best[0])]
            shares = [*shares, longer.counts()[0] / count]
        position = int(match.examples()[0]) + length
        if length and match.counts()[0] == 1:
            tokens = self.index.following(position, limit)
        return Proposal("corpus", position, tokens, _padded(shares, len(tokens)), length) if tokens else None

    def _catch_up(self) -> None:
        new = self._text[self._read :]
        match = self._match
        self._read = len(self._text)
        reach = int(match.length[0]) + len(new)
        end = self.index.end_of_text
        for token in new:
            if token == end or token >= self.index.vocabulary or not match.counts()[0]:
                break
            match = match.followed_by(np.array([token]))
        if match.length[0] < reach or not match.counts()[0]:
            recent = np.array(self._text[-reach:])
            match = match_context(self.index.shards, np.where(recent < self.index.vocabulary, recent, end), end)
        self._match = match


def _vote(source: str, text: Ints, places: Ints, length: int, limit: int) -> Proposal:
    """Follow the most frequent continuation of `places`, and of equals the first, until only one place is left.

    A copy that reaches the end of the text goes on with what it has itself added.
    """

    def at(starts: Ints, offsets: Ints | int) -> Ints:
        return text[starts + offsets % (len(text) - starts)]

    shares: list[float] = []
    while len(places) > 1 and len(shares) < limit:
        following = at(places, len(shares))
        _, inverse, counts = np.unique(following, return_inverse=True, return_counts=True)
        agree = following == following[counts[inverse].argmax()]
        places = places[agree]
        shares = [*shares, float(agree.mean())]
    return Proposal(source, int(places[0]), at(places[:1], np.arange(limit)).tolist(), _padded(shares, limit), length)


def _padded(shares: list[float], count: int) -> list[float]:
    return shares + [1.0] * (count - len(shares))
