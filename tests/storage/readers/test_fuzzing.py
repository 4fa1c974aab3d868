"""The readers on damaged files: each reads the file or names it in an InputError, and loses no record uncounted."""

import json
from collections import Counter
from contextlib import contextmanager
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import InputError
from spanwise.storage.readers.benchmarks.files import read_benchmarks
from spanwise.storage.readers.benchmarks.items import Item
from spanwise.storage.readers.benchmarks.scores import read_scores
from spanwise.storage.readers.concepts.datasets import read_samples
from spanwise.storage.readers.concepts.images import ImageFinder
from spanwise.storage.readers.concepts.sample import Reading
from spanwise.storage.readers.finetune.examples import read_examples
from spanwise.storage.readers.finetune.layouts import Stated
from spanwise.storage.readers.fmri.companions import read_vectors
from spanwise.storage.readers.fmri.time_courses import read_columns
from spanwise.storage.readers.fmri.words import WordReading, read_words
from spanwise.storage.readers.formats.contents import read_table
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.readers.formats.options import ReadOptions
from spanwise.storage.readers.formats.records import Tally
from spanwise.storage.readers.prompts import read_prompts
from spanwise.workflows.study.plan import read_study
from tests.support import corpora
from tests.support.files import saved

GRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n0\n3\n<exists>\n1\n'
GRID += '"IntervalTier"\n"word"\n0\n3\n2\n0\n1\n"a"\n1\n3\n"b"\n'
XML = '<sentences><sentence id="1"><text>Good tea</text><aspectTerms>'
XML += '<aspectTerm term="tea" polarity="positive" from="5" to="8"/></aspectTerms></sentence></sentences>'
SPANS = {"id": 1, "text": "We met", "spans": [{"start": 0, "end": 2, "label": "x"}, [3, 6, "y"]], "labels": ["z"]}
STUDY = "variables: {a: b}\ndefaults:\n  seed: 1\nsteps:\n  one: {command: index, corpus: [c]}\n"
STUDY += "  two:\n    command: evaluate\n    needs: [one]\n    texts: ${a}\n    index: ${one}\n"


def samples(file):
    return read_samples(file, Reading(None, None, None, (), False, False), ImageFinder([], None))


def words(file):
    return read_words(file, WordReading(), Counter())


def examples(file):
    return read_examples([file], Stated(), Counter())


def items(file, tally=None):
    return read_benchmarks([file], ReadOptions(), tally or Tally(), lambda _: None)[0].items


CHAT = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
PARSERS = {
    "chats.jsonl": (json.dumps({"messages": CHAT}), examples),
    "chats.csv": (f'messages\n"{CHAT}"\n', examples),
    "choices.csv": ("question,choices,answer\na,['b' 'c'],0\n", examples),
    "items.csv": ("question,choices,answer\na,['b' 'c'],0\n", items),
    "items.json": ('{"data": [{"context": "a", "qas": [{"question": "b", "answers": [{"text": "c"}]}]}]}', items),
    "scores.csv": ("id,acc\na,1\n", lambda file: read_scores([file], [Item("b", "a", ())], Counter(), lambda _: None)),
    "regions.tsv": ("time\tA\tB\n0\t1.5\t2\n2\tn/a\t3\n", lambda file: read_columns(file, None, "region")),
    "corpus.jsonl": (
        '{"id": 1, "text": "a b"}\n{"id": 2, "text": "c", "m": {"x": [1]}}\n',
        lambda file: corpora.read(file.location),
    ),
    "table.csv": ('text,label\n"a, b",1\nc,0\n', lambda file: read_table(file, None).records),
    "prompts.jsonl": (
        '{"messages": [{"role": "user", "content": "a"}]}\n{"question": "b", "context": "c"}',
        lambda file: read_prompts([file], None, None, None, Tally()),
    ),
    "spans.jsonl": (json.dumps(SPANS), samples),
    "labels.tsv": ("text\tjoy\tfear\na\t1\t0\nb\t0\t1\n", samples),
    "tags.conll": ("Paris\tB-loc\nHilton\tI-loc\n\nis\tO\n", samples),
    "tree.conllu": (
        "# text = Go on\n1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n2\ton\ton\tADP\t_\t_\t1\tprt\t_\t_\n",
        samples,
    ),
    "reviews.xml": (XML, samples),
    "story.TextGrid": (GRID, words),
    "story_events.tsv": ("onset\tduration\tword\n0.5\t0.2\ta\n1.5\t0.2\tb\n", words),
    "story.tsv": ("row\tonset\ttext\n0\t10\ta b\n1\t12\tc\n", words),
    "vectors.txt": ("a 1 2\nb 3 4\n", lambda file: read_vectors(file, ["a", "b"])),
    "study.yaml": (STUDY, lambda file: read_study(file.location.uri)),
}
FRAGMENTS = [
    *"\n\r\t ,;:\"'{}[]<>-#$&*!\0",
    "",
    "null",
    "-1",
    "1e999",
    "nan",
    "9" * 30,
    "0.5",
    "[]",
    "{}",
    "true",
    "\ufeff",
    "\udcff",
    r"\ud800",
]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), st.sampled_from(FRAGMENTS)), min_size=1, max_size=3)


@contextmanager
def naming(name):
    try:
        yield
    except InputError as error:
        assert name in str(error)  # noqa: PT017


