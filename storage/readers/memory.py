"""Texts and tables that a Python program holds, as Parquet files, which workers read like any others."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanwise.storage.errors import InputError

_GROUP_BYTES = 16 << 20
_DATASET_ROWS = 1000
_LONGEST_PATH = 4000
_PATH_SHAPED = re.compile(
    r"(\.{0,2}|~)/[\w.*].*|(s3|file)://.*|.*\.(txt|md|raw|jsonl?|ndjson|[ct]sv|tab|parquet|pq|gz|zst|bz2)|.*[/*]",
    re.IGNORECASE,
)
# Chinese and Japanese have sentences without spaces.
_WORDS = re.compile(r"\S\s+\S|[。，、？！]")  # noqa: RUF001
_SENTENCE = re.compile(r"\n|[.,;:?!。，、？！](\s|$)")  # noqa: RUF001

log = logging.getLogger(__name__)


def tables_and_paths(value: Any, name: str) -> list[tuple[str | None, Any]]:
    """Return a setting's value as (name, table) and (None, path), in order; or nothing, if it has only paths.

    name: for a table that the user has not named.
    """
    if getattr(value, "ndim", None) == 1 and hasattr(value, "tolist"):  # Of NumPy or pandas. It may hold paths.
        value = (value.astype(object).where(value.notna(), None) if hasattr(value, "notna") else value).tolist()
    if isinstance(value, Mapping) and value and all(map(_is_named_table, value.values())):
        return [(str(key), table) for key, table in value.items()]
    if not isinstance(value, list | tuple):
        return [(name, value)] if _is_table(value) else []
    if _are_records(value) or _are_texts(value):
        return [(name, value)]
    if not any(map(_is_table, value)):
        return []
    numbered = enumerate(value, 1)
    return [(f"{name}-{number}" if _is_table(item) else None, item) for number, item in numbered]


def write_parquet(table: Any, name: str, file: Path) -> None:
    """Write one of the tables that `tables_and_paths` returns. The same content gives the same bytes."""
    import pyarrow.parquet as pq

    try:
        parts = _parts(table)
        first = next(parts, None)
        if first is None or not len(first):
            raise InputError(f"{name} has no rows.\nPass at least one text.")
        with pq.ParquetWriter(file, first.schema.remove_metadata(), compression="zstd") as writer:
            for part in chain([first], parts):
                writer.write_table(
                    part.replace_schema_metadata(), max(1, _GROUP_BYTES * len(part) // (part.nbytes + 1))
                )
    except InputError:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{name} cannot be stored as a table: {error!s:.300}\n"
            "Give each column values of one type, and texts that are valid Unicode; or leave that column out."
        ) from None


def _parts(table: Any) -> Iterator[pa.Table]:
    if _is_dataset(table):  # Its own Arrow table ignores `select` and `shuffle`, and may be larger than memory.
        yield from table.with_format("arrow").iter(_DATASET_ROWS)
    elif isinstance(table, Mapping):
        yield pa.table(dict(table))
    elif hasattr(table, "reset_index") and hasattr(table, "columns"):  # Of pandas. Only a named index is data.
        yield pa.Table.from_pandas(table, preserve_index=any(table.index.names))
    else:
        is_stream = hasattr(table, "__arrow_c_stream__")
        values = pa.chunked_array(table) if is_stream else pa.chunked_array([pa.array(table)])
        yield pa.Table.from_struct_array(values) if pa.types.is_struct(values.type) else pa.table({"text": values})


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "with_format") and hasattr(value, "iter")


def _is_table(value: Any) -> bool:
    is_arrow = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    return is_arrow or isinstance(value, Mapping) or _is_dataset(value)


def _is_named_table(value: Any) -> bool:
    """A mapping of lists or arrays is one table's columns, and a mapping of tables gives each a name."""
    return isinstance(value, Mapping) or _is_dataset(value) or hasattr(value, "columns")


def _are_records(values: Sequence[Any]) -> bool:
    return bool(values) and all(isinstance(value, Mapping) for value in values)


def _are_texts(values: Sequence[Any]) -> bool:
    """Return whether strings are documents. Where there is a doubt they are paths, and a wrong one is an error."""
    if not all(value is None or isinstance(value, str) for value in values):
        return False
    strings = [value for value in values if value]
    paths = [string for string in strings if len(string) <= _LONGEST_PATH and _PATH_SHAPED.fullmatch(string)]
    shaped = set(paths)
    prose = [string for string in strings if string not in shaped and _WORDS.search(string)]
    if len(prose) <= len(paths) or 2 * len(prose) < len(strings) or any(map(_exists, strings)) or _is_glob(strings[0]):
        return False
    if paths:
        log.warning('%r is read as a text and not as a path, like the others. `{"text": texts}` says so.', paths[0])
    elif not any(len(string) > 80 or _SENTENCE.search(string) for string in prose):
        log.warning('no file is called %r, so the strings are read as texts. `{"text": texts}` says so.', prose[0])
    return True


def _exists(string: str) -> bool:
    could_be_name = len(string) <= _LONGEST_PATH and any(map(str.isalnum, string))
    return could_be_name and os.path.lexists(os.path.expanduser(string))  # noqa: PTH111


def _is_glob(string: str) -> bool:
    could_be_pattern = len(string) <= _LONGEST_PATH and string.isprintable()
    return could_be_pattern and any(glob.iglob(string, recursive=True))  # noqa: PTH207
