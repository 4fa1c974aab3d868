"""One trial without a cluster: its batches, its steps, its scores and its comparison."""

import json
import math

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from spanwise import InputError
from spanwise.storage.readers.finetune.layouts import Layout
from spanwise.tasks.models.devices import device
from spanwise.tasks.twikers.finetune import network, training
from spanwise.tasks.twikers.finetune.batches import epoch_batches, passes
from spanwise.tasks.twikers.finetune.comparison import compare
from spanwise.tasks.twikers.finetune.encoding import Task, final_answer
from spanwise.tasks.twikers.finetune.metrics import scores, weighted_scores
from spanwise.tasks.twikers.finetune.preparing import SCORED, TRAINING
from spanwise.tasks.twikers.finetune.recipe import PREDICTIONS
from tests.support import models
from tests.support.files import saved
from tests.support.tasks_on_disk import Bench, write_task

LENGTHS = st.lists(st.integers(1, 200), min_size=1, max_size=300).map(np.array)


def task(kind, labels=()):
    return Task(Layout(kind, ("text",)), 8, 8, labels)


def predictions(targets, predicted):
    ones = [1] * len(targets)
    return pa.table({"target": [*map(str, targets)], "predicted": [*map(str, predicted)], "loss": ones, "tokens": ones})


def same_weights(first, second, tolerance=0):
    torch.testing.assert_close(first.trained, second.trained, atol=tolerance, rtol=0)


@pytest.fixture
def bench(tiny_model, tmp_path):
    return Bench(write_task(tmp_path / "task"), tiny_model, tmp_path / "store")


@given(LENGTHS, st.integers(1, 9), st.integers(50, 2000))
def test_a_pass_has_each_example_once_in_batches_that_fit(lengths, size, most):
    batches = epoch_batches(lengths, size, 0, 0)
    assert len(batches) == math.ceil(len(lengths) / size)
    parts = [part for batch in batches for part in passes(batch, lengths, most)]
    assert sorted(np.concatenate(parts)) == list(range(len(lengths)))
    assert all(len(part) == 1 or len(part) * lengths[part].max() <= most for part in parts)


def test_batches_have_little_padding_and_differ_between_passes():
    lengths = np.random.default_rng(0).integers(3, 60, 4000)
    first, second = (epoch_batches(lengths, 16, 0, epoch) for epoch in (0, 1))
    assert sum(len(batch) * lengths[batch].max() for batch in first) < 1.03 * lengths.sum()
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=40)
@given(st.integers(2, 4), st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 3)), min_size=2))
def test_weighted_scores_equal_the_libraries_on_repeated_examples(classes, rows):
    true, said, weights = np.array(rows).T
    found = weighted_scores(task("regression"), predictions(true, said), np.array([weights, weights * 0 + 1], float))
    assert found["pearson"][0] == pytest.approx(
        stats.pearsonr(true.repeat(weights), said.repeat(weights))[0], nan_ok=True, abs=1e-9
    )
    assert found["spearman"][1] == pytest.approx(stats.spearmanr(true, said)[0], nan_ok=True, abs=1e-9)

    true = true % classes
    said = said % classes
    labels = list(map(str, range(classes)))
    found = weighted_scores(task("classification", labels), predictions(true, said), weights[None].astype(float))
    pair = (true.repeat(weights), said.repeat(weights))
    f1, average = ("f1", "binary") if classes == 2 else ("macro_f1", "macro")
    expected = {"accuracy": reference.accuracy_score(*pair), "matthews": reference.matthews_corrcoef(*pair), "loss": 1}
    expected[f1] = reference.f1_score(*pair, average=average, zero_division=np.nan)
    assert {name: value[0] for name, value in found.items()} == pytest.approx(expected, nan_ok=True, abs=1e-9)


def test_an_undefined_score_is_none():
    assert scores(task("regression"), predictions([1, 2, 3], [0.1, 0.1, 0.1]))["pearson"] is None


def test_the_interval_is_paired_and_covers_both_examples_and_seeds():
    ones = np.ones(2000, int)
    right = np.random.default_rng(0).integers(2, size=2000)
    better = np.where(np.arange(2000) < 200, 1, right)

    def accuracy(**variants):
        tables = {
            name: {seed: predictions(ones, each) for seed, each in enumerate(seeds)} for name, seeds in variants.items()
        }
        return {row["variant"]: row for row in compare(task("choice"), tables) if row["metric"] == "accuracy"}

    found = accuracy(off=[right, right], small=[better, better], large=[right, better, ones])
    gain = (better - right).mean()
    error = stats.sem(better - right)
    interval = [found["small"][key] for key in ("ci_low", "difference", "ci_high")]
    assert interval == pytest.approx([gain - 1.96 * error, gain, gain + 1.96 * error], abs=error / 4)
    assert (found["large"]["ci_low"], found["large"]["difference"]) == pytest.approx((0, gain / 2))
    assert found["large"]["mean"] == pytest.approx(np.mean([right, better, ones]))
    assert "difference" not in found["off"]


def test_exact_match_compares_the_final_answer():
    texts = ["2 + 2 is\n#### 1,200", "#### $1200.00.\nQuestion: next #### 5", " New  York ", "1,2"]
    assert list(map(final_answer, texts)) == ["1200", "1200", "New York", "1,2"]


