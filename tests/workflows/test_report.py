"""Findings, the report's page, comparisons of runs, the tables' descriptions, and notebooks."""

import shutil
from pathlib import Path

import duckdb
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import spanwise
from spanwise import InputError
from spanwise.cli import cli
from spanwise.storage.results.tables import RUNS
from spanwise.workflows.demo.guide import seconds_left
from spanwise.workflows.engine.embedded import variables
from spanwise.workflows.findings import outcome_of
from spanwise.workflows.registry import all_tables
from spanwise.workflows.report.view import section_of
from tests.compat.test_release import released, unpack
from tests.support.browser import browser_page
from tests.support.corpora import write_jsonl
from tests.support.tracked import tracked_runs, tracking_client

pytestmark = pytest.mark.usefixtures("in_process")

STUDY = """
variables: {context: 64}
steps:
  books: {command: index, corpus: a.jsonl, tokenizer: words.json}
  copies: {command: trace, texts: b.jsonl, index: books, min_length: 3}
  scores: {command: evaluate, texts: b.jsonl, index: books, methods: [infinigram, gim], context_length: "${context}"}
"""


@pytest.fixture(scope="module")
def studies(tmp_path_factory, words, in_process):
    """Each text repeats a phrase of its own, which only a long enough context can predict."""
    folder = tmp_path_factory.mktemp("reports")
    generator = np.random.default_rng(0)
    corpus = generator.integers(1, 300, (20, 60)).tolist()
    shutil.copy(words, folder / "words.json")
    write_jsonl(folder / "a.jsonl", corpus, prefix="<img src=x>")
    write_jsonl(folder / "b.jsonl", [each[:10] + generator.integers(1, 300, 20).tolist() * 4 for each in corpus[:12]])
    (folder / "study.yaml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("SPANWISE_WORKSPACE", str(folder / "workspace"))
        yield [spanwise.run("study.yaml", set=f"context={length}", parallel=1) for length in (8, 64)]


def step_of(study, name):
    return next(step["step_run_id"] for step in study.summary["steps"] if step["step"] == name)


def correct(study, method):
    query = f"select correct from predictions where run_id = '{step_of(study, 'scores')}' and method = '{method}'"
    return spanwise.sql(query)["correct"].to_numpy()


@pytest.mark.parametrize(
    ("interval", "settings", "expected"),
    [
        ((0.1, 0.2), {}, "better"),
        ((-0.2, -0.1), {}, "worse"),
        ((0, 0.2), {}, "unclear"),
        ((0.8, 0.9), {"baseline": 1}, "worse"),
        ((-0.2, -0.1), {"lower_is_better": True}, "better"),
        ((None, None), {}, "untested"),
        ((0.1, 0.1), {}, "untested"),
    ],
)
def test_a_baseline_is_beaten_only_by_the_whole_interval(interval, settings, expected):
    assert outcome_of(*interval, **settings) == expected


def test_a_finding_has_the_rows_own_figures_and_the_terminal_gives_it_too(studies, capsys):
    short, long = (section_of(each.workspace, step_of(each, "scores")).findings[0] for each in studies)
    ours, theirs = (correct(studies[1], method) for method in ("gim", "infinigram"))
    assert long.answer.startswith(f"In {ours.mean():.1%} (")
    assert f"of {len(ours):,} tokens, against {theirs.mean():.1%} for Infini-gram" in long.answer
    assert f"Infini-gram: {100 * (ours.mean() - theirs.mean()):+.1f} points (+" in long.answer
    assert (short.outcome != "better", long.verdict) == (True, "Beats Infini-gram.")
    cli.main(["run", "study.yaml", "--parallel", "1"], standalone_mode=False)
    assert f"[scores] {long}" in capsys.readouterr().out


def test_a_studys_page_opens_with_its_findings_and_needs_nothing_else(studies, tmp_path):
    study = studies[1]
    made = spanwise.report(study.run_id[:-2], out=tmp_path / "page.html", rows=12)
    workspace = Path(study.workspace)
    (tracked,) = (each for each in tracked_runs(workspace) if each.data.tags["spanwise.run_id"] == study.run_id)
    assert "report.html" in [file.path for file in tracking_client(workspace).list_artifacts(tracked.info.run_id)]
    with pytest.raises(InputError, match="Did you mean 'scores'"):
        spanwise.report("score")
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(made.path).as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [Path(made.path).as_uri()]
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        drawn = [
            file for step in study.summary["steps"] for file in workspace.glob(f"figures/{step['step_run_id']}/*.png")
        ]
        assert (len(widths), all(widths)) == (len(drawn), True)
        assert page.locator(".summary .verdict").all_inner_texts() == ["Beats Infini-gram."]

        page.get_by_role("link", name="evaluate: scores").click()
        section = page.locator("section:target")
        parts = [section.locator(part).first.bounding_box()["y"] for part in (".finding", "img", "pre", "h2.records")]
        assert parts == sorted(parts)
        assert "From <img src=x>" in section.text_content()
        assert section.locator("pre .match").count() == section.locator("pre .next").count() > 0
        assert section.locator("table:visible").count() == 0

        table = section.locator("details", has=page.locator("summary code", has_text="predictions"))
        table.locator("summary").click()
        query = table.locator("p code").inner_text().removeprefix("spanwise sql ").strip('"')
        assert f"the other {len(spanwise.sql(query)) - 12:,}." in table.inner_text()
        column = table.locator("thead th").all_inner_texts().index("target") + 1
        cells = table.locator(f"tbody tr:visible td:nth-child({column})")
        targets = list(map(int, cells.all_inner_texts()))
        for reverse in (False, True):
            table.get_by_role("button", name="target", exact=True).click()
            assert list(map(int, cells.all_inner_texts())) == sorted(targets, reverse=reverse) != targets
        table.get_by_role("searchbox").fill(f"W{max(targets)}")
        assert str(max(targets)) in cells.all_inner_texts()
        assert cells.count() < 4

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.emulate_media(media="print")
        assert (section.locator("details:visible").count(), section.locator(".finding").is_visible()) == (1, True)


def test_two_runs_are_compared_by_their_settings_and_on_the_same_items(studies, capsys):
    first, second = (step_of(each, "scores") for each in studies)
    made = spanwise.report(first, second)
    assert made.comparison.settings == {"context_length": ([8], [64])}
    differences = {each.group: each for each in made.comparison.differences}
    short, long = (correct(each, "gim") for each in studies)
    gim = differences["b, gim"]
    assert (gim.items, gim.first, gim.second) == (len(long), pytest.approx(short.mean()), pytest.approx(long.mean()))
    assert 0 < gim.ci_low < long.mean() - short.mean() < gim.ci_high
    assert not differences["b, infinigram"].is_clear
    with browser_page() as page:
        page.goto(Path(made.path).as_uri())
        assert page.locator("tr.clear td").first.inner_text() == "b, gim"

    cli.main(["report", *(each.run_id for each in studies)], standalone_mode=False)
    printed = capsys.readouterr().out
    assert ("scores: context_length" in printed, "B is clearly higher than A in 1," in printed) == (True, True)
    for other, message in {first: "both mean the run", "books": "cannot be compared"}.items():
        with pytest.raises(InputError, match=message):
            spanwise.report(first, other)


def test_only_the_items_that_both_runs_scored_are_paired(studies):
    Path("part").mkdir()
    Path("part/b.jsonl").write_text("".join(Path("b.jsonl").read_text().splitlines(keepends=True)[:5]))
    part = spanwise.trace("part/b.jsonl", index="books", min_length=11, name="part")
    (difference,) = spanwise.report(step_of(studies[0], "copies"), part.run_id).comparison.differences
    assert (difference.items, difference.first, difference.second) == (5, pytest.approx(10 / 90, abs=0.01), 0)
    assert not difference.is_clear  # Five items could all fall on one side by chance.


def test_every_table_and_column_is_described_to_duckdb(studies):
    expected = {
        (table.name, name): table.meanings.get(name) for table in (RUNS, *all_tables()) for name in table.schema.names
    }
    assert [place for place, meaning in expected.items() if not meaning] == []
    query = "select table_name, column_name, comment from duckdb_columns() where not internal"
    with duckdb.connect(str(Path(studies[0].workspace, "results.duckdb")), read_only=True) as database:
        stored = database.sql(query).fetchall()
        [(latest,)] = database.sql("select comment from duckdb_views() where view_name = 'latest_traces'").fetchall()
    for rows in (stored, [row.values() for row in spanwise.sql(query).to_pylist()]):
        assert {(table, column): comment for table, column, comment in rows}.items() >= expected.items()
    assert "newest finished run" in latest


@pytest.mark.slow
def test_every_run_of_the_release_has_its_findings_and_its_page(tmp_path):
    workspace = unpack(tmp_path) / "workspace"
    for run in released("queries")["runs"]:
        section = section_of(str(workspace), run["run_id"])
        assert section.findings or section.steps, run["workflow"]
        assert '<p class="finding">' in Path(spanwise.report(run["run_id"], workspace=workspace).path).read_text()


def test_the_tours_time_left_follows_the_pace_so_far():
    assert seconds_left({"index": 100}) > seconds_left({"index": 10}) > seconds_left({"index": 10, "distill": 10}) > 0


@pytest.mark.slow
def test_a_notebook_shows_a_progress_bar_a_trace_and_an_explanation(studies):
    cells = [
        "import spanwise\nspanwise.trace('b.jsonl', index='books', min_length=4)",
        "spanwise.explain('<b> w1 w2 w3 w1 w2', index='books')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    drawn = []

    class Client(NotebookClient):
        def process_message(self, message, cell, index):
            if message["msg_type"] == "display_data":
                drawn.append(message["content"]["data"]["text/html"])
            return super().process_message(message, cell, index)

    with variables({"IPYTHONDIR": str(Path("ipython").resolve())}):
        Client(notebook, timeout=600).execute()
    assert any("trace" in bar and "0/1" in bar for bar in drawn)
    with browser_page() as page:
        page.set_content("".join(cell.outputs[-1].data["text/html"] for cell in notebook.cells))
        assert "How much of the text is verbatim in books?" in page.locator(".finding").inner_text()
        assert page.locator("pre .match").first.is_visible()
        frame = page.frame_locator("iframe")
        assert frame.locator("#text").inner_text() == "<b> w1 w2 w3 w1 w2"
        assert frame.locator("#text .lit-next").inner_text().strip() == "w3"
