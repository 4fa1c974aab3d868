"""The tables of `trace`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import FLOAT, INT, TEXT, Table, describe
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

describe(
    {
        TRACE_SCORES: "An item.",
        TRACES: "A span of an item that the index has verbatim.",
        TRACE_DOCUMENTS: "A rare span in a document.",
        TRACE_TEXTS: "A field that has a span.",
    },
    {
        "coverage": "The share of its tokens that lie in spans, from 0 to 1.",
        "longest": "Its longest span, in tokens.",
        "tokens": "Its length.",
        "spans": "How many it has.",
        "char_start": "Where the span starts in the field.",
        "text": "The span's.",
        "trace_texts.text": "The field's.",
        "count": "How often the index has it.",
        "traces.document": "That of one occurrence.",
        "document_position": "Where the span starts in that document, in tokens.",
        "log_probability": "Of its tokens, each by its frequency. Only with `--rare`.",
        "rank": "The document's, for the item, from 1.",
        "score": "The document's BM25 score for the item.",
        "before": "The document's text before the span.",
        "after": "The document's text after it.",
    },
)


@dataclass(frozen=True)
class TraceSummary:
    datasets: list[Row]
    rare: bool = False
