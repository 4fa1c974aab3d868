from collections import Counter

import pytest

from spanwise.tasks.gim.ngram import frequent
from spanwise.tasks.gim.ngram.frequent import NgramQuery, Ngrams, most_frequent, plan_search
from tests.support import oracles
from tests.support.corpora import random_documents, sharded_indices

RANDOM = random_documents(0, 12, 60, 7)
CORPORA = {
    "random": RANDOM,
    "with copies": [*RANDOM[:6], *RANDOM[:3], RANDOM[0][5:], [5] * 40, [299]],
    "without repeats": [list(range(start, start + 20)) for start in range(4, 280, 20)],
}


@pytest.mark.parametrize("corpus", CORPORA)
def test_the_top_ngrams_equal_brute_force_at_every_sharding(tmp_path, words, monkeypatch, corpus):
    monkeypatch.setattr(frequent, "BLOCK_ENTRIES", 256)
    monkeypatch.setattr(frequent, "_UNBOUNDED_ENTRIES", 64)
    monkeypatch.setattr(frequent, "_SAMPLED", 20)
    documents = CORPORA[corpus]
    indices = sharded_indices(tmp_path, documents, words)
    for length, top in [(1, 3), (2, 10), (3, 1), (4, 1000), (7, 12), (20, 5), (61, 5)]:
        counts = Counter(tuple(each[at : at + length]) for each in documents for at in range(len(each) - length + 1))
        wanted = NgramQuery(length, top)
        plans = [plan_search(index.pinned, wanted, 200, None) for index in indices]
        assert plans[0] == plans[1] == plans[2]
        for index in indices:
            best = Ngrams.none(length)
            for first_tokens in map(range, plans[0].bounds, plans[0].bounds[1:]):
                best = best.joined(most_frequent(index, wanted, plans[0].least, first_tokens), top)
            found = list(zip(map(tuple, best.tokens.tolist()), best.counts.tolist(), strict=True))
            assert found == oracles.ranked(counts)[:top]
