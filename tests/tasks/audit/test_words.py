"""Normalisation and the compiled search for grams, against plain Python."""

import html
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.tasks.audit.folding import audit_folding, harness_folding, unescape
from spanwise.tasks.audit.grams import Characters, GramSet, find_grams
from tests.support.naive_words import audit_words, grams, harness_words

TEXT = st.text("abA 01.'\n\u00e9\u0301\u00df\ufb01\u00ad\u6f22\u2019\u00a0\U0001d400", max_size=40)
TRICKY = st.lists(
    st.sampled_from(
        [*"ab \n\t\"'<&;\u00e9\u0131\U0001f600\U0001d400\u6f22", "\\n", "\\times", "&lt;", "&amp;", "R&D;", "\\u00e9"]
    ),
    max_size=12,
).map("".join)


def hashes(text):
    return find_grams(Characters([text]), audit_folding(False), 1).hash.tolist()


def pattern(values):
    """Equal values become equal numbers."""
    return [values.index(value) for value in values]


@given(st.lists(TEXT, max_size=4), st.integers(1, 3), st.booleans())
def test_grams_are_equal_where_their_words_are_and_lead_back_to_the_text(texts, length, mask):
    found = find_grams(Characters(texts), audit_folding(mask), length)
    expected = [
        (tuple(word for word, *_ in gram), number, place, gram[0][1], gram[-1][2])
        for number, text in enumerate(texts)
        for place, gram in enumerate(grams(audit_words(text, mask), length))
    ]
    assert list(zip(found.text, found.word, found.start, found.end, strict=True)) == [each[1:] for each in expected]
    assert pattern(found.hash.tolist()) == pattern([each[0] for each in expected])


@given(TEXT, st.lists(TEXT, max_size=4), st.integers(1, 3))
def test_a_set_finds_exactly_its_own_grams(item, texts, length):
    own = GramSet(harness_folding(), length, find_grams(Characters([item]), harness_folding(), length).hash)
    hits, ranks = own.find(Characters([*texts, item]))
    wanted = set(grams(harness_words(item), length))
    assert list(zip(hits.text, hits.word, strict=True)) == [
        (number, place)
        for number, text in enumerate([*texts, item])
        for place, gram in enumerate(grams(harness_words(text), length))
        if gram in wanted
    ]
    assert (own.hashes[ranks] == hits.hash).all()


@pytest.mark.parametrize(
    "change",
    [
        json.dumps,
        html.escape,
        str.upper,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: html.escape(html.escape(text)).encode("ascii", "xmlcharrefreplace").decode(),
        lambda text: json.dumps(html.escape(text)).replace("&", "\\u0026"),
        lambda text: unicodedata.normalize("NFKD", text),
    ],
)
@given(text=TRICKY)
def test_escapes_capitals_and_unicode_forms_change_no_word(change, text):
    assert len(unescape(change(text))) == len(change(text))
    assert hashes(change(text)) == hashes(text)
