"""Tokenised documents, as a shard or a scored data set stores them.

tokens.npy           every document's ids, each followed by the end-of-text id
starts.npy           where each document starts in them, and last where they end
documents.parquet    id, source and metadata; and the text, if the tokenizer cannot give it back
"""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Tokens, map_array
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.models.bulk import encode_texts
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer

if TYPE_CHECKING:
    from spanwise.storage.readers.corpus.documents import Document
    from spanwise.storage.readers.corpus.pieces import Piece

TOKENISING = Algorithm("tokenising and indexing", 2)

_SCHEMA = pa.schema(dict.fromkeys(("id", "source", "metadata", "text"), pa.large_string()))
_DOCUMENTS_PER_GROUP = 256
_DOCUMENTS_PER_BATCH = 1 << 14
_TOKENS_PER_BATCH = 1 << 23


@dataclass(frozen=True)
class TextsSummary:
    documents: int
    tokens: int
    longest: int  # The tokens of the longest document.
    left_out: dict[str, int]
    tokenised_by: str
    pieces: list[str]  # Their keys.

    @property
    def size(self) -> int:
        """How many ids are stored: each document's tokens, and its end."""
        return self.tokens + self.documents


@dataclass(frozen=True)
class WrittenTexts:
    tokens: Tokens
    summary: TextsSummary


def write_texts(
    attempt: Attempt, pieces: Sequence[Piece], tokenizer: Tokenizer, edit: Callable[[Document], Document] | None = None
) -> WrittenTexts:
    """Read and tokenise the documents of `pieces`, and write the three files."""
    from spanwise.storage.readers.corpus.documents import read_documents

    left_out = Counter[str]()
    read = [edit(document) if edit else document for document in read_documents(pieces, left_out)]
    encoded, library = encode_texts(tokenizer, [document.text for document in read])
    kept = [(document, ids) for document, ids in zip(read, encoded, strict=True) if len(ids)]
    left_out["empty"] += len(read) - len(kept)

    starts = np.cumsum([0, *(len(ids) + 1 for _, ids in kept)])
    tokens = np.full(starts[-1], tokenizer.end_of_text, tokenizer.dtype)
    for start, (_, ids) in zip(starts.tolist(), kept, strict=False):
        tokens[start : start + len(ids)] = ids
    rows = [
        {
            "id": document.id,
            "source": document.source,
            "metadata": document.metadata,
            "text": None if tokenizer.restores(document.text, ids) else document.text,
        }
        for document, ids in kept
    ]
    attempt.write_array("tokens.npy", tokens)
    attempt.write_array("starts.npy", starts)
    attempt.write_table("documents.parquet", pa.Table.from_pylist(rows, _SCHEMA), _DOCUMENTS_PER_GROUP)
    summary = TextsSummary(
        documents=len(kept),
        tokens=len(tokens) - len(kept),
        longest=int(np.diff(starts).max(initial=1)) - 1,
        left_out=dict(+left_out),
        tokenised_by=library,
        pieces=[piece.key for piece in pieces],
    )
    return WrittenTexts(tokens, summary)


def write_documents(attempt: Attempt, tables: Iterable[pa.Table]) -> None:
    """Write `documents.parquet` from several tables of its rows, holding one at a time."""
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory() as folder:
        file = Location.parse(folder) / "documents.parquet"
        with pq.ParquetWriter(file.path, _SCHEMA, compression="zstd", write_statistics=False) as writer:
            waiting = _SCHEMA.empty_table()
            for table in tables:
                waiting = pa.concat_tables([waiting, table])
                if whole := len(waiting) // _DOCUMENTS_PER_GROUP * _DOCUMENTS_PER_GROUP:
                    writer.write_table(waiting[:whole], _DOCUMENTS_PER_GROUP)
                    waiting = waiting[whole:]
            writer.write_table(waiting)
        attempt.copy(file)


def count_repeated_ids(outputs: Sequence[Output]) -> int:
    """Return how many of the documents in `outputs` have the id of an earlier one."""
    ids = pa.chunked_array([chunk for output in outputs for chunk in Texts(output).ids().chunks], pa.large_string())
    return len(ids) - len(ids.unique())


class Texts:
    """The documents that `write_texts` wrote. Each file is opened when it is first needed."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._footer = None  # That of a large shard takes far longer to parse than a row group.

    @cached_property
    def tokens(self) -> Tokens:
        """Every document's ids, each followed by the end-of-text id."""
        return map_array(self.output.local("tokens.npy"))

    @cached_property
    def starts(self) -> Ints:
        """Where each document starts in `tokens`, and last where they end."""
        return map_array(self.output.local("starts.npy"))

    def ids(self, column: str = "id") -> pa.ChunkedArray:
        """Return each document's id, or its `source`."""
        return self.output.read_table("documents.parquet", [column])[column]

    def numbers(self, positions: Ints) -> Ints:
        """Return the number of the document that holds each position."""
        return np.searchsorted(self.starts, positions, side="right") - 1

    def document_tokens(self, number: int) -> Tokens:
        """Return one document's tokens, without its end."""
        return self.tokens[self.starts[number] : self.starts[number + 1] - 1]

    def row(self, number: int) -> dict[str, Any]:
        """Return one document's row of `documents.parquet`."""
        return dict(self.rows(np.array([number])).to_pylist()[0])

    @cached_property
    def keeps_text(self) -> NDArray[np.bool_]:
        """(documents,): whether each one's text is stored, since its tokens do not give it back."""
        batches = self.row_batches(np.arange(len(self.starts) - 1), ["text"])
        return np.concatenate([rows["text"].is_valid().to_numpy() for _, rows in batches])

    def texts(self, numbers: Ints, tokenizer: StoredTokenizer) -> Iterator[str]:
        """Yield the texts of these documents, whose numbers rise."""
        for some, rows in self.row_batches(numbers, ["text"]):
            for number, stored in zip(some.tolist(), rows["text"], strict=True):
                yield stored.as_py() if stored.is_valid else tokenizer.load().decode(self.document_tokens(number))

    def row_batches(self, numbers: Ints, columns: list[str]) -> Iterator[tuple[Ints, pa.Table]]:
        """Yield rising `numbers` with their `rows`, a few row groups at a time."""
        firsts = numbers - numbers % _DOCUMENTS_PER_GROUP
        batch = self.starts[firsts] // _TOKENS_PER_BATCH + firsts // _DOCUMENTS_PER_BATCH
        for some in np.split(numbers, np.flatnonzero(np.diff(batch)) + 1) if len(numbers) else ():
            yield some, self.rows(some, columns)

    def rows(self, numbers: Ints, columns: list[str] | None = None) -> pa.Table:
        """Return these documents' rows of `documents.parquet`. Only the row groups that hold them are read."""
        import pyarrow.parquet as pq

        self.output.require_intact("documents.parquet")
        groups, ranks = np.unique(numbers // _DOCUMENTS_PER_GROUP, return_inverse=True)
        with (self.output.folder / "documents.parquet").open() as file:
            documents = pq.ParquetFile(file, metadata=self._footer)
            self._footer = documents.metadata
            read = documents.read_row_groups(groups.tolist(), columns)
        return read.take(ranks * _DOCUMENTS_PER_GROUP + numbers % _DOCUMENTS_PER_GROUP)
