"""What followed the earlier matches of a text's last tokens."""

from __future__ import annotations

from collections import Counter

import numba
import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.generate.votes import Vote

MOST_MATCHES = 32
MOST_TOKENS = 4
# A match counts so many times as much as one that is a token shorter.
LENGTH_WEIGHT = 3.0


def match_votes(source: str, text: Ints, suffix: Ints, places: range | None = None) -> list[Vote]:
    """Return a vote for each of the tokens that most often follow the longest matches of `suffix` in `text`.

    A vote points to its token's longest match, and of equals to the last. Negative tokens part the texts in `text`.
    places: where the following token must lie. Default: anywhere.
    """
    start, stop = (places.start, places.stop) if places else (0, len(text))
    weights: Counter[int] = Counter()
    longest: dict[int, tuple[int, int]] = {}
    for length, place, token in _longest_matches(text, suffix, start, stop):
        weights[token] += LENGTH_WEIGHT**length
        longest.setdefault(token, (length, place))
    total = weights.total()
    return [Vote(token, weight / total, source, *longest[token]) for token, weight in weights.most_common(MOST_TOKENS)]


@numba.njit(nogil=True, cache=True)
def _longest_matches(text: Ints, suffix: Ints, start: int, stop: int) -> list[tuple[int, int, int]]:
    """Return the longest matches, each as its length, the place after it and the token there."""
    matches = []
    for last in np.flatnonzero(text[: min(stop, len(text)) - 1] == suffix[-1]):
        place = int(last) + 1
        if place >= start and text[place] >= 0:
            length = 1
            while length < min(len(suffix), place) and text[place - 1 - length] == suffix[-1 - length]:
                length += 1
            matches.append((length, place, text[place]))
    return sorted(matches, reverse=True)[:MOST_MATCHES]
