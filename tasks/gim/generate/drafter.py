"""What the decoding loop asks of a drafter, and `gim`, which drafts the one best span."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from spanwise.tasks.gim.generate.policy import Acceptance, Costs, best_length
from spanwise.tasks.gim.generate.proposals import ContextSource, CorpusSource, FuzzySource, Proposal, Source
from spanwise.tasks.gim.generate.tree import Tree
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.index import Index

# After an exact match this long, the dearer sources are not asked. It is GIM's threshold.
SURE_MATCH = 5


@dataclass(frozen=True)
class Copy:
    """Of the `drafted` tokens of a pass, `accepted` from one source became the text's own, from `position` on."""

    position: int
    drafted: int
    accepted: int
    source: str
    match_length: int
    source_position: int | None
    document: str | None = None

    def goes_on_with(self, source: str, document: str | None, position: int | None) -> bool:
        """Return whether the token at that place is the one after this copy."""
        following = None if self.source_position is None else self.source_position + self.accepted
        return (source, document, position) == (self.source, self.document, following)


class Drafter(ABC):
    """Drafts for one text, and remembers in `copies` where the accepted tokens came from."""

    def __init__(self, costs: Costs, index: Index | None, matcher: Matcher | None) -> None:
        self.costs = costs
        self.copies: list[Copy] = []
        self.is_searching = False
        self._sources: list[Source] = [CorpusSource(index)] if index else []
        self._sources += [FuzzySource(matcher)] if matcher else []

    @abstractmethod
    def begin(self, prompt: Sequence[int], sampling: bool) -> None:
        """Take the prompt."""

    @abstractmethod
    def draft(self, limit: int, can_branch: bool) -> Tree:
        """Return up to `limit` tokens that are worth verifying next."""

    @abstractmethod
    def verified(self, logits: Tensor, rows: Sequence[int], tokens: Sequence[int]) -> None:
        """Take the logits of every row of a pass, and the tokens that followed its accepted `rows`."""

    def _propose(self, limit: int) -> list[Proposal]:
        proposals = []
        self.is_searching = True
        for source in self._sources if limit > 0 else ():
            if proposal := source.propose(limit):
                proposals.append(proposal)
                if proposal.match_length >= SURE_MATCH:
                    break
        self.is_searching = False
        return proposals


class SpanDrafter(Drafter):
    """Drafts one span a pass, and keeps nothing of a text but the times of its passes."""

    def __init__(self, costs: Costs, index: Index | None = None, matcher: Matcher | None = None) -> None:
        super().__init__(costs, index, matcher)
        self._sources.insert(0, ContextSource())
        self._acceptance = Acceptance()
        self._length = 0
        self._proposals: list[Proposal] = []
        self._chosen: tuple[Proposal, int] | None = None

    def begin(self, prompt: Sequence[int], sampling: bool) -> None:
        """Take the prompt."""
        self._acceptance = Acceptance(sampling)
        self._append(prompt)

    def draft(self, limit: int, can_branch: bool) -> Tree:
        """Return the start of the proposal that is expected to give the most tokens a second."""
        self._proposals = self._propose(limit)
        self._chosen = None
        if not self._proposals:
            return Tree()
        costs = self.costs.estimates()
        options = [(best_length(self._acceptance.gains(proposal), costs), proposal) for proposal in self._proposals]
        (_, length), best = max(options, key=lambda option: option[0])
        self._chosen = best, length
        return Tree.chain(best.tokens[:length])

    def verified(self, logits: Tensor, rows: Sequence[int], tokens: Sequence[int]) -> None:
        """Judge every proposal by the tokens that a pass gave."""
        for proposal in self._proposals:
            self._acceptance.learn(proposal, tokens)
        if self._chosen:
            best, length = self._chosen
            # A pass ends with the first token that differs, so all that agree are at the start.
            if accepted := sum(ours == actual for ours, actual in zip(best.tokens[:length], tokens, strict=False)):
                self.copies.append(Copy(self._length, length, accepted, best.source, best.match_length, best.position))
        self._append(tokens)

    def _append(self, tokens: Sequence[int]) -> None:
        for source in self._sources:
            source.extend(tokens)
        self._length += len(tokens)
