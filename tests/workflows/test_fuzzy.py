"""`distill`, `embed`, `evaluate` and `explain`, in that order."""

import os
import shutil
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

import spanwise
from spanwise import InputError
from spanwise.tasks.gim.predict.catalogue import METHODS
from spanwise.workflows.distill import run as distill_run
from spanwise.workflows.evaluate import assignments
from tests.support import models
from tests.support.corpora import random_documents, write_jsonl
from tests.support.models import spell, word_tokenizer
from tests.support.processes import alive, command, command_json, start, wait_until
from tests.support.tracked import tracking_client

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]

CORPUS = random_documents(0, 30, 400, 12)
RECIPE = {"layers": 1, "dimensions": 12, "window": 32, "tokens": 2000, "steps": 400, "batch_size": 4}


def flags(settings):
    return [word for key, value in settings.items() for word in (f"--{key.replace('_', '-')}", value)]


def student(workspace, name):
    (file,) = workspace.glob(f"artifacts/matcher/{name}/parts/*/*/student.safetensors")
    return load_file(file)


@pytest.fixture(scope="module")
def study(cluster, tmp_path_factory, tiny_model, words):
    """A workspace with the index `test`, the matcher `small`, and their fuzzy index."""
    folder = tmp_path_factory.mktemp("study")
    corpus = write_jsonl(tmp_path_factory.mktemp("texts") / "corpus.jsonl", CORPUS)
    here = {"workspace": folder}
    spanwise.index(corpus, name="test", tokenizer=words, **here)
    distilled = spanwise.distill(corpus, name="small", teacher=tiny_model, **RECIPE, **here)
    embedded = spanwise.embed("test", matcher="small", **here)
    return here | {"index": "test", "matcher": "small"}, corpus, distilled, embedded


def test_distill_logs_its_curves_and_a_rerun_trains_nothing(study, tiny_model):
    here, corpus, distilled, _ = study
    client = tracking_client(here["workspace"])
    (mlflow_id,) = distilled.table("runs")["mlflow_run_id"].to_pylist()
    assert sorted(point.step for point in client.get_metric_history(mlflow_id, "train_loss")) == list(range(1, 401))
    assert "loss.png" in {artifact.path for artifact in client.list_artifacts(mlflow_id)}
    again = spanwise.distill(corpus, name="small", teacher=tiny_model, workspace=here["workspace"], **RECIPE)
    assert again.summary["version"] == distilled.summary["version"]
    assert all(row["units"] == row["reused"] for row in again.table("timings").to_pylist())


def test_a_student_learns_as_much_from_reduced_vectors(study, tiny_model, tmp_path, monkeypatch):
    _, corpus, from_whole, _ = study
    monkeypatch.setattr(distill_run, "_SAMPLE_TOKENS", 1000)
    settings = RECIPE | {"name": "reduced", "teacher": tiny_model, "teacher_dimensions": 16, "workspace": tmp_path}
    loss = spanwise.distill(corpus, **settings).summary["validation_loss"]
    assert {np.load(file).shape[-1] for file in tmp_path.glob("units/teacher/*/*/teacher.npy")} == {16, 2048}
    assert loss == pytest.approx(from_whole.summary["validation_loss"], rel=0.25)


@pytest.mark.long
def test_a_killed_distillation_resumes_on_two_workers_to_what_one_learns(study, tiny_model):
    """Two workers with two windows each take the steps of one with four."""
    here, corpus, *_ = study
    settings = RECIPE | {
        "name": "killed",
        "teacher": tiny_model,
        "workspace": here["workspace"],
        "checkpoint_every": 20,
    }
    driver = start("distill", corpus, *flags(settings))
    wait_until(lambda: list(here["workspace"].glob("checkpoints/*/commit.json")))
    family = driver.children(recursive=True)
    os.killpg(driver.pid, signal.SIGKILL)
    wait_until(lambda: not alive(family), 30)

    resumed = spanwise.distill(corpus, train_workers=2, **settings | {"checkpoint_every": 1000})
    assert 0 < resumed.summary["resumed_at"] < 300
    expected = student(here["workspace"], "small")
    found = student(here["workspace"], "killed")
    for name, weights in expected.items():
        assert found[name] == pytest.approx(weights, abs=2e-4), name
    assert not list(here["workspace"].glob("checkpoints/*"))


