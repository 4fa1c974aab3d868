import bz2
import gzip
import io
import json
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.corpus import survey
from spanwise.storage.readers.corpus.documents import read_documents
from spanwise.storage.readers.corpus.pieces import stage
from spanwise.storage.readers.formats import contents
from spanwise.storage.readers.formats.contents import parse
from tests.support.corpora import pieces_of, read

RECORDS = [{"id": f"r{n}", "text": f"Line {n}\r\nnaïve 😀 \u2028 end ", "year": 1900 + n} for n in range(40)]
CLEAN = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def parquet(records, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), buffer, **options)
    return buffer.getvalue()


VARIATIONS = {
    "clean.jsonl": CLEAN.encode(),
    "crlf.jsonl": CLEAN.replace("}\n", "}\r\n").encode(),
    "cr.jsonl": CLEAN.replace("}\n", "}\r").encode(),
    "bom.jsonl": CLEAN.encode("utf-8-sig"),
    "joined-boms.jsonl": CLEAN.replace('{"id"', '\ufeff{"id"').encode(),
    "utf16.jsonl": CLEAN.encode("utf-16"),
    "utf16-unmarked.jsonl": CLEAN.encode("utf-16-be"),
    "utf32.jsonl": CLEAN.encode("utf-32"),
    "blank-lines.ndjson": ("\n" + CLEAN.replace("}\n", "}\n \n{}\n")).encode(),
    "unfinished.jsonl": CLEAN.rstrip().encode(),
    "capitals.JSONL": CLEAN.replace('"text"', '"Text"').replace('"id"', '"ID"').encode(),
    "other-names.json": CLEAN.replace('"text"', '"content"').replace('"id"', '"doc_id"').encode(),
    "only-string.jsonl": CLEAN.replace('"text"', '"story"').encode(),
    "part.jsonl-00001-of-00002": CLEAN.encode(),
    "no-suffix": CLEAN.encode(),
    "array.json": json.dumps(RECORDS).encode(),
    "indented.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    "a.jsonl.gz": gzip.compress(CLEAN.encode()),
    "members.jsonl.gz": gzip.compress(CLEAN.encode()[:999]) + gzip.compress(CLEAN.encode()[999:]),
    "secretly-gzip.jsonl": gzip.compress(CLEAN.encode("utf-16")),
    "not-really.jsonl.gz": CLEAN.encode(),
    "frames.jsonl.zst": zstd(CLEAN.encode()[:999]) + zstd(CLEAN.encode()[999:]),
    "a.jsonl.bz2": bz2.compress(CLEAN.encode()),
    "a.parquet": parquet(RECORDS),
    "groups.parquet": parquet(RECORDS, row_group_size=7),
    "parquet-without-suffix": parquet(RECORDS),
    "a.parquet.gz": gzip.compress(parquet(RECORDS)),
}


def read_in_pieces(file, tokens, **options):
    scratch = Location.parse(file.parent / "scratch")
    pieces = [
        replace(p, staged=scratch / p.key) if p.needs_staging else p for p in pieces_of([file], tokens, **options)
    ]
    if staged := [piece for piece in pieces if piece.staged]:
        stage(staged[1::2] or staged)
        stage(staged[::2])
    return pieces, list(read_documents(pieces, Counter()))


