import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spanwise.tasks.gim.predict.windows import windows
from spanwise.tasks.stats.intervals import ratio_intervals


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(2, 12), st.integers(1, 11), st.integers(1, 30))
def test_each_position_is_scored_once_in_the_first_window_that_holds_it(lengths, context, stride, unit):
    stride = min(stride, context - 1)
    expected = [
        (document, position, next(start for start in range(0, length, stride) if position < start + context))
        for document, length in enumerate(lengths)
        for position in range(1, length)
    ]
    found = [
        (window.document, position, window.start)
        for first in range(0, len(expected), unit)
        for window in windows(np.array(lengths), context, stride, range(first, first + unit))
        for position in range(window.scored, window.stop)
    ]
    assert found == expected


def test_intervals_agree_with_scipy():
    random = np.random.default_rng(0)
    totals = random.integers(100, 500, 60).astype(float)
    hits = random.binomial(totals.astype(int), random.uniform(0.1, 0.5, 60)).astype(float)
    ours = ratio_intervals(hits[:, None], totals[:, None], seed=0)
    theirs = stats.bootstrap(
        (hits, totals), lambda h, t, axis: h.sum(axis) / t.sum(axis), paired=True, method="percentile", rng=random
    )
    assert ours.value[0] == hits.sum() / totals.sum()
    assert (ours.low[0], ours.high[0]) == pytest.approx(theirs.confidence_interval, abs=0.004)


def test_a_group_seen_in_one_block_has_no_interval():
    found = ratio_intervals(np.array([[1.0, 2], [0, 1]]), np.array([[2.0, 4], [0, 4]]), seed=0)
    assert np.isnan(found.low).tolist() == [True, False]
