import math
import random
import re
from collections import Counter

import pytest

from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.ngram import span_sources
from spanwise.tasks.gim.ngram.rare_spans import Rarity
from spanwise.tasks.gim.ngram.trace import DOCUMENTS, SPANS, trace_pieces
from tests.support import oracles
from tests.support.corpora import pieces_of, sharded_indices, write_jsonl
from tests.support.models import trained_tokenizer

PARTS = [" the", " the", " cat", " cats", " catalog", " a", " don't", " é", " 😀", "s", ",", ".", "\n"]
CONTEXT = 4


def random_texts(seed, count):
    chooser = random.Random(seed)
    return ["".join(chooser.choices(PARTS, k=40)) for _ in range(count)]


def fit_spans(text, encoding, documents):
    """Return OLMoTrace's maximal spans, as ranges of tokens."""
    ids = encoding.ids.tolist()
    pieces = [text[start:end] for start, end in zip(encoding.starts, encoding.ends, strict=True)]
    inside = {at for word in re.finditer(r"\w+(?:'\w+)*", text) for at in range(word.start() + 1, word.end())}

    def is_cut(at):
        return at in (0, len(ids)) or (
            encoding.starts[at] not in inside and encoding.ends[at - 1] <= encoding.starts[at]
        )

    fit = [
        (start, stop)
        for start in range(len(ids))
        for stop in range(start + 2, len(ids) + 1)
        if is_cut(start) and is_cut(stop) and re.match(r"\s*\w", pieces[start])
        if not re.search("[.\n]", "".join(pieces[start : stop - 1]))
        and oracles.occurrences(documents, ids[start:stop], -1)
    ]
    return [(a, b) for a, b in fit if sum(c <= a and b <= d for c, d in fit) == 1]


def bm25(query, documents):
    words = [re.findall(r"\w+", document.lower()) for document in documents]
    mean = sum(map(len, words)) / len(words)

    def term(word, own):
        holders = sum(word in other for other in words)
        idf = math.log(1 + (len(words) - holders + 0.5) / (holders + 0.5))
        return idf * own.count(word) * 2.5 / (own.count(word) + 1.5 * (0.25 + 0.75 * len(own) / mean))

    return [sum(term(word, own) for word in re.findall(r"\w+", query.lower())) for own in words]


@pytest.mark.parametrize(("share", "most"), [(1, 100), (0.05, 2)])
def test_rare_spans_and_their_ranked_documents_equal_brute_force(tmp_path, monkeypatch, share, most):
    monkeypatch.setattr(span_sources, "RANKED_CONTEXT", CONTEXT)
    corpus = random_texts(0, 8)
    texts = [*random_texts(1, 3), "?", corpus[2][30:90]]
    path = trained_tokenizer(tmp_path / "tokenizer.json", "normalised bytes", corpus, 266)
    pieces = pieces_of([write_jsonl(tmp_path / "items.jsonl", texts)])
    results = []
    for number, index in enumerate(sharded_indices(tmp_path, corpus, path)):
        attempt = Workspace.at(tmp_path).units("trace").attempt(str(number))
        output = attempt.commit(trace_pieces(index.pinned, 2, Rarity(share, most), pieces, attempt))
        results.append([output.read_table(name).to_pylist() for name in (SPANS, DOCUMENTS)])
    assert results[0] == results[1] == results[2]

    documents = list(map(index.encode, corpus))
    unigrams = Counter(token for document in documents for token in document)
    for number, text in enumerate(texts):
        spans, sources = ([row for row in rows if row["item"] == f"d{number}"] for rows in results[0])
        encoding = index.tokenizer.encode(text)
        ids = encoding.ids.tolist()
        likelihood = {
            (start, stop): math.prod(unigrams[token] for token in ids[start:stop]) / unigrams.total() ** (stop - start)
            for start, stop in fit_spans(text, encoding, documents)
        }
        expected = sorted(sorted(likelihood, key=likelihood.get)[: math.ceil(share * len(ids))])
        assert bool(expected) == (text != "?")
        assert [span["text"] for span in spans] == [index.decode(ids[start:stop]) for start, stop in expected]
        shown = {}
        for span, (start, stop) in zip(spans, expected, strict=True):
            places = oracles.occurrences(documents, ids[start:stop], -1)
            firsts = {f"d{holder}": at for holder, at in reversed(places)}
            own = [source for source in sources if source["char_start"] == span["char_start"]]
            assert (span["count"], len(own)) == (len(places), min(most, len(firsts)))
            assert span["log_probability"] == pytest.approx(math.log(likelihood[start, stop]))
            assert span["document"] == own[0]["document"]
            for source in own:
                holder = int(source["document"][1:])
                at = firsts[source["document"]]
                assert (source["document_position"], source["text"]) == (at, span["text"])
                assert source["before"] + source["text"] + source["after"] in corpus[holder]
                shown.setdefault(holder, set()).update(range(at - CONTEXT, at + stop - start + CONTEXT))
        if shown:
            surroundings = [
                index.decode([token if at in near else index.encode("\n")[0] for at, token in enumerate(documents[n])])
                for n, near in shown.items()
            ]
            scores = dict(zip((f"d{holder}" for holder in shown), bm25(text, surroundings), strict=True))
            ranked = {source["rank"]: (source["document"], source["score"]) for source in sources}
            assert list(ranked) == list(range(1, len(scores) + 1))
            assert dict(ranked.values()) == pytest.approx(scores)
            assert [score for _, score in ranked.values()] == pytest.approx(sorted(scores.values(), reverse=True))
