"""Votes for the next token of a text, and the chances that they add up to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

Kind = tuple[str, int]

# The odds that a whole vote gives its token, by its source and a match of 0, 1, 2-3, 4-7, 8-15, 16-31 or 32 tokens.
# The first four are rounded from a fit to SmolLM2 on the development prompts of `benchmarks/prompts.py`: greedy, and at
# temperature 0.8. Those of `corpus` and `fuzzy` are the rates of `policy.py`, as odds.
GREEDY_ODDS: Mapping[str, Sequence[float]] = {
    "context": (0, 0.5, 3, 12, 22, 50, 100),
    "resumed": (0, 1, 3),
    "output": (0, 0.05, 0.1, 2.5, 2.5),
    "model": (0.5, 1.1, 2.2),
    "corpus": (0, 0.3, 0.5, 0.7, 11, 49),
    "fuzzy": (0.2, 1, 2.3, 5.7, 11, 49),
}
SAMPLED_ODDS: Mapping[str, Sequence[float]] = {
    "context": (0, 0.35, 2, 5.5, 10, 25, 100),
    "resumed": (0, 0.2, 3),
    "output": (0, 0.05, 0.2, 0.8, 2.5),
    "model": (0.7, 1.3, 1.6),
    "corpus": (0, 0.1, 0.2, 0.25, 9, 19),
    "fuzzy": (0.05, 0.2, 0.5, 0.7, 9, 19),
}
# How many right votes those are worth.
_PRIOR_WEIGHT = 3


class Vote(NamedTuple):
    """A tuple, since a pass makes hundreds.

    share: of its source's evidence.
    position: of the token in its source. The model's top tokens have none.
    """

    token: int
    share: float
    source: str
    match_length: int
    position: int | None = None


class Odds:
    """Learns, for one text, what each kind of vote is worth.

    A token's chance is the odds of its votes, over those of all votes plus 1 for a token that has none. This is Luce's
    choice model, fitted as the text goes on by Hunter's minorise-maximise step.
    """

    def __init__(self, usual: Mapping[str, Sequence[float]]) -> None:
        self._usual = usual
        self._right: dict[Kind, float] = defaultdict(float)
        self._exposure: dict[Kind, float] = defaultdict(float)

    def of(self, vote: Vote) -> float:
        """Return the odds that a vote gives its token."""
        source, level = kind = self._kind(vote)
        prior_exposure = _PRIOR_WEIGHT / self._usual[source][level]
        return vote.share * (self._right[kind] + _PRIOR_WEIGHT) / (self._exposure[kind] + prior_exposure)

    def chances(self, votes: Sequence[Vote]) -> dict[int, float]:
        """Return the chance that each token with a vote is the next."""
        odds: dict[int, float] = defaultdict(float)
        for vote in votes:
            odds[vote.token] += self.of(vote)
        total = 1 + sum(odds.values())
        return {token: each / total for token, each in odds.items()}

    def learn(self, votes: Sequence[Vote], actual: int) -> None:
        """Credit the votes for the `actual` token, in proportion to their odds."""
        odds = [self.of(vote) for vote in votes]
        total = 1 + sum(odds)
        winning = sum(each for vote, each in zip(votes, odds, strict=True) if vote.token == actual)
        for vote, each in zip(votes, odds, strict=True):
            self._exposure[self._kind(vote)] += vote.share / total
            if vote.token == actual:
                self._right[self._kind(vote)] += each / winning

    def _kind(self, vote: Vote) -> Kind:
        return vote.source, min(vote.match_length.bit_length(), len(self._usual[vote.source]) - 1)
