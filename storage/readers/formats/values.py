"""A record's values as texts, numbers and labels, however a spreadsheet or a data frame has spelled them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?!\d{3}\b)|(?<=\b0),")
_WITH_COMMA = re.compile(r"\s*-?\d+,\d+\s*")
_WITH_POINT = re.compile(r"\s*-?[\d,]*\d\.\d+\s*")


def as_text(value: Any, name: str) -> str:
    """Return the value of the field `name` as text. Null is an empty one. Raise ValueError for a list or an object."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict):
        raise ValueError(f"the field {name!r} is {str(value)[:40]}, not text")
    return checked_text(value.decode() if isinstance(value, bytes) else str(value))


def checked_text(text: str) -> str:
    """Return `text`. Raise ValueError if it has half of a surrogate pair, which JSON can spell and UTF-8 cannot."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!r} is half of a surrogate pair, not a character") from None
    return text


def tidy(text: str) -> str:
    """Return `text` without the spaces around it, and with the same line ends whichever system saved it."""
    return text.replace("\r\n", "\n").strip()


def numbered(name: str, seen: Counter[str]) -> str:
    """Return `name`, with `#2` after it the second time that it is `seen`, so that it names one record."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}#{seen[name]}"


def as_number(text: str, decimal_comma: bool = False) -> float | None:
    """Return a finite number, or None. A comma that could separate thousands, as in 1,234, needs `decimal_comma`."""
    try:
        number = float(text.replace(",", ".") if decimal_comma else _DECIMAL_COMMA.sub(".", text))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def has_decimal_commas(cells: Sequence[str], separator: str) -> bool:
    """Return whether a table shows that its commas are decimal: by its semicolons, or by a number such as 0,523."""
    with_comma = [cell for cell in cells if _WITH_COMMA.fullmatch(cell)]
    if not with_comma or any(map(_WITH_POINT.fullmatch, cells)):
        return False
    return separator == ";" or any(as_number(cell) is not None for cell in with_comma)


def as_label(text: str) -> str:
    """Return a label with a whole number in one spelling, so that 1, 1.0 and 1E+00 are one class."""
    number = as_number(text) if "." in text or "e+" in text.lower() else None
    return str(int(number)) if number is not None and number.is_integer() else text
