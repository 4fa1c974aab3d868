"""The tables of `evaluate`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import BOOL, FLOAT, INT, TEXT, Table
from spanwise.tasks.rows import Row

_SCORED = {"dataset": TEXT, "method": TEXT, "context_length": INT, "threshold": INT}

_ACCURACY = {"tokens": INT, "accuracy": FLOAT, "ci_low": FLOAT, "ci_high": FLOAT}

LM_SCORES = Table(
    "lm_scores",
    **_SCORED,
    **_ACCURACY,
    perplexity=FLOAT,
    verbatim_share=FLOAT,
    tokenizer=TEXT,
    index_name=TEXT,
    index_version=TEXT,
    matcher=TEXT,
    fuzzy_index=TEXT,
    llm=TEXT,
    gate=TEXT,
    typos=FLOAT,
    gap_closed=FLOAT,
)

LM_MATCH_LENGTHS = Table("lm_match_lengths", **_SCORED, match_length=INT, **_ACCURACY)

LM_SOURCES = Table("lm_sources", **_SCORED, source=TEXT, **_ACCURACY)

LM_ABLATIONS = Table("lm_ablations", **_SCORED, dropped=TEXT, difference=FLOAT, **_ACCURACY)

PREDICTIONS = Table(
    "predictions",
    **_SCORED,
    document=TEXT,
    position=INT,
    target=INT,
    target_text=TEXT,
    predicted=INT,
    predicted_text=TEXT,
    correct=BOOL,
    probability=FLOAT,
    target_probability=FLOAT,
    source=TEXT,
    match_length=INT,
    occurrences=INT,
    evidence_document=TEXT,
    evidence_position=INT,
)


@dataclass(frozen=True)
class EvaluateSummary:
    scores: list[Row]
    ablations: list[Row]
    gate: str | None = None
