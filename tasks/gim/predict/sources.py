"""What a prediction may draw on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.tasks.gim.matcher.fuzzy_index import FuzzyIndex
from spanwise.tasks.gim.matcher.light import LightMatcher
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.index import Index, PinnedIndex
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.gim.predict.catalogue import FAMILIES, METHODS, Family, Variant
from spanwise.tasks.gim.predict.gate import Gate
from spanwise.tasks.models.causal import Model
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer

_REMEDIES = {
    "index": "needs --index",
    "matcher": "needs --matcher",
    "llm": "needs --llm",
    "fuzzy_index": "needs this version's fuzzy index, which `spanwise embed` builds, and its --matcher if it had one",
}


@dataclass(frozen=True)
class Sources:
    tokenizer: Tokenizer
    gate: Gate
    index: Index | None = None
    matcher: Matcher | None = None
    fuzzy_index: FuzzyIndex | None = None
    llm: Model | None = None

    @property
    def key(self) -> object:
        """Identifies what the sources find, and so not the gate."""
        return self.tokenizer.identity, self.index and self.index.version, (self.matcher, self.fuzzy_index, self.llm)

    @property
    def stand_in(self) -> LightMatcher | None:
        """The fuzzy index's own matcher, if it compares the context's spans too, for want of another."""
        if self.matcher or self.gate.is_classic or not self.fuzzy_index:
            return None
        return self.fuzzy_index.own_matcher

    @property
    def families(self) -> list[Family]:
        """The families of sources that can be asked."""
        available = self.index, True, self.matcher or self.stand_in, self.fuzzy_index
        return [family for family, source in zip(FAMILIES, available, strict=True) if source]

    @cached_property
    def unigram(self) -> Floats:
        """The corpus's token frequencies with one added to each count; without a corpus, all tokens alike."""
        counts = np.ones(self.tokenizer.identity.vocabulary)
        for of_shard in self.index.shards.ask_all(Shard.token_counts) if self.index else ():
            counts += of_shard
        return np.asarray(counts / counts.sum())

    def versions(self) -> dict[str, str]:
        """Return the exact version of each source, for a run's record."""
        parts: dict[str, Any] = {"tokenizer": self.tokenizer.identity, "index": self.index, "matcher": self.matcher}
        parts |= {"fuzzy_index": self.fuzzy_index, "llm": self.llm}
        return {name: part.reference for name, part in parts.items() if part} | {
            "gate": f"{self.gate.name}@{self.gate.key}"
        }

    def check(self, methods: Sequence[str] | None) -> list[str]:
        """Return `methods` if these sources serve them all; or, for None, all the methods that they serve."""
        missing = {name: [need for need in method.needs if not getattr(self, need)] for name, method in METHODS.items()}
        for method in methods or ():
            if missing[method]:
                raise InputError(
                    f"the method {method} {_REMEDIES[missing[method][0]]}.\nSupply that, or choose another method."
                )
        return list(methods or (method for method in METHODS if not missing[method]))

    def variants(
        self, methods: Sequence[str], thresholds: Sequence[int], ablate: bool, gated: bool = False
    ) -> list[Variant]:
        """Return what to score: each method at each threshold that it has, and with `ablate` less each family."""
        variants = []
        for method in methods:
            droppable = [family for family in METHODS[method].ablations if family in self.families]
            if method == "gim" and self.stand_in:  # It serves the mixture alone.
                droppable.remove("fuzzy")
            dropped = droppable if ablate and len(droppable) > 1 else []
            for threshold in thresholds if method == "gim" and self.matcher else [None]:
                variants += [
                    Variant(method, threshold, without, gated and threshold is not None) for without in (None, *dropped)
                ]
        return variants

    def pinned(self, tokenizer: StoredTokenizer) -> PinnedSources:
        """Return these very sources, in a form that can be sent to a worker."""
        index = self.index.pinned if self.index else None
        fuzzy_index = self.fuzzy_index.manifest if self.fuzzy_index else None
        return PinnedSources(tokenizer, self.gate, index, fuzzy_index, self.matcher, self.llm)


@dataclass(frozen=True)
class PinnedSources:
    """The same sources by their exact versions, small enough to send to a worker."""

    tokenizer: StoredTokenizer
    gate: Gate
    index: PinnedIndex | None
    fuzzy_index: Manifest | None
    matcher: Matcher | None
    llm: Model | None

    def open(self) -> Sources:
        """Return the sources, ready to be asked."""
        index = self.index.open() if self.index else None
        fuzzy = FuzzyIndex(self.fuzzy_index, index) if index and self.fuzzy_index else None
        return Sources(self.tokenizer.load(), self.gate, index, self.matcher, fuzzy, self.llm)
