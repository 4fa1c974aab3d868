"""Ridge, its statistics, and the features of words and of matches, against slow oracles."""

from collections import Counter
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
import torch
import transformers as hf
from himalaya.ridge import RidgeCV, solve_group_ridge_random_search
from scipy import sparse
from scipy.spatial.distance import cosine
from sklearn.decomposition import PCA
from sklearn.model_selection import PredefinedSplit

from spanwise.storage.readers.fmri.words import Words
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.fmri import groups, matching, products, released, responses, ridge, statistics
from spanwise.tasks.fmri.expectations import unit_rows
from spanwise.tasks.fmri.features import Story
from spanwise.tasks.fmri.plan import CONTROLS, Block, Models, Split, weightings
from spanwise.tasks.fmri.shrinks import Shrinks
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


def solve(features, targets, folds, weighting=(1.0,), widths=None):
    """Return each voxel's errors by penalty, and a function from penalties to weights."""
    x, y, penalties = (torch.tensor(each).float() for each in (features, targets, PENALTIES))
    (fit,) = ridge.decompose(x, torch.tensor(folds), widths or [x.shape[1]], torch.tensor([[*weighting]]), penalties)
    products = torch.stack([x[folds == fold].T @ y[folds == fold] for fold in np.unique(folds)])
    given = [products] if isinstance(fit, ridge.GramRidge) else [x, y]
    return fit.errors(given[-1]).numpy(), lambda best: fit.weights(*given, torch.tensor(best).float()).numpy()


def refitted_errors(features, targets, folds):
    """Fit each fold at each penalty anew, in float64."""
    errors = np.zeros((len(PENALTIES), targets.shape[1]))
    for (number, penalty), fold in product(enumerate(PENALTIES), np.unique(folds)):
        x, y = features[folds != fold], targets[folds != fold]
        weights = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)
        errors[number] += ((targets[folds == fold] - features[folds == fold] @ weights) ** 2).sum(0)
    return errors - (targets**2).sum(0)


def problem(rows, columns, folds=4):
    random = np.random.default_rng(rows)
    features = random.normal(size=(rows, columns)) @ (np.eye(columns) + random.normal(size=(columns, columns)) / 9)
    signal = features @ random.normal(size=(columns, 12)) * np.geomspace(0.01, 1, 12)
    return features, signal + random.normal(size=(rows, 12)), np.arange(rows) * folds // rows


@pytest.mark.parametrize(("rows", "columns"), [(200, 20), (120, 80), (60, 50), (40, 90)])
def test_ridge_agrees_with_himalaya_tall_and_wide(rows, columns):
    features, targets, folds = problem(rows, columns)
    errors, weights = solve(features, targets, folds)
    oracle = RidgeCV(PENALTIES, cv=PredefinedSplit(folds), solver_params={"warn": False}).fit(features, targets)
    assert PENALTIES[errors.argmin(0)] == pytest.approx(oracle.best_alphas_)
    assert errors.min(0) + (targets**2).sum(0) == pytest.approx(-rows * oracle.cv_scores_, rel=1e-3)
    assert weights(oracle.best_alphas_) == pytest.approx(oracle.coef_, abs=1e-3)


@pytest.mark.parametrize("kind", ["equal variances", "few directions, tall", "few directions, wide", "steep, wide"])
def test_held_out_errors_are_those_of_refitting_awkward_designs(kind, monkeypatch):
    monkeypatch.setattr(ridge, "_VOXELS_AT_ONCE", 3)
    monkeypatch.setattr(ridge, "_KERNEL_ROWS_AT_ONCE", 40)
    random = np.random.default_rng(0)
    normal = random.normal
    features = {
        "equal variances": np.tile(np.eye(6), (15, 1)),
        "few directions, tall": normal(size=(90, 4)) @ normal(size=(4, 30)),
        "few directions, wide": normal(size=(90, 4)) @ normal(size=(4, 120)),
        "steep, wide": normal(size=(90, 120)) * np.geomspace(10, 0.01, 120),
    }[kind]
    targets = features @ normal(size=(features.shape[1], 5)) / features.std() / 9 + normal(size=(90, 5))
    folds = np.repeat([1, 0, 2, 0], [18, 12, 30, 30])
    assert solve(features, targets, folds)[0] == pytest.approx(
        refitted_errors(features, targets, folds), abs=0.05, rel=1e-3
    )


@pytest.mark.parametrize("variances", [np.geomspace(1e-2, 1e7, 803), np.repeat([0, 50.0], 400), np.arange(3.0)])
def test_products_at_every_penalty_are_those_of_each_alone(variances):
    left, right = np.random.default_rng(0).normal(size=(2, len(variances), 9))
    shrinks = Shrinks(torch.tensor(variances), torch.tensor(PENALTIES))
    found = shrinks.between(torch.tensor(left.T).float(), torch.tensor(right[:, :7]).float())
    for of_penalty, penalty in zip(found.numpy(), PENALTIES, strict=True):
        expected = left.T / (variances + penalty) @ right[:, :7]
        assert of_penalty == pytest.approx(expected, abs=5e-6 * np.abs(expected).max())


