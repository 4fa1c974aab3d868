"""The table of `ngrams`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import INT, TEXT, Table
from spanwise.tasks.rows import Row

TOP_NGRAMS = Table("top_ngrams", length=INT, rank=INT, text=TEXT, count=INT, token_ids=pa.list_(INT), index_name=TEXT)

SUMMARY_RANKS = 100


@dataclass(frozen=True)
class NgramsSummary:
    rows: int
    ngrams: list[Row]  # Up to `SUMMARY_RANKS` of each length.
