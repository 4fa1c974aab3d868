"""From bytes to records: the ways in which programs save a table, and that no record vanishes uncounted."""

import io
import json
import os
from collections import Counter

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import InputError
from spanwise.storage.readers.corpus.structure import preview
from spanwise.storage.readers.formats import parquet
from spanwise.storage.readers.formats.contents import read_table
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.readers.formats.options import ReadOptions
from spanwise.storage.readers.formats.records import Tally
from spanwise.storage.readers.formats.values import as_number
from tests.support import corpora
from tests.support.files import saved

ROWS = [{"text": 'She said "no", twice', "label": "a"}, {"text": "two\nlines", "label": "b"}]
FRAME = pd.DataFrame(ROWS, index=[3, 7])
SAVED = {
    "pandas.csv": FRAME.to_csv(),
    "pandas.tsv": FRAME.to_csv(sep="\t", index=False),
    "columns.json": FRAME.to_json(),
    "indented.json": FRAME.to_json(indent=2),
    "split.json": FRAME.to_json(orient="split"),
    "table.json": FRAME.to_json(orient="table"),
    "pandas.parquet": FRAME.to_parquet(),
    "write.csv2.csv": '"";"text";"label"\n"1";"She said ""no"", twice";"a"\n"2";"two\nlines";"b"\n',
    "write.table.tsv": '"text"\t"label"\n"1"\t"She said \\"no\\", twice"\t"a"\n"2"\t"two\nlines"\t"b"\n',
    "write.table.csv": '"text" "label"\n"1" "She said \\"no\\", twice" "a"\n"2" "two\nlines" "b"\n',
    "excel.tsv": 'text\tlabel\t\r\n"She said ""no"", twice"\ta\t\r\n"two\nlines"\tb\t\r\n\t\t\r\n'.encode("utf-16"),
}


def previewed(*paths, **options):
    warnings = []
    summaries = preview(find_files(list(map(str, paths))), ReadOptions(**options), warnings.append)
    return list(map(str, summaries)) + warnings


def fields_of(file):
    return [record.fields for record in read_table(file, None).records]


@pytest.mark.parametrize("name", SAVED)
def test_a_table_is_the_same_whatever_saved_it(name, tmp_path):
    file = saved(tmp_path / name, SAVED[name])
    assert [{key: record.fields[key] for key in ROWS[0]} for record in read_table(file, None).records] == ROWS
    assert [document.text for document in corpora.read(file.location)] == [row["text"] for row in ROWS]


def test_a_sound_table_is_read_as_pyarrow_and_duckdb_read_it(tmp_path):
    cell = st.text('a ,;"\\\n\té', max_size=6).map("x{}".format)

    @given(st.lists(st.fixed_dictionaries({"text": cell, "label": cell}), min_size=1, max_size=5))
    def agrees(rows):
        table = saved(tmp_path / "a.csv", pd.DataFrame(rows).to_csv(index=False))
        lines = saved(tmp_path / "a.jsonl", pd.DataFrame(rows).to_json(orient="records", lines=True))
        by_arrow = pa.csv.read_csv(table.location.path, parse_options=pa.csv.ParseOptions(newlines_in_values=True))
        by_duckdb = duckdb.read_csv(table.location.path, header=True, sep=",", quotechar='"', escapechar='"')
        assert fields_of(table) == by_arrow.to_pylist() == by_duckdb.to_arrow_table().to_pylist()
        assert fields_of(lines) == pa.json.read_json(lines.location.path).to_pylist()

    agrees()


def test_a_value_keeps_its_own_type_whatever_else_its_column_has(tmp_path):
    rows = [{"id": 1, "text": "2020-01-01", "spans": [[0, 4, "year"]]}, {"id": 2.5}, {"id": 10**22 + 1, "text": None}]
    assert repr(fields_of(saved(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))))) == repr(rows)


def test_between_tabs_only_excels_quotation_marks_are_dropped(tmp_path):
    def texts(content):
        return [record.fields["text"] for record in read_table(saved(tmp_path / "a.tsv", content), None).records]

    assert texts('text\tlabel\n"a, b"\t1\nc\t0\n') == ["a, b", "c"]
    assert texts('text\tlabel\n"a, b"\t1\nc, d\t0\n"e\t0\n') == ['"a, b"', "c, d", '"e']
    assert texts("text\tlabel\n1\tunquoted\t0\n2\trow names\t1\n") == ["unquoted", "row names"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("review text\ngood,1\nbad,0\n", "line 2: it could be a row .* header on line 1, or a header under a title"),
        ("review text\ngood,up\nbad,down\nfine,up\n", "line 2: it could be a row"),
        ("Name a wading bird.\nWho keeps bees?\n", "line 1: .* could be the header, or the first record"),
        ('text,label\n"open,1\nb,0\nshut",1,2\n', "line 2: 3 fields"),
        ('label,text\n1,"open\n0,b\n1,c\n', "line 2: a quotation mark opens a field"),
        ('label,text\n1,"open\n0,"b"\n1,c\n', "line 2: a quotation mark opens a field"),
    ],
)
def test_a_table_that_would_lose_rows_is_refused_even_when_skipping(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path / "a.csv", content), None, Tally(skip_bad=True))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n1,344;2\n", 1.344),
        ("a\tb\n1,344\t0,523\n", 1.344),
        ("a\tb\n1,344\t2\n", None),
        ("a;b\n1,344;2.5\n", None),
    ],
)
def test_a_comma_is_decimal_where_the_table_shows_it(content, expected, tmp_path):
    (record,) = read_table(saved(tmp_path / "a.csv", content), None).records
    assert as_number(record.fields["a"], record.decimal_comma) == expected


