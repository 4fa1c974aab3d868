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

CURVES = _table("curves", metric=TEXT, step=INT, value=FLOAT, trial=TEXT)

TRIALS = _table(
    "trials", trial=TEXT, status=TEXT, error=TEXT, settings=TEXT, metrics=TEXT, steps=INT, seconds=FLOAT, adapter=TEXT
)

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

_SETTING = {"task": TEXT, "variant": TEXT, "learning_rate": FLOAT, "kernel_learning_rate": FLOAT, "rank": INT}

FINETUNE_SCORES = _table("finetune_scores", **_SETTING, seed=INT, metric=TEXT, value=FLOAT, trial=TEXT, model=TEXT)

FINETUNE_PREDICTIONS = _table(
    "finetune_predictions",
    **_SETTING,
    seed=INT,
    example=TEXT,
    text=TEXT,
    target=TEXT,
    predicted=TEXT,
    correct=BOOL,
    probability=FLOAT,
    loss=FLOAT,
    tokens=INT,
    generated=TEXT,
)

FINETUNE_COMPARISON = _table(
    "finetune_comparison",
    **_SETTING,
    metric=TEXT,
    headline=BOOL,
    seeds=INT,
    examples=INT,
    mean=FLOAT,
    sd=FLOAT,
    difference=FLOAT,
    ci_low=FLOAT,
    ci_high=FLOAT,
    model=TEXT,
)

_PART = {"text": TEXT, "part": INT, "label": TEXT}

STYLE_SCORES = _table(
    "style_scores",
    features=TEXT,
    v_measure=FLOAT,
    v_low=FLOAT,
    v_median=FLOAT,
    v_high=FLOAT,
    attribution=FLOAT,
    parts=INT,
    clusters=INT,
)

STYLE_CLUSTERS = _table("style_clusters", features=TEXT, **_PART, cluster=INT, nearest_label=TEXT, x=FLOAT, y=FLOAT)

STYLE_PROFILES = _table("style_profiles", **_PART, pos=TEXT, deviation=FLOAT, share=FLOAT, types=INT)

STYLE_KERNELS = _table(
    "style_kernels", **_PART, token=INT, token_text=TEXT, pos=TEXT, count=INT, kernel=pa.list_(FLOAT), deviation=FLOAT
)

RESULT_TABLES = (
    TIMINGS,
    INPUT_FILES,
    CURVES,
    TRIALS,
    LM_SCORES,
    LM_MATCH_LENGTHS,
    LM_SOURCES,
    LM_ABLATIONS,
    PREDICTIONS,
    TRACES,
    TRACE_SCORES,
    FINETUNE_SCORES,
    FINETUNE_PREDICTIONS,
    FINETUNE_COMPARISON,
    STYLE_SCORES,
    STYLE_CLUSTERS,
    STYLE_PROFILES,
    STYLE_KERNELS,
)
ALL_TABLES = (RUN_RECORDS, *RESULT_TABLES)
