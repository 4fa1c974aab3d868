"""Normalisation: what each character means to a word. No text changes its length, so offsets are the original's."""

import html
import re
import string
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial

import numpy as np

# What a character does. One that stands ALONE is a word by itself, and a run of MASKED digits counts as one of them.
SEPARATOR, ALONE, IGNORED, LETTER, MASKED = range(5)

MULTIPLIER = 0x9E3779B97F4A7C15

_CODE_POINTS = 0x110000
_PADDING = "\N{WORD JOINER}"  # Ignored, as every format character is.
# Any number of backslashes, in either case, so that a text folds alike after it is escaped again or put in capitals.
_BACKSLASHED = re.compile(
    r"\\\\*+(?:[uU]([dD][89abAB][0-9a-fA-F]{2})\\+[uU]([dD][c-fC-F][0-9a-fA-F]{2})|[uU]([0-9a-fA-F]{4})|[nrtNRT])"
)
_ENTITY = re.compile(rf"&{_PADDING}*+(?:(?i:amp);)*+(#?[0-9A-Za-z]{{1,31}};)?")
_WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_APOSTROPHES = "\u02b9\u02ba\u02bb\u02bc\u02bd"  # Unicode counts these as letters.


class Folding:
    """A normalisation as tables by code point, which are filled as characters are met.

    A character of a word turns the word's hash into `hash * factors[code] + terms[code]`.
    unescapes: whether it reads a text after `unescape`.
    """

    def __init__(self, fold: Callable[[str], tuple[int, str]], *, unescapes: bool = False) -> None:
        self.unescapes = unescapes
        self.kinds = np.zeros(_CODE_POINTS, np.uint8)
        self.factors = np.zeros(_CODE_POINTS, np.uint64)
        self.terms = np.zeros(_CODE_POINTS, np.uint64)
        self._fold = fold
        self._known: set[int] = set()
        self.learn(range(128))

    def learn(self, codes: Iterable[int]) -> None:
        """Fill the tables for these code points. Threads that do so at once write the same values."""
        for code in set(codes) - self._known:
            kind, letters = self._fold(chr(code))
            term = 0
            for letter in letters:
                term = (term * MULTIPLIER + ord(letter)) % (1 << 64)
            self.kinds[code] = kind
            self.factors[code] = pow(MULTIPLIER, len(letters), 1 << 64)
            self.terms[code] = term
            self._known.add(code)


@cache
def audit_folding(mask_numbers: bool) -> Folding:
    """Return the audit's own: no case, accents, Unicode forms, punctuation, spacing or escapes."""
    return Folding(partial(_fold_fully, mask_numbers), unescapes=True)


@cache
def harness_folding() -> Folding:
    """Return lm-evaluation-harness's: words lie between spaces, and lose their ASCII capitals and punctuation."""
    return Folding(_fold_as_harness)


@cache
def datatrove_folding() -> Folding:
    """Return one like datatrove's: no case, accents, punctuation or numbers. Escapes stay."""
    return Folding(partial(_fold_fully, True))


@cache
def character_folding() -> Folding:
    """Return the GPT-4 report's: each letter or digit counts as it is, and nothing else does."""
    return Folding(lambda character: (ALONE, character) if character.isalnum() else (SEPARATOR, ""))


def unescape(text: str) -> str:
    """Return `text` with each JSON or HTML escape as its character, padded to the escape's length."""
    if "\\" in text:
        text = _BACKSLASHED.sub(_from_json, text)
    return _ENTITY.sub(_from_html, text) if "&" in text else text


def _fold_fully(mask_numbers: bool, character: str) -> tuple[int, str]:
    category = unicodedata.category(character)
    if category[0] == "M" or category == "Cf":
        return IGNORED, ""
    # Through capitals, so that a dotless i equals its own capital.
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).upper().casefold())
    letters = "".join(each for each in folded if each.isalnum() and each not in _APOSTROPHES)
    if not letters:
        return SEPARATOR, ""
    if mask_numbers and letters.isdecimal():
        return MASKED, "0"
    return ALONE if unicodedata.name(letters[0], "").startswith(_WITHOUT_SPACES) else LETTER, letters


def _fold_as_harness(character: str) -> tuple[int, str]:
    if character.isspace():
        return SEPARATOR, ""
    if character in string.punctuation:
        return IGNORED, ""
    return LETTER, character.lower() if character.isascii() else character


def _from_json(escape: re.Match[str]) -> str:
    units = "".join(escape.groups(""))
    return (_character(units) if units else " ").ljust(len(escape[0]), _PADDING)


@lru_cache(maxsize=1 << 16)
def _character(units: str) -> str:
    return bytes.fromhex(units).decode("utf-16-be", errors="replace")


def _from_html(entity: re.Match[str]) -> str:
    name = entity[1] or ""
    decoded = html.unescape(f"&{name}")
    if len(decoded) > 2 or not name:  # No entity's name follows the ampersand.
        return f"&{name}".rjust(len(entity[0]))
    return decoded.ljust(len(entity[0]), _PADDING)
