"""Thresholds, vectors and their selection, against the method's examples and slow oracles."""

import json
import pickle
from itertools import product

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score

from spanwise import InputError
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.tasks.concepts.datasets import half_products, labels, stream
from spanwise.tasks.concepts.datasets.labels import Concept
from spanwise.tasks.concepts.datasets.splitting import assign_splits
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.fitting import kmeans, lbfgs, selection, thresholds
from spanwise.tasks.concepts.fitting.probe import read_probes, write_probes
from spanwise.tasks.concepts.fitting.recipe import SPARSITIES, Choice, Recipe, best_layers
from spanwise.tasks.concepts.fitting.sae import find_sae, load_sae
from spanwise.tasks.concepts.inference.metrics import Verdicts
from spanwise.workflows.concepts.doubts import of_faults
from tests.support.fitting import fit_vectors
from tests.support.planted import attempt_in, stored_part

WIDTH = 24
CONCEPTS = [Concept("first", True), Concept("second", True)]


def simulate(folder, seed, samples=150, strength=3.0, located=True):
    """Off-centre, stretched noise, in which a few tokens are moved along their concept's own axis."""
    random = np.random.default_rng(seed)
    lengths = random.integers(1, 40, samples)
    truth = random.random((lengths.sum(), 2)) < 0.025
    states = random.normal(size=(len(truth), WIDTH)) * np.linspace(1, 3, WIDTH) + 2
    states[:, :2] += strength * truth
    own = np.maximum.reduceat(truth, np.cumsum(lengths) - lengths)
    part, rounded = stored_part(folder / str(seed), states, truth if located else np.repeat(own, lengths, 0), lengths)
    return part, rounded, truth, lengths


def test_the_worked_examples():
    assert thresholds.tail_thresholds(np.arange(1.0, 11), [0.1, 0.5]) == pytest.approx([9.1, 5.5])
    labels = np.array([[1, 1], [1, 0], [1, 0], [0, 0]], np.int8)
    detected = np.array([[1, 1], [1, 1], [1, 1], [0, 0]], bool)
    rows, averages = Verdicts(detected, labels).describe({"all": [0, 1]}, 0)
    assert ([row["f1"] for row in rows], averages["all"]["f1"]) == ([1, 0.5], 0.875)


def test_a_quantile_of_seventeen_million_scores():
    scores = np.random.default_rng(0).permutation(17_000_000).astype(np.float32) // 2
    assert thresholds.tail_thresholds(scores, [0.1])[0] == pytest.approx(0.9 * 8_499_999.5, abs=0.5)


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1, max_size=25).filter(lambda p: p[0][1]))
@settings(max_examples=60)
def test_the_sweep_finds_the_best_f1_despite_ties(pairs):
    scores = np.array([[score] for score, _ in pairs], np.float32)
    labels = np.array([label for _, label in pairs])
    best = max(2 * (labels & (scores[:, 0] >= t)).sum() / (labels.sum() + (scores >= t).sum()) for t in range(7))
    threshold, f1 = thresholds.sweep(scores, labels)
    assert (f1[0], thresholds.f1_at(scores, labels, threshold[None])[0, 0]) == pytest.approx((best, best))


@pytest.mark.parametrize(("count", "alpha", "rank"), [(19, 0.05, 19), (18, 0.05, None), (19, 0.7, 6), (100, 0.05, 96)])
def test_the_conformal_rank(count, alpha, rank):
    found = thresholds.conformal_threshold(np.random.default_rng(0).permutation(count) + 1.0, alpha)
    assert found == (rank or np.inf)


def test_a_conformal_threshold_must_be_exceeded_and_the_others_reached():
    cutoffs = [Choice("c", "linear", name, 1, 0, None, None, 0.5, 1).cutoff for name in ("conformal", "sweep")]
    assert (np.float32([0.5]) >= np.array(cutoffs)).tolist() == [False, True]


def test_ties_go_to_the_smaller_sparsity_and_then_the_earlier_layer():
    tried = [(1, 0.5, 0.8), (3, 0.1, 0.8), (2, 0.1, 0.8), (0, 0.01, 0.7)]
    (best,) = best_layers(Choice("c", "mean", "max", layer, 0, None, share, 0, f1) for layer, share, f1 in tried)
    assert (best.layer, best.sparsity) == (2, 0.1)


