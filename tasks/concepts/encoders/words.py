"""Which tokens make up one word."""

import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints

# Thai to Tibetan, Myanmar, Khmer, Japanese and Chinese put no spaces between words, so each token stands alone.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]")


def continues_word(text: str, places: Ints) -> NDArray[np.bool_]:
    """Return whether each token is of the same word as the one before it. places: (tokens, 2) characters."""
    joined = np.zeros(len(places), bool)
    joined[1:] = places[1:, 0] < places[:-1, 1]  # Two tokens for the bytes of one character.
    for token in (1 + np.flatnonzero(places[1:, 0] == places[:-1, 1])).tolist():
        at = int(places[token, 0])
        joined[token] = 0 < at < len(text) and _is_in_words(text[at - 1]) and _is_in_words(text[at])
    return joined


def _is_in_words(character: str) -> bool:
    is_letter = character.isalnum() or character == "_" or unicodedata.category(character).startswith("M")
    return is_letter and not _UNSPACED.match(character)
