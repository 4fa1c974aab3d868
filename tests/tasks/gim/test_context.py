import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise.tasks.gim.predict.context import scan_context, shared_suffixes
from tests.support import oracles

RUN = st.builds(
    lambda motif, times: motif * times, st.lists(st.integers(0, 4), min_size=1, max_size=5), st.integers(1, 5)
)
TEXT = st.lists(RUN, min_size=1, max_size=5).map(lambda runs: [token for run in runs for token in run])


@settings(max_examples=300)
@given(TEXT)
def test_each_position_equals_brute_force(text):
    scan = scan_context(np.array(text))
    assert (scan.predicted[0], scan.occurrences[0]) == (-1, 0)
    for at in range(1, len(text)):
        length, counts = oracles.exact(text[:at])
        best, count = oracles.ranked(counts)[0]
        total = counts.total()
        assert (scan.match_length[at], scan.predicted[at], scan.occurrences[at]) == (length, best, total)
        assert (scan.probability[at], scan.target_probability[at]) == (count / total, counts[text[at]] / total)
        cited = scan.evidence[at]
        assert cited < at
        assert text[cited - length : cited + 1] == [*text[at - length : at], best]


@given(TEXT)
def test_shared_suffixes_equal_brute_force(text):
    def shared(i, j):
        return -1 if j >= i else max(n for n in range(j + 1) if text[i - n : i] == text[j - n : j])

    positions = range(len(text) // 2 + 1, len(text) + 1)
    expected = [[shared(i, j) for j in range(len(text))] for i in positions]
    assert shared_suffixes(np.array(text), positions).tolist() == expected


def test_long_runs_of_one_token():
    run = 200_000
    scan = scan_context(np.array([5] * run + [6] + [5] * run))
    # After `6` and k fives, the match is k fives, which the first run holds run - k + 1 times.
    assert scan.match_length[run + 2 :].tolist() == list(range(1, run))
    assert scan.occurrences[run + 2 :].tolist() == list(range(run, 1, -1))
