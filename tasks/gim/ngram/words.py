"""What a word is, for the queries that keep to whole ones."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Kana and Han are written without spaces, so nothing says where a word of them ends.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")


@lru_cache(maxsize=1 << 16)
def joins_words(character: str) -> bool:
    """Return whether two such characters side by side are in one word: a letter, a digit, a mark or `_`."""
    return character == "_" or (unicodedata.category(character)[0] in "LNM" and not _UNSPACED.match(character))


def word_mask(text: str) -> NDArray[np.bool_]:
    """Return (characters,): `joins_words` of each."""
    codes, where = np.unique(np.frombuffer(text.encode("utf-32-le"), np.uint32), return_inverse=True)
    return np.array([joins_words(chr(code)) for code in codes.tolist()], bool)[where]
