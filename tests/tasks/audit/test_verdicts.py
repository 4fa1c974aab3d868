"""What is a leak and what is not, on texts of distinct random words."""

import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.readers.benchmarks.items import Field, Item
from spanwise.storage.workspace.commits import UnitStore
from spanwise.tasks.audit import scanning
from spanwise.tasks.audit.catalog import Catalog, Matching
from spanwise.tasks.audit.grams import Characters
from spanwise.tasks.audit.judging import MATCHES, combine, judge_regions
from spanwise.tasks.audit.regions import find_regions
from spanwise.tasks.audit.summary import model_scores
from spanwise.tasks.audit.verdicts import Thresholds, judge
from tests.support.naive_words import audit_words, grams, harness_words


def words(name, count):
    """So many words that no other name gives."""
    return " ".join(f"{name}{'xyz'[n % 3]}{chr(97 + n // 3 % 26)}{chr(97 + n // 78)}" for n in range(count))


def item(name, question, *answers, role="answer", context=""):
    fields = [Field("question", "question", question), *(Field(f"a{n}", role, text) for n, text in enumerate(answers))]
    return Item("quiz", name, (*fields, *[Field("context", "context", context)] * bool(context)))


@pytest.fixture
def audit(tmp_path):
    """The units of the workflow, one after the other, with each document in a scan of its own."""
    store = UnitStore(Location.parse(tmp_path))

    def unit(work, *arguments):
        attempt = store.attempt(content_key(repr(arguments)))
        return attempt.commit(work(*arguments, attempt))

    def run(items, documents, **matching):
        stored = scanning.StoredSearch(unit(scanning.store_items, items), Matching(**matching))
        texts = [scanning.Text(f"d{number}", "", text) for number, text in enumerate(documents)]
        scans = [unit(scanning.scan_texts, stored.open(), [text], {}) for text in texts]
        counts = unit(scanning.add_counts, scans)
        judged = unit(judge_regions, stored, Thresholds(), counts, scans)
        rows = combine(stored.open(), Thresholds(), counts, [judged]).items
        verdicts = [row["verdict"] for row in rows]
        return SimpleNamespace(rows=rows, verdicts=verdicts, matches=judged.read_table(MATCHES).to_pylist())

    return run


QUESTION = words("q", 30)
ANSWER = words("a", 40)
FAR = f" {words('f', 600)} "


@pytest.mark.parametrize(
    ("document", "verdict"),
    [
        (f"{QUESTION} Answer: {ANSWER}", "contaminated"),
        (f"{ANSWER} is the answer to {QUESTION}", "contaminated"),
        (f"{QUESTION.replace('qxd', 'other')} {words('a', 25)}", "contaminated"),
        (QUESTION, "partial"),
        (ANSWER, "partial"),
        (f"{words('q', 18)} {ANSWER}", "partial"),
        (QUESTION + FAR + ANSWER, "partial"),
        (FAR.join(" ".join(QUESTION.split()[start:][:10]) for start in (0, 10, 20)), "clean"),
        (" ".join(reversed(QUESTION.split())), "clean"),
        (words("a", 25), "clean"),
    ],
    ids=lambda value: value[:12],
)
def test_an_item_is_judged_by_one_region(audit, document, verdict):
    assert audit([item("one", QUESTION, ANSWER)], [f"Before. {document} After."]).verdicts == [verdict]


def test_parts_in_different_documents_do_not_add_up_and_every_holder_is_named(audit):
    documents = [QUESTION, ANSWER, "Nothing.", f"{QUESTION}{FAR}{QUESTION.upper()}"]
    found = audit([item("one", QUESTION, ANSWER)], documents)
    assert (found.verdicts, found.rows[0]["documents"]) == (["partial"], 3)
    assert [(row["document"], row["field"], row["text"]) for row in found.matches] == [
        ("d0", "question", QUESTION),
        ("d1", "a0", ANSWER),
        ("d3", "question", QUESTION),
    ]


def test_an_answer_is_not_found_inside_its_question_nor_a_question_inside_its_context(audit):
    context = f"{words('c', 30)} {QUESTION}"
    assert audit([item("one", QUESTION, "qxb qyb")], [QUESTION]).verdicts == ["partial"]
    assert audit([item("one", QUESTION, "yes", context=context)], [context]).verdicts == ["clean"]
    assert audit([item("one", QUESTION, "yes", context=context)], [f"{context} {QUESTION} Yes"]).verdicts == [
        "contaminated"
    ]


@pytest.mark.parametrize("count", [2, 20])
def test_an_instruction_that_items_share_weighs_nothing(audit, count):
    instruction = words("i", 200)
    items = [item(str(n), f"{instruction} {words(chr(97 + n) * 2, 12)}") for n in range(count)]
    found = audit(items, [instruction, words("aa", 12)])
    assert found.verdicts == ["contaminated", *["clean"] * (count - 1)]
    assert all(row["any_13_gram"] for row in found.rows)


