"""Ridge, its statistics, and the features of words and of matches, against slow oracles."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
import transformers as hf
from himalaya.ridge import RidgeCV, solve_group_ridge_random_search
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

from spanwise.storage.readers.fmri.words import Words
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.fmri import groups, matching, responses, statistics
from spanwise.tasks.fmri.features import Story
from spanwise.tasks.fmri.plan import CONTROLS, Models, Split, weightings
from spanwise.tasks.fmri.ridge import FoldedDesign, cross_validate
from spanwise.tasks.fmri.timing import Timing
from spanwise.workflows.encode.config import FeaturesConfig
from spanwise.workflows.encode.sources import open_features
from tests.support import simulated_scans as simulated
from tests.support.planted import attempt_in

PENALTIES = np.logspace(0, 4, 9)


def story(seed, volumes=40, onset=0.0):
    words = simulated.story_words(seed, volumes)
    heard = Words(tuple(word for *_, word in words), tuple((start + end) / 2 for start, end, _ in words))
    return Story(f"story{seed}", heard, Timing(2, onset, volumes))


def solve(features, targets, folds, scales):
    """Return each voxel's errors by penalty, and a function from penalties to weights."""
    features = torch.tensor(features).float()
    targets = torch.tensor(targets).float()
    *bases, last = FoldedDesign(features, torch.tensor(folds)).bases(torch.tensor(scales))
    products = torch.stack([features[folds == fold].T @ targets[folds == fold] for fold in range(len(bases))])
    errors = cross_validate(bases, products, torch.tensor(PENALTIES).float()).numpy()
    return errors, lambda penalties: last.weights(products.sum(0), torch.tensor(penalties).float()).numpy()


def problem(rows, columns, folds=4):
    random = np.random.default_rng(rows)
    features = random.normal(size=(rows, columns)) @ (np.eye(columns) + random.normal(size=(columns, columns)) / 9)
    signal = features @ random.normal(size=(columns, 12)) * np.geomspace(0.01, 1, 12)
    return features, signal + random.normal(size=(rows, 12)), np.arange(rows) * folds // rows


@pytest.mark.parametrize(("rows", "columns"), [(200, 20), (120, 80), (60, 50), (40, 90)])
def test_ridge_agrees_with_himalaya_tall_and_wide(rows, columns):
    features, targets, folds = problem(rows, columns)
    errors, weights = solve(features, targets, folds, np.ones(columns))
    oracle = RidgeCV(PENALTIES, cv=PredefinedSplit(folds), solver_params={"warn": False}).fit(features, targets)
    assert PENALTIES[errors.argmin(0)] == pytest.approx(oracle.best_alphas_)
    assert errors.min(0) + (targets**2).sum(0) == pytest.approx(-rows * oracle.cv_scores_, rel=1e-3)
    assert weights(oracle.best_alphas_) == pytest.approx(oracle.coef_, abs=1e-3)


def test_banded_ridge_agrees_with_himalaya():
    features, targets, folds = problem(160, 30)
    tried = weightings(("first", "second"), 6, 0)
    fits = [solve(features, targets, folds, np.repeat(np.sqrt(weighting), [10, 20])) for weighting in tried]
    weighting, penalty = np.divmod(np.vstack([errors for errors, _ in fits]).argmin(0), len(PENALTIES))
    ours = np.array([weights(PENALTIES[penalty]) for _, weights in fits])[weighting, :, np.arange(12)].T
    options = {"cv": PredefinedSplit(folds), "return_weights": True, "progress_bar": False}
    expected = solve_group_ridge_random_search(
        np.split(features, [10], axis=1), targets, tried, alphas=PENALTIES, **options
    )
    assert len(set(weighting)) > 1
    assert ours == pytest.approx(expected[1], abs=1e-3)


def test_a_repeated_and_an_empty_column_in_float32():
    features, targets, folds = problem(3000, 20)
    features = np.c_[features, features[:, 3], np.zeros(3000)].astype(np.float32).astype(np.float64)
    exact = np.linalg.solve(features.T @ features + np.eye(22), features.T @ targets)
    assert solve(features, targets, folds, np.ones(22))[1](np.ones(12)) == pytest.approx(exact, abs=1e-3)