def test_all_methods_are_scored_with_their_ablations_and_figures(study, tiny_model, tmp_path):
    here = study[0]
    held_out = write_jsonl(tmp_path / "held.jsonl", random_documents(1, 3, 200, 12))
    run = spanwise.evaluate(held_out, llm=tiny_model, ablate=True, threshold="2,5", context_length=64, **here)
    scores = {(row["method"], row["threshold"]): row for row in run.table("lm_scores").to_pylist()}
    assert set(scores) == {(method, None) for method in METHODS if method != "gim"} | {("gim", 2), ("gim", 5)}
    assert {row["matcher"] for row in scores.values()} == {"small"}

    query = f"select exp(-avg(ln(target_probability))) as perplexity from predictions where run_id = '{run.run_id}'"
    for method in ("mixture", "llm", "llm+corpus"):
        expected = spanwise.sql(f"{query} and method = '{method}'", workspace=here["workspace"])["perplexity"][
            0
        ].as_py()
        assert scores[method, None]["perplexity"] == pytest.approx(expected)
    ablations = run.table("lm_ablations").to_pylist()
    assert len(ablations) == 2 * 3 + 4
    for row in ablations:
        assert row["accuracy"] - scores[row["method"], row["threshold"]]["accuracy"] == pytest.approx(row["difference"])
        assert row["ci_low"] <= row["difference"] <= row["ci_high"]
    for row in run.table("predictions").to_pylist():
        if row["source"].startswith("corpus"):
            assert [*CORPUS[int(row["evidence_document"][1:])], 3][row["evidence_position"]] == row["predicted"]
    assert (here["workspace"] / "figures" / run.run_id / "ablations.png").exists()


def test_positions_are_embedded_once_however_they_are_split_and_windowed(study, tmp_path, monkeypatch):
    here = study[0]
    held_out = write_jsonl(tmp_path / "held.jsonl", random_documents(2, 3, 300, 12))

    def probabilities(**settings):
        run = spanwise.evaluate(held_out, methods="fuzzy", **here | settings)
        rows = run.table("predictions").sort_by([("document", "ascending"), ("position", "ascending")])
        (timing,) = (row for row in run.table("timings").to_pylist() if row["stage"] == "vectors")
        return rows["target_probability"].to_numpy(), timing["units"] - timing["reused"]

    whole, embedded = probabilities(context_length="1M")
    assert (embedded, probabilities(context_length=16)[1]) == (1, 0)
    monkeypatch.setattr(assignments, "_VECTORS_IN_A_UNIT", 50)
    assert probabilities(context_length="1M", max_tokens=400)[0] == pytest.approx(whole[:400], abs=5e-3)


def test_a_refitted_gate_suits_its_text_better_and_can_be_used_again(study, tmp_path):
    fit, test = (
        write_jsonl(tmp_path / f"{name}.jsonl", random_documents(seed, 6, 600, 12))
        for seed, name in ((3, "fit"), (4, "test"))
    )

    def perplexity(**settings):
        return spanwise.evaluate(test, methods="mixture", **study[0] | settings).summary["scores"][0]["perplexity"]

    refitted = perplexity(fit_gate=fit, gate="mine")
    assert 10.9 < refitted < perplexity()  # Tokens are drawn evenly from eleven.
    assert perplexity(gate="mine") == refitted
    with pytest.raises(InputError, match="both scored and fitted on"):
        perplexity(fit_gate=shutil.copy(test, tmp_path / "copy.jsonl"))


