"""Injected typos, to see how a method bears text that almost repeats itself."""

import random
import re
from dataclasses import replace

from spanwise.storage.readers.corpus.documents import Document

_WORD = re.compile(r"[^\W\d_]{3,}")


def with_typos(rate: float, seed: int, document: Document) -> Document:
    """Drop, double or swap a letter in each word of three or more, with probability `rate`."""
    chooser = random.Random(f"{seed} {document.id}")

    def mistype(match: re.Match[str]) -> str:
        word = match[0]
        if chooser.random() >= rate:
            return word
        at = chooser.randrange(len(word) - 1)
        first = word[at]
        second = word[at + 1]
        slips = [second, first + first + second] + [second + first] * (first != second)
        return word[:at] + chooser.choice(slips) + word[at + 2 :]

    return replace(document, fields={place: _WORD.sub(mistype, text) for place, text in document.fields.items()})
