"""What the sources found at some neighbouring positions of one window."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.gim.predict.catalogue import NAMED, Family
from spanwise.tasks.gim.predict.continuations import Continuations


@dataclass(frozen=True)
class Block:
    rows: slice  # In the batch.
    text: Ints  # The window's tokens.
    positions: range  # In the window.
    by_source: dict[str, Continuations]  # By the sources' names.
    records: dict[str, Floats] = field(default_factory=dict)  # Their track records, if those were asked for.

    @property
    def targets(self) -> Ints:
        """The token at each position."""
        return self.text[self.positions.start : self.positions.stop]

    def only(self, families: Collection[Family]) -> Block:
        """Return the block as if no other families had been asked."""
        return replace(
            self, by_source={name: of for name, of in self.by_source.items() if NAMED[name].family in families}
        )