def test_intervals_match_a_plain_bootstrap_and_unknown_labels_count_for_nothing():
    random = np.random.default_rng(0)
    labels = random.choice([-1, 0, 0, 1], 400).astype(np.int8)
    detected = (labels == 1) ^ (random.random(400) < 0.2)
    (row, empty), _ = Verdicts(np.c_[detected, detected], np.c_[labels, labels.clip(max=0)]).describe({}, 0)
    truth = labels[labels >= 0] == 1
    found = detected[labels >= 0]
    draws = random.integers(len(truth), size=(2000, len(truth)))
    drawn = 2 * (truth & found)[draws].sum(1) / (truth[draws].sum(1) + found[draws].sum(1))
    assert (row["f1"], row["samples"]) == (pytest.approx(f1_score(truth, found)), len(truth))
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(np.quantile(drawn, [0.025, 0.975]), abs=0.012)
    assert (empty["f1"], empty["ci_low"], empty["positives"]) == (None, None, 0)


@pytest.mark.parametrize("penalty", [1.0, 0.01])
def test_vectors_over_several_shards_match_numpy_and_scikit_learn(tmp_path, penalty):
    parts, states, truth, _ = zip(*(simulate(tmp_path, seed) for seed in range(3)), strict=True)
    states = np.vstack(states).astype(np.float64)
    truth = np.vstack(truth)
    z = (states - states.mean(0)) / np.sqrt((states**2).sum(1).mean())
    means, separators = (
        fit_vectors(Stream(parts, 1), CONCEPTS, Recipe(kind, (), penalty=penalty)).probe(torch.tensor(states).float())
        for kind in ("mean", "linear")
    )
    for column, inside in enumerate(truth.T):
        mean = z[inside].mean(0)
        cosines = z @ mean / np.linalg.norm(z, axis=1) / np.linalg.norm(mean)
        oracle = LogisticRegression(C=1 / penalty, fit_intercept=False, class_weight="balanced", tol=1e-10)
        expected = oracle.fit(z, inside).decision_function(z)
        assert means[:, column].numpy() == pytest.approx(cosines, abs=1e-4)
        assert np.std(separators[:, column].numpy() - expected) < 0.03 * np.std(expected)


