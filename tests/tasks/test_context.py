import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise.tasks.predict.context import context_next_tokens, scan_context
from tests import oracles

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
        (best, count), total = oracles.ranked(counts)[0], counts.total()
        assert (scan.match_length[at], scan.predicted[at], scan.occurrences[at]) == (length, best, total)
        assert (scan.probability[at], scan.target_probability[at]) == (count / total, counts[text[at]] / total)
        cited = scan.evidence[at]
        assert cited < at
        assert text[cited - length : cited + 1] == [*text[at - length : at], best]


@given(TEXT)
def test_the_distribution_at_the_end_equals_brute_force(text):
    found, positions = context_next_tokens(np.array(text), 5)
    length, counts = oracles.exact(text)
    assert found.match_length == length
    assert list(zip(found.tokens, found.counts, strict=True)) == oracles.ranked(counts)
    assert sorted(text[at] for at in positions) == sorted(counts.elements())


def test_long_runs_of_one_token():
    run = 200_000
    scan = scan_context(np.array([5] * run + [6] + [5] * run))
    # After `6` and k fives, the match is k fives, which the first run holds run - k + 1 times.
    assert scan.match_length[run + 2 :].tolist() == list(range(1, run))
    assert scan.occurrences[run + 2 :].tolist() == list(range(run, 1, -1))
