"""The declared schema of every table. Columns are only ever added, at the end."""

from dataclasses import dataclass

import pyarrow as pa

TEXT, INT, FLOAT, BOOL, TIME = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us")


@dataclass(frozen=True)
class Table:
    name: str
    schema: pa.Schema
    version: int


def _table(table: str, format_version: int = 1, /, **columns: pa.DataType) -> Table:
    metadata = {"spanwise.table": table, "spanwise.format_version": str(format_version)}
    return Table(table, pa.schema({"run_id": TEXT, **columns}, metadata), format_version)


RUN_RECORDS = _table(
    "run_records",
    event=TEXT,
    recorded_at=TIME,
    workflow=TEXT,
    name=TEXT,
    status=TEXT,
    config=TEXT,
    config_key=TEXT,
    environment=TEXT,
    inputs=TEXT,
    summary=TEXT,
    metrics=TEXT,
    error=TEXT,
    mlflow_run_id=TEXT,
)

TIMINGS = _table("timings", stage=TEXT, seconds=FLOAT, units=INT, reused=INT)

CURVES = _table("curves", metric=TEXT, step=INT, value=FLOAT)

INPUT_FILES = _table("input_files", path=TEXT, bytes=INT, sha256=TEXT)

_SCORED = {"dataset": TEXT, "method": TEXT, "context_length": INT, "threshold": INT}
_ACCURACY = {"tokens": INT, "accuracy": FLOAT, "ci_low": FLOAT, "ci_high": FLOAT}

LM_SCORES = _table(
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

LM_MATCH_LENGTHS = _table("lm_match_lengths", **_SCORED, match_length=INT, **_ACCURACY)

LM_SOURCES = _table("lm_sources", **_SCORED, source=TEXT, **_ACCURACY)

LM_ABLATIONS = _table("lm_ablations", **_SCORED, dropped=TEXT, difference=FLOAT, **_ACCURACY)

PREDICTIONS = _table(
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

TRACES = _table(
    "traces",
    dataset=TEXT,
    item=TEXT,
    field=TEXT,
    char_start=INT,
    char_end=INT,
    text=TEXT,
    tokens=INT,
    count=INT,
    document=TEXT,
    document_position=INT,
    index_name=TEXT,
)

TRACE_SCORES = _table(
    "trace_scores", dataset=TEXT, item=TEXT, coverage=FLOAT, longest=INT, tokens=INT, spans=INT, index_name=TEXT
)

RESULT_TABLES = (
    TIMINGS,
    INPUT_FILES,
    CURVES,
    LM_SCORES,
    LM_MATCH_LENGTHS,
    LM_SOURCES,
    LM_ABLATIONS,
    PREDICTIONS,
    TRACES,
    TRACE_SCORES,
)
ALL_TABLES = (RUN_RECORDS, *RESULT_TABLES)
