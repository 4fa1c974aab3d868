"""A draft, as the model verifies it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tree:
    """Continuations of a text that share their starts.

    A pass has a row for the text's last token, which is row 0, and then one for each of `tokens`.
    parents: for each token, the earlier row that it follows. Tokens with one parent differ.
    """

    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)

    @classmethod
    def chain(cls, tokens: Sequence[int]) -> Tree:
        """Return the tree of a single continuation."""
        return cls(list(tokens), list(range(len(tokens))))

    @property
    def width(self) -> int:
        """The number of rows."""
        return len(self.tokens) + 1

    @property
    def is_chain(self) -> bool:
        """Whether each token follows the one before it, as in any text."""
        return self.parents == list(range(len(self.tokens)))

    def child(self, row: int, token: int) -> int | None:
        """Return the row at which `token` follows `row`, if it was drafted there."""
        edges = enumerate(zip(self.parents, self.tokens, strict=True), 1)
        return next((child for child, edge in edges if edge == (row, token)), None)

    def visible(self) -> NDArray[np.bool_]:
        """Return (width, width): whether a row attends to another, which is so of itself and its ancestors."""
        visible = np.eye(self.width, dtype=bool)
        for row, parent in enumerate(self.parents, 1):
            visible[row] |= visible[parent]
        return visible
