"""The table of `ngrams`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import INT, TEXT, Table, describe
from spanwise.tasks.rows import Row

TOP_NGRAMS = Table("top_ngrams", length=INT, rank=INT, text=TEXT, count=INT, token_ids=pa.list_(INT), index_name=TEXT)

SUMMARY_RANKS = 100

describe(
    {TOP_NGRAMS: "A frequent n-gram."},
    {
        "length": "In tokens.",
        "rank": "Among those of its length, from 1.",
        "text": "Its tokens, decoded.",
        "count": "How often the index has it.",
        "token_ids": "Its tokens.",
    },
)


@dataclass(frozen=True)
class NgramsSummary:
    rows: int
    ngrams: list[Row]  # Up to `SUMMARY_RANKS` of each length.
