"""Labels as people and their tools write them, for `finetune` and for `concepts`."""

import json

import pytest

from spanwise import InputError
from spanwise.storage.readers.concepts.datasets import read_dataset
from spanwise.storage.readers.concepts.sample import Reading
from spanwise.storage.readers.finetune.layouts import Stated
from spanwise.storage.readers.finetune.splits import find_splits
from spanwise.storage.readers.finetune.task import read_task
from spanwise.storage.readers.formats.files import find_files
from tests.support.files import saved


def task(folder, training, scored=None, **stated):
    for name, labels in {"train": training, "test": scored}.items():
        if labels:
            rows = (json.dumps({"text": f"{name} {number}", "label": label}) for number, label in enumerate(labels))
            saved(folder / f"{name}.jsonl", "\n".join(rows))
    return read_task(find_splits(str(folder), None), Stated(**stated))


def samples(path, content, **settings):
    """Return each sample's text, its labels and its spans' words; and what was said of the file."""
    said = []
    reading = Reading(**settings, warn=said.append, report=lambda summary: said.append(str(summary)))
    (read,) = read_dataset([saved(path, content)], reading).files
    spans = [[(span.concept, each.text[span.start : span.end]) for span in each.spans] for each in read]
    return [(each.text, *sorted(each.labels), *of_one) for each, of_one in zip(read, spans, strict=True)], [
        *said,
        +reading.left_out,
    ]


@pytest.mark.parametrize(
    ("training", "scored", "stated", "kept", "warned"),
    [
        ([0, 1, 2, -1], [0, -1], "auto", ["0", "1", "2", "0"], "--minus-one label"),
        ([0, 1, -1], [-1, -1], "auto", ["0", "1"], "--minus-one label"),
        ([0.25, 1.5], [-1.0, -1.0], "auto", ["0.25", "1.5"], "--minus-one label"),
        (["yes", "no", -1], None, "auto", ["yes", "no"], "--minus-one label"),
        ([1, -1], [-1, -1], "auto", ["1", "-1", "-1", "-1"], ""),
        ([-1.0, -0.5, 1.0], None, "auto", ["-1.0", "-0.5", "1.0"], ""),
        ([0, 1, -1], None, "auto", ["0", "1", "-1"], "--minus-one unlabelled"),
        ([0, 1, -1], None, "unlabelled", ["0", "1"], ""),
        ([0, 1, 2, -1], None, "label", ["0", "1", "2", "-1"], ""),
    ],
)
def test_minus_one_is_left_out_where_it_cannot_be_a_label(training, scored, stated, kept, warned, tmp_path):
    read = task(tmp_path, training, scored, minus_one=stated)
    assert [example.target for example in (*read.training, *read.scored)] == kept
    assert read.left_out.get("unlabelled", 0) == len([*training, *(scored or ())]) - len(kept)
    assert [warned in warning for warning in read.warnings] == [True] * bool(warned)


def test_a_label_in_another_case_is_the_same_class(tmp_path):
    read = task(tmp_path, ["POSITIVE", "positive", "positive", "A", "a"], ["Positive"] * 5)
    assert [example.target for example in (*read.training, read.scored[0])] == ["positive"] * 3 + ["A", "a", "positive"]
    assert "'POSITIVE' as 'positive'" in read.warnings[0]
    assert samples(tmp_path / "a.csv", "text,label\na,Joy\nb,joy\nc,joy\n")[0] == [(text, "joy") for text in "abc"]


def test_a_class_that_is_spelled_like_a_missing_value_stays_with_a_warning(tmp_path):
    read = task(tmp_path, [0, 1, "NA"])
    assert (read.classes, [each[:21] for each in read.warnings]) == (
        {"0": 1, "1": 1, "NA": 1},
        ["NA is read as a class"],
    )
    labelled, said = samples(tmp_path / "a.csv", '"","text","label"\n"1","a","joy"\n"2","b",NA\n')
    assert (labelled, said[1][:21]) == ([("a", "joy"), ("b", "NA")], "NA is read as a class")


def test_a_list_of_answers_trains_on_the_first_and_accepts_each(tmp_path):
    answers = [["the Rhine", "Rhine"], ["ice"], {"text": ["bees"], "answer_start": [3]}, []]
    saved(tmp_path / "train.jsonl", "\n".join(json.dumps({"question": "q", "answer": each}) for each in answers))
    read = read_task(find_splits(str(tmp_path), None), Stated())
    assert [(each.target, each.choices) for each in read.training] == [
        ("the Rhine", ("the Rhine", "Rhine")),
        ("ice", ()),
        ("bees", ()),
    ]
    assert (read.layout.kind, read.left_out) == ("generation", {"unlabelled": 1})


