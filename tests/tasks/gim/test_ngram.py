import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import InputError
from spanwise.storage.errors import SpanwiseError
from spanwise.storage.filesystem.arrays import map_packed, pack
from spanwise.tasks.gim.ngram import matches
from spanwise.tasks.gim.ngram import suffix_search as kernels
from spanwise.tasks.gim.ngram.build import sort_suffixes
from spanwise.tasks.gim.ngram.trace import maximal_spans
from tests.support import oracles
from tests.support.corpora import GPT2, build_index, random_documents
from tests.support.models import END, word_tokenizer

TOKEN = st.sampled_from([0, 1, 2, 4, 256])
# Repeats of a short motif give the long and periodic matches that random tokens would not.
RUN = st.builds(lambda motif, times: motif * times, st.lists(TOKEN, min_size=1, max_size=4), st.integers(1, 12))
DOCUMENT = st.lists(RUN, min_size=1, max_size=3).map(lambda runs: [token for run in runs for token in run])
SHARD_SIZES = (1, 40, 10**6)


@st.composite
def corpus_and_text(draw):
    documents = draw(st.lists(DOCUMENT, min_size=1, max_size=6))
    excerpt = st.builds(lambda d, a, b: d[a:][:b], st.sampled_from(documents), st.integers(0, 9), st.integers(1, 30))
    parts = draw(st.lists(excerpt | RUN | st.sampled_from([[END], [7]]), max_size=4))
    return documents, [token for part in parts for token in part]


def check_scan(index, documents, text):
    scan = index.scan(text)
    holders, places = index.locate(scan.evidence)
    assert len(scan) == len(text)
    for at, target in enumerate(text):
        length, counts = oracles.infinigram(documents, text[:at])
        best, count = oracles.ranked(counts)[0]
        total = counts.total()
        assert (scan.match_length[at], scan.predicted[at], scan.occurrences[at]) == (length, best, total)
        assert (scan.probability[at], scan.target_probability[at]) == (count / total, counts[target] / total)
        cited = [*documents[int(holders[at].as_py()[1:])], END]
        assert cited[places[at] - length : places[at] + 1] == [*text[at - length : at], best]


@settings(max_examples=60)
@given(corpus_and_text())
def test_every_query_equals_brute_force_at_every_shard_size(words, case):
    documents, text = case
    queries = [text[start : start + length] for start in range(0, len(text), 3) for length in (0, 1, 2, 5, 11, 40)]
    expected = [oracles.occurrences(documents, query) for query in queries]
    spans = oracles.maximal_spans(documents, text, 2) if END not in text else None
    for shard_tokens in SHARD_SIZES:
        with tempfile.TemporaryDirectory() as folder:
            index = build_index(Path(folder), documents, words, shard_tokens)
            assert [index.count(query) for query in queries] == list(map(len, expected))
            assert index.count_many(queries).tolist() == list(map(len, expected))
            for query, places in list(zip(queries, expected, strict=True))[1:4]:
                assert [(int(hit.document[1:]), hit.position) for hit in index.search(query, 4)] == places[:4]
            for stop in range(0, len(text) + 1, 4):
                found = index.next_tokens(text[:stop])
                length, counts = oracles.infinigram(documents, text[:stop])
                assert found.match_length == length
                assert list(zip(found.tokens, found.counts, strict=True)) == oracles.ranked(counts)
            check_scan(index, documents, text)
            if spans is not None:
                found, _ = maximal_spans(index, np.array(text, np.int64), 2)
                assert list(zip(found.start, found.stop, strict=True)) == spans
                assert found.count.tolist() == [len(oracles.occurrences(documents, text[a:b])) for a, b in spans]