def test_search_and_explain_in_a_fresh_process(study, tmp_path):
    here, _, _, embedded = study
    assert embedded.summary["positions"] == sum(map(len, CORPUS))
    text = spell(CORPUS[7][:20])
    where = ("--workspace", here["workspace"])
    found = command_json("search", "test", text, "--fuzzy", "--limit", "50", *where)["occurrences"]
    assert ("d7", 20) in [(span["document"], span["position"]) for span in found[:10]]
    assert np.all(np.diff([span["similarity"] for span in found]) <= 0)
    printed = command("explain", text, *flags(here), "--html", tmp_path / "page.html").stdout
    assert f"{{w{CORPUS[7][20]}}}" in next(line for line in printed.splitlines() if line.split()[:1] == ["d7"])
    classic = command("explain", text, *flags(here), "--classic-gate").stdout
    assert f'mixture predicts "w{CORPUS[7][20]}"' in classic
    assert "corpus-fuzzy" in (tmp_path / "page.html").read_text()


def test_an_index_trains_its_own_matcher_and_keeps_it_as_the_corpus_grows(study, words, tmp_path):
    here = {"workspace": study[0]["workspace"]}
    corpus = write_jsonl(tmp_path / "corpus/a.jsonl", CORPUS).parent
    spanwise.index(corpus, name="light", tokenizer=words, **here)
    first = spanwise.embed("light", **here)
    assert first.summary["positions"] == sum(map(len, CORPUS))
    assert first.table("curves").num_rows

    added = random_documents(7, 2, 100, 12)
    write_jsonl(corpus / "b.jsonl", added, "new")
    spanwise.index(corpus, name="light", tokenizer=words, **here)
    held_out = write_jsonl(tmp_path / "held.jsonl", random_documents(1, 1, 100, 12))
    (warning,) = spanwise.evaluate(held_out, index="light", methods="mixture", **here).warnings
    assert warning.startswith("corpus-fuzzy is left out")
    second = spanwise.embed("light", **here)
    assert (second.summary["parts"], second.summary["parts_reused"]) == (2, 1)
    assert "train" not in second.table("timings")["stage"].to_pylist()

    text = spell(added[1][:20])
    # Random text teaches nothing, so all the places that end in one token are about equally near.
    found = command_json("search", "light", text, "--fuzzy", "--limit", "1000", "--workspace", here["workspace"])
    similarity = {(span["document"], span["position"]): span["similarity"] for span in found["occurrences"]}
    assert similarity["new1", 20] == pytest.approx(1, abs=0.02)
    explained = spanwise.explain(text, index="light", **here)
    assert "corpus-fuzzy" in [evidence.source for evidence in explained.sources]
    documents = {f"{prefix}{n}": d for prefix, each in (("d", CORPUS), ("new", added)) for n, d in enumerate(each)}
    for matcher in (None, "small"):
        run = spanwise.evaluate(held_out, index="light", matcher=matcher, methods="corpus-fuzzy", **here)
        for row in run.table("predictions").to_pylist():
            assert [*documents[row["evidence_document"]], 3][row["evidence_position"]] == row["predicted"]


@pytest.mark.parametrize("matcher", [pytest.param(None, marks=pytest.mark.long), "small"])
def test_a_fuzzy_index_outlives_a_merge_and_is_the_same_when_built_after_one(study, words, tmp_path, matcher):
    here = {"workspace": study[0]["workspace"]}
    name = f"merged-{matcher}"
    corpus = tmp_path / "corpus"
    for number in range(3):
        write_jsonl(corpus / f"{number}.jsonl", CORPUS[number::3], f"{number}-")
        indexed = spanwise.index(corpus, name=name, tokenizer=words, shard_tokens="1M", **here)
    built = spanwise.embed(name, matcher=matcher, **here).summary

    def neighbours():
        return spanwise.search(name, spell(CORPUS[8][:20]), fuzzy=True, limit=1000, **here).occurrences

    before = neighbours()
    assert ("2-2", 20) in [(span.document, span.position) for span in before]
    assert spanwise.compact(name, **here).summary["shards"] == 1
    spanwise.remove(f"index/{name}@{indexed.summary['version']}", **here)
    assert neighbours() == before
    assert spanwise.embed(name, matcher=matcher, **here).summary == built | {"parts_reused": 3}

    spanwise.remove(f"fuzzy/{name}", **here)
    assert spanwise.embed(name, matcher=matcher, **here).summary["parts_reused"] == 0
    assert neighbours() == before


