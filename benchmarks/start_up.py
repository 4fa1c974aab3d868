"""What a command costs beside its work: on one line of text, with nothing to do, and with thousands of earlier runs.

python -m benchmarks.start_up [RUNS]

Every time is of a whole process, with warm caches: the median of five.
"""

import secrets
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import SPANWISE, Report, median_seconds, seconds

BARE_RAY = """
import spanwise
with spanwise.connect("local"):
    import ray
    ray.get(ray.remote(lambda: 0).remote())
"""
FEW_RUNS = 5
MLFLOW_TABLES = ("runs", "tags", "params", "metrics", "latest_metrics")

timed = partial(median_seconds, repeats=5)


def main(runs: int = 5000) -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        line = folder / "line.txt"

        def command(workspace: str, *arguments: object) -> None:
            subprocess.run(
                [SPANWISE, *map(str, arguments), "--workspace", folder / workspace], check=True, capture_output=True
            )

        def on_a_new_line(workspace: str, verb: str, *options: str) -> None:
            line.write_text(f"This is one line, and it is not {secrets.token_hex(4)}.")
            command(workspace, verb, line, *options)

        def rerun(workspace: str) -> None:
            command(workspace, "index", line, "--name", "line")

        ray = timed(partial(subprocess.run, [sys.executable, "-c", BARE_RAY], check=True))
        for work, call in {
            "`index` of one line, in a new workspace": lambda: on_a_new_line(
                secrets.token_hex(4), "index", "--name", "line"
            ),
            "`index` of one line": partial(on_a_new_line, "small", "index", "--name", "line"),
            "`trace` of one line": partial(on_a_new_line, "small", "trace", "--index", "line"),
        }.items():
            ours = timed(call)
            report.add(
                work,
                f"{ours:.1f} s",
                f"Ray with one task {ray:.1f} s",
                f"{ours / ray:.2f} of it",
                "0.5",
                ours <= ray / 2,
            )
        ours = timed(partial(rerun, "small"))
        report.add("A rerun with nothing to do", f"{ours:.1f} s", "", "", "2.5 s", ours <= 2.5)

        for workspace, count in (("few", FEW_RUNS), ("many", runs)):
            rerun(workspace)
            multiply_the_run(folder / workspace, count)
        once = seconds(partial(rerun, "many"))
        print(f"The first workflow compared all {runs:,} runs with MLflow, in {once:.0f} s.", file=sys.stderr)
        for work, arguments in {
            "A rerun": ("index", line, "--name", "line"),
            "`runs --limit 5`": ("runs", "--limit", 5),
        }.items():
            few, many = (timed(partial(command, workspace, *arguments)) for workspace in ("few", "many"))
            cells = f"{many:.2f} s", f"with {FEW_RUNS} runs {few:.2f} s", f"{many / few:.2f} times as long"
            report.add(f"{work}, with {runs:,} runs", *cells, "1.5 times", many <= 1.5 * few)
    report.print()


def multiply_the_run(workspace: Path, runs: int) -> None:
    """Copy a workspace's one run, with its result files and its rows in MLflow's store, until there are `runs`."""
    files = {file: pq.read_table(file) for file in workspace.glob("results/*/2*.parquet")}
    run_id = next(iter(files)).name.partition(".")[0]
    with closing(sqlite3.connect(workspace / "mlflow.db")) as store, store:
        rows = {table: store.execute(f"select * from {table}").fetchall() for table in MLFLOW_TABLES}
        (mlflow_id,) = store.execute("select run_uuid from runs").fetchone()
        for number in range(1, runs):
            renamed = {run_id: f"20200101-000000-{number:06x}", mlflow_id: f"{number:032x}"}
            for file, table in files.items():
                copied = [{key: renamed.get(value, value) for key, value in row.items()} for row in table.to_pylist()]
                target = file.with_name(file.name.replace(run_id, renamed[run_id]))
                pq.write_table(pa.Table.from_pylist(copied, table.schema), target)
            for name, originals in rows.items():
                values = [[renamed.get(value, value) for value in row] for row in originals]
                store.executemany(f"insert into {name} values ({', '.join('?' * len(values[0]))})", values)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