@pytest.mark.parametrize("shard_tokens", [300, 10**6])
def test_flat_distributions_and_small_blocks_change_nothing(tmp_path, words, monkeypatch, shard_tokens):
    monkeypatch.setattr(matches, "BLOCK_ENTRIES", 32)
    documents = [[0 if n % 2 else token for n, token in enumerate(d)] for d in random_documents(0, 10, 400, 200)]
    text = documents[4][20:60] + [token for rare in range(190, 230) for token in (rare, 250, 0)]
    check_scan(build_index(tmp_path, documents, words, shard_tokens), documents, text)


def test_the_worked_example(tmp_path, words):
    a = 10
    b = 11
    c = 12
    d = 13
    x = 14
    found = build_index(tmp_path, [[a, b, c, a, b, d, a, b, c]], words).next_tokens([x, a, b])
    assert (found.match_length, found.tokens.tolist(), found.probabilities.tolist()) == (2, [c, d], [2 / 3, 1 / 3])


@pytest.mark.parametrize("size", [1, 2, 254, 255, 256, 257, 65_535, 65_537])
def test_corpora_at_the_edges_of_an_entry_width(tmp_path, words, size):
    document = np.random.default_rng(size).choice([0, 1, 2, 299], size).tolist()
    index = build_index(tmp_path, [document], words)
    queries = [[], [299], [END], document[:3], document[-3:], [*document[-2:], END], document, [*document, 0]]
    expected = [
        len(oracles.occurrences([document], query)) if len(query) < 300 else int(query == document) for query in queries
    ]
    assert [index.count(query) for query in queries] == index.count_many(queries).tolist() == expected


def test_one_token_repeated(tmp_path, words):
    index = build_index(tmp_path, [[5] * 100_000], words)
    assert index.count_many([[5], [5] * 99_999, [5] * 100_001]).tolist() == [100_000, 2, 0]
    scan = index.scan([5] * 300_000)
    assert scan.match_length.tolist() == [*range(100_000), *[100_000] * 200_000]
    assert scan.predicted.tolist() == [5] * 99_999 + [END] * 200_001


def test_token_ids_past_sixteen_bits(tmp_path):
    documents = [[65_535, 70_000, 65_536, 0, 70_000, 4464], [70_000, 65_535, 70_000, 65_536]]
    index = build_index(tmp_path, documents, word_tokenizer(tmp_path / "large.json", 70_002))
    queries = [[65_535], [70_000], [4464], [65_535, 70_000, 65_536], [0], [70_001], [80_000], [70_000, 80_000]]
    assert [index.count(query) for query in queries] == index.count_many(queries).tolist() == [2, 4, 1, 2, 1, 0, 0, 0]
    check_scan(index, documents, [65_535, 70_000, 4464, 70_000, 80_000, 65_536])


@pytest.mark.parametrize("shard_tokens", [1, 10**6])
def test_no_match_crosses_a_boundary(tmp_path, words, shard_tokens):
    index = build_index(tmp_path, [[1, 2], [4, 5]], words, shard_tokens)
    queries = [[2, 4], [2, END, 4], [END, 4], [2, END], [4, 5], [5, END], [5, END, END]]
    assert [index.count(query) for query in queries] == index.count_many(queries).tolist() == [0, 0, 0, 1, 1, 1, 0]
    assert index.next_tokens([1, 2, END]).match_length == 0


