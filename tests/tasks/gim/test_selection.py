import random
from collections import Counter
from itertools import product

import pytest

from spanwise import InputError
from spanwise.tasks.gim.ngram import hits
from spanwise.tasks.gim.ngram.metadata import Condition
from spanwise.tasks.gim.ngram.spelling import spelling_of
from tests.support import oracles
from tests.support.corpora import build_index, random_documents, sharded_indices
from tests.support.models import END, spell, trained_tokenizer

PARTS = ["cat", "Cat", "CAT", "the", "The", "at", "a", "aa", "ß", "SS", "s", "é", "É", "e\u0301", "\u212a", "k", "_"]
PARTS += ["ΟΣ", "ος", "İ", "漢", "😀", "\u201c", ".", "7", "\x00", *" " * 9, "  ", "\n", "\r\n", "\u00a0", "\u2003"]
FLAGS = ("ignore_case", "ignore_spacing", "whole_words")


def random_texts(seed, count, parts=40):
    chooser = random.Random(seed)
    texts = ["".join(chooser.choices(PARTS, k=chooser.randint(3, parts))) for _ in range(count)]
    return [text for text in texts if any(map(str.isalnum, text))]


@pytest.mark.parametrize("family", ["bytes", "normalised bytes", "llama", "metaspace", "wordpiece"])
def test_a_text_is_found_as_by_brute_force_under_any_tokenizer_and_sharding(tmp_path, monkeypatch, family):
    monkeypatch.setattr("spanwise.tasks.models.tokenizer.MARK_TOKENS", 5)
    tokenizer = trained_tokenizer(tmp_path / "tokenizer.json", family, random_texts(0, 200), 420)
    texts = [*random_texts(1, 7), "cat", " cat  cat", "a" * 30 + " " * 40 + "cat", "Straße STRASSE the cat"]
    chooser = random.Random(2)
    slices = [text[start : start + chooser.randint(1, 9)] for text in texts[:7] for start in (0, len(text) // 2)]
    queries = [
        " cat",
        "aa",
        "a cat",
        "s",
        "strasse",
        "k",
        "\u03bf\u03c3",
        texts[0],
        texts[1][-3:] + texts[2][:3],
        *slices,
    ]
    cases = [
        (query, dict(zip(FLAGS, flags, strict=True)), oracles.text_occurrences(texts, query, True, *flags))
        for query, flags in product(queries, product([False, True], repeat=3))
        if query.strip() or not flags[1]
    ]
    for number, index in enumerate(sharded_indices(tmp_path, texts, tokenizer)):
        monkeypatch.setattr(hits, "BLOCK", 16 if number == 2 else 1 << 20)
        assert (spelling_of(index.stored_tokenizer) is None) == (family == "wordpiece")
        for query, flags, expected in cases if number == 2 else cases[number::9]:
            assert index.count(query, substring=True, **flags) == len(expected), (query, flags)
            found = index.search(query, None, 2, substring=True, **flags)
            assert [(int(hit.document[1:]), hit.char_start, hit.char_end) for hit in found] == expected, (query, flags)
            for hit in found:
                around = slice(hit.char_start - len(hit.before), hit.char_end + len(hit.after))
                assert texts[int(hit.document[1:])][around] == hit.before + hit.text + hit.after
    keeps_text = index.shards[0].keeps_text
    assert not keeps_text.all()
    assert keeps_text.any() == (family not in ("bytes", "llama"))


@pytest.mark.parametrize("search_cost", [0, 10**6])
def test_listing_continuations_and_searching_for_them_agree(tmp_path, words, monkeypatch, search_cost):
    monkeypatch.setattr(hits, "_SEARCH_COST", search_cost)
    texts = list(map(spell, random_documents(0, 5, 300, 25)))
    index = build_index(tmp_path, texts, words)
    for query in ("1 w2", " w1", "w1 w1", "2 w"):
        assert index.count(query, substring=True) == len(oracles.text_occurrences(texts, query)) > 0


@pytest.fixture(scope="module")
def library(tmp_path_factory, words):
    documents = random_documents(3, 30, 16, 9)
    records = [
        {"text": spell(document), "year": 1900 + number % 7, "meta": {"tags": ["a", "b", "b"][: number % 4]}}
        | ({"lang": ["en", "fr"][number % 2]} if number % 5 else {})
        for number, document in enumerate(documents)
    ]
    return documents, records, sharded_indices(tmp_path_factory.mktemp("library"), records, words)


@pytest.mark.parametrize("whole_words", [False, True])
@pytest.mark.parametrize(
    ("and_", "not_", "where", "meets"),
    [
        ([], [], [], lambda _: True),
        ([[2], [4]], [[5, 6], [7, 7]], [], lambda _: True),
        ([[2]], [], ["year>=1903", "lang!=fr"], lambda record: record["year"] >= 1903 and record.get("lang") != "fr"),
        ([], [[8]], {"meta.tags": "b"}, lambda record: "b" in record["meta"]["tags"]),
        ([[99]], [], {"lang": None}, lambda record: "lang" not in record),
    ],
)
def test_narrowed_counts_pages_groups_and_documents_equal_brute_force(library, and_, not_, where, meets, whole_words):
    documents, records, built = library
    kept = [
        number
        for number, document in enumerate(documents)
        if all(oracles.occurrences([document], term) for term in and_)
        and not any(oracles.occurrences([document], term) for term in not_)
        and meets(records[number])
    ]
    expected = [(f"d{number}", at) for number, at in oracles.occurrences(documents, [1]) if number in kept]
    firsts = sorted(dict(reversed(expected)).items(), key=lambda hit: int(hit[0][1:]))
    tags = {f"d{number}": set(record["meta"]["tags"]) or {None} for number, record in enumerate(records)}
    by_tag = [Counter(tag for name, _ in found for tag in tags[name]) for found in (expected, firsts)]
    options = {"and_": list(map(spell, and_)), "not_": list(map(spell, not_)), "where": where}
    options["whole_words"] = whole_words
    samples = []
    for index in built:
        selection = index.select("w1", **options)
        assert (selection.hit_count, selection.document_count) == (len(expected), len(firsts))
        assert index.count("w1", documents=True, **options) == len(firsts)
        for found, of_documents in ((expected, False), (firsts, True)):
            pages = (index.search("w1", 7, offset=at, documents=of_documents, **options) for at in range(0, 70, 7))
            assert [(hit.document, hit.position) for page in pages for hit in page] == found
            sample = [(hit.document, hit.position) for hit in selection.sample(5, seed=1, documents=of_documents)]
            assert len(set(sample) & set(found)) == len(sample) == min(5, len(found))
            samples.append(sample)
        groups = selection.count_by("meta.tags")
        assert [{each.value: each.hits for each in groups}, {each.value: each.documents for each in groups}] == by_tag
        assert [document.id for document in selection.documents()] == [name for name, _ in firsts]
        assert [document.text for document in index.documents(**options)] == [records[n]["text"] for n in kept]
    assert samples[:2] == samples[2:4] == samples[4:]


def test_every_hit_is_as_likely_in_a_sample(tmp_path, words):
    selection = build_index(tmp_path, [[1] * 7, [1], [2], [1, 1]], words, 1).select([1])
    drawn = Counter((hit.document, hit.position) for seed in range(150) for hit in selection.sample(4, seed=seed))
    assert len(drawn) == 10
    assert 40 <= min(drawn.values()) <= max(drawn.values()) <= 80


def test_no_selected_match_crosses_a_documents_end(tmp_path, words):
    index = build_index(tmp_path, [[1, 2], [4, 2]], words)
    assert [index.count(query, documents=True) for query in ([2, END], [2, END, 4], [900], [])] == [2, 0, 0, 2]
    assert [index.count(query, substring=True) for query in ("w2 w4", "</s>", " w4", "w4")] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("condition", "meeting", "failing"),
    [
        ("x=7", [7, 7.0, "7", [1, 7]], ["007", None, True, [], {"x": 7}]),
        ("x = a=b c", ["a=b c"], ["a", "A=B C"]),
        ("x!=a", ["b", None, [], ["b"]], ["a", ["b", "a"]]),
        ("x>9", [10, "10", 9.5], [9, "8", None, "", True]),
        ("x<2020-06", ["2020-05-31"], ["2020-06-01", 5, None]),
        ("x=True", [True], [1, False]),
        ("x=null", [None, []], ["", 0]),
        ("x=9007199254740993", [9007199254740993], [9007199254740992]),
    ],
)
def test_a_condition_compares_as_the_value_asks(condition, meeting, failing):
    holds = [Condition.parse(condition).holds({"x": value}) for value in meeting + failing]
    assert holds == [True] * len(meeting) + [False] * len(failing)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda index: index.count("w1", where="yaer=1900"), "no document .* has a field 'yaer'.\nDid you mean 'year'"),
        (lambda index: index.select("w1").count_by("meta.tag"), "Did you mean 'meta.tags'"),
        (lambda index: index.count("w1", where="year"), "FIELD=VALUE"),
        (lambda index: index.count("w1", where={"year": [1, 2]}), "only one value"),
        (lambda index: index.count([1], ignore_case=True), "no characters"),
        (lambda index: index.count(" ", ignore_spacing=True), "no characters"),
        (lambda index: index.count("w\ud800", substring=True), "no characters"),
        (lambda index: index.count("w1", not_=" "), "no tokens"),
        (lambda index: index.search("w1", offset=-1), "from 0 up"),
        (lambda index: index.select().page(), "without a query"),
    ],
)
def test_a_question_that_cannot_be_meant_is_refused(library, ask, message):
    with pytest.raises(InputError, match=message):
        ask(library[2][1])
