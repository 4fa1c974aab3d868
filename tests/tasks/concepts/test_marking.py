"""Spans and masks, thresholds for long documents, and what is drawn, against sets of offsets and simulation."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from spanwise.storage.readers.concepts.sample import Mask, Sample, Span
from spanwise.storage.readers.formats.files import find_files
from spanwise.tasks.concepts.datasets.extents import Extents
from spanwise.tasks.concepts.datasets.labels import TOKENS, Concept, write_labels
from spanwise.tasks.concepts.datasets.stored_samples import store_samples
from spanwise.tasks.concepts.diagnostics import span_scores
from spanwise.tasks.concepts.encoders import activations
from spanwise.tasks.concepts.encoders.words import continues_word
from spanwise.tasks.concepts.fitting.negatives import Negatives
from spanwise.tasks.concepts.fitting.spans import marking_scores, overlaps
from spanwise.tasks.concepts.fitting.thresholds import conformal_threshold
from spanwise.tasks.concepts.inference.exhibits import is_picked, strongest
from tests.support.planted import attempt_in


def random_sample(random):
    """Return a text with random spans, and its tokens, which are up to two characters of a word."""
    text = "".join(random.choice([*"abc ,"], random.integers(1, 30))) + "a"
    bounds = np.sort(random.integers(0, len(text) + 1, (2, 2)))
    spans = tuple(Span("c", start, end) for start, end in bounds.tolist() if start < end)
    return Sample("", text, spans=spans), np.array([token.span() for token in re.finditer(r"\w\w?|,", text)])


def marked_offsets(text, places, scores, threshold):
    """Return the offsets of each word that has the highest token or reaches `threshold`, and of gaps between two."""
    offsets = set()
    previous = None
    for word in re.finditer(r"\w+|,", text):
        highest = max(score for score, (start, _) in zip(scores, places, strict=True) if start in range(*word.span()))
        is_marked = highest >= threshold or highest == scores.max()
        if is_marked:
            offsets |= set(range(word.start() if previous is None else previous, word.end()))
        previous = word.end() if is_marked else None
    return offsets


@pytest.mark.parametrize("seed", range(5))
def test_marked_words_overlap_the_labels_as_sets_of_offsets_do(seed):
    random = np.random.default_rng(seed)
    samples = [random_sample(random) for _ in range(12)]
    scores = [random.normal(size=len(places)) for _, places in samples]
    detected = random.random(len(samples)) < 0.7
    thresholds = np.array([-1, 0, 0.5, 9])
    extents = Extents.concatenate(Extents.of(sample, places, ["other", "c"]) for sample, places in samples)
    marking = marking_scores(np.concatenate(scores), extents.joined, extents.lengths, detected)
    marked, hits = overlaps(marking, thresholds, extents, 1)
    for number, (sample, places) in enumerate(samples):
        truth = {offset for span in sample.spans for offset in range(span.start, span.end)}
        found = [marked_offsets(sample.text, places, scores[number], each) for each in thresholds]
        found = found if detected[number] else [set()] * len(thresholds)
        assert extents.totals[number].tolist() == [0, len(truth), len(sample.text)]
        assert marked[number].tolist() == list(map(len, found))
        assert hits[number].tolist() == [len(each & truth) for each in found]


def test_words_in_scripts_with_marks_or_without_spaces():
    text = "idiots, हिन्दी 東京都 🎉"
    places = np.array([(0, 3), (3, 6), (6, 7), (8, 9), (9, 14), (15, 16), (16, 18), (19, 20), (19, 20)])
    assert np.flatnonzero(continues_word(text, places)).tolist() == [1, 4, 8]


def test_the_measures_of_a_worked_example():
    counts = np.array([[4, 2, 2, 10, 2, 1, 1, 5], [0, 0, 0, 10, 0, 0, 0, 5], [0, 0, 4, 10, 0, 0, 1, 5]], float)
    expected = {"f1": 0.4, "sample_f1": (2 / 3 + 1 + 0) / 3, "token_f1": 0.5, "iou": 0.25, "precision": 0.5}
    expected |= {"recall": 1 / 3, "false_positive_rate": 2 / 24, "positives": 2, "samples": 3}
    assert span_scores._measures(counts) == pytest.approx(expected)


def test_ignored_pixels_count_nowhere_and_leave_their_patch_unknown_also_once_stored(tmp_path):
    Image.fromarray(np.uint8([[1, 0, 9, 9, 0, 9, 1], [1, 1, 9, 0, 0, 0, 1]])).save(tmp_path / "mask.png")
    (file,) = find_files([str(tmp_path / "mask.png")])
    masks = {"masks": (Mask("c", file=file, value=1),), "ignored": (Mask("void", file=file, value=9),)}
    sample = Sample("a", image=file, size=(7, 2), split="test", **masks)
    stored = store_samples(file.location.parent / "samples", [sample])
    assert list(stored) == [stored[0]] == [sample]
    shard = attempt_in(tmp_path, "shard")
    shard.write_array(activations.STARTS, np.array([0, 3]))
    shard.write_array(activations.PLACES, np.array([[0, 0, 2, 2], [2, 0, 4, 2], [4, 0, 6, 2]]))
    encoder = SimpleNamespace(token_labels=lambda *_: [True, False, False])
    attempt = attempt_in(tmp_path)
    output = attempt.commit(write_labels(encoder, stored, "test", [Concept("c", True)], shard.commit({}), attempt))
    extents = Extents.read(output)
    assert output.read_array(TOKENS)[:, 0].tolist() == [1, -1, 0]
    assert (extents.sizes[:, 0].tolist(), extents.labelled(0)[:, 0].tolist()) == ([4, 1, 3], [3, 0, 0])
    assert extents.totals.tolist() == [[5, 10]]  # Two labelled pixels are outside the crop.


@pytest.mark.parametrize("times", [1, 10, 100])
@pytest.mark.parametrize("tail", ["normal", "heavier"])
def test_clean_documents_of_any_length_fire_at_about_the_stated_rate(times, tail):
    from scipy import stats

    distribution = {"normal": stats.norm, "heavier": stats.weibull_min(1.5)}[tail]
    calibrations = np.sort(distribution.rvs(size=(400, 800), random_state=0))
    thresholds = [Negatives(scores, 20).threshold(0.05, 20 * times) for scores in calibrations]
    rate = np.mean(1 - distribution.cdf(thresholds) ** times)
    assert rate == pytest.approx(0.05, abs=0.015 if times == 100 else 0.002)


@pytest.mark.parametrize(("times", "expected"), [(1, 0.05), (10, 0.05), (100, 0.083)])
def test_an_exponential_tail_fires_too_often_only_far_beyond_the_calibration_scores(times, expected):
    from scipy import stats

    calibrations = np.sort(stats.expon.rvs(size=(400, 800), random_state=0))
    thresholds = [Negatives(scores, 20).threshold(0.05, 20 * times) for scores in calibrations]
    assert np.mean(1 - stats.expon.cdf(thresholds) ** times) == pytest.approx(expected, abs=0.002)


def test_a_p_value_crosses_alpha_at_the_threshold_which_for_one_sample_is_conformal():
    negatives = Negatives(np.sort(np.random.default_rng(0).normal(size=300)), 20)
    assert negatives.threshold(0.2, 20) == negatives.threshold(0.2, 3) == conformal_threshold(negatives.scores, 0.2)
    for tokens in (5, 20, 50, 2000, 10**7):
        threshold = negatives.threshold(0.1, tokens)
        assert negatives.p_value(threshold + 1e-6, tokens) <= 0.1 < negatives.p_value(threshold - 1e-6, tokens)


def test_negatives_that_all_score_alike_are_exceeded_by_any_higher_score():
    negatives = Negatives(np.full(200, -1.0), 20)
    assert -1 < negatives.threshold(0.05, 2000) < -0.999
    assert negatives.p_value(-0.9, 2000) < 0.05 < negatives.p_value(-1, 2000) == 1


def test_which_documents_are_drawn():
    patterns = ["a[1].jpg", "trip/a[1].jpg", "/home/photos/trip/a[1].jpg", "*.jpg", "a*", "1].jpg", "b.jpg"]
    assert [is_picked("trip/a[1].jpg", [pattern]) for pattern in patterns] == [True] * 5 + [False] * 2
    rows = [{"document": str(n), "concept": "ab"[n % 9 == 0], "score": n * 37 % 101} for n in range(100)]
    assert strongest(strongest(rows[:30]) + strongest(rows[30:])) == strongest(rows)
    assert [row["concept"] for row in strongest(rows)] == ["a", "b"] * 6
