"""The bytes that each token stands for, so that text can be matched without decoding it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Tokens
from spanwise.tasks.gim.ngram.words import joins_words
from spanwise.tasks.models.tokenizer import StoredTokenizer, bytes_of

END = b"\xff"  # The spelling of a document's end. UTF-8 never has this byte.

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_SENTENCEPIECE = [
    {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]
_STRIP_FIRST_SPACE = {"type": "Strip", "content": " ", "start": 1, "stop": 0}


class Spelling:
    """A document that its tokenizer restores is its tokens' bytes, less a first space if `drops_first_space`.

    Token t is `data[bounds[t]:bounds[t + 1]]`. A place in a text is a token's position and an offset in its bytes.
    """

    def __init__(self, tokens: Sequence[bytes], *, drops_first_space: bool = False) -> None:
        self.data = np.frombuffer(b"".join(tokens), np.uint8)
        self.sizes = np.fromiter(map(len, tokens), np.int64, len(tokens))
        self.bounds = np.append(0, np.cumsum(self.sizes))
        self.drops_first_space = drops_first_space

    @cached_property
    def _started(self) -> Ints:
        """How many characters start before each byte of `data`."""
        return np.append(0, np.cumsum(self.data & 0xC0 != 0x80))

    def text(self, tokens: Sequence[int]) -> str:
        """Return the text of some tokens. A byte that is only part of a character shows as `\\xe2`."""
        spelled = b"".join(self.data[self.bounds[token] : self.bounds[token + 1]].tobytes() for token in tokens)
        return spelled.decode(errors="backslashreplace")

    def char_starts(self, document: Tokens, positions: Ints, offsets: Ints) -> list[int]:
        """Turn places in a document's tokens, which are in order, into offsets in its text."""
        characters = np.diff(self._started[self.bounds]).astype(np.int32)
        before = -int(self.drops_first_space and self.data[self.bounds[document[0]]] == ord(" "))
        done = 0
        starts = []
        for position, offset in zip(positions.tolist(), offsets.tolist(), strict=True):
            before += int(characters[document[done:position]].sum())
            done = position
            first = self.bounds[document[position]]
            starts.append(before + int(self._started[first + offset] - self._started[first]))
        return starts

    def word_beside(self, tokens: Tokens, positions: Ints, offsets: Ints, step: int) -> NDArray[np.bool_]:
        """Return whether the character before (`step` -1) or after (1) each place `joins_words`.

        tokens: end with a document's end, which also stands before their start.
        """
        codes = np.zeros(len(positions), np.int64)
        rows = np.arange(len(positions))
        for taken in range(4):
            offsets = offsets + step
            leaves = (offsets < 0) | (offsets >= self.sizes[tokens[positions]])
            positions = (positions + step * leaves) % len(tokens)
            holders = tokens[positions]
            offsets = np.where(leaves, 0 if step > 0 else self.sizes[holders] - 1, offsets)
            byte = self.data[self.bounds[holders] + offsets].astype(np.int64)
            codes[rows] |= byte << 8 * taken
            goes_on = byte >= 0x80
            rows = rows[goes_on]
            positions = positions[goes_on]
            offsets = offsets[goes_on]
        distinct, where = np.unique(codes, return_inverse=True)
        texts = (code.to_bytes(4, "little")[::step].decode(errors="replace") for code in distinct.tolist())
        return np.array([joins_words(text[::step][0]) for text in texts], bool)[where]


# The spelling of UTF-8 itself, whose tokens are its bytes.
BYTES = Spelling([bytes([byte]) for byte in range(256)])


@lru_cache(maxsize=4)
def spelling_of(stored: StoredTokenizer) -> Spelling | None:
    """Return a tokenizer's spelling; or None if a token's text depends on its neighbours, as in WordPiece."""
    tokenizer = stored.load()
    pieces = tokenizer.pieces()
    decoder = json.loads(tokenizer.definition)["decoder"]
    if decoder is None:
        tokens = [f" {piece}".encode() for piece in pieces]
        drops_first_space = True
    elif decoder["type"] == "ByteLevel":
        tokens = list(map(bytes_of, pieces))
        drops_first_space = False
    elif decoder["type"] == "Metaspace":
        tokens = [piece.replace(decoder["replacement"], " ").encode() for piece in pieces]
        drops_first_space = decoder["prepend_scheme"] != "never"
    elif decoder.get("decoders") in (_SENTENCEPIECE, [*_SENTENCEPIECE, _STRIP_FIRST_SPACE]):
        tokens = list(map(_sentencepiece_bytes, pieces))
        drops_first_space = _STRIP_FIRST_SPACE in decoder["decoders"]
    else:
        return None
    tokens[tokenizer.end_of_text] = END
    return Spelling([token or END for token in tokens], drops_first_space=drops_first_space)


def _sentencepiece_bytes(piece: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace(_SPACE, " ").encode()