def test_permutations_match_a_count_over_every_order():
    predicted, observed = np.random.default_rng(0).normal(size=(2, 17, 8))
    observed[:, 0] += 3 * predicted[:, 0]
    orders = [np.r_[np.arange(15).reshape(5, 3)[list(order)].ravel(), 15, 16] for order in permutations(range(5))]
    r = np.array([[np.corrcoef(predicted[:, v], observed[order, v])[0, 1] for v in range(8)] for order in orders])
    tensors = torch.tensor(predicted).float(), torch.tensor(observed).float()
    assert statistics.correlation(*tensors).numpy() == pytest.approx(r[0], abs=1e-5)
    assert statistics.permutation_p(*tensors, 3, 20_000, 0).numpy() == pytest.approx((r >= r[0]).mean(0), abs=0.012)
    assert statistics.permutation_p(tensors[0] * 0, tensors[1], 3, 99, 0).tolist() == [1] * 8


def test_blocks_keep_autocorrelated_noise_from_looking_significant():
    random = np.random.default_rng(0)
    noise = [torch.tensor(simulated.autocorrelated(random, 300, 500)).float() for _ in range(2)]
    shuffled, blocked = ((statistics.permutation_p(*noise, length, 200, 0) < 0.05).float().mean() for length in (3, 20))
    assert blocked < 0.09 < shuffled


