"""Removing a text's layout, which would give its edition away before any style did."""

import re
import unicodedata

_QUOTES = dict.fromkeys("\u2018\u2019\u201a\u201b`\u02bc", "'") | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
_PLAIN = str.maketrans(_QUOTES | dict.fromkeys("_\u00ad\u200b\ufeff"))  # Underscores mark italics in plain text.
_LINE_NUMBER = re.compile(r"(?<=\S)[ \t]{3,}\d+[ \t]*$", re.MULTILINE)
_DASH = re.compile(r" ?(?:-{2,}|[\u2013-\u2015]+) ?")


def normalise(text: str, strip: str | None = None) -> str:
    """Return `text` on one line, with one kind of quotation mark and of dash, less whatever `strip` matches."""
    text = _LINE_NUMBER.sub("", "\n".join(text.splitlines()))
    text = re.sub(strip, "", text) if strip else text
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN)
    return _DASH.sub("--", " ".join(text.split()))
