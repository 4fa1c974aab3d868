"""Weighing every earlier span of a text by how like the text's end it is."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.compiled import compiled
from spanwise.tasks.gim.predict.catalogue import Likeness
from spanwise.tasks.models.tokenizer import Tokenizer

# Keeps the scores of spans that a matcher cannot tell apart from being its rounding errors, magnified.
_LEAST_DEVIATION = 1e-3


@dataclass(frozen=True)
class Layout:
    """A text's tokens, and how they look on the page."""

    tokens: Ints
    shapes: Ints  # A number for each different shape.
    columns: Ints  # The characters on the line before each token, or -1 until the first line break.
    by_token: Ints  # The positions, sorted by their tokens.

    @classmethod
    def of(cls, tokens: Ints, tokenizer: Tokenizer) -> Layout:
        """Return the layout of `tokens`."""
        texts = tokenizer.token_texts(tokens)
        numbers: dict[str, int] = {}
        shapes = [numbers.setdefault(shape(text), len(numbers)) for text in texts]
        columns = [-1]
        for text in texts[:-1]:
            _, line_break, last_line = text.rpartition("\n")
            before = 0 if line_break else columns[-1]
            columns.append(before + len(last_line) if before >= 0 else -1)
        return cls(tokens, np.array(shapes), np.array(columns), np.argsort(tokens, kind="stable"))


class Comparison:
    """Some positions of a text, each against the tokens before it.

    Its arrays are (positions, tokens before the last position). A column is the span that ends in that token. An entry
    is minus infinity where the token is not before the position, or what is compared is unknown.
    """

    def __init__(self, layout: Layout, vectors: Vectors | None, positions: range) -> None:
        self.layout = layout
        self.positions = positions
        self._vectors = vectors
        self._cosines: dict[int, Vectors] = {}

    def cosines(self, back: int) -> Vectors:
        """Return the cosines between the matcher's vectors at `back` tokens before each."""
        assert self._vectors is not None
        if back not in self._cosines:
            positions = np.array(self.positions)
            cosines = np.full((len(positions), positions[-1]), -np.inf, np.float32)
            queries = np.asarray(self._vectors[np.maximum(positions - back, 0)])
            cosines[:, back:] = queries @ self._vectors[: max(0, positions[-1] - back)].T
            cosines[:, positions[0] :][positions[:-1] >= positions[:, None]] = -np.inf
            self._cosines[back] = cosines
        return self._cosines[back]

    def scores(self, likeness: Likeness) -> Vectors:
        """Return the logarithms of the spans' weights."""
        layout = self.layout
        first = self.positions.start
        spans = self.positions[-1]
        scores = np.zeros((len(self.positions), spans), np.float32)
        for labels, coefficients in ((layout.tokens, likeness.tokens), (layout.shapes, likeness.shapes)):
            _add_agreement(scores, labels.astype(np.int32), first, np.array(coefficients, np.float32))
        for back, coefficient in enumerate(likeness.similarity, 1):
            scores += np.float32(coefficient) * standard_scores(self.cosines(back))
            scores[:, 0] = -np.inf  # Nothing precedes the first token.
        if likeness.column:
            columns = np.where(layout.columns < 0, np.nan, layout.columns).astype(np.float32)
            apart = np.abs(columns[first : spans + 1, None] - columns[:spans])
            scores -= np.fmin(np.float32(likeness.column) * np.log1p(apart), np.inf)
        by_distance = -likeness.recency * np.log(np.arange(spans, 0, -1) + 4)
        _add_distance(scores, first, by_distance.astype(np.float32))
        return scores


@lru_cache(maxsize=1 << 16)
def shape(text: str) -> str:
    """Return a token's shape: "A" for capitals, "a" for other letters and "0" for digits, with each run cut to one."""
    kinds = ("A" if each.isupper() else "a" if each.isalpha() else "0" if each.isdigit() else each for each in text)
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


def weights_of(scores: Vectors) -> Vectors:
    """Return the exponentials of each row over its largest, which gives the same shares and cannot underflow."""
    best = scores.max(axis=1, keepdims=True)
    return np.asarray(np.exp(scores - np.where(np.isfinite(best), best, 0)))


@compiled
def _add_agreement(scores: Vectors, labels: NDArray[np.int32], first: int, coefficients: Vectors) -> None:
    for row in range(len(scores)):
        for back in range(1, min(len(coefficients), first + row) + 1):
            label = labels[first + row - back]
            coefficient = coefficients[back - 1]
            shifted = scores[row, back:]
            for span in range(len(shifted)):
                shifted[span] += coefficient * np.float32(labels[span] == label)


@compiled
def _add_distance(scores: Vectors, first: int, by_distance: Vectors) -> None:
    """by_distance: from the farthest to the nearest."""
    for row in range(len(scores)):
        position = first + row
        terms = by_distance[len(by_distance) - position :]
        for span in range(position):
            scores[row, span] += terms[span]
        scores[row, position:] = -np.inf


@compiled
def standard_scores(similarity: Vectors) -> Vectors:
    """Return each row in standard deviations from its mean. Minus infinity is left out of both, and becomes 0."""
    scores = np.zeros_like(similarity)
    for row in range(len(similarity)):
        count = 0
        total = 0.0
        squares = 0.0
        for value in similarity[row]:
            if value > -np.inf:
                count += 1
                total += value
                squares += np.float64(value) * value
        mean = total / max(count, 1)
        scale = 1 / (np.sqrt(max(squares / max(count, 1) - mean * mean, 0)) + _LEAST_DEVIATION)
        for span, value in enumerate(similarity[row]):
            if value > -np.inf:
                scores[row, span] = (value - mean) * scale
    return scores
