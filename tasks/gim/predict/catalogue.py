"""The sources of evidence, and the methods that use them."""

from dataclasses import dataclass
from typing import Literal

from spanwise.storage.keys import keyed

Family = Literal["corpus", "context", "fuzzy", "corpus-fuzzy"]


@dataclass(frozen=True)
class Source:
    name: str
    family: Family | None  # What `--ablate` drops together.
    length: int | None = None  # Of an exact match, or None for the longest.
    sharpness: float = 1  # What a fuzzy source's temperature is divided by.

    @property
    def is_fuzzy(self) -> bool:
        """Whether it matches by similarity, and not exactly."""
        return self.family in ("fuzzy", "corpus-fuzzy")

    @property
    def in_corpus(self) -> bool:
        """Whether it searches the corpus, and not the context."""
        return self.family in ("corpus", "corpus-fuzzy")


# A gate's inputs and outputs are in this order, so a change here needs a new format version of gates.
SOURCES = (
    *(Source(f"corpus-{length}", "corpus", length) for length in (1, 2, 3, 4)),
    Source("corpus", "corpus"),
    *(Source(f"context-{length}", "context", length) for length in (0, 1, 2, 3)),
    Source("context", "context"),
    Source("fuzzy", "fuzzy"),
    Source("fuzzy-soft", "fuzzy", sharpness=0.4),
    Source("corpus-fuzzy", "corpus-fuzzy"),
    Source("corpus-fuzzy-sharp", "corpus-fuzzy", sharpness=2.5),
    Source("unigram", None),
)
NUMBER = {source.name: number for number, source in enumerate(SOURCES)}
UNIGRAM = NUMBER["unigram"]
FAMILIES: tuple[Family, ...] = ("corpus", "context", "fuzzy", "corpus-fuzzy")


@dataclass(frozen=True)
class Method:
    needs: tuple[str, ...] = ()  # Attributes of `Sources`.
    ablations: tuple[Family, ...] = ()
    full_support: bool = False


METHODS = {
    "infinigram": Method(("index",)),
    "exact": Method(),
    "fuzzy": Method(("matcher",)),
    "corpus-fuzzy": Method(("index", "fuzzy_index")),
    "gim": Method(ablations=("corpus", "context", "fuzzy")),
    "mixture": Method(ablations=FAMILIES, full_support=True),
    "llm": Method(("llm",), full_support=True),
    "llm+corpus": Method(("llm", "index"), full_support=True),
}


@keyed("method threshold without")
@dataclass(frozen=True)
class Variant:
    """A method as it is scored."""

    method: str
    threshold: int | None = None  # Of `gim` with a matcher.
    without: Family | None = None


@keyed("temperature corpus_temperature neighbours probes llm_weight")
@dataclass(frozen=True)
class Tuning:
    """The settings that shape the sources' distributions."""

    temperature: float
    corpus_temperature: float
    neighbours: int
    probes: int
    llm_weight: float = 1