GOOD = st.text("ab ,\"'{}[]\\é", min_size=1).map(lambda text: f"x{text}")
WRITERS = {
    "lines.jsonl": (lambda text: json.dumps({"text": text}), ["[INFO] crawl started", '{"text": "cut', "{", "\udcff"]),
    "indented.json": (lambda text: json.dumps({"text": text, "n": [{}]}, indent=1), ['{\n "text": oops\n}', "{\n"]),
    "table.csv": (lambda text: '"{}",1'.format(text.replace('"', '""')), ["a,b,c", "a", '"a"b,1', "\udcff,1"]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_no_record_vanishes_uncounted(name, tmp_path):
    write, broken = WRITERS[name]

    @given(st.lists(st.one_of(GOOD, st.just(""), st.integers(0, len(broken) - 1)), max_size=8), st.integers(1, 30))
    def adds_up(items, piece_tokens):
        items = [*items, "last"]
        lines = [broken[item] if isinstance(item, int) else write(item) for item in items]
        content = "\n".join(["text,n"] * name.endswith(".csv") + lines)
        file = saved(tmp_path / name, content.encode(errors="surrogateescape"))
        left_out = Counter()
        documents = corpora.read(file.location, left_out=left_out, tokens=piece_tokens, skip_bad_records=True)
        assert [document.text for document in documents] == [item for item in items if item and isinstance(item, str)]
        assert left_out == Counter(bad=sum(isinstance(item, int) for item in items), empty=items.count(""))

    adds_up()


def test_a_broken_array_is_not_skipped_as_one_record(tmp_path):
    saved(tmp_path / "a.json", '[{"text": "a"},\n{"text": oops},\n{"text": "c"}]')
    with pytest.raises(InputError, match=r"a\.json, line 2: invalid JSON"):
        corpora.read(tmp_path / "a.json", skip_bad_records=True)


def test_null_is_empty_and_a_number_is_its_digits(tmp_path):
    saved(tmp_path / "a.jsonl", '{"q": "legs?", "a": 4}\n{"q": "toad?", "a": null}\n{"q": null, "a": NaN}\n{"id": 1}')
    left_out = Counter()
    documents = corpora.read(tmp_path / "a.jsonl", left_out=left_out, text_columns=("q", "a"))
    assert ([each.fields for each in documents], left_out) == ([{"q": "legs?", "a": "4"}, {"q": "toad?"}], {"empty": 2})


def test_a_stated_encoding_wins_over_what_looks_like_a_mark(tmp_path):
    saved(tmp_path / "a.txt", "ÿþ thorn".encode("cp1252"))
    assert corpora.read(tmp_path / "a.txt", encoding="cp1252")[0].text == "ÿþ thorn"
    for stated, written in [("utf-16", "utf-16-le"), ("utf-16-le", "utf-16"), ("utf-8", "utf-8-sig")]:
        saved(tmp_path / "a.txt", "plain".encode(written))
        assert corpora.read(tmp_path / "a.txt", encoding=stated)[0].text == "plain"


def test_zstd_with_a_long_window_is_read(tmp_path):
    line = b'{"text": "ferry"}\n'
    frame = b"\x28\xb5\x2f\xfd\x00" + bytes([(31 - 10) << 3]) + (len(line) << 3 | 1).to_bytes(3, "little") + line
    saved(tmp_path / "a.jsonl.zst", frame)
    assert [document.text for document in corpora.read(tmp_path / "a.jsonl.zst")] == ["ferry"]


def test_paragraphs_end_at_blank_lines_of_every_kind(tmp_path):
    for end in ("\n", "\r\n", "\r"):
        saved(tmp_path / "a.txt", "a|b||c| |d".replace("|", end))
        documents = corpora.read(tmp_path / "a.txt", text_documents="paragraph", tokens=1)
        assert [(each.id, each.text) for each in documents] == [
            ("a.txt:1", f"a{end}b"),
            ("a.txt:4", "c"),
            ("a.txt:6", "d"),
        ]


def test_twins_and_dead_links_are_counted_and_a_name_that_is_not_utf8_is_given(tmp_path):
    saved(tmp_path / "a.txt", "one")
    saved(tmp_path / "a.txt.gz", pa.compress(b"two", "gzip", asbytes=True))
    (tmp_path / "gone.txt").symlink_to(tmp_path / "nothing")
    warnings = []
    assert [file.name for file in find_files([str(tmp_path)], warn=warnings.append)] == ["a.txt", "a.txt.gz"]
    assert [": 1, such as" in warning for warning in warnings] == [True, True]
    (tmp_path / os.fsdecode(b"caf\xe9.txt")).write_text("three")
    with pytest.raises(InputError, match=r"caf\\xe9\.txt' is not UTF-8"):
        find_files([str(tmp_path)])


@pytest.mark.parametrize("argument", ["word " * 100, "a/" * 3000, "a\0b"])
def test_a_text_in_place_of_a_path_is_an_input_error(argument):
    with pytest.raises(InputError, match="cannot be a path"):
        find_files([argument])


def test_a_guessed_column_must_be_that_of_the_other_files(tmp_path):
    saved(tmp_path / "a.jsonl", '{"text": "words", "url": "http://a"}')
    saved(tmp_path / "b.jsonl", '{"url": "http://b", "n": 3}')
    for arguments in (tmp_path, tmp_path / "*.jsonl"):
        with pytest.raises(InputError, match=r"b\.jsonl: its text can only be 'url'"):
            previewed(arguments)
    saved(tmp_path / "b.jsonl", '{"code": "pass", "id": 3}')
    assert previewed(tmp_path / "*.jsonl") == [
        "Reading a.jsonl: JSON Lines; text from text",
        "Reading b.jsonl: JSON Lines; text from code; id from id",
    ]


def test_one_record_that_spells_a_column_otherwise_is_the_bad_one(tmp_path):
    saved(tmp_path / "a.jsonl", '{"Text": "a"}\n{"text": "b"}\n{"Text": "c"}')
    assert [document.text for document in corpora.read(tmp_path / "a.jsonl", skip_bad_records=True)] == ["a", "c"]


def test_a_setting_that_cannot_apply_is_a_warning_or_an_error(tmp_path):
    saved(tmp_path / "a.csv", "id,question\na,How many legs?\n")
    with pytest.raises(InputError, match="--fields cannot apply"):
        previewed(tmp_path / "a.csv", format="text", text_columns=("question",), column_flag="--fields")
    assert "--text-documents does not apply" in previewed(tmp_path / "a.csv", text_documents="line")[1]


def test_skipping_is_advised_only_where_a_record_would_be_left(tmp_path):
    saved(tmp_path / "a.jsonl", '{"text": {"en": "a"}}\n{"text": {"en": "b"}}\n')
    with pytest.raises(InputError, match="No record can be used") as alone:
        previewed(tmp_path)
    assert "--skip-bad-records" not in str(alone.value)
    saved(tmp_path / "b.jsonl", '{"text": "c"}')
    with pytest.raises(InputError, match="--skip-bad-records"):
        previewed(tmp_path)
    assert previewed(tmp_path, skip_bad_records=True)


@pytest.mark.parametrize("name", ["a.tsv", "a.json", "a.jsonl", "a.txt"])
def test_a_preview_does_not_take_its_own_cut_for_a_fault(name, tmp_path):
    frame = pd.DataFrame({"text": ["é\n" * 50_000] * 12, "n": 1})
    writers = {"tsv": lambda: frame.to_csv(sep="\t"), "json": lambda: frame.to_json(orient="records")}
    writers |= {"jsonl": lambda: json.dumps({"text": "é" * 10**6}), "txt": lambda: "a" + "é" * (2 << 20)}
    saved(tmp_path / name, writers[name.partition(".")[2]]())
    assert len(previewed(tmp_path / name)) == 1


def test_a_record_of_millions_of_empty_lists_is_refused_by_its_limit(tmp_path):
    saved(tmp_path / "a.jsonl", '{"text": "a", "x": [' + "[]," * 2_100_000 + "[]]}\n")
    with pytest.raises(InputError, match="line 1: the JSON has over 4,000,000 values"):
        corpora.read(tmp_path / "a.jsonl")


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_dictionary_is_expanded_a_little_at_a_time(nested, tmp_path):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 1000, pa.int32()), ["a" * 2_000_000])
    table = pa.table({"text": pa.ListArray.from_arrays([0, 1000], column) if nested else column})
    pq.write_table(
        table, buffer := io.BytesIO(), compression="zstd", store_schema=False, dictionary_pagesize_limit=1 << 30
    )
    file = saved(tmp_path / "a.parquet", buffer.getvalue())
    if nested:
        with pytest.raises(InputError, match="a row expands to over the limit"):
            next(parquet.batches(file.location))
    else:
        assert next(parquet.batches(file.location))[1].nbytes < 40e6


def test_a_table_that_is_edited_after_it_was_listed_is_refused(tmp_path):
    file = saved(tmp_path / "a.csv", "text\na\n")
    saved(tmp_path / "a.csv", "text\na\nb\n")
    with pytest.raises(InputError, match="changed while it was being read"):
        read_table(file, None)
