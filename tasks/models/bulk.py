"""Tokenising a corpus quickly: `gigatoken` for texts on whose every character it agrees with `tokenizers`.

The two carry different versions of Unicode's tables, so they class and normalise some newer characters differently.
"""

import json
import threading
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from spanwise.storage.filesystem.arrays import Tokens
from spanwise.tasks.models.tokenizer import Tokenizer

Encoder = Callable[[str], Tokens]

_ASCII = bytes(range(128))
# A character beside each class that a pre-tokenizer tells apart, and among marks that a normaliser reorders.
_SURROUNDINGS = "{0} Q{0}'s a{0}B{0}b 1{0}234{0}{0}{0}{0}.{0}! {0} \n{0}\n  {0}'{0} \u4e2d{0}"
_MARKS = " za{0}\u0323\u0301{0} q"
_HABITS = "I'm he's SHE'S we'll They'Re 1234567.890 a/b\r\n\r\n" + "".join(each * 300 + "x" for each in " \n\t=a7")


def encode_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> tuple[list[Tokens], str]:
    """Return each text's ids, and the name of the slowest library that any of them needed."""
    encoded: list[Tokens] = []
    library = "gigatoken"
    for text in texts:
        ids = _checked_encoder(tokenizer).encode(text)
        if ids is None:
            ids = tokenizer.encode(text).ids
            library = "tokenizers"
        encoded.append(ids.astype(tokenizer.dtype))
    return encoded, library


@lru_cache(maxsize=2)
def fast_encoder(tokenizer: Tokenizer) -> Encoder | None:
    """Return `gigatoken`'s encoder for this vocabulary, or None if it refuses it."""
    import gigatoken

    definition = json.loads(tokenizer.definition)
    definition["added_tokens"] = [token for token in definition["added_tokens"] if not token["special"]]
    try:
        fast = gigatoken.Tokenizer.from_json(json.dumps(definition))
    except (RuntimeError, ValueError):
        return None
    lock = threading.Lock()

    def encode(text: str) -> Tokens:
        with lock:  # It raises if a second thread enters.
            return np.asarray(fast.encode(text))

    return encode


class _CheckedEncoder:
    """`gigatoken`, tried against `tokenizers` on all of ASCII, and on each other character when it first comes."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._fast = fast_encoder(tokenizer)
        definition = json.loads(tokenizer.definition)
        self._normalises = definition.get("normalizer") is not None
        self._agrees: dict[str, bool] = {}
        added = "".join(_SURROUNDINGS.format(token["content"]) for token in definition["added_tokens"][:50])
        pairs = "".join(map("".join, product(_ASCII.decode(), repeat=2)))
        words = tokenizer.decode(np.arange(0, tokenizer.identity.vocabulary, 16)).encode("ascii", "ignore").decode()
        probes = [_HABITS, pairs, words, added, *(_SURROUNDINGS.format(each) for each in _ASCII.decode())]
        if not all(map(self._is_same, probes)):
            self._fast = None

    def encode(self, text: str) -> Tokens | None:
        """Return the ids of `text`, or None where they might not be those of `tokenizers`."""
        if not self._fast:
            return None
        if not text.isascii() and not all(map(self._is_known, set(text.encode().translate(None, _ASCII).decode()))):
            return None
        ids = self._fast(text)
        return None if self._tokenizer.end_of_text in ids else ids

    def _is_known(self, character: str) -> bool:
        if character not in self._agrees:
            # Two letters may compose in one version and not in another. Those of Unicode 3.2 never change.
            is_stable = unicodedata.ucd_3_2_0.category(character) != "Cn" or unicodedata.category(character)[0] in "SP"
            probe = _SURROUNDINGS.format(character) + _MARKS.format(character)
            self._agrees[character] = (is_stable or not self._normalises) and self._is_same(probe)
        return self._agrees[character]

    def _is_same(self, text: str) -> bool:
        return bool(self._fast and np.array_equal(self._fast(text), self._tokenizer.encode(text).ids))


_checked_encoder = lru_cache(maxsize=2)(_CheckedEncoder)
