"""A Hugging Face tokenizer as Spanwise uses it: no added tokens, and a separator that no text can produce."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import tokenizers

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.filesystem.arrays import Ints, Tokens
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import checksum

# `tokenizers` needs about a hundred bytes for each character, so a long text is encoded in overlapping windows.
WINDOW_CHARS = 1 << 18
OVERLAP_CHARS = 1 << 10
MARK_TOKENS = 1 << 12


@dataclass(frozen=True)
class TokenizerIdentity:
    """Two tokenizers give the same ids exactly when `digest` and `end_of_text` agree."""

    name: str
    revision: str | None
    digest: str
    end_of_text: int
    vocabulary: int  # One more than the largest id, `end_of_text` included.

    @property
    def key(self) -> tuple[str, int]:
        """Identifies the ids that it gives."""
        return self.digest, self.end_of_text

    @property
    def reference(self) -> str:
        """Its name and version, as `name@version`."""
        return f"{self.name}@{self.revision or self.digest[:12]}"

    def require_same(self, other: TokenizerIdentity, owner: str, other_owner: str) -> None:
        """Refuse `other` unless it is the same tokenizer. The owners are named in the message."""
        if self.key != other.key:
            raise InputError(
                f"{owner} has the tokenizer {self.name!r}, but {other_owner} has another, {other.name!r}.\n"
                "Use only indices, matchers and models that share one tokenizer."
            )


@dataclass(frozen=True)
class Encoding:
    """Token ids, with the characters that each covers. Tokens that share a character each cover all of it."""

    ids: Ints
    starts: Ints
    ends: Ints

    def __getitem__(self, rows: slice | Ints) -> Encoding:
        return Encoding(self.ids[rows], self.starts[rows], self.ends[rows])

    def between(self, start: int, stop: float) -> Encoding:
        """Return the tokens that start at the characters `[start, stop)`."""
        return self[np.flatnonzero((self.starts >= start) & (self.starts < stop))]

    @staticmethod
    def join(parts: Sequence[Encoding]) -> Encoding:
        """Return the tokens of `parts`, one after the other."""
        return Encoding(*np.concatenate([(part.ids, part.starts, part.ends) for part in parts], axis=1))


class Tokenizer:
    def __init__(self, identity: TokenizerIdentity, definition: str) -> None:
        """definition: the text of a `tokenizer.json`."""
        self.identity = identity
        self.definition = definition
        self.end_of_text = identity.end_of_text
        self.dtype = np.uint16 if identity.vocabulary <= 1 << 16 else np.uint32
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.encode_special_tokens = True

    def save(self, folder: Location) -> StoredTokenizer:
        """Write the tokenizer to `folder` unless it is there, and return it as workers take it."""
        stored = StoredTokenizer(self.identity, folder)
        if not stored.is_valid():
            stored.file.write_bytes(self.definition.encode())
        return stored

    def encode(self, text: str) -> Encoding:
        """Encode a text of any length, in bounded memory, to the ids that encoding it at once would give."""
        parts = []
        start = 0
        seam = WINDOW_CHARS
        window = self._encode_part(text, 0, seam + OVERLAP_CHARS)
        while seam + OVERLAP_CHARS < len(text):
            following = self._encode_part(text, seam - OVERLAP_CHARS, seam + WINDOW_CHARS + OVERLAP_CHARS)
            near = (seam - OVERLAP_CHARS // 2, seam + OVERLAP_CHARS // 2)
            before = window.between(*near)
            after = following.between(*near)
            if len(before.ids) and np.array_equal((before.ids, before.starts), (after.ids, after.starts)):
                parts.append(window.between(start, seam))
                window = following
                start = seam
                seam += WINDOW_CHARS
            else:  # The seam fell in something very long, such as a run of one letter.
                seam += seam - start
                window = self._encode_part(text, max(0, start - OVERLAP_CHARS), seam + OVERLAP_CHARS)
        return Encoding.join([*parts, window.between(start, np.inf)]) if parts else window

    def decode(self, ids: Sequence[int] | Tokens) -> str:
        """Return the text of `ids`."""
        if self._spellings is not None:
            return self._spell(np.asarray(ids, np.int64)).decode(errors="replace")
        return str(self._backend.decode(np.asarray(ids).tolist(), skip_special_tokens=False))

    def token_texts(self, ids: Sequence[int] | Tokens) -> list[str]:
        """Return each token as a person would read it. A byte that is only part of a character shows as `\\xe2`."""
        distinct, where = np.unique(np.asarray(ids, np.int64), return_inverse=True)
        texts = [self._token_text(token) for token in distinct.tolist()]
        return [texts[index] for index in where.tolist()]

    def pieces(self) -> list[str]:
        """Return each token as the vocabulary writes it. An id without a token has an empty text."""
        return [self._backend.id_to_token(token) or "" for token in range(self.identity.vocabulary)]

    def restores(self, text: str, ids: Tokens) -> bool:
        """Whether decoding `ids` gives `text` back exactly."""
        return self._spell(ids) == text.encode() if self._spellings is not None else self.decode(ids) == text

    def align(self, text: str, ids: Tokens) -> Encoding:
        """Find the characters of `text` that each of its `ids` covers."""
        if self._spellings is None or not self.restores(text, ids):
            return self.encode(text)
        ids = ids.astype(np.int64)
        characters, continues = self._widths
        ends = np.cumsum(characters[ids])
        return Encoding(ids, ends - characters[ids] - continues[ids], ends)

    def marks(self, ids: Tokens) -> Ints | None:
        """Return (2, marks): evenly spread places at which a text can be cut, in tokens and characters.

        The first is its start and the last its end. Only a byte-level vocabulary has them: any other gives None.
        """
        if self._spellings is None:
            return None
        characters, continues = self._widths
        marks = [(0, 0)]
        while (start := marks[-1][0]) < len(ids):
            stop = min(start + MARK_TOKENS, len(ids))
            while stop < len(ids) and continues[ids[stop]]:
                stop += 1
            marks.append((stop, marks[-1][1] + int(characters[ids[start:stop]].sum())))
        return np.array(marks).T

    def _encode_part(self, text: str, start: int, stop: int) -> Encoding:
        encoded = self._backend.encode(text[start:stop], add_special_tokens=False)
        offsets = np.array(encoded.offsets, np.int64).reshape(-1, 2) + start
        encoding = Encoding(np.array(encoded.ids, np.int64), offsets[:, 0], offsets[:, 1])
        return self._without_separator(encoding, text) if self.end_of_text in encoding.ids else encoding

    def _without_separator(self, encoding: Encoding, text: str) -> Encoding:
        """Spell out, letter by letter, the text that a vocabulary such as T5's maps to its end-of-text token."""
        rows = []
        for token, start, end in zip(encoding.ids, encoding.starts, encoding.ends, strict=True):
            if token != self.end_of_text:
                rows.append((token, start, end))
                continue
            for at in range(start, end):
                letters = self._backend.encode(text[at], add_special_tokens=False).ids
                rows += [(letter, at, at + 1) for letter in letters if letter != self.end_of_text]
        return Encoding(*np.array(rows, np.int64).reshape(-1, 3).T)

    def _token_text(self, token: int) -> str:
        piece = self._backend.id_to_token(token)
        if piece is None:
            return "<end of text>" if token == self.end_of_text else f"<{token}>"
        if isinstance(self._backend.decoder, tokenizers.decoders.ByteLevel):
            return bytes_of(piece).decode(errors="backslashreplace")
        return str(piece.replace("\N{LOWER ONE EIGHTH BLOCK}", " "))

    def _spell(self, ids: Tokens) -> bytes:
        assert self._spellings is not None
        taken = self._spellings.take(pa.array(ids))
        _, offsets, data = taken.buffers()
        return bytes(memoryview(data)[: np.frombuffer(offsets, np.int64)[len(ids)]]) if len(ids) else b""

    @cached_property
    def _spellings(self) -> pa.LargeBinaryArray | None:
        """Each token's bytes, for a byte-level vocabulary: decoding by table is fifty times faster."""
        if not isinstance(self._backend.decoder, tokenizers.decoders.ByteLevel):
            return None
        return pa.array(list(map(bytes_of, self.pieces())), pa.large_binary())

    @cached_property
    def _widths(self) -> tuple[Ints, Ints]:
        """For each token: how many characters start in it, and whether it continues an earlier one."""
        assert self._spellings is not None
        _, offsets, data = self._spellings.buffers()
        bounds = np.frombuffer(offsets, np.int64)[: len(self._spellings) + 1]
        continues = np.append(np.frombuffer(data, np.uint8)[: bounds[-1]] & 0xC0 == 0x80, False)
        started = np.concatenate([[0], np.cumsum(~continues)])
        return np.diff(started[bounds]), continues[bounds[:-1]].astype(np.int64)