def test_resamples_match_correlations_of_the_drawn_blocks():
    from spanwise.tasks.stats.intervals import resamples

    predicted, observed = np.random.default_rng(0).normal(size=(2, 23, 1))
    found = statistics.resampled_correlations(torch.tensor(predicted), torch.tensor(observed), 5, 7)
    for counts, r in zip(next(resamples(5, 7))[:20], found, strict=False):
        rows = np.repeat(np.arange(23), counts.astype(int)[np.arange(23) // 5])
        assert r.item() == pytest.approx(np.corrcoef(predicted[rows, 0], observed[rows, 0])[0, 1])


def test_resampling_scaling_and_delays_follow_the_note():
    vectors = dict(zip(simulated.VOCABULARY, np.random.default_rng(0).normal(size=(30, 3)), strict=True))
    heard = story(0, onset=-3.3)
    values = np.ones((len(heard.words.texts), 1)), np.array([vectors[word] for word in heard.words.texts])
    found = np.hstack([groups.delayed(groups.word_rows(heard, own, None), [1, 2, 3, 4]) for own in values])
    assert found == pytest.approx(
        simulated.slow_features(simulated.story_words(0, 40), 40, vectors, onset=-3.3), abs=1e-4
    )


def test_folds_are_whole_stories_or_long_blocks():
    split = Split([story(seed, volumes) for seed, volumes in enumerate((10, 30, 20))], [story(9)], 2)
    assert split.row_folds().tolist() == [1] * 10 + [0] * 30 + [1] * 20
    assert Split(split.train[:1], split.test, 5).row_folds().tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_induction_and_its_controls_search_on_equal_terms():
    models = Models(("rate", "embedding", "induction"), forecast=True)
    for control in ((*models.words, name) for name in CONTROLS):
        assert np.array_equal(weightings(control, 8, 0), weightings(models.main, 8, 0))
        assert models.within(control)[1:] == models.within(models.main)[1:] == [models.words]


def opened_in(folder, config, groups):
    workspace = Workspace.at(folder)
    return open_features(workspace, config, groups, lambda tokenizer: tokenizer.save(workspace.tokenizers))


def test_a_words_state_reads_no_later_word_and_its_embedding_is_the_models(tmp_path, tiny_model):
    config = FeaturesConfig.parse({"embeddings": tiny_model, "llm": tiny_model, "layer": 1, "context": 16})
    opened = opened_in(tmp_path, config, ["embedding", "llm"]).features
    heard = story(0)
    network = hf.AutoModel.from_pretrained(tiny_model)
    ids = [int(word[1:]) for word in heard.words.texts]
    assert opened["embedding"].values(heard) == pytest.approx(network.wte.weight[ids].detach().numpy())
    states = opened["llm"].values(heard)
    end = opened["llm"].model.tokenizer.end_of_text
    for word, first in ((0, 0), (15, 0), (16, 12), (28, 24), (len(ids) - 1, (len(ids) - 5) // 12 * 12)):
        expected = network(torch.tensor([[end, *ids[first : word + 1]]]), output_hidden_states=True).hidden_states[1]
        assert states[word] == pytest.approx(expected[0, -1].detach().numpy(), abs=1e-4)


@pytest.mark.parametrize("fuzzy", [False, True])
def test_expectations_are_gims_own_distributions(tmp_path, tiny_teacher, fuzzy):
    texts = ("a", "cat", "sat", "a", "cat", "ran", "then", "a", "cat", "sat", "a")
    config = FeaturesConfig.parse({"matcher": tiny_teacher if fuzzy else None, "threshold": 2})
    expectations = opened_in(tmp_path, config, ["induction"]).expectations
    found = expectations.values(Story("", Words(texts), Timing(2, 0, 9))).toarray()
    ids = expectations.sources.tokenizer.load().encode(" " + " ".join(texts)).ids.tolist()
    vectors = expectations.sources.matcher.embed(np.array(ids)) if fuzzy else None
    for end in range(2, len(ids) + 1):
        after = {n: [ids[at] for at in range(n, end) if ids[at - n : at] == ids[end - n : end]] for n in range(end)}
        longest = max(n for n in after if after[n])
        weights = Counter(after[longest] if longest >= 2 or not fuzzy else ())
        for at in range(1, end) if not weights else ():
            weights[ids[at]] += np.exp((vectors[end - 1] @ vectors[at - 1] - 1) / 0.1)
        expected = np.array(list(weights.values()))
        assert found[end - 1, list(weights)] == pytest.approx(expected / np.linalg.norm(expected), abs=1e-3)


def matched(tmp_path, work, *settings):
    split = Split([story(seed) for seed in range(4)], [story(9)], 2)
    outputs = []
    vectors = [np.random.default_rng(n).random((len(own.words.texts), 9)) ** 4 for n, own in enumerate(split.stories)]
    for number, own in enumerate(vectors):
        matching.write_sparse(sparse.csr_array(own), attempt := attempt_in(tmp_path, str(number)))
        outputs.append(attempt.commit({}))
    keys = np.vstack([own.timing.resampler(own.words) @ each for own, each in zip(split.stories, vectors, strict=True)])
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    output = (attempt := attempt_in(tmp_path)).commit(work(split, outputs, *settings, attempt))
    return split, keys @ keys.T, lambda group: np.load(output.local(matching.moments_file(group)))


def test_in_text_a_story_draws_on_other_folds_alone(tmp_path):
    split, cosines, moments = matched(tmp_path, matching.match_training_stories, 3)
    folds = np.r_[split.row_folds(), [-1] * 40]
    for row, found in enumerate(moments("induction")):
        allowed = [other for other in range(160) if folds[other] != folds[row] and other % 40 < 37]
        assert {*found} <= {*allowed}
        assert cosines[row, found] == pytest.approx(np.sort(cosines[row, allowed])[:-4:-1], abs=1e-4)


def test_in_forecast_every_match_keeps_the_gap_and_the_weakest_are_dropped(tmp_path):
    _, cosines, moments = matched(tmp_path, matching.match_earlier_moments, 0)
    rows = np.arange(200)
    real = moments("induction")[:, 0]
    best = np.array([cosines[row, row - row % 40 : row - 3].max() if row % 40 >= 4 else np.nan for row in rows])
    assert np.array_equal(real >= 0, best >= np.nanquantile(best[:160], 0.2))
    assert cosines[rows, real][real >= 0] == pytest.approx(best[real >= 0], abs=1e-4)
    for name in ("induction", *CONTROLS[1:]):
        own = moments(name)[:, 0]
        assert ((own < 0) | ((rows - own >= 4) & (own // 40 == rows // 40))).all()
    assert {*(rows - moments("lag-matched")[:, 0])[real >= 0]} <= {*(rows - real)[real >= 0]}


@pytest.mark.parametrize("voxels", [30, 2500])
def test_components_span_the_leading_singular_vectors(tmp_path, voxels):
    random = np.random.default_rng(0)
    stories = []
    values = random.normal(size=(90, 3)) @ random.normal(size=(3, voxels)) + random.normal(size=(90, voxels)) / 2
    for number, own in enumerate(np.split(values, 3)):
        (attempt := attempt_in(tmp_path, str(number))).write_array(responses.RESPONSES, own.T.astype(np.float32))
        stories.append(attempt.commit(responses.ResponsesSummary("", voxels, False, len(own), 1, {}, [])))
    output = (attempt := attempt_in(tmp_path)).commit(groups.write_components(stories[:2], stories[2:], 3, attempt))
    expected = values @ np.linalg.svd(values[:60], full_matrices=False)[2][:3].T
    assert np.abs(np.load(output.local(groups.ROWS))) == pytest.approx(
        np.abs(expected / expected[:60].std(0)), abs=1e-2
    )
