"""The tables of `audit`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import BOOL, FLOAT, INT, INTERVAL, TEXT, Table
from spanwise.tasks.rows import Row

_ITEM = {"dataset": TEXT, "item": TEXT}
_RULES = ("any_13_gram", "any_12_gram", "any_50_characters")
_SPANS = pa.list_(pa.list_(INT))

AUDIT_RATES = Table(
    "audit_rates",
    dataset=TEXT,
    items=INT,
    rate=FLOAT,
    **dict.fromkeys(("contaminated", "partial", "clean", "too_short", "documents", *_RULES), INT),
)

AUDIT_ITEMS = Table(
    "audit_items",
    **_ITEM,
    verdict=TEXT,
    score=FLOAT,
    document=TEXT,
    documents=INT,
    question_score=FLOAT,
    answer_score=FLOAT,
    words=INT,
    **dict.fromkeys(_RULES, BOOL),
    share_in_8_grams=FLOAT,
    question=TEXT,
)

AUDIT_MATCHES = Table(
    "audit_matches",
    item=TEXT,
    field=TEXT,
    document=TEXT,
    char_start=INT,
    char_end=INT,
    score=FLOAT,
    dataset=TEXT,
    verdict=TEXT,
    source=TEXT,
    text=TEXT,
)

AUDIT_FIELDS = Table(
    "audit_fields",
    **_ITEM,
    field=TEXT,
    role=TEXT,
    score=FLOAT,
    text=TEXT,
    spans=_SPANS,
    document=TEXT,
    document_text=TEXT,
    document_spans=_SPANS,
)

AUDIT_SCORES = Table(
    "audit_scores",
    dataset=TEXT,
    metric=TEXT,
    subset=TEXT,
    items=INT,
    mean=FLOAT,
    **INTERVAL,
    difference=FLOAT,
    difference_low=FLOAT,
    difference_high=FLOAT,
)


@dataclass(frozen=True)
class AuditSummary:
    """documents, characters: of the corpus. leaking_documents: those that hold an item of any benchmark."""

    datasets: list[Row]
    scores: list[Row]
    documents: int
    characters: int
    leaking_documents: int
    clean_benchmark: str | None
    clean_corpus: str | None
