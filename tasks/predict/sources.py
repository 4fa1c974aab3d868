"""What a prediction may draw on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from spanwise.storage.errors import InputError
from spanwise.storage.workspace import Workspace
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer
from spanwise.tasks.ngram.index import Index

# Each method, and what it cannot do without.
_NEEDS: dict[str, tuple[str, ...]] = {"infinigram": ("index",), "exact": (), "gim": ()}


@dataclass(frozen=True)
class Sources:
    workspace: Workspace
    tokenizer: Tokenizer
    index: Index | None

    @property
    def key(self) -> object:
        return self.tokenizer.identity.key, self.index and self.index.version

    def versions(self) -> dict[str, str]:
        return {"tokenizer": self.tokenizer.identity.reference} | (
            {"index": self.index.reference} if self.index else {}
        )

    def check(self, methods: Sequence[str] | None) -> list[str]:
        """Return `methods` if these sources serve them all; or, for None, all the methods that they serve."""
        lacking = {method: [need for need in needs if not getattr(self, need)] for method, needs in _NEEDS.items()}
        for method in methods or ():
            if lacking[method]:
                raise InputError(
                    f"the method {method} needs --{lacking[method][0]}.\nPass it, or choose another method."
                )
        return list(methods or (method for method in _NEEDS if not lacking[method]))

    def pinned(self, tokenizer: StoredTokenizer) -> PinnedSources:
        return PinnedSources(self.workspace, tokenizer, self.index.reference if self.index else None)


@dataclass(frozen=True)
class PinnedSources:
    """The same sources by their exact versions, small enough to send to a worker."""

    workspace: Workspace
    tokenizer: StoredTokenizer
    index: str | None

    def open(self) -> Sources:
        index = Index(self.workspace, self.index, check_files=False) if self.index else None
        return Sources(self.workspace, self.tokenizer.load(), index)
