"""Numbers, however a spreadsheet or a data frame has spelled them."""

import math
import re
from collections.abc import Sequence

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?!\d{3}\b)|(?<=\b0),")
_WITH_COMMA = re.compile(r"\s*-?\d+,\d+\s*")
_WITH_POINT = re.compile(r"\s*-?[\d,]*\d\.\d+\s*")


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
