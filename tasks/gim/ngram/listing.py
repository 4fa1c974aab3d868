"""An index's documents as a table. A text is decoded only when it is asked for."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.metadata import metadata_of
from spanwise.tasks.gim.ngram.shard import Shard
from spanwise.tasks.models.tokenizer import StoredTokenizer

_TEXT = pa.large_string()
_ROWS_AT_ONCE = 1 << 14
SCHEMA = pa.schema({"id": _TEXT, "source": _TEXT, "metadata": _TEXT, "tokens": pa.int64(), "position": pa.int64()})


def list_documents(index: Index) -> Iterator[pa.RecordBatch]:
    """Yield the documents in order, with the columns of `SCHEMA`. `position` is that of a document's first token."""
    for holder, shard in enumerate(index.shards):
        for first in range(0, shard.documents, _ROWS_AT_ONCE):
            (rows,) = index.shards.ask(_rows, [(holder, first, min(first + _ROWS_AT_ONCE, shard.documents))])
            yield from rows.to_batches()


def document_texts(index: Index, positions: Ints) -> pa.Array:
    """Return the texts of the documents that start at `positions`."""
    distinct, where = np.unique(positions, return_inverse=True)
    by_shard = np.split(distinct, np.searchsorted(distinct, [shard.offset for shard in index.shards[1:]]))
    requests = [(holder, own, index.stored_tokenizer) for holder, own in enumerate(by_shard) if len(own)]
    return pa.concat_arrays([pa.array([], _TEXT), *index.shards.ask(_texts, requests)]).take(where)


def _rows(shard: Shard, first: int, stop: int) -> pa.Table:
    rows = shard.rows(np.arange(first, stop), ["id", "source", "metadata"])
    starts = shard.starts[first : stop + 1]
    metadata = [_strict_json(row) for row in rows.select(["metadata"]).to_pylist()]
    return pa.table(
        [rows["id"], rows["source"], metadata, np.diff(starts) - 1, shard.offset + starts[:-1]], schema=SCHEMA
    )


def _strict_json(row: dict[str, str | None]) -> str:
    stored = row["metadata"] or "{}"
    return json.dumps(metadata_of(row)) if "NaN" in stored or "Infinity" in stored else stored


def _texts(shard: Shard, positions: Ints, tokenizer: StoredTokenizer) -> pa.Array:
    return pa.array(shard.texts(shard.numbers(positions - shard.offset), tokenizer), _TEXT)