@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file_is_read_or_named(name, tmp_path):
    clean, parse = PARSERS[name]
    path = tmp_path / name
    path.write_text(clean)
    parse(find_files([str(path)])[0])

    @settings(max_examples=400)
    @given(EDITS)
    def survives(edits):
        text = clean
        for where, length, fragment in edits:
            text = text[: (at := int(where * len(text)))] + fragment + text[at + length :]
        path.write_bytes(text.encode(errors="surrogateescape"))
        with naming(name):
            parse(find_files([str(path)])[0])

    survives()


def kept_by(reader, file, left_out):
    match reader:
        case "corpus":
            return [each.text for each in corpora.read(file.location, left_out=left_out, skip_bad_records=True)]
        case "task":
            stated = Stated(kind="classification", skip_bad_records=True)  # Or else the damage would decide it.
            return [each.texts[0] for each in read_examples([file], stated, left_out).examples]
        case "prompts":
            return [each.content for each in read_prompts([file], None, None, None, Tally(True, left_out))]
        case "benchmark":
            return [each.question for each in items(file, Tally(True, left_out))]
        case "concepts":
            reading = Reading(skip_bad_records=True, left_out=left_out)
            return [each.text for each in read_samples(file, reading, ImageFinder([], None))]
    return list(read_words(file, WordReading(skip_bad_records=True), left_out).texts)


# A header, and a record. Damage may fall between its `|` marks.
RECORDS = {
    "a.jsonl": ("", '{"text": "WORD", |"label": "x", "onset": 1|}\n'),
    "a.json": ("", '{\n "text": "WORD",\n |"label": "x", "onset": 1|\n}\n'),
    "a.csv": ("text,label,onset\n", "WORD,|x,1|\n"),
    "a.tsv": ("text\tlabel\tonset\n", "WORD\t|x\t1|\n"),
    "a.conll": ("", "WORD\t|B-x|\n\n"),
}
# A line end or a closing brace may make two records of one.
INSIDE = [fragment for fragment in FRAGMENTS if fragment not in ("\n", "\r", "}")]
DAMAGE = st.tuples(st.floats(0, 1), st.integers(0, 3), st.sampled_from(INSIDE))
READERS = product(("corpus", "task", "prompts", "benchmark", "concepts", "words"), [*RECORDS][:4])


@pytest.mark.parametrize(("reader", "name"), [*READERS, ("concepts", "a.conll")])
def test_no_record_vanishes_uncounted_in_any_reader(reader, name, tmp_path):
    header, template = RECORDS[name]
    before, middle, after = template.split("|")
    completed = []

    @given(st.lists(st.none() | DAMAGE, min_size=1, max_size=5))
    def adds_up(damages):
        records = {}
        # The spelling of a name that most records have is the right one, so the sound records must be the more.
        for number, damage in enumerate([None, *damages, *[None] * len(damages)]):
            where, length, fragment = damage or (0, 0, "")
            at = int(where * len(middle))
            records[f"w{number}"] = middle[:at] + fragment + middle[at + length :]
        content = header + "".join(before.replace("WORD", word) + rest + after for word, rest in records.items())
        left_out = Counter()
        with naming(name):
            kept = kept_by(reader, saved(tmp_path / name, content.encode(errors="surrogateescape")), left_out)
            assert len(kept) + left_out.total() == len(records)
            assert {word for word, rest in records.items() if rest == middle} <= set(kept)
            completed.append(left_out.total())

    adds_up()
    assert any(completed)


def test_a_prompts_line_and_an_event_without_a_word_are_counted_too(tmp_path):
    left_out = Counter()
    assert kept_by("prompts", saved(tmp_path / "a.txt", b"one\ncaf\xe9\n\n\xc2\xa0\ntwo"), left_out) == ["one", "two"]
    assert left_out == {"bad": 1, "empty": 1}
    left_out.clear()
    assert kept_by("words", saved(tmp_path / "a.csv", "onset,word\n0,a\n1,\nn/a,sp\n3,b\n"), left_out) == ["a", "b"]
    assert left_out == {"empty": 2}


def test_a_table_with_only_a_header_is_called_empty(tmp_path):
    for name in ("scores.csv", "story.tsv"):
        clean, parse = PARSERS[name]
        with pytest.raises(InputError, match="It is empty"):
            parse(saved(tmp_path / name, clean.splitlines()[0]))
    summaries = []
    read_samples(saved(tmp_path / "a.csv", "text,labels"), Reading(report=summaries.append), ImageFinder([], None))
    assert list(map(str, summaries)) == ["Reading a.csv: CSV or TSV; 0 kept"]


@pytest.mark.parametrize("title", ["Table 1: my data\n", "Results,,\n", "Results\n\n", "# made by a, b\n# today\n"])
def test_a_title_above_the_header_is_passed_over(title, tmp_path):
    (tmp_path / "a.csv").write_text(f"{title}text,label\nx y,1\n")
    (record,) = read_table(find_files([str(tmp_path / "a.csv")])[0], None).records
    assert (record.fields, record.number) == ({"text": "x y", "label": "1"}, title.count("\n") + 2)


def test_a_single_column_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "a.csv").write_text('my text\n"one, two"\n"three, four"\n')
    assert [record.fields for record in read_table(find_files([str(tmp_path / "a.csv")])[0], None).records] == [
        {"my text": "one, two"},
        {"my text": "three, four"},
    ]


def test_a_column_of_flags_with_one_odd_cell_is_not_dropped_in_silence(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("text,joy,fear\na,#REF!,0\nb,0,1\nc,1,0\n")
    assert [sample.labels for sample in samples(find_files([str(tmp_path / "a.csv")])[0])] == [set(), {"fear"}, set()]
    assert "the column 'joy' is no concept, as it has '#ref!'" in caplog.text
