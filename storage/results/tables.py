"""Declaring a result table, and the tables to which any workflow may add."""

from collections.abc import Mapping

import pyarrow as pa

TEXT = pa.string()
INT = pa.int64()
FLOAT = pa.float64()
BOOL = pa.bool_()
TIME = pa.timestamp("us")

INTERVAL = {"ci_low": FLOAT, "ci_high": FLOAT}  # The columns of a 95% interval.

# What a column means in any table that says nothing else.
_USUAL_MEANINGS = {
    "run_id": "The run that the row is of. Group by it, or rows of different runs are pooled.",
    "ci_low": "The lower end of the 95% interval.",
    "ci_high": "Its upper end.",
    "dataset": "The data set, which is named after its file or folder.",
    "document": "The document's id.",
    "item": "The item's id.",
    "field": "The field's place in the item, such as `choices.text[1]`.",
    "char_end": "Where it ends, in characters.",
    "index_name": "The name of the index.",
    "model": "The pretrained model.",
}


class Table:
    """A result table. Its first column is `run_id`. Columns are only ever added, at the end."""

    def __init__(self, name: str, format_version: int = 1, /, **columns: pa.DataType) -> None:
        self.name = name
        self.format_version = format_version
        metadata = {"spanwise.table": name, "spanwise.format_version": str(format_version)}
        self.schema = pa.schema({"run_id": TEXT, **columns}, metadata)
        self.description = ""  # What a row is.
        self.meanings: dict[str, str] = {}  # By column.


def describe(rows: Mapping[Table, str], meanings: Mapping[str, str]) -> None:
    """Say what a row of each table is, and what the columns mean. DuckDB, reports and the manual show these.

    meanings: by a column's name, or by `table.column` where it means something else in one table.
    """
    for table, row in rows.items():
        known = {**_USUAL_MEANINGS, **meanings}
        table.description = row
        table.meanings = {name: known.get(f"{table.name}.{name}", known.get(name, "")) for name in table.schema.names}


RUN_RECORDS = Table(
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

TIMINGS = Table("timings", stage=TEXT, seconds=FLOAT, units=INT, reused=INT)

CURVES = Table("curves", metric=TEXT, step=INT, value=FLOAT, trial=TEXT)

TRIALS = Table(
    "trials",
    trial=TEXT,
    status=TEXT,
    error=TEXT,
    settings=TEXT,
    metrics=TEXT,
    steps=INT,
    seconds=FLOAT,
    adapter=TEXT,
    node=TEXT,
    gpu_ids=TEXT,
    used=TEXT,
)


INPUT_FILES = Table("input_files", path=TEXT, bytes=INT, sha256=TEXT)


SHARED_TABLES = (TIMINGS, INPUT_FILES, CURVES, TRIALS)

# The view `runs`, which has no files of its own.
RUNS = Table(
    "runs",
    **dict.fromkeys(("workflow", "name", "status"), TEXT),
    **dict.fromkeys(("started_at", "finished_at"), TIME),
    **dict.fromkeys(
        ("config", "mlflow_run_id", "config_key", "inputs", "summary", "metrics", "error", "environment"), TEXT
    ),
)

describe(
    {RUNS: "A run.", RUN_RECORDS: "An event of a run. `runs` is made of these."},
    {
        "run_id": "The run's id, which starts with its date and time.",
        "event": "Such as `start`, `heartbeat` or `end`.",
        "recorded_at": "When it happened, in UTC.",
        "workflow": "Its command.",
        "name": "What it is called.",
        "status": "`running`, `finished`, `failed` or `interrupted`.",
        "started_at": "In UTC.",
        "finished_at": "In UTC.",
        "config": "Its settings, as JSON.",
        "mlflow_run_id": "Its id in MLflow.",
        "config_key": "A hash of the settings that can affect results.",
        "inputs": "The exact versions of what it used, as JSON.",
        "summary": "Its headline figures and warnings, as JSON.",
        "metrics": "Those that MLflow has, as JSON.",
        "error": "Why it did not finish.",
        "environment": "Its machine and packages, as JSON.",
    },
)

describe(
    {
        TIMINGS: "A stage of a run.",
        INPUT_FILES: "A file that a run read.",
        CURVES: "A point of a training curve.",
        TRIALS: "A fine-tune.",
    },
    {
        "stage": "`startup` is checks, loading, MLflow, Ray and imports; `driver` is planning and combining.",
        "seconds": "How long it took.",
        "units": "Its units of work.",
        "reused": "Those that were there already.",
        "path": "Where it was.",
        "bytes": "Its size.",
        "sha256": "Of a Parquet file, or of any other's text as UTF-8.",
        "metric": "Such as `train_loss`.",
        "step": "The step of training.",
        "value": "The metric's.",
        "trial": "The trial's name, in `finetune` and `style`.",
        "status": "`finished`, `stopped` or `failed`.",
        "error": "Why it failed.",
        "settings": "As JSON.",
        "metrics": "As JSON.",
        "steps": "Those that it trained for.",
        "trials.seconds": "Since it last resumed after a failure, with those of the trials that ran beside it.",
        "adapter": "The adapter that it made.",
        "node": "Where its first worker ran.",
        "gpu_ids": "That worker's GPUs.",
        "used": "The steps, epochs, layers and the like that the config left open, as JSON.",
    },
)
