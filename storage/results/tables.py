"""Declaring a result table, and the tables to which any workflow may add."""

import pyarrow as pa

TEXT = pa.string()
INT = pa.int64()
FLOAT = pa.float64()
BOOL = pa.bool_()
TIME = pa.timestamp("us")

INTERVAL = {"ci_low": FLOAT, "ci_high": FLOAT}  # The columns of a 95% interval.


class Table:
    """A result table. Its first column is `run_id`. Columns are only ever added, at the end."""

    def __init__(self, name: str, format_version: int = 1, /, **columns: pa.DataType) -> None:
        self.name = name
        self.format_version = format_version
        metadata = {"spanwise.table": name, "spanwise.format_version": str(format_version)}
        self.schema = pa.schema({"run_id": TEXT, **columns}, metadata)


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
