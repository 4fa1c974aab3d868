"""What queries of an index return."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, Ints, Tokens
from spanwise.tasks.gim.ngram.metadata import metadata_of
from spanwise.tasks.models.tokenizer import Encoding, Tokenizer

# A fuzzy match has no length. This many tokens are shown as its span.
FUZZY_SPAN = 4
SPAN_CONTEXT = 12


@dataclass(frozen=True)
class NextTokens:
    """What follows the longest suffix of a context that occurs: most frequent first, and then by id."""

    match_length: int
    tokens: Ints
    counts: Ints

    @property
    def probabilities(self) -> Floats:
        """Each token's share of the counts."""
        return np.asarray(self.counts / self.counts.sum())


@dataclass(frozen=True)
class Scan:
    """For each position i of a text, the prediction from the tokens before it."""

    match_length: Ints
    occurrences: Ints  # Of the matched suffix.
    predicted: Ints
    probability: Floats  # Of `predicted`.
    target_probability: Floats  # Of the token that is at i.
    evidence: Ints  # A position at which `predicted` follows the matched suffix.

    def __len__(self) -> int:
        return len(self.predicted)

    def __getitem__(self, rows: slice | Ints) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Return the positions of `parts`, one after the other."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Passage:
    """A span of a document, with what surrounds it. `text` is the document's `[char_start:char_end]`."""

    document: str
    source: str
    metadata: dict[str, Any]
    position: int  # Of the span's first token, in the document.
    char_start: int
    char_end: int
    before: str
    text: str
    after: str


@dataclass(frozen=True)
class Span:
    """A place where a match was followed by a token. Its four texts, joined, are a slice of the document."""

    document: str
    position: int  # Of `continuation`, in the document's tokens.
    char_start: int  # Of `match`.
    char_end: int  # Of `continuation`, which is empty at the document's end.
    before: str
    match: str
    continuation: str
    after: str
    similarity: float | None = None  # Of a fuzzy match.


@dataclass(frozen=True)
class Document:
    """A document of the corpus, as it was indexed."""

    id: str
    source: str
    metadata: dict[str, Any]
    text: str
    encoding: Encoding

    @staticmethod
    def of(row: Mapping[str, Any], ids: Tokens, tokenizer: Tokenizer) -> "Document":
        """Return the document with this row of `documents.parquet` and these tokens."""
        text = tokenizer.decode(ids) if row["text"] is None else row["text"]
        return Document(row["id"], row["source"], metadata_of(row), text, tokenizer.align(text, ids))

    @property
    def tokens(self) -> Tokens:
        """Its token ids."""
        return self.encoding.ids

    def passage(self, position: int, length: int, context: int = SPAN_CONTEXT) -> Passage:
        """Return `length` tokens from `position`, with `context` tokens on either side."""
        starts = self.encoding.starts
        ends = self.encoding.ends
        count = len(self.tokens)
        stop = min(position + length, count)
        start = int(starts[position]) if position < count else len(self.text)
        end = int(ends[stop - 1]) if stop > position else start
        left = int(starts[position - context]) if position > context > 0 else 0 if context else start
        right = int(ends[stop + context - 1]) if stop + context < count else len(self.text)
        around = self.text[left:start], self.text[start:end], self.text[end:right] if context else ""
        return Passage(self.id, self.source, self.metadata, position, start, end, *around)

    def text_passage(self, start: int, size: int, context: int = SPAN_CONTEXT) -> Passage:
        """Return `size` bytes of UTF-8 from the character `start`, with the rest of their tokens and `context` more."""
        text = self.text[start : start + size].encode()[:size].decode()
        end = start + len(text)
        position = int(np.searchsorted(self.encoding.ends, start, side="right"))
        around = Document.passage(self, position, int(np.searchsorted(self.encoding.starts, end)) - position, context)
        before = self.text[around.char_start - len(around.before) : start] if context else ""
        after = self.text[end : around.char_end + len(around.after)] if context else ""
        return Passage(self.id, self.source, self.metadata, position, start, end, before, text, after)

    def span(self, position: int, length: int, context: int = SPAN_CONTEXT) -> Span:
        """Return the token at `position`, with the `length` matched tokens before it."""
        whole = self.passage(position - length, length + 1, context)
        split = self.passage(position, 1).char_start - whole.char_start
        texts = whole.before, whole.text[:split], whole.text[split:], whole.after
        return Span(self.id, position, whole.char_start, whole.char_end, *texts)

    def similar_span(self, position: int, similarity: float, context: int = SPAN_CONTEXT) -> Span:
        """Return the token at `position` as a fuzzy match, with a few tokens before it."""
        return replace(self.span(position, min(position, FUZZY_SPAN), context), similarity=similarity)


@dataclass(frozen=True)
class Excerpt(Document):
    """A stretch of a document, from `first_token` at `first_char`. Its passages count from the document's start."""

    first_token: int
    first_char: int

    def passage(self, position: int, length: int, context: int = SPAN_CONTEXT) -> Passage:
        """Return `length` tokens from `position` of the document, with `context` tokens on either side."""
        return self._in_document(super().passage(position - self.first_token, length, context))

    def text_passage(self, start: int, size: int, context: int = SPAN_CONTEXT) -> Passage:
        """Return `size` bytes of UTF-8 from the character `start` of the document, in their context."""
        return self._in_document(super().text_passage(start - self.first_char, size, context))

    def _in_document(self, within: Passage) -> Passage:
        return replace(
            within,
            position=within.position + self.first_token,
            char_start=within.char_start + self.first_char,
            char_end=within.char_end + self.first_char,
        )