def test_always_saying_yes_does_not_beat_its_baseline_however_high_its_f1():
    random = np.random.default_rng(0)
    labels = np.int8(random.random(300) < 0.8)
    scores = np.c_[np.zeros(300), (labels + random.normal(0, 0.3, 300)).round(1)]
    (trivial, good), averages = Verdicts(scores >= [0, 0.4], np.c_[labels, labels], scores).describe({"good": [1]}, 0)
    assert trivial["f1"] == trivial["baseline_f1"] == pytest.approx(f1_score(labels, np.ones(300)))
    assert (trivial["auroc"], trivial["false_positive_rate"], trivial["beats_baseline"]) == (0.5, 1, False)
    assert trivial["average_precision"] == pytest.approx(trivial["prevalence"])
    pairs = np.sign(scores[labels == 1, 1][:, None] - scores[labels == 0, 1])
    expected = {"auroc": (1 + pairs.mean()) / 2, "average_precision": average_precision_score(labels, scores[:, 1])}
    for row in (good, averages["good"]):
        assert row["beats_baseline"]
        assert {name: row[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("rows", "width", "vectors"), [(1, 1, 1), (7, 35, 4), (64, 96, 6), (30, 17, 2)])
def test_products_with_half_precision_states_match_numpy(rows, width, vectors):
    random = np.random.default_rng(0)
    states = (random.normal(size=(80, width)) * 10.0 ** random.integers(-7, 1, (80, 1))).astype(np.float16)
    chosen = np.sort(random.choice(80, rows, replace=False))
    left, right = (random.standard_normal((vectors, size), np.float32) for size in (width, rows))
    assert half_products.project(states, chosen, left) == pytest.approx(left @ states[chosen].T, rel=1e-2, abs=1e-12)
    assert half_products.accumulate(states, chosen, right) == pytest.approx(right @ states[chosen], abs=1e-5)


@pytest.mark.parametrize("kind", ["mean", "linear"])
def test_a_fit_in_rounds_over_groups_of_shards_gives_the_vectors_of_one_process(tmp_path, monkeypatch, kind):
    parts = [simulate(tmp_path, seed, strength=9)[0] for seed in range(3)]
    concepts = [Concept("first", True), Concept("second", False)]
    recipe = Recipe(kind, ("max",))
    expected = fit_vectors(Stream(parts, 1), concepts, recipe).probe.vectors
    monkeypatch.setattr(stream, "VALUES_IN_A_GROUP", 1000)
    rounds = selection.layer_rounds(Stream(parts, 1), concepts, recipe)
    sent = []

    def on_workers():
        calls = next(rounds)
        while True:
            sent.append(list(map(pickle.dumps, calls)))
            calls = rounds.send([pickle.loads(call)() for call in sent[-1]])

    with pytest.raises(StopIteration) as end:
        on_workers()
    (candidates,) = end.value.value.values()
    torch.testing.assert_close(candidates.probe.vectors, expected, atol=0.01 * expected.abs().max(), rtol=0)
    assert {len(calls) for calls in sent[1:]} == {3}
    assert max(len(call) for calls in sent for call in calls) < 10_000  # A shard's states take 140,000 bytes.


def pooled_fit(folder, spread, detector):
    """Fit to CLS states that differ by `spread` of their norm. Return the choice, its scores and the oracle's."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 9, 200)
    labels = random.random((200, 1)) < 0.7
    states = random.normal(size=(lengths.sum(), WIDTH)) + np.repeat(labels, lengths, 0) * 0.2 + 3
    cls = 1 + spread * (random.normal(size=(200, WIDTH)) + labels * np.eye(WIDTH)[0])
    part, _ = stored_part(folder, states, np.repeat(labels, lengths, 0), lengths, cls_states=cls)
    attempt = attempt_in(folder)
    recipe = Recipe("linear", (detector,))
    output = attempt.commit(selection.fit_layer(Stream([part], 1), Stream([part], 1), CONCEPTS[:1], recipe, attempt))
    (probe,) = read_probes(output).values()
    means = np.array([each.mean(0) for each in np.split(states, np.cumsum(lengths)[:-1])])
    pooled = cls if detector == "cls" else means
    z = (pooled - pooled.mean(0)) / (np.sqrt(pooled.var(0).sum()) or 1)
    oracle = LogisticRegression(fit_intercept=False, class_weight="balanced", tol=1e-10).fit(z, labels[:, 0])
    return output.summary.choices[0], probe(torch.tensor(pooled).float())[:, 0].numpy(), oracle.decision_function(z)


@pytest.mark.parametrize("detector", ["cls", "pooled"])
def test_whole_samples_that_share_nearly_all_their_norm_still_get_their_probe(tmp_path, detector):
    choice, scores, expected = pooled_fit(tmp_path, 0.004, detector)
    assert choice.fault is None
    assert np.std(scores - expected) < 0.08 * np.std(expected)


def test_a_vector_of_zeros_never_fires_loses_to_any_other_and_is_named(tmp_path):
    choice, *_ = pooled_fit(tmp_path, 0, "cls")
    poor = Choice("first", "linear", "cls", 2, 0, None, 0.5, 0, 0)
    assert (choice.fault, choice.cutoff, best_layers([choice, poor])) == ("zero", np.inf, [poor])
    assert "the vector is zero, so it never fires: 'first' (linear cls, layer 1)" in next(of_faults([choice]))


def test_a_fit_with_little_to_gain_does_not_stop_at_zero_and_one_that_is_cut_short_says_so(tmp_path, monkeypatch):
    train = Stream([simulate(tmp_path, 0)[0]], 1)
    heavy, means = (fit_vectors(train, CONCEPTS, Recipe(kind, (), penalty=1e5)) for kind in ("linear", "mean"))
    assert heavy.faults == [None, None]
    assert torch.cosine_similarity(heavy.probe.vectors, means.probe.vectors, dim=0).min() > 0.99
    monkeypatch.setattr(lbfgs, "MOST_PASSES", 1)
    assert fit_vectors(train, CONCEPTS, Recipe("linear", ())).faults == ["unconverged"] * 2


@pytest.mark.parametrize("kind", ["mean", "linear"])
def test_sample_labels_alone_find_the_tokens(tmp_path, kind):
    part, states, truth, _ = simulate(tmp_path, 0, samples=600, strength=9, located=False)
    probe = fit_vectors(Stream([part], 1), [Concept("first", False), Concept("second", False)], Recipe(kind, ())).probe
    for scores, inside in zip(probe(torch.tensor(states)).T, truth.T, strict=True):
        assert inside[scores.argsort(descending=True)[: inside.sum()]].mean() > 0.85


@pytest.mark.parametrize("kind", ["linear", "kmeans", "kmeans-linear"])
def test_selection_matches_a_loop_over_every_column_and_sparsity(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(selection, "_SCORES_AT_ONCE", 500)  # So that the columns come in several runs.
    (train, *_), (calibration, states, truth, lengths) = (simulate(tmp_path, seed, strength=8) for seed in (0, 1))
    recipe = Recipe(kind, ("superactivator", "max", "mean", "last", "conformal"), clusters=12)
    scores = fit_vectors(Stream([train], 1), CONCEPTS, recipe).probe(torch.tensor(states)).numpy()
    attempt = attempt_in(tmp_path)
    output = attempt.commit(
        selection.fit_layer(Stream([train], 1), Stream([calibration], 1), CONCEPTS, recipe, attempt)
    )
    (saved,) = read_probes(output).values()
    cuts = np.cumsum(lengths)[:-1]
    assert len(output.summary.choices) == 10
    for choice in output.summary.choices:
        number = ["first", "second"].index(choice.concept)
        labels = np.array([own.any() for own in np.split(truth[:, number], cuts)])
        reduce = {"mean": np.mean, "last": lambda own: own[-1]}.get(choice.detector, np.max)
        pooled = np.array([[reduce(own) for own in np.split(column, cuts)] for column in scores.T])
        taken = number if choice.unit is None else choice.unit
        assert saved(torch.tensor(states))[:, choice.column].numpy() == pytest.approx(scores[:, taken], abs=1e-4)
        if choice.detector == "conformal":
            negatives = sorted(pooled[taken, ~labels])
            assert choice.threshold == pytest.approx(negatives[-(-(len(negatives) + 1) * 19 // 20) - 1], abs=1e-4)
            continue
        tried = []
        for column, share in product([number] if kind == "linear" else range(len(pooled)), SPARSITIES):
            own = scores[truth[:, number], column] if choice.detector == "superactivator" else pooled[column, labels]
            fired = pooled[column] >= (threshold := np.quantile(own.astype(float), 1 - share))
            tried.append((-2 * (fired & labels).sum() / (fired.sum() + labels.sum()), share, threshold))
        assert (-choice.merit, choice.sparsity, choice.threshold) == pytest.approx(min(tried), abs=1e-4)
        assert choice.merit > 0.6 or (kind, choice.detector) != ("linear", "superactivator")


def test_sweep_stands_in_where_calibration_has_no_labelled_tokens(tmp_path):
    train, states, truth, lengths = simulate(tmp_path, 0)
    own = np.maximum.reduceat(truth, np.cumsum(lengths) - lengths)
    calibration, _ = stored_part(tmp_path, states, -np.repeat(own, lengths, 0).astype(int), lengths, own)
    found = selection.fit_layer(
        Stream([train], 1),
        Stream([calibration], 1),
        CONCEPTS,
        Recipe("mean", ("superactivator",)),
        attempt_in(tmp_path),
    )
    assert [choice.detector for choice in found.choices] == ["sweep", "sweep"]


@pytest.mark.parametrize("architecture", ["standard", "jumprelu", "gated", "topk"])
def test_an_autoencoder_gives_its_own_activations_also_after_saving(tmp_path, architecture):
    torch.manual_seed(0)
    extra = {"jumprelu": ["b_enc", "threshold"], "gated": ["b_gate", "b_mag", "r_mag"]}.get(architecture, ["b_enc"])
    w = {"W_enc": torch.randn(8, 30), "W_dec": torch.randn(30, 8), "b_dec": torch.randn(8)}
    w |= {name: torch.rand(30) for name in extra}
    save_file(w, tmp_path / "sae_weights.safetensors")
    config = {"architecture": architecture, "d_in": 8, "metadata": {"hook_name": "blocks.1.hook_resid_post"}}
    (tmp_path / "cfg.json").write_text(json.dumps(config | ({"k": 3} if architecture == "topk" else {})))
    states = torch.randn(50, 8)
    linear = (states - w["b_dec"]) @ w["W_enc"]
    if architecture == "gated":
        expected = (linear + w["b_gate"] > 0) * (linear * w["r_mag"].exp() + w["b_mag"]).relu()
    else:
        expected = (linear + w["b_enc"]).relu() * (linear + w["b_enc"] > w.get("threshold", 0))
    if architecture == "topk":
        expected = torch.zeros_like(expected).scatter(1, *reversed(expected.topk(3)))
    sae = find_sae(str(tmp_path), 8, 2)
    attempt = attempt_in(tmp_path)
    write_probes(attempt, {"sae": load_sae(sae).take([20, 4, 9])})
    assert sae.layer == 2
    assert torch.allclose(read_probes(attempt.commit({}))["sae"].take([2, 0])(states), expected[:, [9, 20]], atol=1e-4)
    with pytest.raises(InputError, match="reads 8 values, and the model has 16"):
        find_sae(str(tmp_path), 16, 2)


def test_made_splits_are_seeded_stratified_and_keep_duplicates_together():
    samples = [
        Sample(str(n), f"text {n}", labels=frozenset({"rare"} if n < 10 else {"common"} if n % 2 else ()))
        for n in range(200)
    ]
    samples += [Sample(f"copy {n}", f" TEXT  {n}", labels=samples[n].labels) for n in range(50, 70)]
    splits = assign_splits(samples, 0)
    assert splits[200:] == splits[50:70]
    assert sorted(splits[:10]) == ["calibration"] * 2 + ["test"] * 2 + ["train"] * 6
    assert splits.count("train") == pytest.approx(132, abs=3)
    assert assign_splits(samples[::-1], 0)[::-1] == splits != assign_splits(samples, 1)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("train", "test"), ({"train", "calibration"}, {"test"})),
        (("train", "calibration"), ({"train", "test"}, {"calibration"})),
        (("calibration", "test"), ({"train", "calibration"}, {"test"})),
        ((None, "test"), ({"train", "calibration"}, {"test"})),
    ],
)
def test_given_splits_are_kept(given, expected):
    splits = assign_splits([Sample(str(n), str(n), split=given[n // 20]) for n in range(40)], 0)
    assert ({*splits[:20]}, {*splits[20:]}) == expected


def test_the_gpus_kmeans_follows_faiss_from_its_start(monkeypatch):
    points = torch.randn(400, 6, generator=torch.Generator().manual_seed(0))
    expected = kmeans.kmeans(points, 7, 0)
    with monkeypatch.context() as patch:
        patch.setattr(kmeans, "ITERATIONS", 0)
        start = kmeans.kmeans(points, 7, 0)[0]
    assert not torch.allclose(start, expected[0], atol=0.1)
    torch.testing.assert_close(kmeans.lloyd(points, start), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pooled", [False, True])
def test_a_few_samples_of_a_large_shard_do_not_keep_it_mapped(pooled, tmp_path, monkeypatch):
    states = np.random.default_rng(0).normal(size=(1000, WIDTH))
    whole, _ = stored_part(tmp_path, states, np.zeros((1000, 2)), [10] * 100)
    few = attempt_in(tmp_path, "few")
    few.write_array(labels.MEMBERS, np.array([3, 50]))
    few.write_array(labels.SAMPLES, np.zeros((2, 2), np.int8))
    few.write_array(labels.TOKENS, np.zeros((20, 2), np.int8))
    monkeypatch.setattr(stream, "VALUES_IN_A_GROUP", 100 * WIDTH)
    read = Stream([labels.Part(whole.shards, few.commit(labels.LabelsSummary(2, 20, 0)))], 1, pooled)
    expected = states.reshape(100, 10, WIDTH)[[3, 50]]
    expected = expected.mean(axis=1) if pooled else expected.reshape(20, WIDTH)
    assert np.allclose(torch.cat([block.states.cpu() for block in read]), expected, atol=0.01)
    assert not [each for each in psutil.Process().memory_maps() if each.path.startswith(str(tmp_path))]
