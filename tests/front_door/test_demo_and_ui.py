import json
import os
import re
import shutil
import signal
from collections import Counter

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import spanwise
from spanwise.workflows.demo.inputs import HELD_OUT
from spanwise.workflows.registry import all_workflows
from tests.support.browser import browser_page
from tests.support.manual import blocks, queries
from tests.support.processes import alive, command, free_port, start
from tests.support.touring import FILES

pytestmark = pytest.mark.slow


def test_the_demo_runs_every_workflow_scores_held_out_files_and_ends_with_a_report(toured):
    workspace = toured.workspace
    printed = toured.printed
    # The demo's index is one shard, which leaves nothing to compact.
    assert {*spanwise.runs(workspace=workspace)["workflow"].to_pylist()} == {*all_workflows(), "run"} - {"compact"}
    (report,) = workspace.glob("figures/*/report.html")
    assert (str(report) in printed, report.read_text().count("<h2>Evidence</h2>")) == (True, 7)
    assert f"ui --workspace {workspace}" in printed
    scores = spanwise.sql("select distinct dataset from lm_scores where accuracy > 0.2", workspace=workspace)
    assert {f"{name}.py" for name in scores["dataset"].to_pylist()} == set(HELD_OUT)
    query = "select path from input_files join runs using (run_id) where workflow = 'index'"
    indexed = {path.rpartition("/")[2] for path in spanwise.sql(query, workspace=workspace)["path"].to_pylist()}
    assert (len(indexed), indexed & set(HELD_OUT)) == (FILES, set())


@pytest.mark.long
def test_the_demo_finishes_with_its_own_choice_of_what_runs_in_its_process(tmp_path, tiny_teacher):
    command("demo", "--max-files", FILES, "--teacher", tiny_teacher, "--encoder", tiny_teacher, cwd=tmp_path)
    runs = spanwise.runs(workspace=tmp_path / "spanwise-demo").to_pydict()
    assert ({*runs["workflow"]}, {*runs["status"]}) == ({*all_workflows(), "run"} - {"compact"}, {"finished"})


def test_the_tour_shows_a_prediction_a_trace_and_an_audit_before_it_loads_a_model(toured):
    marks = ["predicts", "Left: 13 steps", "is verbatim in stdlib?", "leaked into the corpus?", "[small] distill"]
    places = [toured.logged.index(mark) for mark in marks]
    assert places == sorted(places)


def test_a_first_dry_run_of_each_step_says_how_its_files_are_read(toured, tmp_path):
    query = "select distinct step from study_steps join input_files on input_files.run_id = step_run_id"
    reading = spanwise.sql(query, workspace=toured.workspace)["step"].to_pylist()
    assert len(reading) > 8
    shutil.copytree(toured.workspace / "artifacts", tmp_path / "artifacts")
    for step in reading:
        settings = {key: value for key, value in toured.steps[step].items() if key not in ("command", "needs")}
        plan = getattr(spanwise, toured.steps[step]["command"])(**settings, workspace=tmp_path, dry_run=True)
        assert plan.inputs, step
    assert [path.name for path in tmp_path.iterdir()] == ["artifacts"]


def test_the_reports_first_screen_has_each_methods_verdict(toured):
    (report,) = toured.workspace.glob("figures/*/report.html")
    with browser_page() as page:
        page.goto(report.as_uri())
        for step in ("held-out", "drafts", "tuned", "packages", "syntax", "simulated-brain"):
            row = page.locator(f".summary > div:has(a[href='#run-{toured.run_ids[step]}']) + div")
            expect(row.locator(".verdict").first).to_be_in_viewport()


def test_every_query_in_the_manual_finds_rows_and_pools_no_runs(toured, tmp_path):
    """In a copy of the results, each run is there again, as if it had had other settings."""
    shutil.copytree(toured.workspace / "results", tmp_path / "results")
    for file in list(tmp_path.glob("results/*/2*.parquet")):
        rows = pq.read_table(file)
        for name in {"run_id", "step_run_id", "config_key"} & {*rows.column_names}:
            changed = pc.replace_substring_regex(rows[name], "^.", "1" if name != "config_key" else "-")
            rows = rows.set_column(rows.column_names.index(name), name, changed)
        pq.write_table(rows, file.with_name(f"1{file.name[1:]}"))

    def results(query, workspace):
        rows = spanwise.sql(re.sub(r"limit \d+", "", query), workspace=workspace).to_pylist()
        rounded = ({key: round(v, 6) if isinstance(v, float) else v for key, v in row.items()} for row in rows)
        return Counter(repr(row | {"run_id": row["run_id"][1:]}) for row in rounded)

    assert len(blocks("sql")) > 12
    for query in queries():
        once = results(query, toured.workspace)
        assert once or query not in blocks("sql"), query
        assert query == "from runs" or results(query, tmp_path) == once + once, query


def test_two_runs_compare_in_the_mlflow_ui_and_each_has_its_figures(toured):
    texts = toured.steps["held-out"]["texts"][0]
    here = ["--workspace", toured.workspace]
    command("evaluate", texts, "--index", "stdlib", "--max-tokens", "777", "--name", "shorter", *here)
    query = "select mlflow_run_id as id, metrics ->> 'accuracy/gim' as gim from runs where workflow = 'evaluate'"
    runs = spanwise.sql(f"{query} order by started_at", workspace=toured.workspace).to_pydict()
    server = start("ui", *here, "--port", free_port())
    try:
        url = next(word for line in server.stderr for word in line.split() if word.startswith("http://127.0.0.1"))
        with browser_page() as page:
            page.goto(f'{url.partition("#")[0]}#/compare-runs?runs={json.dumps(runs["id"])}&experiments=["1"]')
            expect(page.get_by_role("row", name="max_tokens")).to_contain_text(re.compile("2048.*777"), timeout=90_000)
            # The metrics are a grid and no table: one row's values follow each other in the page's text.
            side_by_side = re.compile(
                r"\s+".join(re.escape(f"{round(float(each), 3):g}") for each in runs["gim"]) + r"\s"
            )
            expect(page.locator("body")).to_contain_text(side_by_side, use_inner_text=True, timeout=90_000)
            page.goto(url)
            page.get_by_role("link", name="evaluate held-out").first.dispatch_event("click")
            expect(page.get_by_text("accuracy/gim").first).to_be_visible(timeout=90_000)
            page.get_by_role("tab", name="Artifacts").dispatch_event("mousedown")
            with page.expect_response(lambda response: "accuracy_by_method.png" in response.url) as figure:
                page.get_by_text("accuracy_by_method.png").first.dispatch_event("click")
            assert figure.value.status == 200
    finally:
        family = server.children(recursive=True)
        os.killpg(server.pid, signal.SIGINT)
        server.communicate(timeout=60)
    assert (server.returncode, alive(family)) == (0, [])