@pytest.mark.parametrize("tokens", [30, 10**6])
@pytest.mark.parametrize("name", VARIATIONS)
def test_a_variation_gives_the_clean_documents(tmp_path, name, tokens):
    (tmp_path / name).write_bytes(VARIATIONS[name])
    pieces, documents = read_in_pieces(tmp_path / name, tokens)
    assert [{"id": d.id, "text": d.text, **json.loads(d.metadata)} for d in documents] == RECORDS
    unsplittable = name in ("array.json", "indented.json", "cr.jsonl")
    assert (len(pieces) > 5) == (tokens == 30 and not unsplittable)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_plain_text_is_read_exactly_as_it_is(tmp_path, encoding):
    text = "  First — naïve\r\n\r\n\r\nSecond\nline \n \nThird\n"
    file = tmp_path / "book.txt"
    file.write_bytes(text.encode(encoding))
    options = {"encoding": encoding} if encoding == "cp1252" else {}
    assert [(d.id, d.text) for d in read(file, **options)] == [("book.txt", text)]
    for tokens in (1, 1000):
        paragraphs = read_in_pieces(file, tokens, text_documents="paragraph", **options)[1]
        expected = [("book.txt:1", "  First — naïve"), ("book.txt:4", "Second\nline "), ("book.txt:7", "Third")]
        assert [(d.id, d.text) for d in paragraphs] == expected
        lines = read_in_pieces(file, tokens, text_documents="line", **options)[1]
        assert [d.id[-1] for d in lines] == ["1", "4", "5", "7"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"text": "cut', "invalid JSON"),
        (b'{"title": "no text"}', "no field 'text'"),
        (b'{"text": {"en": "a"}}', "not text"),
        (b"42", "must be a JSON object"),
        (b'{"text": "caf\xe9"}', "0xe9 is not UTF-8"),
        (b'{"text": "\\ud83d"}', "surrogate"),
        (b'{"text": "a", "x": ' + b"[" * 200 + b"]" * 200 + b"}", "nested"),
        (b'{"x": ' + b"[" * 200_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_or_skipped_and_counted(tmp_path, line, problem):
    file = tmp_path / "data.jsonl"
    file.write_bytes(CLEAN.encode() + line + b'\n{"text": ""}\n{"text": "last"}\n')
    with pytest.raises(InputError, match=rf"(?s)data\.jsonl, line 41: .*{problem}.*--skip-bad-records"):
        read(file, tokens=30)
    left_out = Counter()
    documents = read(file, left_out=left_out, skip_bad_records=True)
    assert (len(documents), documents[-1].id, left_out) == (41, "data.jsonl:43", {"bad": 1, "empty": 1})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.jsonl.gz", gzip.compress(CLEAN.encode())[:-20], "cut short"),
        ("cut.jsonl.zst", zstd(CLEAN.encode())[:-5], "cut short"),
        ("cut.parquet", parquet(RECORDS)[:-9], "not a whole Parquet file"),
        ("bytes.parquet", parquet([{"id": 1, "text": b"a"}, {"id": 2, "text": b"\xff"}]), "row 2"),
        ("books.zip", b"PK\x03\x04rest", "archive"),
        ("books.xlsx", b"PK\x03\x04rest", "Save a workbook as CSV"),
        ("image.png", b"abc\0\0\0", "not text"),
        ("latin.txt", b"one\ntwo\ncaf\xe9", "line 3.*--encoding"),
        ("odd.txt", "text".encode("utf-16") + b"\x00\xd8x", "not valid utf-16"),
        ("table.csv", b"title,year\na,1\n", "--format text"),
        ("two.jsonl", b'{"question": "a", "answer": "b"}', "question, answer.*--text-column"),
        ("chat.jsonl", b'{"messages": [{"content": "hi"}], "source": "web"}', "messages, source.*--text-column"),
        ("broken.json", b'[\n{"text": "a"},\n{"text" "b"}]', "line 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"(?s){name}.*{message}"):
        read(tmp_path / name)


def test_columns_are_named_by_any_case_and_by_path(tmp_path):
    record = {"Key": 7, "Q": "why?", "choices": [{"text": "a"}, {"text": "b"}], "a.b": "dotted"}
    (tmp_path / "x.jsonl").write_text(json.dumps(record))
    (document,) = read(tmp_path / "x.jsonl", text_columns=("q", "choices.text", "a.b"), id_column="key")
    assert (document.id, document.fields) == (
        "7",
        {"Q": "why?", "choices[0].text": "a", "choices[1].text": "b", "a.b": "dotted"},
    )
    (tmp_path / "y.jsonl").write_text('{"content": ["one", "two"], "lang": "en", "meta": {"id": "X7"}}')
    assert [(d.id, d.text) for d in read(tmp_path / "y.jsonl", id_column="meta.id")] == [("X7", "one\ntwo")]
    (tmp_path / "z.txt").write_text("plain")
    with pytest.raises(InputError, match="no columns to name"):
        read(tmp_path / "z.txt", text_columns=("q",))
    with pytest.raises(InputError, match="Did you mean 'choices'"):
        read(tmp_path / "x.jsonl", text_columns=("choises",))


@pytest.mark.parametrize(("name", "remedy"), [("a.txt", "--text-documents"), ("a.jsonl", "smaller records")])
def test_a_record_over_the_limit_is_refused(tmp_path, monkeypatch, name, remedy):
    monkeypatch.setattr(survey, "MAX_RECORD_BYTES", 2 << 20)
    monkeypatch.setattr(contents, "MAX_RECORD_BYTES", 2 << 20)
    (tmp_path / name).write_text('{"text": "a"}\n' * 100_000 + json.dumps({"text": "word " * 10**6}) + "\n")
    with pytest.raises(InputError, match=f"(?s)over the limit of 2 MiB.*{remedy}"):
        pieces_of([tmp_path / name])


def test_a_file_that_changes_after_its_survey_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("before")
    pieces = pieces_of([tmp_path / "a.txt"])
    (tmp_path / "a.txt").write_text("afterwards")
    with pytest.raises(InputError, match="changed while"):
        list(read_documents(pieces, Counter()))


@given(st.binary(max_size=60) | st.text('{}[]":,\\ \n\r1at', max_size=40).map(str.encode))
def test_any_bytes_parse_to_records_or_problems(data):
    for layout in ("file", "paragraph", "line", "jsonl", "json"):
        for record in parse(data, layout):
            assert record.number >= 1
            assert not (record.problem and record.fields)
