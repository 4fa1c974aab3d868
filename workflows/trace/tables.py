"""The tables of `trace`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import FLOAT, INT, TEXT, Table
from spanwise.tasks.rows import Row

_ITEM = {"dataset": TEXT, "item": TEXT}

TRACES = Table(
    "traces",
    **_ITEM,
    field=TEXT,
    char_start=INT,
    char_end=INT,
    text=TEXT,
    tokens=INT,
    count=INT,
    document=TEXT,
    document_position=INT,
    index_name=TEXT,
    log_probability=FLOAT,
)

TRACE_DOCUMENTS = Table(
    "trace_documents",
    **_ITEM,
    rank=INT,
    score=FLOAT,
    document=TEXT,
    document_position=INT,
    before=TEXT,
    text=TEXT,
    after=TEXT,
    field=TEXT,
    char_start=INT,
    char_end=INT,
    index_name=TEXT,
)

TRACE_TEXTS = Table("trace_texts", **_ITEM, field=TEXT, text=TEXT)

TRACE_SCORES = Table("trace_scores", **_ITEM, coverage=FLOAT, longest=INT, tokens=INT, spans=INT, index_name=TEXT)


@dataclass(frozen=True)
class TraceSummary:
    datasets: list[Row]
    rare: bool = False
