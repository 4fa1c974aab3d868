"""`gim-tree`: every source votes at every node, and the likeliest paths are verified together."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from spanwise.tasks.gim.generate.drafter import SURE_MATCH, Copy, Drafter
from spanwise.tasks.gim.generate.matching import match_votes
from spanwise.tasks.gim.generate.memory import LONGEST_KEY, TOP_TOKENS, Memory
from spanwise.tasks.gim.generate.policy import WIDTHS, best_length
from spanwise.tasks.gim.generate.proposals import COPY, EDIT, LONGEST_MATCH, Proposal
from spanwise.tasks.gim.generate.tree import Tree
from spanwise.tasks.gim.generate.votes import GREEDY_ODDS, SAMPLED_ODDS, Odds, Vote
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.index import Index

# About what the drafter itself spends on a node. Beside a fast model, that is what limits a tree.
_NODE_SECONDS = 3e-4


@dataclass(frozen=True)
class Node:
    """A row of a pass: the drafted tokens that lead to it, their chance of being accepted, and what may follow."""

    parent: int
    path: list[int]
    chance: float
    votes: list[Vote]


class TreeDrafter(Drafter):
    """Drafts for one text, from `memory` and into it."""

    def __init__(
        self, memory: Memory, index: Index | None = None, matcher: Matcher | None = None, name: str | None = None
    ) -> None:
        """name: what the spans of later texts call this one's output."""
        super().__init__(memory.costs, index, matcher)
        self._odds = Odds(GREEDY_ODDS)
        self._memory = memory
        self._outputs = memory.outputs
        self._name = name
        self._text = np.empty(0, np.int64)
        self._prompt_length = 0
        self._copied_to = 0
        self._nodes: list[Node] = []

    def begin(self, prompt: Sequence[int], sampling: bool) -> None:
        """Take the prompt."""
        self._odds = Odds(SAMPLED_ODDS if sampling else GREEDY_ODDS)
        self._prompt_length = len(prompt)
        self._append(prompt)

    def draft(self, limit: int, can_branch: bool) -> Tree:
        """Return the tree of up to `limit` tokens that is expected to give the most tokens a second."""
        if not self.costs.is_timed(1):  # Every draft is weighed against a plain pass, which may be far cheaper.
            limit = 0
        costs = [cost + width * _NODE_SECONDS for width, cost in zip(WIDTHS, self.costs.estimates(), strict=True)]
        nodes: list[Node] = []
        gains: list[float] = []
        for node in self._likeliest_nodes(limit, can_branch):
            nodes.append(node)
            gains.append(node.chance + (gains[-1] if gains else 0))
            if len(nodes) > limit or (len(nodes) in WIDTHS and not _may_pay_to_grow(gains, node.chance, costs)):
                break
        self._nodes = nodes[: best_length(gains, costs)[1] + 1]
        return Tree([node.path[-1] for node in self._nodes[1:]], [node.parent for node in self._nodes[1:]])

    def verified(self, logits: Tensor, rows: Sequence[int], tokens: Sequence[int]) -> None:
        """Take the logits of every row of a pass, and the tokens that followed its accepted `rows`."""
        top = logits.float().softmax(-1).topk(min(TOP_TOKENS, logits.shape[1]))
        recent = self._text[-LONGEST_KEY:].tolist()
        for node, best, probabilities in zip(self._nodes, top.indices.tolist(), top.values.tolist(), strict=True):
            likely = {token: each for token, each in zip(best, probabilities, strict=True) if each > 0}
            self._memory.top_tokens.add(recent + node.path, likely)
        for at, (row, token) in enumerate(zip(rows, tokens, strict=True)):
            right = [vote for vote in self._nodes[row].votes if vote.token == token]
            if any(node.path == tokens[: at + 1] for node in self._nodes):
                self._credit(max(right, key=self._odds.of), at)
            for vote in right:
                if vote.source == "context" and vote.match_length >= COPY and vote.position:
                    self._copied_to = vote.position + 1
            self._odds.learn(self._nodes[row].votes, token)
        self._append(tokens)

    def remember_output(self) -> None:
        """Leave the output for later texts to copy."""
        output = self._text[self._prompt_length :].tolist()
        self._memory.outputs = self._memory.outputs.with_output(self._name, output)
        self._memory.texts += 1

    def _likeliest_nodes(self, limit: int, can_branch: bool) -> Iterator[Node]:
        """Yield the root, and then nodes by falling chance, so that each comes after its parent."""
        proposals = self._ask_sources(limit)
        frontier: list[tuple[float, int, list[int]]] = [(-1.0, 0, [])]
        row = 0
        while frontier:
            negated, parent, path = heapq.heappop(frontier)
            node = Node(parent, path, -negated, self._votes(path, proposals))
            yield node
            children = [
                (negated * chance, row, [*path, token]) for token, chance in self._odds.chances(node.votes).items()
            ]
            for child in children if can_branch else heapq.nsmallest(1, children):
                heapq.heappush(frontier, child)
            row += 1

    def _votes(self, path: list[int], proposals: Sequence[Proposal]) -> list[Vote]:
        text = np.concatenate([self._text, np.array(path, np.int64)])
        suffix = text[-LONGEST_MATCH:]
        votes = match_votes("context", text, suffix)
        if self._copied_to and all(vote.match_length < COPY for vote in votes):
            votes += match_votes("resumed", text, suffix, range(self._copied_to, self._copied_to + EDIT))
        votes += match_votes("output", self._outputs.tokens, suffix)
        votes += self._memory.top_tokens.votes(suffix[-LONGEST_KEY:].tolist())
        at = len(path)
        return votes + [
            Vote(each.tokens[at], each.shares[at], each.source, each.match_length + at, each.position + at)
            for each in proposals
            if at < len(each.tokens) and each.tokens[:at] == path
        ]

    def _ask_sources(self, limit: int) -> list[Proposal]:
        """The corpus and the matcher are too dear to ask at each node, so each offers one span from the root."""
        votes = match_votes("context", self._text, self._text[-SURE_MATCH:]) if self._sources else []
        return [] if any(vote.match_length == SURE_MATCH for vote in votes) else self._propose(limit)

    def _credit(self, vote: Vote, at: int) -> None:
        """Note where the accepted token `at` of a pass came from. It lengthens the last copy, if it goes on with it."""
        source = "context" if vote.source == "resumed" else vote.source
        document = None
        position = vote.position
        if source == "output" and position is not None:
            document, position = self._outputs.locate(position)
        if at and (last := self.copies[-1]).goes_on_with(source, document, position):
            self.copies[-1] = replace(last, accepted=last.accepted + 1)
        else:
            drafted = len(self._nodes) - 1
            self.copies.append(Copy(len(self._text) + at, drafted, 1, source, vote.match_length, position, document))

    def _append(self, tokens: Sequence[int]) -> None:
        self._text = np.concatenate([self._text, np.array(tokens, np.int64)])
        for source in self._sources:
            source.extend(tokens)


def _may_pay_to_grow(gains: Sequence[float], chance: float, costs: Sequence[float]) -> bool:
    """Whether a wider tree would be faster if each further node had `chance`, which none exceeds."""
    speed, _ = best_length(gains, costs)
    wider = list(zip(WIDTHS, costs, strict=True))[bisect_left(WIDTHS, len(gains) + 1) :]
    return any((gains[-1] + chance * (width - len(gains))) / cost > speed for width, cost in wider)
