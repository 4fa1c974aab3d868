"""The tables of `audit`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import BOOL, FLOAT, INT, INTERVAL, TEXT, Table, describe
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

describe(
    {
        AUDIT_RATES: "A benchmark.",
        AUDIT_ITEMS: "An item of a benchmark.",
        AUDIT_MATCHES: "A field that is found in a document which holds its item.",
        AUDIT_FIELDS: "A field of a leaked item, against the item's best region.",
        AUDIT_SCORES: "A model's metric, on a subset of a benchmark.",
    },
    {
        "items": "How many there are.",
        "rate": "The share of them that is `contaminated`.",
        **dict.fromkeys(("contaminated", "partial", "clean", "too_short"), "Items with this verdict."),
        "audit_rates.documents": "The documents that hold one of its items.",
        **{f"audit_rates.{rule}": "The items that this other rule flags." for rule in _RULES},
        **dict.fromkeys(_RULES, "Whether this other rule flags it."),
        "verdict": "`contaminated`, `partial`, `clean` or `too_short`.",
        "audit_matches.verdict": "The item's, by this document alone.",
        "score": "The weighted share of its words that is matched, from 0 to 1.",
        "audit_items.document": "That of its best region, also if the region holds too little.",
        "documents": "How many hold it.",
        "question_score": "The same, of its question alone.",
        "answer_score": "The same, of its answer alone.",
        "words": "Its length.",
        "share_in_8_grams": "The share of its words in 8-grams that the corpus has.",
        "question": "Its text.",
        "char_start": "Where the match starts in the document.",
        "source": "The document's file.",
        "audit_matches.text": "The document's text there.",
        "role": "What the field is to its item, such as `question` or `answer`.",
        "text": "The field's.",
        "spans": "The stretches of it that match, as pairs of character offsets.",
        "document_text": "The region's text.",
        "document_spans": "The stretches of that which match.",
        "metric": "A column of `--scores`.",
        "subset": "`all`, or a verdict.",
        "mean": "Of the metric, over those items.",
        "difference": "That mean less the mean over clean items.",
        "difference_low": "The lower end of its 95% interval.",
        "difference_high": "Its upper end.",
    },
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