@dataclass(frozen=True)
class StoredTokenizer:
    """A tokenizer in a workspace. It is small enough to send with every unit, and loads once in each process."""

    identity: TokenizerIdentity
    folder: Location

    @property
    def file(self) -> Location:
        """Its `tokenizer.json`, which is named for its checksum."""
        return self.folder / f"{self.identity.digest[:24]}.json"

    def is_valid(self) -> bool:
        """Return whether its file is there, and matches its checksum."""
        return self.file.is_file() and self.file.checksum() == self.identity.digest

    def load(self) -> Tokenizer:
        """Return the tokenizer."""
        return _load(self)


@lru_cache(maxsize=4)
def _load(stored: StoredTokenizer) -> Tokenizer:
    data = stored.file.read_bytes() if stored.file.is_file() else b""
    if checksum(data) != stored.identity.digest:
        raise SpanwiseError(f"the tokenizer {stored.file} is missing or damaged.\nRun the command that made it again.")
    return Tokenizer(stored.identity, data.decode())


def canonical(definition: str) -> str:
    """Strip a `tokenizer.json` of what does not decide a text's ids, or would make them vary."""
    parsed = json.loads(definition) | {"truncation": None, "padding": None, "post_processor": None}
    if "dropout" in parsed["model"]:
        parsed["model"]["dropout"] = None
    return json.dumps(parsed, ensure_ascii=False, separators=(",", ":"))


# A byte-level vocabulary writes the printable bytes as themselves, and the others as the letters from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_OF_LETTER = {0x100 + rank: byte for rank, byte in enumerate(_UNPRINTABLE)}


def bytes_of(piece: str) -> bytes:
    """Return the bytes that a piece of a byte-level vocabulary stands for."""
    try:
        return piece.translate(_BYTE_OF_LETTER).encode("latin-1")
    except UnicodeEncodeError:  # An added token, which is written as it is.
        return piece.encode()