def test_boilerplate_of_the_corpus_weighs_nothing_but_a_widespread_leak_is_no_boilerplate(audit):
    licence = words("l", 200)
    items = [item("licensed", f"{licence} {words('own', 20)}"), item("popular", QUESTION)]
    assert audit(items, [licence]).verdicts == ["partial", "clean"]
    found = audit(items, [f"{licence} {number} {QUESTION}" for number in range(10)])
    assert (found.verdicts, found.rows[1]["documents"]) == (["clean", "contaminated"], 10)
    assert audit(items, [*(f"{licence} {n}" for n in range(10)), words("own", 20)]).verdicts[0] == "contaminated"


def test_a_stock_question_is_judged_with_its_choices_and_a_short_item_is_not_called_clean(audit):
    stock = "Which of these is true?"
    choices = [[words(f"{name}{letter}", 4) for letter in "abcd"] for name in "mn"]
    items = [item(str(n), stock, *each, role="choice") for n, each in enumerate(choices)]
    found = audit([*items, item("short", "Who keeps bees?", "a beekeeper")], [f"{stock} {' or '.join(choices[0])}"])
    assert found.verdicts == ["contaminated", "clean", "too_short"]
    assert [found.rows[2].get(name) for name in ("score", "any_13_gram", "share_in_8_grams")] == [None] * 3


def test_numbers_count_unless_they_are_masked(audit):
    template = "Tom has {} pens and buys {} more from {} shops in {} days at {} each"
    arguments = [item("one", template.format(1, 2, 3, 4, 5))], [template.format(10, 20, 30, 40, 50)]
    assert audit(*arguments).verdicts + audit(*arguments, mask_numbers=True).verdicts == ["clean", "contaminated"]


@given(st.integers(20, 80), st.randoms(use_true_random=True))
def test_a_score_is_the_share_of_words_in_runs_of_three_that_survive_the_edits(count, draw):
    original = words("q", count).split()
    changed = set(draw.sample(range(count), count // 10))
    edited = [f"new{n}" if n in changed else word for n, word in enumerate(original)]
    document = f"{words('before', draw.randint(0, 99))} {' '.join(edited)} {words('after', draw.randint(0, 99))}"
    kept = {n for start in range(count - 2) for run in [range(start, start + 3)] if not changed & {*run} for n in run}
    catalog = Catalog([item("one", " ".join(original))], Matching())
    (region,) = find_regions(catalog, Characters([document]))
    assert judge(catalog, catalog.weights, 0, region.runs, Thresholds()).score == pytest.approx(len(kept) / count)
    assert document[region.start : region.end] == " ".join(edited[min(kept) : max(kept) + 1])


def test_the_other_rules_are_what_brute_force_gives(audit):
    draw = random.Random(0)
    vocabulary = ["It's", "its", "Cat", "cat,", "12", "345", "caf\u00e9", "a-b"]
    texts = [" ".join(draw.choices(vocabulary, k=draw.randint(5, 30))) for _ in range(60)]
    changes = [str, str.upper, lambda text: text.replace("'", "\u2019"), lambda text: text.replace("12", "7")]
    documents = [draw.choice(changes)(text[: draw.choice([40, 70, 999])]) for text in texts[:45]]
    rows = audit([item(str(number), text) for number, text in enumerate(texts)], documents).rows

    def seen(split, length):
        corpus = {gram for document in documents for gram in grams(split(document), length)}
        return [[gram in corpus for gram in grams(split(text), length)] for text in texts]

    def plain(text, mask=False):
        return [word for word, *_ in audit_words(text, mask)]

    for column, flags in {
        "any_13_gram": seen(harness_words, 13),
        "any_12_gram": seen(lambda t: plain(t, True), 12),
    }.items():
        assert [row[column] for row in rows] == [any(each) if each else None for each in flags]
        assert {row[column] for row in rows} == {True, False, None}
    for row, text, flags in zip(rows, texts, seen(plain, 8), strict=True):
        covered = {start + n for start, flag in enumerate(flags) if flag for n in range(8)}
        assert row["share_in_8_grams"] == (pytest.approx(len(covered) / len(plain(text))) if flags else None)
    for row, flags in zip(rows, seen(lambda text: list(filter(str.isalnum, text)), 50), strict=True):
        assert row["any_50_characters"] in (set(flags) or {None})


def test_scores_by_verdict_have_wilsons_and_newcombes_intervals():
    """The difference is Newcombe's (1998) first example: 56 of 70 against 48 of 80."""
    items = [{"dataset": "quiz", "verdict": verdict} for verdict in ["contaminated"] * 70 + ["clean"] * 80]
    right = dict(enumerate([1] * 56 + [0] * 14 + [1] * 48 + [0] * 32))
    everything, clean, leaked = model_scores(items, {"acc": right})
    assert (everything["items"], everything["mean"], clean["mean"]) == (150, 104 / 150, 0.6)
    assert clean["ci_low"] == pytest.approx(binomtest(48, 80).proportion_ci(method="wilson").low)
    assert [leaked["difference_low"], leaked["difference_high"]] == pytest.approx([0.0524, 0.3339], abs=1e-4)
    (graded, *_) = model_scores(items, {"f1": {number: value / 2 for number, value in right.items()}})
    assert [2 * graded["ci_low"], 2 * graded["ci_high"]] == pytest.approx([0.62, 0.77], abs=0.02)