def test_other_tokenizers_and_impossible_requests_are_refused_by_name(study, tiny_model, tmp_path):
    here, corpus, *_ = study
    other = models.tiny_model(tmp_path / "other", word_tokenizer(tmp_path / "other.json", 300, prefix="x"))
    recipe = RECIPE | {"name": "no", "teacher": tiny_model, "workspace": here["workspace"]}
    for function, argument, settings, message in [
        (spanwise.evaluate, corpus, here | {"matcher": other}, "the index 'test' has.*but the matcher.*other"),
        (
            spanwise.evaluate,
            corpus,
            here | {"index": None, "llm": other},
            "the matcher 'small' has.*but the model.*other",
        ),
        (spanwise.embed, "test", {"matcher": other, "workspace": here["workspace"]}, "the index 'test' has.*other"),
        (spanwise.embed, "test", {"keep_vectors": True, "workspace": here["workspace"]}, "or pass --matcher"),
        (spanwise.distill, corpus, recipe | {"student": other}, "the teacher.*but the student.*other"),
        (spanwise.distill, corpus, recipe | {"layers": 3}, "has 2 layers"),
        (spanwise.distill, corpus, recipe | {"train_workers": 3}, "multiple of --train-workers"),
        (spanwise.distill, corpus, recipe | {"train_workers": 512, "batch_size": 512}, "asks for 512 CPUs"),
        (spanwise.evaluate, corpus, here | {"llm": tiny_model, "context_length": 5000}, "reads at most 1024"),
        (spanwise.evaluate, corpus, here | {"matcher": tiny_model, "methods": "corpus-fuzzy"}, "spanwise embed"),
    ]:
        with pytest.raises(InputError, match=message):
            function(argument, **settings)


@pytest.mark.long
def test_a_killed_embedding_resumes_and_a_new_shard_alone_is_embedded(study, words, tmp_path):
    here = {"workspace": study[0]["workspace"]}
    write_jsonl(tmp_path / "corpus/a.jsonl", random_documents(5, 300, 2000, 12))
    spanwise.index(tmp_path / "corpus", name="grows", tokenizer=words, **here)
    settings = here | {"matcher": "small", "fraction": 0.5}
    driver = start("embed", "grows", *flags(settings))
    wait_until(lambda: list(here["workspace"].glob("units/corpus-vectors/*/commit.json")))
    family = driver.children(recursive=True)
    os.killpg(driver.pid, signal.SIGKILL)
    wait_until(lambda: not alive(family), 30)
    done = len(list(here["workspace"].glob("units/corpus-vectors/*/commit.json")))

    def embed():
        run = spanwise.embed("grows", **settings)
        return run.summary, {row["stage"]: row["units"] - row["reused"] for row in run.table("timings").to_pylist()}

    summary, computed = embed()
    assert 0 < computed["corpus-vectors"] == -(-summary["positions"] // 32_768) - done
    assert summary["positions"] == pytest.approx(0.5 * spanwise.open_index("grows", **here).token_count, rel=0.02)
    assert not list(here["workspace"].glob("units/corpus-vectors/*/commit.json"))

    write_jsonl(tmp_path / "corpus/b.jsonl", random_documents(6, 5, 2000, 12))
    spanwise.index(tmp_path / "corpus", name="grows", tokenizer=words, **here)
    with pytest.raises(InputError, match="has no fuzzy index"):
        spanwise.search("grows", "w1", fuzzy=True, **here)
    stale = spanwise.evaluate(study[1], index="grows", matcher="small", max_tokens=9, context_length=8, **here)
    assert [warning[:24] for warning in stale.warnings] == ["corpus-fuzzy is left out", "the matcher reads up to "]
    summary, computed = embed()
    assert (summary["parts"], summary["parts_reused"], computed["corpus-vectors"], "quantiser" in computed) == (
        2,
        1,
        1,
        False,
    )
    assert spanwise.verify(**here).ok
