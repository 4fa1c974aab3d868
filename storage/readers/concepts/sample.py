"""What every reader of concept labels returns."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import MinusOne, OffsetUnit
from spanwise.storage.readers.formats.records import Tally
from spanwise.storage.readers.summary import InputSummary

Split = Literal["train", "calibration", "test"]

SPLITS: tuple[Split, ...] = ("train", "calibration", "test")

_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(
        ("calibration", "calib", "dev", "devset", "val", "valid", "validation", "eval", "testa"), "calibration"
    ),
    **dict.fromkeys(("test", "testing", "testset", "devtest", "holdout", "heldout", "testb"), "test"),
}


@dataclass(frozen=True, slots=True)
class Span:
    """Characters `[start, end)` of a text, counted in code points."""

    concept: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Mask:
    """Pixels of an image: a COCO segmentation, or those of a mask file that have `value` (without one, any but 0).

    A file with no `concept` holds several, one for each value, and is replaced by them once it has been read.
    """

    concept: str | None
    segmentation: Any = None
    file: InputFile | None = None
    value: int | None = None
    digest: str = ""


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    text: str = ""
    image: InputFile | None = None
    labels: frozenset[str] = frozenset()  # Concepts that it has, beside those of its spans and masks.
    spans: tuple[Span, ...] = ()
    masks: tuple[Mask, ...] = ()
    split: Split | None = None
    judged: frozenset[str] | None = None  # The only concepts that its file has a column for.
    size: tuple[int, int] | None = None  # An image's width and height.
    digest: str = ""  # Of an image's bytes.
    ignored: tuple[Mask, ...] = ()  # The pixels that nobody has labelled.

    @property
    def located(self) -> set[str]:
        """The concepts that it has spans or masks of."""
        return {span.concept for span in self.spans} | {mask.concept for mask in self.masks if mask.concept}

    @property
    def concepts(self) -> frozenset[str]:
        """All the concepts that it has."""
        return self.labels | self.located

    @property
    def content(self) -> str:
        """All that decides its activations."""
        return self.digest if self.image else self.text

    def label(self, concept: str) -> bool | None:
        """Whether it has `concept`, if that is known."""
        return concept in self.concepts if self.judged is None or concept in self.judged else None


@dataclass(frozen=True)
class Reading:
    """What the user has said of the files, and a count of the records that were left out of them, by reason."""

    encoding: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    label_columns: tuple[str, ...] = ()
    supercategories: bool = False
    skip_bad_records: bool = False
    labelled: bool = True  # False where only the texts are wanted.
    offset_unit: OffsetUnit | None = None
    minus_one: MinusOne = "auto"
    span_label: str | None = None  # The concept of the spans that have no label.
    background: Sequence[str] = ()  # Classes of masks, as `MaskClasses` takes them.
    ignore: Sequence[str] = ()
    warn: Callable[[str], None] = logging.getLogger(__name__).warning
    report: Callable[[InputSummary], None] = lambda _: None
    left_out: Counter[str] = field(default_factory=Counter)
    named_classes: set[str] = field(default_factory=set)  # Columns in which some file has more than a yes and a no.

    @property
    def tally(self) -> Tally:
        """What becomes of records that cannot be used."""
        return Tally(self.skip_bad_records, self.left_out)


def split_of(file: InputFile) -> Split | None:
    """Read a split from the last word of a file's name that is one, or else from the whole name of its folder."""
    words = [file.dataset.lower(), *re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", file.name).lower())]
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def split_named(word: str) -> Split | None:
    """Return the split that a cell names, or None for an empty one. Raise ValueError for any other word."""
    text = word.strip().lower()
    if text and text not in _SPLIT_WORDS:
        raise ValueError(f"the split {text[:40]!r} is none of train, calibration (or dev) and test")
    return _SPLIT_WORDS.get(text)


def count_concepts(samples: Iterable[Sample]) -> Counter[str]:
    """Return how many of `samples` have each concept."""
    return Counter(concept for sample in samples for concept in sample.concepts)
