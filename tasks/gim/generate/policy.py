"""How much to draft: what each token is likely to gain, against what it costs to verify."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from spanwise.tasks.gim.generate.proposals import Proposal

# The numbers of tokens that a pass may read. There are few, so that each is soon timed.
WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
LONGEST_DRAFT = WIDTHS[-1] - 1

# How often a model takes the next token of a copy that has matched 0, 1, 2-3, 4-7, 8-15, or 16 or more tokens so far.
# Rounded from GPT-2 and SmolLM2 on the development prompts of `benchmarks/prompts.py`: greedy, and sampled.
_GREEDY_RATES = (0.15, 0.5, 0.7, 0.85, 0.92, 0.98)
_SAMPLED_RATES = (0.05, 0.15, 0.35, 0.4, 0.9, 0.95)
# How many observations those are worth. A corpus is seldom the model's own source, so its matches start at half.
_PRIOR_WEIGHT = 3
_CORPUS_DISCOUNT = 0.5
# What a token more is taken to cost, as a share of a pass, until that width has been timed. Low, so that it is tried.
_ASSUMED_COST = 0.01
# For how many passes one timing of a width is believed. Each further one, up to five, triples that.
_BELIEVED_PASSES = 12


class Acceptance:
    """Learns, for one text, how often each source is right. Proposals are judged whether or not they were drafted."""

    def __init__(self, sampling: bool = False) -> None:
        self._usual = _SAMPLED_RATES if sampling else _GREEDY_RATES
        self._right: Counter[tuple[str, int]] = Counter()
        self._expected: dict[tuple[str, int], float] = defaultdict(float)

    def gains(self, proposal: Proposal) -> list[float]:
        """Return, for each k from 0, how many tokens a pass is expected to give if it verifies the first k."""
        rates = [self._rate(proposal.source, level) for level in range(len(self._usual))]
        chances = (min(0.995, share * rates[_level(proposal, at)]) for at, share in enumerate(proposal.shares))
        return list(accumulate(accumulate(chances, mul, initial=1.0)))

    def learn(self, proposal: Proposal, actual: Sequence[int]) -> None:
        """Count how far a proposal agreed with the `actual` tokens."""
        for at, (token, share, truth) in enumerate(zip(proposal.tokens, proposal.shares, actual, strict=False)):
            key = proposal.source, _level(proposal, at)
            self._expected[key] += share
            self._right[key] += token == truth
            if token != truth:
                return

    def _rate(self, source: str, level: int) -> float:
        usual = self._usual[level] * (_CORPUS_DISCOUNT if source == "corpus" and level < 4 else 1)
        return (self._right[source, level] + _PRIOR_WEIGHT * usual) / (self._expected[source, level] + _PRIOR_WEIGHT)


class Costs:
    """The seconds that a model's passes have taken, by their width. Nothing is run only to be timed."""

    def __init__(self) -> None:
        self._recent: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=5))

    def record(self, width: int, seconds: float) -> None:
        """Note the time of one pass over `width` tokens."""
        if width in WIDTHS:
            self._recent[width].append(seconds)

    def is_timed(self, width: int) -> bool:
        """Return whether the cost of a width is known."""
        return width in self._recent

    def estimates(self) -> list[float]:
        """Return the cost of each of `WIDTHS`.

        Noise only ever adds time, so a width costs its fastest recent pass, and no more than any wider one.
        """
        timed = {width: min(seconds) for width, seconds in self._recent.items() if self.is_timed(width)}
        costs = []
        for width in WIDTHS:
            near = max((each for each in timed if each <= width), default=min(timed, default=None))
            costs.append(timed.get(near or 1, 1) * (1 + _ASSUMED_COST * (width - (near or 1))))
        return list(accumulate(reversed(costs), min))[::-1]


class ExpiringCosts(Costs):
    """A tree can take any width, but would never again take one that was timed at a busy moment. So timings expire."""

    def __init__(self) -> None:
        super().__init__()
        self._passes = 0
        self._expiry: dict[int, int] = {}

    def record(self, width: int, seconds: float) -> None:
        """Note the time of one pass over `width` tokens."""
        super().record(width, seconds)
        self._passes += 1
        if timings := self._recent.get(width):
            self._expiry[width] = self._passes + _BELIEVED_PASSES * 3 ** (len(timings) - 1)

    def is_timed(self, width: int) -> bool:
        """Return whether a width has been timed lately enough, given how often it has been."""
        return self._passes < self._expiry.get(width, 0)


def best_length(gains: Sequence[float], costs: Sequence[float]) -> tuple[float, int]:
    """Return the most tokens a second that a draft can be expected to give, and that draft's length."""
    lengths = {min(width, len(gains)) - 1 for width in WIDTHS}
    speed, shortest = max((gains[length] / costs[bisect_left(WIDTHS, length + 1)], -length) for length in lengths)
    return speed, -shortest


def _level(proposal: Proposal, at: int) -> int:
    return min((proposal.match_length + at).bit_length(), len(_GREEDY_RATES) - 1)
