"""The light matcher, its training, and its fuzzy index, each against a slow and direct computation."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.commits import UnitStore
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.matcher import light, light_parts, light_training
from spanwise.tasks.gim.matcher.codes import InvertedLists, search_lists, write_lists
from spanwise.tasks.gim.matcher.fuzzy_index import FuzzyIndex
from spanwise.tasks.gim.matcher.light import LightMatcher
from spanwise.tasks.gim.matcher.light_training import LightTraining
from spanwise.tasks.gim.matcher.parts import RUN_TOKENS, covered_runs
from spanwise.workflows.embed import FUZZY_INDEX
from tests.support.corpora import build_index
from tests.support.models import END


def cued(seed):
    """After 20, 30 or 40 and any two small tokens comes the next number up: only the third token back foretells it."""
    random = np.random.default_rng(seed)
    cues = random.choice([20, 30, 40], 80)
    return np.column_stack([cues, random.integers(4, 10, (80, 2)), cues + 1]).ravel().tolist()


CORPUS = [cued(seed) for seed in range(12)]


def stored(store, key, write, *arguments):
    attempt = store.attempt(key)
    return attempt.commit(write(*arguments, attempt))


def unit_vectors(random, count, around=0):
    vectors = (random.normal(size=(count, 64)) + 8 * around).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def decoded(output, centroids):
    """Return each label's list and vector, by the format's description."""
    starts, codes, steps, labels = (np.load(output.local(f"{n}.npy")) for n in ("starts", "codes", "steps", "labels"))
    entries = {}
    for number, centroid in enumerate(centroids):
        matrix = codes[32 * starts[number] : 32 * starts[number + 1]].reshape(32, -1)
        for at, column in enumerate(matrix.T, starts[number]):
            digits = np.stack([column % 16, column // 16], axis=1).ravel()
            entries[int.from_bytes(labels[at], "little")] = number, centroid + steps[at] / 2048 * (digits - 7.5)
    return entries


@pytest.mark.parametrize(("seed", "count", "probes"), [(0, 700, 9), (1, 700, 2), (2, 64, 1), (3, 5, 100)])
def test_a_search_finds_the_best_of_the_probed_lists_however_parts_are_cut(tmp_path, seed, count, probes):
    random = np.random.default_rng(seed)
    store = UnitStore(Location.parse(tmp_path))
    centroids = unit_vectors(random, 9)
    vectors = unit_vectors(random, count, centroids[random.integers(8, size=count)])
    vectors[-2:] = vectors[0]
    labels = random.permutation(count) * 2**30
    queries = np.vstack([unit_vectors(random, 20), vectors[:1], np.sign(vectors[:1]) / 8])

    def written(key, rows):
        attempt = store.attempt(key)
        return attempt.commit({"vectors": write_lists([(vectors[rows], labels[rows])], centroids, attempt)})

    def search(outputs):
        return search_lists([(InvertedLists.open(output), 7) for output in outputs], centroids, queries, 12, probes)

    whole = written("whole", slice(None))
    entries = decoded(whole, centroids)
    assert [entries[label][0] for label in labels] == (vectors @ centroids.T).argmax(axis=1).tolist()
    assert np.abs([entries[label][1] for label in labels] - vectors).max() < 0.035

    products, found = search([whole])
    for query, of_query, found_labels in zip(queries, products, found, strict=True):
        probed = np.argsort(-centroids @ query)[:probes]
        exact = {label + 7: query @ vector for label, (number, vector) in entries.items() if number in probed}
        best = sorted(exact.values(), reverse=True)[:12]
        assert of_query == pytest.approx(best + [-np.inf] * (12 - len(best)), abs=3e-3)
        assert [exact[label] for label in found_labels[: len(best)]] == pytest.approx(of_query[: len(best)], abs=3e-3)
        assert len(set(found_labels[: len(best)])) == len(best)

    cut = [written("last", slice(3, None)), written("none", slice(0)), written("first", slice(3))]
    assert np.array_equal(search(cut), (products, found))


@pytest.fixture(scope="module")
def index(tmp_path_factory, words):
    index = build_index(tmp_path_factory.mktemp("light"), CORPUS, words, 1500)
    assert len(index.units) > 1
    return index


def training(index, steps):
    return LightTraining(index.units, index.stored_tokenizer.identity, steps, 0)


@pytest.fixture(scope="module")
def fuzzy(index, tmp_path_factory):
    artifacts = Workspace.at(tmp_path_factory.mktemp("fuzzy")).artifacts(FUZZY_INDEX)
    store = artifacts.parts("test")
    trainee = training(index, 25)
    while trainee.done < trainee.steps:
        trainee.step()
    weights = stored(store, "weights", trainee.finish)
    matcher = LightMatcher.of(weights, index.stored_tokenizer.identity)
    centroids = stored(store, "centroids", light_parts.train_centroids, matcher, index.units, 8, 0)
    parts = [
        stored(store, f"part{unit.key}", light_parts.write_part, matcher, centroids, unit, 1, slice(None))
        for unit in index.units
    ]
    return FuzzyIndex(artifacts.publish("test", [weights, centroids, *parts], {}), index)


def test_a_vector_is_the_networks_state_over_the_last_eight_tokens_of_its_document(fuzzy, monkeypatch):
    monkeypatch.setattr(light, "_POSITIONS_AT_ONCE", 7)
    weights = {
        name: each.astype(float) for name, each in load_file(fuzzy.own_matcher.output.local(light.WEIGHTS)).items()
    }

    def direct(context):
        recent = [*reversed(context), *[END] * 8]
        inputs = np.concatenate([weights["tokens"][recent[back]][:width] for back, width in enumerate(light.WIDTHS)])
        gate, value = (inputs @ weights[name] + weights[f"{name}_bias"] for name in ("gate", "value"))
        hidden = np.maximum(gate, 0) * value
        hidden += np.maximum(hidden @ weights["hidden"] + weights["hidden_bias"], 0)
        state = hidden @ weights["output"] + weights["tokens"][recent[0]] @ weights["last_token"]
        centred = state / np.linalg.norm(state) - weights["mean"]
        return centred / np.linalg.norm(centred)

    first = CORPUS[0][:20]
    second = CORPUS[1][:12]
    expected = [direct(document[: at + 1]) for document in (first, second) for at in range(len(document))]
    found = fuzzy.own_matcher.embed(np.array([*first, END, *second], np.uint16), np.r_[:20, 21:33])
    assert found == pytest.approx(np.array(expected), abs=1e-5)


def test_the_gradient_of_each_tokens_embedding_is_autograds(index):
    trainee = training(index, 1)
    recent = np.random.default_rng(0).integers(10, 16, size=(40, 8))
    table = trainee.tables["tokens"].requires_grad_()
    to_inputs = torch.randn(40, sum(light.WIDTHS), generator=torch.Generator().manual_seed(0))
    trainee._inputs(recent).backward(to_inputs)
    tokens, summed = light_training._by_token(recent, to_inputs)
    assert tokens.tolist() == list(range(10, 16))
    assert summed.numpy() == pytest.approx(table.grad[tokens].numpy(), abs=1e-5)


def test_a_resumed_training_equals_an_undisturbed_one(index, tmp_path):
    undisturbed = training(index, 4)
    undisturbed.step()
    undisturbed.step()
    undisturbed.save(tmp_path)
    resumed = training(index, 4)
    resumed.restore(tmp_path)
    for trainee in (undisturbed, resumed):
        while trainee.done < trainee.steps:
            trainee.step()
    assert resumed.losses == pytest.approx(undisturbed.losses, abs=1e-6)
    assert torch.allclose(resumed.tables["tokens"], undisturbed.tables["tokens"], atol=1e-6)


def test_neighbours_foretell_the_next_token_of_a_new_text(fuzzy):
    text = np.array(cued(99))
    near = fuzzy.search(fuzzy.queries(text, range(1, len(text)), None), 5, 8)
    assert near.tokens[2::4].tolist() == [[token] * 5 for token in text[3::4]]


def test_every_position_is_found_once_with_its_next_token_and_its_cosine(fuzzy, index):
    corpus = np.concatenate([[*document, END] for document in CORPUS])
    queries = fuzzy.queries(corpus, range(30, 33), None)
    near = fuzzy.search(queries, len(corpus), 8)
    cosines = queries @ fuzzy.own_matcher.embed(corpus, np.arange(len(corpus))).T
    for row, found in enumerate(np.isfinite(near.similarity)):
        positions = near.positions[row, found]
        assert sorted(positions - 1) == np.flatnonzero(corpus != END).tolist()
        assert near.tokens[row, found].tolist() == corpus[positions].tolist()
        assert near.similarity[row, found] == pytest.approx(cosines[row, positions - 1], abs=0.04)


def test_shards_on_hosts_give_the_answer_of_one_process(fuzzy, index, monkeypatch):
    asked = []

    class Hosts:
        def run(self, calls):
            asked.extend(key for key, _ in calls)
            return [pickle.loads(pickle.dumps(call))() for _, call in calls]

    queries = fuzzy.queries(np.array(CORPUS[2]), range(1, 60), None)
    expected = fuzzy.search(queries, 40, 3)
    monkeypatch.setattr(light_parts, "_SHARD_POSITIONS", 1)
    monkeypatch.setattr(index.shards, "hosts", Hosts())
    found = fuzzy.search(queries, 40, 3)
    assert asked == [part.key for part in fuzzy.manifest.parts[2:]]
    assert np.array_equal(list(vars(found).values()), list(vars(expected).values()))


def test_a_unit_that_occurs_twice_is_found_in_both_places(fuzzy, index, monkeypatch):
    unit = index.units[0]
    monkeypatch.setitem(vars(index), "units", [unit, unit])
    twice = FuzzyIndex(replace(fuzzy.manifest, parts=[*fuzzy.manifest.parts[:3], fuzzy.manifest.parts[2]]), index)
    near = twice.search(twice.queries(np.array(CORPUS[0]), range(9, 10), None), 2 * unit.summary.tokens, 8)
    once = np.flatnonzero(unit.tokens() != END) + 1
    assert sorted(near.positions[0]) == [*once, *once + unit.summary.size]


@pytest.mark.parametrize("size", [1, RUN_TOKENS, 10 * RUN_TOKENS + 1, 1000 * RUN_TOKENS - 5])
@pytest.mark.parametrize("fraction", [1e-9, 0.3, 1])
def test_runs_cover_their_share_and_never_overlap(size, fraction):
    covered = np.concatenate([np.arange(*run) for run in covered_runs(size, fraction)])
    assert np.all(np.diff(covered) > 0)
    assert covered[-1] < size
    assert len(covered) == pytest.approx(fraction * size, abs=RUN_TOKENS if fraction < 1 else 0)
