import pytest

import spanwise
from tests.support.corpora import GPT2, build_index

pytestmark = pytest.mark.usefixtures("in_process")


def test_ngrams_are_rows_that_a_merge_does_not_change(tmp_path):
    build_index(tmp_path, ["So the cat. So the cat. So the dog.", "\u201d\u201d\u201d\u201d"], GPT2, 1)
    here = {"workspace": tmp_path / "workspace"}

    def rows(run):
        return [tuple(row.values()) for row in run.table("top_ngrams").select([1, 2, 3, 4]).to_pylist()]

    run = spanwise.ngrams("test", length="1,2,20", top=2, **here)
    assert rows(run) == [(1, 1, "\\x9d", 4), (1, 2, "\\xe2\\x80", 4), (2, 1, "\u201d", 4), (2, 2, "\\x9d\\xe2\\x80", 3)]
    assert [tuple(row.values()) for row in run.summary["ngrams"]] == rows(run)
    assert ["of 20 tokens" in warning for warning in run.warnings] == [True]
    spanwise.compact("test", **here)
    assert not spanwise.ngrams("test", length=[1, 2, 20], top=2, dry_run=True, **here).left
    assert rows(spanwise.ngrams("test", length=3, top=2, skip_punctuation=True, **here)) == [
        (3, 1, " So the dog", 1),
        (3, 2, " So the cat", 1),
    ]