def test_scores_with_decimal_commas_are_a_regression(tmp_path):
    saved(tmp_path / "train.csv", "text;label\na;1,344\nb;0,523\n")
    assert [each.target for each in read_task(find_splits(str(tmp_path), None), Stated()).training] == [
        "1.344",
        "0.523",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text,labels\na,anger;joy\nb,joy|fear\n", [("a", "anger", "joy"), ("b", "fear", "joy")]),
        ("text,label\na,anger;joy\nb,joy\n", [("a", "anger", "joy"), ("b", "joy")]),
        ("text,label\na,R&amp;D\nb,sport\n", [("a", "R&amp;D"), ("b", "sport")]),
        ("text,anger,joy\na,1E+00,0\nb,0E+00,1\n", [("a", "anger"), ("b", "joy")]),
        ("text,anger,joy\na,1,0\nb,-1,-1\nc,0,1\n", [("a", "anger"), ("c", "joy")]),
    ],
)
def test_the_concepts_of_a_table(content, expected, tmp_path):
    assert samples(tmp_path / "a.csv", content)[0] == expected


def test_what_was_decided_of_a_table_is_said(tmp_path):
    _, said = samples(tmp_path / "a.csv", "id,text,label\n1,a,1\n2,b,0\n3,c,-1\n4,,0\n", minus_one="unlabelled")
    assert said == [
        "Reading a.csv: CSV or TSV; labels from label; text from text; id from id; 2 kept; classes label (1)",
        {"unlabelled": 1, "empty": 1},
    ]
    assert "--label-columns does not apply" in samples(tmp_path / "a.conll", "Oslo B-LOC\n", label_columns=("x",))[1][1]


STUDIO = {"start": 10, "end": 14, "text": "Oslo", "labels": ["city"]}
EXPORTS = {
    "doccano.jsonl": {"text": "We met in Oslo", "entities": [{"label": "city", "start_offset": 10, "end_offset": 14}]},
    "studio-min.json": [{"text": "We met in Oslo", "label": [STUDIO], "annotator": 1}],
    "studio.json": [
        {"data": {"text": "We met in Oslo"}, "annotations": [{"was_cancelled": True}, {"result": [{"value": STUDIO}]}]},
        {"data": {"text": "Nobody has read this"}, "annotations": []},
    ],
}


@pytest.mark.parametrize("name", [*EXPORTS, "studio.csv"])
def test_the_exports_of_labelling_tools(name, tmp_path):
    as_csv = 'text,label\nWe met in Oslo,"{}"\n'.format(json.dumps([STUDIO]).replace('"', '""'))
    read, said = samples(tmp_path / name, json.dumps(EXPORTS[name]) if name in EXPORTS else as_csv)
    assert read == [("We met in Oslo", ("city", "Oslo"))]
    assert said[-1] == ({"unlabelled": 1} if name == "studio.json" else {})


@pytest.mark.parametrize(("unit", "start"), [("utf-16", 16), ("utf-8", 20)])
def test_offsets_in_another_unit_are_noticed_and_the_remedy_reads_them(unit, start, tmp_path):
    content = json.dumps({"text": "😀😀 We flew to Lisbon yesterday", "label": [[start, start + 6, "city"]]})
    with pytest.raises(InputError, match=f"line 1: .* 'Lisbon' .*\nPass --offset-unit {unit},"):
        samples(tmp_path / "a.jsonl", content)
    assert samples(tmp_path / "a.jsonl", content, offset_unit=unit)[0][0][1] == ("city", "Lisbon")
    assert samples(tmp_path / "a.jsonl", content, offset_unit="code-points")[0][0][1][1] in (
        "sbon y",
        " yeste",
        "on yes",
    )


def test_spans_in_a_script_without_spaces_need_no_unit(tmp_path):
    content = json.dumps({"text": "我们去了北京旅游", "label": [[4, 6, "city"]]})
    assert samples(tmp_path / "a.jsonl", content)[0][0][1] == ("city", "北京")


def test_conll_with_the_blemishes_of_real_corpora(tmp_path):
    content = "Round NNP O\n\n1 CD O\n\xa0\nNew\tB-big city\n\tO\nYork\tI-big city\nis\t0\nflu\tB\n"
    assert samples(tmp_path / "a.conll", content)[0] == [
        ("Round",),
        ("1",),
        ("New York is flu", ("big city", "New York"), ("entity", "flu")),
    ]


def test_of_cocos_own_folder_only_the_instances_are_read(tmp_path):
    saved(tmp_path / "val2017/1.jpg", b"")
    images = [{"id": 1, "file_name": "1.jpg", "width": 9, "height": 9}]
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 4, 4]}
    for name, annotation in {"instances": box, "person_keypoints": box, "captions": {"image_id": 1}}.items():
        content = {"images": images, "annotations": [annotation], "categories": [{"id": 1, "name": name}]}
        saved(tmp_path / f"annotations/{name}_val2017.json", json.dumps(content))
    dataset = read_dataset(find_files([str(tmp_path)]), Reading(skip_bad_records=True))
    assert [sample.concepts for file in dataset.files for sample in file] == [{"instances"}]
