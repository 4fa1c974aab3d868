"""The drafter of one text: it asks the sources, chooses among them, and remembers where accepted tokens came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from spanwise.tasks.gim.generate.policy import WIDTHS, Acceptance, Costs, best_length
from spanwise.tasks.gim.generate.proposals import ContextSource, CorpusSource, FuzzySource, Proposal, Source
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.index import Index

LONGEST_DRAFT = WIDTHS[-1] - 1

# After an exact match this long, the dearer sources are not asked. It is GIM's threshold.
_SURE_MATCH = 5


@dataclass(frozen=True)
class Copy:
    """A draft of which the first `accepted` tokens became the text's own, from `position` on."""

    position: int
    proposal: Proposal
    drafted: int
    accepted: int


class Drafter:
    def __init__(self, costs: Costs, index: Index | None = None, matcher: Matcher | None = None) -> None:
        self.costs = costs
        self.copies: list[Copy] = []
        self.is_searching = False
        self._sources: list[Source] = [ContextSource()]
        self._sources += [CorpusSource(index)] if index else []
        self._sources += [FuzzySource(matcher)] if matcher else []
        self.acceptance = Acceptance()
        self._length = 0
        self._proposals: list[Proposal] = []
        self._chosen: tuple[Proposal, int] | None = None

    def draft(self, limit: int) -> list[int]:
        """Return up to `limit` tokens that are worth verifying next."""
        self.is_searching = True
        for source in self._sources if limit > 0 else ():
            if proposal := source.propose(min(limit, LONGEST_DRAFT)):
                self._proposals.append(proposal)
                if proposal.match_length >= _SURE_MATCH:
                    break
        self.is_searching = False
        if not self._proposals:
            return []
        costs = self.costs.estimates()
        options = [(best_length(self.acceptance.gains(proposal), costs), proposal) for proposal in self._proposals]
        (_, length), best = max(options, key=lambda option: option[0])
        self._chosen = best, length
        return best.tokens[:length]

    def extend(self, tokens: Sequence[int]) -> None:
        """Take the prompt, or the tokens that a pass gave."""
        for proposal in self._proposals:
            self.acceptance.learn(proposal, tokens)
        if self._chosen:
            proposal, length = self._chosen
            # A pass ends with the first token that differs, so all that agree are at the start.
            if accepted := sum(
                drafted == actual for drafted, actual in zip(proposal.tokens[:length], tokens, strict=False)
            ):
                self.copies.append(Copy(self._length, proposal, length, accepted))
        for source in self._sources:
            source.extend(tokens)
        self._proposals = []
        self._chosen = None
        self._length = self._length + len(tokens)
