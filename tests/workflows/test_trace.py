import json
import re
from pathlib import Path

import pytest

import spanwise
from spanwise.workflows.trace import exhibits
from tests.support.corpora import GPT2, SMOL, write_jsonl

pytestmark = pytest.mark.usefixtures("in_process")


def report_text(workspace):
    return re.sub("<[^>]*>", "", Path(spanwise.report(workspace=workspace).path).read_text())


def test_contamination_is_one_query(workspace, words, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [[9, 10, 11, 12, 13, 14], [12, 13, 14, 15, 16], [12, 13, 14, 15]])
    spanwise.index(corpus, name="test", tokenizer=words, shard_tokens=1, workspace=workspace)
    items = [
        {"id": "overlap", "question": "w10 w11 w12 w13 w14 w15 w50 w51", "choices": {"text": ["w50", "w51"]}},
        {"id": "choice", "question": "w9 w10", "choices": {"text": ["w11 w12", "w13 w14 w15 w16"]}},
        {"id": "clean", "question": "w50 w51", "choices": {"text": []}},
        {"id": "whole", "question": "w9 w10 w11", "choices": {"text": []}},
        {"id": "no tokens", "question": " ", "choices": {"text": []}},
    ]
    (tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, items)))
    settings = {"fields": "question,choices.text", "min_length": 3, "workers": 2}
    run = spanwise.trace(tmp_path / "quiz.jsonl", index="test", workspace=workspace, **settings)

    def rows(query):
        return [tuple(row.values()) for row in spanwise.sql(query, workspace=workspace).to_pylist()]

    assert rows("select item, coverage, longest, spans from trace_scores") == [
        ("overlap", 0.6, 5, 2),
        ("choice", 0.5, 4, 1),
        ("clean", 0, 0, 0),
        ("whole", 1, 3, 1),
        ("no tokens", None, 0, 0),
    ]
    assert rows("select item, field, text, count, document, document_position from traces") == [
        ("overlap", "question", "w10 w11 w12 w13 w14", 1, "d0", 1),
        ("overlap", "question", "w12 w13 w14 w15", 2, "d1", 0),
        ("choice", "choices.text[1]", "w13 w14 w15 w16", 1, "d1", 1),
        ("whole", "question", "w9 w10 w11", 1, "d0", 0),
    ]
    assert run.summary["datasets"] == [
        {"dataset": "quiz", "items": 5, "items_with_spans": 3, "tokens": 23, "coverage": 13 / 23, "longest": 5}
    ]
    assert "w12 w13 w14[1] w15[2] w50 w51" in report_text(workspace)

    settings |= {"rare": True, "rare_share": 1}
    run = spanwise.trace(tmp_path / "quiz.jsonl", index="test", workspace=workspace, **settings)
    assert rows("select rank, document, before, text, after from trace_documents where item = 'overlap'") == [
        (1, "d0", "w9", " w10 w11 w12 w13 w14", ""),
        (2, "d2", "", "w12 w13 w14 w15", ""),
        (3, "d1", "", "w12 w13 w14 w15", " w16"),
    ]
    assert run.table("trace_texts")["field"].to_pylist() == ["question", "choices.text[1]", "question"]
    page = report_text(workspace)
    assert ["w12 w13 w14[1] w15[2, 3] w50 w51" in page, "[3] d1, BM25" in page] == [True, True]
    with pytest.raises(spanwise.InputError, match="only with --rare"):
        spanwise.trace(tmp_path / "quiz.jsonl", index="test", span_documents=3, workspace=workspace)


@pytest.mark.parametrize("tokenizer", [GPT2, SMOL])
def test_spans_are_slices_of_the_text_and_of_the_corpus(workspace, tmp_path, tokenizer):
    source = "2024 was 😀 a year of 漢字とかな and of cats😀, said 猫"
    texts = ["2024 was 😀 a year", "🙃 a year of 漢字とかな and of cats😁", "嬢字とかな and of cats😀, said 犬", "?"]
    spanwise.index(write_jsonl(tmp_path / "c.jsonl", [source]), name="test", tokenizer=tokenizer, workspace=workspace)
    run = spanwise.trace(write_jsonl(tmp_path / "t.jsonl", texts), index="test", min_length=4, workspace=workspace)
    spans = run.table("traces").to_pylist()
    assert {span["item"] for span in spans} == {"d0", "d1", "d2"}
    for span in spans:
        assert texts[int(span["item"][1:])][span["char_start"] : span["char_end"]] == span["text"]
        assert span["text"] in source
    assert spans[0]["text"] == texts[0]


def test_a_csv_benchmark_is_traced_and_its_name_is_drawn_without_control_characters(
    workspace, words, tmp_path, recwarn
):
    spanwise.index(
        write_jsonl(tmp_path / "corpus.jsonl", [[9, 10, 11]]), name="test", tokenizer=words, workspace=workspace
    )
    (tmp_path / "a\x1b.csv").write_text("id,question,answer\nq,w9 w10 w11,\n")
    run = spanwise.trace(
        tmp_path / "a\x1b.csv", index="test", fields="question,answer", min_length=3, workspace=workspace
    )
    assert run.table("traces").select(["item", "field"]).to_pylist() == [{"item": "q", "field": "question"}]
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_a_long_text_is_shown_around_its_best_spans():
    text = "word " * 1000 + "a copied passage" + " word" * 1000
    span = {"field": "text", "char_start": 5000, "char_end": 5016, "text": "a copied passage", "count": 2}
    item = {"item": "a", "dataset": "b", "coverage": 0.01, "tokens": 2003, "spans": 1, "documents": None}
    item |= {"texts": [{"field": "text", "text": text}], "traces": [span | {"document": "d", "document_position": 7}]}
    exhibit = exhibits._exhibit(item)
    shown = "".join(stretch for stretch, _ in exhibit.stretches)
    assert re.fullmatch(r"text: …( word){19} a copied passage\[1\]( word){19} …\n", shown)
    assert [stretch for stretch in exhibit.stretches if stretch[1] == "match"] == [("a copied passage", "match")]
    assert (
        "".join(stretch for stretch, _ in exhibit.beside)
        == "[1] d\na copied passage (token 7; 2 times in the corpus)\n"
    )
