import shutil
from collections import Counter

import duckdb
import pytest

import spanwise
from spanwise import InputError
from spanwise.tasks.gim.predict.gate import default_gate
from spanwise.workflows.evaluate import assignments
from spanwise.workflows.evaluate import run as evaluate
from spanwise.workflows.evaluate.config import EvaluateConfig
from spanwise.workflows.sources import is_gated
from tests.support import oracles
from tests.support.corpora import random_documents, write_jsonl
from tests.support.models import END, spell, word_tokenizer
from tests.support.tracked import tracked_runs, tracking_client

pytestmark = pytest.mark.usefixtures("in_process")

CORPUS = random_documents(0, 12, 60, 6)
HELD_OUT = [*random_documents(1, 3, 70, 6), [1]]


@pytest.fixture
def here(workspace, words, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", CORPUS)
    spanwise.index(corpus, name="test", tokenizer=words, shard_tokens=150, workspace=workspace)
    return {"index": "test", "workspace": workspace}


def test_every_row_equals_brute_force(here, tmp_path, monkeypatch):
    for size in ("_UNIT_TOKENS", "_FEWEST_UNIT_TOKENS"):
        monkeypatch.setattr(evaluate, size, 50)
    run = spanwise.evaluate(
        write_jsonl(tmp_path / "held.jsonl", HELD_OUT, "h"),
        context_length="16,1000",
        methods="infinigram,exact,gim",
        **here,
    )
    assert (here["workspace"] / "figures" / run.run_id / "accuracy_by_context_length.png").exists()
    rows = run.table("predictions").to_pylist()
    places = [(f"h{number}", at) for number, document in enumerate(HELD_OUT) for at in range(1, len(document))]
    assert Counter((row["document"], row["position"]) for row in rows) == dict.fromkeys(places, 6)

    hits = Counter()
    tokens = Counter()
    for row in rows:
        document = HELD_OUT[int(row["document"][1:])]
        at = row["position"]
        window = row["context_length"]
        context = document[next(start for start in range(0, at, window // 2) if at < start + window) : at]
        source, length, counts = {
            "infinigram": lambda context: ("corpus", *oracles.infinigram(CORPUS, context)),
            "exact": lambda context: ("context", *oracles.exact(context)),
            "gim": lambda context: oracles.gim(CORPUS, context),
        }[row["method"]](context)
        best = oracles.ranked(counts)[0][0]
        assert (row["source"], row["match_length"], row["predicted"], row["target"]) == (
            source,
            length,
            best,
            document[at],
        )
        assert row["target_probability"] == counts[document[at]] / counts.total()
        assert row["target_text"] == f"w{document[at]}"
        cited = [*(CORPUS if source == "corpus" else HELD_OUT)[int(row["evidence_document"][1:])], END]
        assert cited[row["evidence_position"] - length : row["evidence_position"] + 1] == [
            *document[at - length : at],
            best,
        ]
        for split in (None, length, source):
            tokens[row["method"], window, split] += 1
            hits[row["method"], window, split] += best == document[at]

    found = {}
    for table, split in (("lm_scores", None), ("lm_match_lengths", "match_length"), ("lm_sources", "source")):
        for row in run.table(table).to_pylist():
            found[row["method"], row["context_length"], row.get(split)] = row["tokens"], row["accuracy"]
    assert found == {key: (count, hits[key] / count) for key, count in tokens.items()}
    for row in run.table("lm_scores").to_pylist():
        assert row["ci_low"] < row["accuracy"] < row["ci_high"]
        assert (row["dataset"], row["index_name"], row["perplexity"], row["matcher"]) == ("held", "test", None, None)
    assert not run.warnings


def test_a_rerun_reuses_its_units_until_the_index_changes(here, words, tmp_path):
    file = write_jsonl(tmp_path / "held.jsonl", HELD_OUT)

    def run():
        done = spanwise.evaluate(file, **here)
        (timing,) = (row for row in done.table("timings").to_pylist() if row["stage"] == "score")
        return timing["reused"], len(done.table("predictions")), done.summary["scores"], done.warnings

    first = run()
    second = run()
    assert (first[0], second[0], first[1:]) == (0, 1, second[1:])
    spanwise.index(file, name="test", tokenizer=words, workspace=here["workspace"])
    reused, _, scores, (warning,) = run()
    assert reused == 0
    assert scores[0]["accuracy"] > 0.9
    assert "held occurs verbatim in the index 'test'" in warning


def test_two_workers_score_exactly_five_positions_of_each_data_set(here, tmp_path, monkeypatch):
    monkeypatch.setattr(assignments, "PACK_TOKENS", 2)
    write_jsonl(tmp_path / "folder/a.jsonl", [[1], [1, 2], [1]])
    write_jsonl(tmp_path / "folder/b.jsonl", HELD_OUT)
    (tmp_path / "single.txt").write_text(spell(HELD_OUT[0]))
    run = spanwise.evaluate(
        tmp_path / "folder", tmp_path / "single.txt", max_tokens=5, workers=2, methods="gim", **here
    )
    assert [(row["dataset"], row["tokens"]) for row in run.summary["scores"]] == [("folder", 5), ("single", 5)]
    assert sorted(run.table("predictions")["position"].to_pylist()) == [1, 1, 1, 2, 2, 3, 3, 4, 4, 5]


def test_without_an_index_the_context_alone_is_used(workspace, words, tmp_path):
    run = spanwise.evaluate(write_jsonl(tmp_path / "held.jsonl", HELD_OUT), tokenizer=words, workspace=workspace)
    exact, gim, mixture = run.summary["scores"]
    assert exact | {"method": "gim"} == gim
    assert 4 < mixture["perplexity"] < 30  # The text is drawn evenly from five tokens of 300.


def test_mistakes_are_refused_before_a_run_starts(here, tmp_path):
    file = write_jsonl(tmp_path / "held.jsonl", HELD_OUT)
    other = word_tokenizer(tmp_path / "other.json", 300, prefix="x")
    for settings, message in [
        ({"tokenizer": other}, r"tokenizer\.json.*other\.json"),
        ({"index": None, "tokenizer": other, "methods": "infinigram"}, "needs --index"),
        ({"index": "tset"}, "Did you mean 'test'"),
        ({"stride": 1024}, "leaves no context"),
        ({"max_token": 5}, "Did you mean 'max_tokens'"),
        ({"address": "127.0.0.1:1"}, "no Ray cluster answers"),
    ]:
        with pytest.raises(InputError, match=message):
            spanwise.evaluate(file, **here | settings)
    assert len(spanwise.runs(workspace=here["workspace"])) == 1


def test_a_text_with_nothing_to_score_is_named(here, tmp_path):
    (tmp_path / "one.txt").write_text("w1")
    with pytest.raises(InputError, match=r"one\.txt has nothing to score"):
        spanwise.evaluate(tmp_path / "one.txt", **here)


@pytest.mark.parametrize(("folder", "keep"), [("seed=7/it's w[1] ?%41#*", False), ("copy", True)])
def test_a_moved_or_copied_workspace_shows_old_and_new_rows_and_figures(here, tmp_path, folder, keep):
    file = write_jsonl(tmp_path / "a$b$.jsonl", HELD_OUT)
    old = here["workspace"]
    first = spanwise.evaluate(file, **here)
    new = tmp_path / folder
    shutil.copytree(old, new)
    if not keep:
        shutil.rmtree(old)
    before = {path: path.stat().st_mtime_ns for path in old.rglob("*")}
    second = spanwise.evaluate(file, index="test", workspace=new)
    assert {path: path.stat().st_mtime_ns for path in old.rglob("*")} == before

    with duckdb.connect(new / "results.duckdb", read_only=True) as client:
        assert client.sql("select run_id, count(*) from lm_scores group by 1").fetchall().count((first.run_id, 4)) == 1
        assert client.sql("select distinct run_id from latest_lm_scores").fetchall() == [(second.run_id,)]
        assert "seed" not in client.sql("from lm_scores").columns
    runs = [run for run in tracked_runs(new) if run.data.tags["spanwise.workflow"] == "evaluate"]
    assert len(runs) == 2
    for run in runs:
        assert run.info.artifact_uri.startswith(new.as_uri())
        assert run.data.metrics["accuracy/gim"] == first.summary["scores"][2]["accuracy"]
        assert run.data.params["context_length"] == "1024"
        names = {artifact.path for artifact in tracking_client(new).list_artifacts(run.info.run_id)}
        assert names >= {"accuracy_by_method.png", "accuracy_by_match_length.png", "run.json"}


def test_real_books(real_data, workspace):
    corpus = real_data / "corpus"
    here = {"workspace": workspace}
    built = spanwise.index(corpus / "reference", name="books", **here)
    assert built.summary["documents"] == 98
    assert built.summary["bytes"] <= 6.1 * built.summary["tokens"]
    run = spanwise.evaluate(corpus / "eval-books/wells*", index="books", max_tokens="10k", **here)
    accuracy = {row["method"]: row["accuracy"] for row in run.summary["scores"]}
    assert 0.08 < accuracy["exact"] < accuracy["infinigram"] < accuracy["gim"] < accuracy["mixture"] < 0.27


def test_a_classic_gate_stays_classic_when_it_is_fitted_again(here, tmp_path):
    fit = write_jsonl(tmp_path / "fit.jsonl", random_documents(2, 3, 70, 6))
    held_out = write_jsonl(tmp_path / "held.jsonl", HELD_OUT)

    def source_names(**settings):
        spanwise.evaluate(held_out, methods="exact", fit_gate=fit, **here, **settings)
        explanation = spanwise.explain("w1 w2 w4 w1", method="mixture", gate=settings["gate"], **here)
        return {each.source for each in explanation.sources}

    classic = source_names(gate="old", classic_gate=True)
    assert source_names(gate="old", seed=1) == classic
    assert source_names(gate="new") - classic >= {"context-skip", "context-recent"}


@pytest.mark.parametrize(
    ("settings", "gated"),
    [
        ({}, True),
        ({"gim_rule": "paper"}, False),
        ({"threshold": 9}, False),
        ({"threshold": "5,9"}, False),
        ({"classic_gate": True}, False),
        ({"threshold": 9, "classic_gate": True, "gim_rule": "gated"}, True),
    ],
)
def test_gim_asks_the_gate_unless_the_settings_are_of_the_papers_rule(settings, gated):
    config = EvaluateConfig.parse({"texts": "held.txt"} | settings)
    assert is_gated(config, config.threshold, default_gate(config.classic_gate)) == gated
