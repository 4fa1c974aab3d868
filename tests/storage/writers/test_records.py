"""A copy without some records is the file that would have been saved without them."""

import bz2
import gzip
import json

import pandas as pd
import pyarrow as pa
import pytest

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.corpus.survey import survey
from spanwise.storage.readers.formats.options import ReadOptions
from spanwise.storage.writers.records import Stretch, copy_without
from tests.support.files import saved

TEXTS = ["caf\u00e9 one", 'two, "quoted"\nover lines', "three", "four\nlast"]


def frame(texts):
    return pd.DataFrame({"text": texts, "size": list(map(len, texts))}, index=list(map(TEXTS.index, texts)))


def jsonl(texts):
    return "".join(f'{{"text":  {json.dumps(text, ensure_ascii=False)}, "n": 1.50}}\r\n' for text in texts)


FORMATS = {
    "a.jsonl": jsonl,
    "a.jsonl.gz": jsonl,
    "a.jsonl.zst": jsonl,
    "a.jsonl.bz2": jsonl,
    "marked.jsonl": lambda texts: jsonl(texts).encode("utf-8-sig"),
    "wide.jsonl": lambda texts: jsonl(texts).encode("utf-16"),
    "a.csv": lambda texts: frame(texts).to_csv(index=False),
    "a.tsv": lambda texts: frame(texts).to_csv(index=False, sep="\t", lineterminator="\r\n"),
    "array.json": lambda texts: json.dumps([{"text": text} for text in texts], indent=2) + "\n",
    "objects.json": lambda texts: "".join(json.dumps({"text": text}, indent=1) + "\n" for text in texts),
    "split.json": lambda texts: json.dumps(json.loads(frame(texts).to_json(orient="split"))) + "\n",
    "columns.json": lambda texts: json.dumps(json.loads(frame(texts).to_json())) + "\n",
    "line.txt": lambda texts: "".join(" ".join(text.split()) + "\n" for text in texts),
    "paragraph.txt": lambda texts: "".join(text + "\n \n\n" for text in texts),
    "a.parquet": lambda texts: frame(texts).to_parquet(index=False, row_group_size=3),
}
COMPRESS = {"gz": gzip.compress, "bz2": bz2.compress, "zst": lambda data: pa.compress(data, "zstd", asbytes=True)}


def content(name, texts):
    data = FORMATS[name](texts)
    return data if isinstance(data, bytes) else data.encode()


@pytest.mark.parametrize("dropped", [(), (0,), (1, 3)])
@pytest.mark.parametrize("name", FORMATS)
def test_all_other_records_are_unchanged(tmp_path, name, dropped):
    file = saved(tmp_path / name, COMPRESS.get(name.rpartition(".")[2], bytes)(content(name, TEXTS)))
    options = ReadOptions(text_documents=name.partition(".")[0] if name.endswith(".txt") else "file")
    surveyed = survey(file, options, 20, len)
    stretches = []
    before = 0
    for cut in surveyed.cuts:
        records = list(Piece(file, surveyed.structure, cut, options).records() if surveyed.structure.seekable else ())
        if not surveyed.structure.seekable:
            plain = saved(tmp_path / "plain.jsonl", jsonl(TEXTS))
            records = list(Piece(plain, surveyed.structure, cut, options).records())
        numbers = {record.number for place, record in enumerate(records, before) if place in dropped}
        stretches.append(Stretch(cut.stop - cut.start, cut.first_line, numbers))
        before += len(records)
    copy = tmp_path / "clean" / name
    copy_without(file, surveyed.structure.layout, None, stretches, Location.parse(copy))

    kept = [text for place, text in enumerate(TEXTS) if place not in dropped]
    if name.endswith(".parquet"):
        assert pd.read_parquet(copy).equals(frame(kept).reset_index(drop=True))
    else:
        assert pa.input_stream(str(copy)).read() == content(name, kept)