@pytest.mark.parametrize(
    ("kind", "metric", "low", "high"),
    [
        ("classification", "accuracy", 0.9, 1),
        ("regression", "loss", 0, 500),
        ("choice", "accuracy", 1, 1),
        ("generation", "exact_match", 0.5, 1),
        ("text", "perplexity", 1, 10),
    ],
)
def test_each_kind_of_task_is_learned(kind, metric, low, high, tiny_model, tmp_path):
    bench = Bench(write_task(tmp_path / "task", kind, training=200), tiny_model, tmp_path / "store")
    untrained = bench.finish(bench.begin(steps=1, learning_rate=1e-9, kernel_learning_rate=1e-9)).summary.metrics
    trained = bench.finish(bench.begin(steps=150, learning_rate=2e-2)).summary.metrics
    assert low <= trained[metric] <= high
    assert not low <= untrained[metric] <= high
    assert trained["mean_deviation"] > 2 * untrained["mean_deviation"]


@pytest.mark.parametrize("kind", ["classification", "choice", "generation", "text"])
def test_batched_scores_equal_the_stock_models_on_each_example_alone(kind, tiny_model, tmp_path):
    bench = Bench(write_task(tmp_path / "task", kind), tiny_model, tmp_path / "store")
    trial = bench.begin()
    found = bench.finish(trial).read_table(PREDICTIONS).to_pylist()
    for row, scored in zip(bench.data.read_table(SCORED).to_pylist(), found, strict=True):
        ids = torch.tensor([row["sequences"][row["right"]]])
        start = row["starts"][row["right"]]
        if kind == "classification":
            labels = torch.tensor([bench.data.summary.task.labels.index(row["target"])])
        else:
            labels = ids.where(torch.arange(ids.shape[1]) >= start, -100)
        loss = trial.network(ids.to(device()), labels=labels.to(device())).loss.item()
        assert loss == pytest.approx(scored["loss"] / scored["tokens"], abs=1e-4)
        alone = trial.objective.score([row])[0]
        assert (alone.get("predicted"), alone.get("generated")) == (scored.get("predicted"), scored.get("generated"))


def test_a_trial_on_a_reused_model_equals_one_on_a_fresh_model(bench):
    bench.finish(bench.begin("large", seed=5))
    reused = bench.begin("off")
    found = bench.finish(reused).summary
    network._load.cache_clear()
    fresh = bench.begin("off")
    assert bench.finish(fresh).summary == found
    same_weights(reused, fresh)


def test_a_resumed_trial_equals_an_undisturbed_one(bench, tmp_path):
    whole = bench.begin()
    stopped = bench.begin()
    resumed = bench.begin()
    for _ in range(5):
        stopped.step()
    stopped.save(tmp_path)
    resumed.restore(tmp_path)
    assert bench.finish(resumed).summary == bench.finish(whole).summary
    assert resumed.curves == whole.curves
    same_weights(resumed, whole)


def test_smaller_passes_and_checkpointing_change_no_step(bench, monkeypatch):
    expected = bench.finish(bench.begin()).summary.metrics
    monkeypatch.setattr(training, "TOKENS_ON_A_CPU", 20)
    assert bench.finish(bench.begin(gradient_checkpointing=True)).summary.metrics == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("architecture", "dtype"), [("bert", "float32"), ("roberta", "bfloat16"), ("llama", "bfloat16")]
)
def test_other_models_train_their_new_layers_in_float32(architecture, dtype, words, tmp_path):
    model = models.tiny_model(tmp_path / "model", words, architecture)
    bench = Bench(write_task(tmp_path / "task", "regression"), model, tmp_path / "store", dtype)
    trial = bench.begin(lora_targets=())
    before = {name: value.clone() for name, value in trial.trained.items()}
    bench.finish(trial)
    assert {value.dtype for value in before.values()} == {torch.float32}
    assert [name for name, value in trial.trained.items() if torch.equal(value, before[name])] == []
    assert any("pooler" in name for name in before) == (architecture == "bert")


def test_a_single_file_is_split_with_repeats_on_one_side_and_capped_at_random(tiny_model, tmp_path):
    file = tmp_path / "sorted.csv"
    file.write_text("text,label\n" + "".join(f"w{n // 2 + 10},{n >= 200}\n" for n in range(400)))
    data = Bench(file, tiny_model, tmp_path / "store", max_examples=50).data
    trained, scored = (data.read_table(name).to_pydict() for name in (TRAINING, SCORED))
    assert (len(trained["text"]), len(scored["text"]), set(trained["target"])) == (50, 40, {"true", "false"})
    assert not set(trained["text"]) & set(scored["text"])


def test_a_label_that_training_lacks_is_an_error(tiny_model, tmp_path):
    with (write_task(tmp_path / "task") / "dev.jsonl").open("a") as file:
        file.write(json.dumps({"text": "w9", "label": "nul"}))
    with pytest.raises(InputError, match=r"dev.jsonl, line 14: no training example has the label 'nul'.\nDid you mean"):
        Bench(tmp_path / "task", tiny_model, tmp_path / "store")


def test_any_accepted_answer_is_correct_and_the_first_is_trained_on(tiny_model, tmp_path):
    for split, answers in {"train": ["w50", "w51"], "dev": ["w52", "w50"]}.items():
        saved(tmp_path / f"task/{split}.jsonl", (json.dumps({"question": "w10", "answer": answers}) + "\n") * 8)
    bench = Bench(tmp_path / "task", tiny_model, tmp_path / "store", max_new_tokens=1)
    output = bench.finish(bench.begin("off", steps=40))
    assert output.read_table("predictions.parquet")["predicted"].to_pylist() == ["w50"] * 8
    assert output.summary.metrics["exact_match"] == 1