def test_three_hundred_shards_within_256_open_files(tmp_path, words):
    documents = random_documents(1, 300, 12)
    assert len(build_index(tmp_path, documents, words, 1).shards) == 300
    program = (
        "import resource, spanwise, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256));"
        "index = spanwise.open_index('test', sys.argv[1]);"
        "print(index.count([1, 2]), *index.count_many([[1, 2]]), len(index.search([1, 2], 10**6)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "workspace"], text=True)
    assert printed.split() == [str(len(oracles.occurrences(documents, [1, 2])))] * 3


def test_positions_past_32_bits(tmp_path, words):
    values = np.array([0, 2**32 - 1, 2**32, 2**39 + 5])
    np.save(tmp_path / "packed.npy", pack(values, int(values.max())))
    packed, shift = map_packed(tmp_path / "packed.npy")
    assert (packed >> shift).tolist() == values.tolist()

    index = build_index(tmp_path, [[1, 2], [4, 5, 6]], words, 1)
    index.shards[1].offset += 2**33  # As if that many tokens came before it.
    index.token_count += 2**33
    evidence = index.scan([4, 5, 6]).evidence[2:]
    assert evidence.tolist() == [2**33 + 5]
    assert [column.tolist() for column in index.locate(evidence)] == [["d1"], [2]]


@given(st.lists(st.sampled_from([0, 1, 255, 256, 65_535, 65_536, 2**24]), max_size=40))
def test_suffixes_sort_as_lists_do(tokens):
    assert sort_suffixes(np.array(tokens, np.uint32)).tolist() == sorted(range(len(tokens)), key=lambda at: tokens[at:])


def test_threads_share_an_index_and_kernels_release_the_gil(tmp_path, words):
    index = build_index(tmp_path, random_documents(2, 20, 200), words, 500)
    texts = random_documents(3, 8, 2000)
    with ThreadPoolExecutor(4) as threads:
        together = [scan.predicted.tolist() for scan in threads.map(index.scan, texts)]
    assert together == [index.scan(text).predicted.tolist() for text in texts]
    for kernel in (kernels.count_queries, kernels.longest_matches, kernels.longest_suffix, kernels.continuations):
        assert kernel.targetoptions["nogil"]


def test_queries_come_in_any_ordinary_form(tmp_path, words):
    index = build_index(tmp_path, [[1, 2, 1, 2, 4]], words)
    assert index.count_many(["w1 w2", (1, 2), np.array([1, 2], np.uint16), [np.int32(1), 2]]).tolist() == [2] * 4
    assert index.count_many(np.array([[1, 2], [2, 4]])).tolist() == [2, 1]
    assert index.count_many(iter([])).tolist() == []
    assert index.document("d0").tokens.tolist() == [1, 2, 1, 2, 4]


@pytest.mark.parametrize("query", [[-1], [1.5], [[1, 2]], ["w1"], [2**40], 7])
def test_a_query_that_is_not_tokens_is_refused(tmp_path, words, query):
    index = build_index(tmp_path, [[1, 2]], words)
    for ask in (index.count, index.scan, index.next_tokens, lambda one: index.count_many([one])):
        with pytest.raises(InputError, match="token ids"):
            ask(query)


@pytest.mark.parametrize("settings", [{"limit": -1}, {"limit": 1.5}, {"context": -1}])
def test_a_negative_limit_is_refused(tmp_path, words, settings):
    with pytest.raises(InputError, match="from 0 up"):
        build_index(tmp_path, [[1, 2]], words).search([1], **settings)


def test_a_passage_of_an_excerpt_is_that_of_the_whole_document(tmp_path, monkeypatch):
    monkeypatch.setattr("spanwise.tasks.models.tokenizer.MARK_TOKENS", 5)
    index = build_index(tmp_path, ["A heron 😀😀 漢字とかな stands; " * 9], GPT2)
    for position in range(index.token_count + 1):
        whole, _ = index.document_at(position)
        for length, context in [(1, 0), (1, 3), (4, 12)]:
            excerpt, at = index.excerpt_at(position, length + context)
            assert len(excerpt.tokens) < 60
            assert excerpt.passage(at, length, context) == whole.passage(at, length, context)
            assert at < length or excerpt.span(at, length, context) == whole.span(at, length, context)


def test_buckets_that_lead_outside_the_shard_are_refused_whatever_their_size(tmp_path, words, monkeypatch):
    monkeypatch.setattr("spanwise.storage.workspace.commits._CHECKED_BYTES", 0)
    index = build_index(tmp_path, [[1, 2, 4]], words)
    (file,) = tmp_path.rglob("buckets.npy")
    file.write_bytes(file.read_bytes()[:130] + b"\x80" + file.read_bytes()[131:])
    with pytest.raises(SpanwiseError, match="spanwise verify"):
        index.scan([1, 2])
