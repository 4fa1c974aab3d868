import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise.tasks.gim.ngram import tiers
from spanwise.tasks.gim.ngram.build import sort_suffixes
from spanwise.tasks.gim.ngram.suffix_sort import choose_splitters, sort_range

RUN = st.builds(
    lambda motif, times: motif * times,
    st.lists(st.sampled_from([0, 1, 2, 255]), min_size=1, max_size=5),
    st.integers(1, 90),
)


def by_ranges(tokens, vocabulary, ranges):
    bounds = [None, *(choose_splitters(tokens, vocabulary, ranges) if ranges > 1 else ()), None]
    return [sort_range(tokens, vocabulary, *bounds[number : number + 2]) for number in range(len(bounds) - 1)]


@settings(max_examples=150, deadline=None)
@given(
    st.lists(RUN, min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 5), st.sampled_from([256, 65_535, 65_536])
)
def test_the_ranges_are_the_sorted_suffixes(runs, copies, ranges, vocabulary):
    text = [token for run in runs for token in run] * copies
    expected = sorted(range(len(text)), key=lambda start: text[start:])
    tokens = np.array(text, np.uint16 if vocabulary < 65_536 else np.uint32)
    assert np.concatenate(by_ranges(tokens, vocabulary, ranges)).tolist() == expected


def hard_texts():
    rng = np.random.default_rng(0)
    book = rng.zipf(1.3, 60_000) % 50_000
    edited = np.where(rng.random(len(book)) < 1e-3, 7, book)
    indented = np.concatenate([[*[220] * spaces, word] for spaces, word in rng.integers(1, 150, (3000, 2))])
    yield "duplicates", np.concatenate([book, edited, book, book[:40_000]])
    yield "one token", np.full(300_000, 5)
    yield "periodic", np.concatenate([np.tile(book[:14], 15_000), [1], np.tile(book[:14], 5000)])
    yield "indented", indented


@pytest.mark.parametrize("text", [pytest.param(text, id=name) for name, text in hard_texts()])
def test_repetitive_text_is_sorted_as_divsufsort_does_in_ranges_of_bounded_size(text):
    tokens = text.astype(np.uint16)
    ranges = by_ranges(tokens, 50_257, 8)
    assert np.array_equal(np.concatenate(ranges), sort_suffixes(tokens))
    assert max(map(len, ranges)) < 0.5 * len(tokens)


@pytest.mark.parametrize("seed", range(3))
def test_tiers_keep_the_shards_few_and_merge_a_token_few_times(seed):
    chooser = random.Random(seed)
    sizes = []
    shards = []
    merged_tokens = 0
    for number in range(1000):
        sizes.append(chooser.randint(1, 200))
        before = [*shards, [number]]
        shards = tiers.merge_tier(before, sizes, 100, 10**9)
        merged_tokens += sum(sizes[unit] for shard in shards if shard not in before for unit in shard)
        assert sorted(unit for shard in shards for unit in shard) == list(range(number + 1))
        assert len(shards) <= 2 + math.log(max(1, sum(sizes) / 100), 8)
    assert merged_tokens < 8 * math.log(1000, 8) * sum(sizes)


def test_a_full_shard_is_left_alone():
    assert tiers.merge_tier([[0], [1], [2], [3]], [60, 10, 51, 10], 1, 100) == [[0], [1, 3], [2]]
    assert tiers.cut([60, 30, 20, 120, 0, 5], int, 100) == [[60, 30], [20], [120], [0, 5]]


def test_only_whole_earlier_shards_are_kept_and_equal_units_count_twice():
    assert tiers.keep_shards(list("abcad"), ["ba", "cx", "aa"]) == [[1, 0], [3], [2], [4]]
