"""The sources of evidence, and the methods that use them."""

from dataclasses import dataclass
from typing import Literal

from spanwise.storage.keys import keyed

Family = Literal["corpus", "context", "fuzzy", "corpus-fuzzy"]


@dataclass(frozen=True)
class Likeness:
    """What makes a span like the text's end. Its weight is the exponential of the sum of these terms.

    A tuple has a coefficient for the last token, then for the one before, and so on.
    """

    tokens: tuple[float, ...] = ()  # Where the span has the same token.
    shapes: tuple[float, ...] = ()  # Where its token has the same shape, such as " Aa" or " 0".
    similarity: tuple[float, ...] = ()  # Times the matcher's cosine, in standard deviations over all the spans.
    column: float = 0  # Times -log(1 + the difference between the characters that the two lines have so far).
    recency: float = 0  # Times -log(4 + the tokens since the span).


@dataclass(frozen=True)
class Source:
    name: str
    family: Family | None  # What `--ablate` drops together.
    length: int | None = None  # Of an exact match, or None for the longest.
    sharpness: float = 1  # What a fuzzy source's temperature is divided by.
    likeness: Likeness | None = None  # Of a source that weighs every span by it.
    favours: str | None = None  # Which spans such a source does, for a person.

    @property
    def is_fuzzy(self) -> bool:
        """Whether it matches by a matcher's similarity."""
        return self.family in ("fuzzy", "corpus-fuzzy")

    @property
    def is_exact(self) -> bool:
        """Whether it counts the occurrences of one suffix."""
        return self.family in ("corpus", "context") and not self.likeness

    @property
    def in_corpus(self) -> bool:
        """Whether it searches the corpus, and not the context."""
        return self.family in ("corpus", "corpus-fuzzy")


UNIGRAM = Source("unigram", None)
_EXACT = (
    *(Source(f"corpus-{length}", "corpus", length) for length in (1, 2, 3, 4)),
    Source("corpus", "corpus"),
    *(Source(f"context-{length}", "context", length) for length in (0, 1, 2, 3)),
    Source("context", "context"),
)
_FUZZY = Source("fuzzy", "fuzzy")
_CORPUS_FUZZY = Source("corpus-fuzzy", "corpus-fuzzy")

# The coefficients are rounded from a fit by likelihood on the validation texts.
_BY_LIKENESS = (
    Source("context-recent", "context", likeness=Likeness(recency=0.8), favours="the latest tokens"),
    Source(
        "context-aligned",
        "context",
        likeness=Likeness(tokens=(4.5, 1.8, 0.6, 0.5, 0.4, 0.3, 0.3, 0.2, 0.2, 0.2), shapes=(1.2,), recency=0.4),
        favours="recent spans with most of the same tokens",
    ),
    Source(
        "context-skip",
        "context",
        likeness=Likeness(tokens=(0, 3, 2, 1.2, 0.8, 0.5), recency=0.6),
        favours="spans with the same tokens, whatever the last is",
    ),
    Source(
        "context-shape",
        "context",
        likeness=Likeness(tokens=(1.9, 1, 0.4), shapes=(5, 1.1, 0.8, 0.5, 0.4), recency=0.3),
        favours="spans with the same capitals, digits and punctuation",
    ),
    Source("context-column", "context", likeness=Likeness(shapes=(3,), column=2), favours="lines as long as this one"),
    Source("fuzzy-wide", "fuzzy", likeness=Likeness(similarity=(1.5,)), favours="similar spans, mildly"),
    Source(
        "fuzzy-aligned",
        "fuzzy",
        likeness=Likeness(tokens=(0, 1, 0.5, 0.4), similarity=(3, 0.5), recency=0.4),
        favours="recent spans that have been similar for a while",
    ),
    Source(
        "corpus-fuzzy-wide",
        "corpus-fuzzy",
        likeness=Likeness(similarity=(0.4,)),
        favours="the nearer neighbours, mildly",
    ),
)

# A gate's inputs and outputs are in these orders, so a change to one needs a new format version of gates.
SOURCES = (*_EXACT, _FUZZY, _CORPUS_FUZZY, *_BY_LIKENESS, UNIGRAM)
CLASSIC_SOURCES = (
    *_EXACT,
    _FUZZY,
    Source("fuzzy-soft", "fuzzy", sharpness=0.4),
    _CORPUS_FUZZY,
    Source("corpus-fuzzy-sharp", "corpus-fuzzy", sharpness=2.5),
    UNIGRAM,
)

# Stored tallies hold these numbers, so a new source goes last.
NAMED = {source.name: source for source in (*CLASSIC_SOURCES, Source("llm", None), *_BY_LIKENESS)}
SOURCE_NAMES = tuple(NAMED)
NUMBER = {name: number for number, name in enumerate(NAMED)}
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


@keyed("method threshold without", added="gated")
@dataclass(frozen=True)
class Variant:
    """A method as it is scored."""

    method: str
    threshold: int | None = None  # Of `gim` with a matcher.
    without: Family | None = None
    gated: bool = False  # Whether `gim` keeps even a short exact match where the gate finds its token likelier.


@keyed("temperature corpus_temperature neighbours probes llm_weight")
@dataclass(frozen=True)
class Tuning:
    """The settings that shape the sources' distributions."""

    temperature: float
    corpus_temperature: float
    neighbours: int
    probes: int
    llm_weight: float = 1
