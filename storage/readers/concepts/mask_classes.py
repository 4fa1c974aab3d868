"""What the values in a mask file mean: a concept, the background, or pixels that nobody has labelled."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.readers.concepts.images import COLOUR
from spanwise.storage.readers.concepts.sample import Mask, Sample

# Among several values, this one marks what Pascal VOC and many after it leave unlabelled.
VOID = 255

_BACKGROUND = re.compile(r"[\W_]*(back[\W_]?ground|bg|none|nothing|others?|empty|0)[\W_]*", re.IGNORECASE)
_UNLABELLED = re.compile(r"[\W_]*(void|unlabell?ed|ignored?|unknown|undefined)[\W_]*", re.IGNORECASE)
_NO_CLASS = "none"


@dataclass(frozen=True)
class MaskClasses:
    """`background` and `ignore` are the user's: each a value, a colour as `#rrggbb`, or a class's name."""

    names: Mapping[int, str] = field(default_factory=dict)
    background: Sequence[str] = ()
    ignore: Sequence[str] = ()
    has_void: bool = False  # Whether the layout says that `VOID` is no class.

    def complete(self, sample: Sample, values: Sequence[Sequence[int]]) -> Sample:
        """Return `sample` with one mask for each concept, given the `values` that each of its mask files has."""
        masks = [mask for mask in sample.masks if not mask.file]
        for mask, of_file in zip((mask for mask in sample.masks if mask.file), values, strict=True):
            masks += [mask] * any(of_file) if mask.concept else self._split(mask, of_file)
        ignored = [mask for mask in masks if self._is_ignored(mask)]
        kept = [mask for mask in masks if not (self._is_ignored(mask) or self._is_background(mask))]
        return replace(sample, masks=tuple(kept), ignored=tuple(ignored))

    def require_known(self, values: Collection[int], concepts: Collection[str]) -> None:
        """Refuse a name in `background` or `ignore` that is no class. `values` and `concepts` are all those found."""
        known = {*map(_spelled, values), *self.names.values(), *concepts}
        for flag, given in (("--background", self.background), ("--ignore", self.ignore)):
            for name in given:
                if not name.isdecimal() and name.casefold() not in {_NO_CLASS, *map(str.casefold, known)}:
                    raise InputError(f"{flag} has {name!r}, which is no class of these masks.\n{suggest(name, known)}")

    def doubt(self, values: Collection[int]) -> str | None:
        """Say that 0 is taken as the background, if nothing but custom says so. `values` are all those found."""
        classes = {value for value in values if value < COLOUR} - {VOID}
        if 0 in classes and len(classes) > 2 and not (self.names or self.background or self.has_void or self._named(0)):
            return (
                "the masks' value 0 is taken as the background. If it is a class, name the classes in labels.txt, "
                "or pass --background none."
            )
        return None

    def _split(self, mask: Mask, values: Sequence[int]) -> list[Mask]:
        assert mask.file
        if VOID in values and not (self.names or self.has_void or self._named(VOID)):
            if set(values) <= {0, VOID}:
                return [replace(mask, concept="mask")]
            raise InputError(
                f"{mask.file.location} has {VOID} and other values, which may be classes or soft edges.\n"
                f"Name the classes in labels.txt, pass --ignore {VOID}, or put the masks of one concept in "
                "masks/CONCEPT/."
            )
        for value in values:
            if self.names and value not in self.names and 0 < value < COLOUR and not self._is_spare(value):
                raise InputError(
                    f"{mask.file.location} has the value {value}, but the list of names has {len(self.names)} lines.\n"
                    f"Give each value a line in labels.txt, starting with 0, or pass --ignore {value}."
                )
        return [replace(mask, concept=self.names.get(value, _spelled(value)), value=value) for value in values]

    def _named(self, value: int) -> bool:
        return str(value) in (*self.background, *self.ignore)

    def _is_spare(self, value: int) -> bool:
        return value == VOID or self._named(value)

    def _is_ignored(self, mask: Mask) -> bool:
        if _is_among(mask, self.ignore) or _is_among(mask, self.background):
            return _is_among(mask, self.ignore)
        if mask.value is None:
            return False
        return (mask.value == VOID and VOID not in self.names) or bool(_UNLABELLED.fullmatch(mask.concept or ""))

    def _is_background(self, mask: Mask) -> bool:
        if self.background:
            return _is_among(mask, self.background)
        return mask.value == 0 and bool(_BACKGROUND.fullmatch(mask.concept or ""))


def _spelled(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def _is_among(mask: Mask, given: Sequence[str]) -> bool:
    spellings = {(mask.concept or "").casefold()}
    if mask.value is not None:
        spellings |= {_spelled(mask.value), *["#000000"] * (mask.value == 0)}
    return any(name.casefold() in spellings for name in given)