def test_large_products_are_torchs_own():
    left, right = torch.randn(2, 600, 600, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(products.product(left.T, right[:, :500]), left.T @ right[:, :500], atol=1e-3)


@pytest.mark.filterwarnings("ignore:Solving banded ridge is slower")
@pytest.mark.parametrize("rows", [160, 24])
def test_banded_ridge_agrees_with_himalaya(rows):
    features, targets, folds = problem(rows, 30)
    tried = weightings(("first", "second"), 6, 0)
    fits = [solve(features, targets, folds, weighting, [10, 20]) for weighting in tried]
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
    assert solve(features, targets, folds)[1](np.ones(12)) == pytest.approx(exact, abs=1e-3)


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


def test_the_blocks_of_one_run_cover_it_and_train_beyond_the_gap():
    splits = [Split([story(0, 53)], [story(0, 53)], 3, Block(number, 5, 4)) for number in range(5)]
    assert np.concatenate([split.used(1) for split in splits]).tolist() == list(range(53))
    for split in splits:
        far = [row for row in range(53) if np.abs(row - split.used(1)).min() > 4]
        assert (split.used(0).tolist(), len(split.row_folds())) == (far, len(far))


@pytest.mark.parametrize("duration", [0, 0.7, 2, 22.5])
def test_an_event_that_lasts_is_the_mean_of_its_instants(duration):
    timing = Timing(2.5, -3, 30, (2, 0))
    found = timing.resampler(Words(("a", "b"), (30, 60), durations=(duration, 1))).toarray()[:, 0]
    instants = 30 + np.linspace(-0.5, 0.5, 2001) * duration
    expected = timing.resampler(Words(("a",) * 2001, tuple(instants))).toarray().mean(axis=1) * max(1, duration / 2.5)
    assert found == pytest.approx(expected, abs=0.01)
    assert duration < 20 or found[6:11] == pytest.approx(1, abs=0.03)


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
    by_layer = opened["llm"].by_layer(heard, [0, 1])
    assert np.array_equal(by_layer[1], states)
    assert np.array_equal(by_layer[0], replace(opened["llm"], layer=0).values(heard))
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


def test_released_expectations_forget_every_64_words_and_shuffle_only_their_order(tmp_path):
    plain = opened_in(tmp_path, FeaturesConfig.parse({}), ["induction"])
    opened = plain.as_released(0)
    texts = tuple(np.random.default_rng(0).choice(["a", "cat", "sat", "on"], 129).tolist())

    def values(source, words):
        return source.values(Story("", Words(words), Timing(2, 0, 9))).toarray()

    is_repeat = np.array([word in texts[64:at] for at, word in enumerate(texts[64:128], 64)])
    expected = values(plain.expectations, texts[64:128]) * is_repeat[:, None]
    assert np.array_equal(values(opened.expectations, texts)[64:128], expected)
    shuffled = opened.shuffled.key(Story("", Words(texts), Timing(2, 0, 9)))[2]
    assert Counter(shuffled) == Counter(texts)
    assert tuple(shuffled) != texts
    assert np.array_equal(values(opened.shuffled, texts), values(opened.expectations, tuple(shuffled)))


def test_the_released_matcher_word_by_word_and_its_pull_to_the_recent_past():
    heard = story(0, 60)
    volumes = [int(second // 2) for second in heard.words.seconds]
    vectors = np.random.default_rng(0).normal(size=(len(volumes), 5))
    similar = np.zeros((len(volumes), len(volumes)))
    for word, volume in enumerate(volumes):
        for earlier in range(volumes.index(volume - 3) if volume - 3 in volumes else 0):
            similar[word, earlier] = 1 - cosine(vectors[word], vectors[earlier])
    x = np.arange(60)[:, None] + 0.5 - np.array(heard.words.seconds) / 2
    by_volume = (np.sinc(x) * np.sinc(x / 3) * (np.abs(x) < 3) @ similar).round(5)
    strong = by_volume.max(axis=1) >= np.percentile(by_volume.max(axis=1), 20)
    expected = np.where(strong, np.array(volumes)[by_volume.argmax(axis=1)], -1)
    assert released.best_earlier_words(heard, vectors).moments[:, 0].tolist() == expected.tolist()

    moments = released.best_earlier_words(heard, np.ones((len(volumes), 1))).moments[:, 0]
    assert np.mean(np.isin((np.arange(60) - moments)[moments >= 0], [4, 5, 6])) > 0.6


def test_the_released_vectors_have_the_cosines_of_principal_components():
    shares = np.random.default_rng(0).dirichlet(np.ones(8), 30)
    found = released.centred(unit_rows(sparse.csr_array(shares)))
    expected = PCA().fit_transform(shares)
    assert found @ found.T == pytest.approx(expected @ expected.T, abs=1e-5)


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
