import json

import pytest

import spanwise
from tests.support.corpora import GPT2, SMOL, write_jsonl

pytestmark = pytest.mark.usefixtures("in_process")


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
