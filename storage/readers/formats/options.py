"""How to read users' texts, and the limits on them."""

from dataclasses import dataclass
from typing import Literal

from spanwise.storage.keys import keyed

Format = Literal["auto", "text", "jsonl", "csv", "parquet"]
TextDocuments = Literal["file", "paragraph", "line"]
MinusOne = Literal["auto", "label", "unlabelled"]
OffsetUnit = Literal["code-points", "utf-16", "utf-8"]
# How a file's records are delimited. "json" is an array, or objects that span lines. It is read whole, as "csv" is.
Layout = Literal["file", "paragraph", "line", "jsonl", "json", "csv", "parquet"]

MAX_RECORD_BYTES = 512 << 20
MAX_NESTING = 100
MAX_DENSE_VALUES = 4_000_000


@keyed("format encoding text_documents text_columns id_column skip_bad_records column_flag")
@dataclass(frozen=True)
class ReadOptions:
    format: Format = "auto"
    encoding: str | None = None
    text_documents: TextDocuments = "file"
    text_columns: tuple[str, ...] = ()
    id_column: str | None = None
    skip_bad_records: bool = False
    column_flag: str = "--text-column"  # The flag that error messages offer for naming the text.
