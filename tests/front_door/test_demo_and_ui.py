import os
import signal

import pytest
from playwright.sync_api import expect

import spanwise
from spanwise.workflows.demo import HELD_OUT
from tests.browser import browser_page
from tests.processes import alive, command, free_port, start

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tour(tmp_path_factory, tiny_teacher):
    folder = tmp_path_factory.mktemp("demo")
    # A user's own modules of these names must not be mistaken for ours, on the driver or on the workers.
    for name in ("tasks", "storage", "workflows"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    return folder / "spanwise-demo", command("demo", "--max-files", "40", "--teacher", tiny_teacher, cwd=folder).stdout


def test_the_demo_scores_held_out_files_and_says_how_to_open_the_ui(tour):
    workspace, printed = tour
    assert f"ui --workspace {workspace}" in printed
    assert "predicts" in printed
    scores = spanwise.sql("select distinct dataset from lm_scores where accuracy > 0.2", workspace=workspace)
    assert {f"{name}.py" for name in scores["dataset"].to_pylist()} == set(HELD_OUT)
    query = "select path from input_files join runs using (run_id) where workflow = 'index'"
    indexed = {path.rpartition("/")[2] for path in spanwise.sql(query, workspace=workspace)["path"].to_pylist()}
    assert (len(indexed), indexed & set(HELD_OUT)) == (40, set())


def test_the_run_and_its_figure_are_in_the_mlflow_ui(tour):
    server = start("ui", "--workspace", tour[0], "--port", free_port())
    try:
        url = next(word for line in server.stderr for word in line.split() if word.startswith("http://127.0.0.1"))
        with browser_page() as page:
            page.goto(url)
            page.get_by_role("link", name="evaluate calendar and 2 more").first.dispatch_event("click")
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
