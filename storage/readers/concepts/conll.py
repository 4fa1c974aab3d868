"""CoNLL files: a word on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from spanwise.storage.readers.concepts.sample import Reading, Sample, Span
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import Record, convert

SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2")

_TAG = re.compile(r"O|([BIESLU])[-_](\S+)")
# What real corpora have too: o or 0 for O, no class after B, M for I, and spaces in a class.
_LOOSE_TAG = re.compile(r"[Oo0]|([BIESLUM])(?:[-_](\S.*))?")
_UNNAMED = "entity"
_WORD_ID = re.compile(r"(\d+)(?:([-.])(\d+))?")
_UNIVERSAL_COLUMNS = 10

_Lines = list[tuple[int, list[str]]]


def looks_like_conll(head: str) -> bool:
    """Return whether most of a file's first lines are words with tags, or CoNLL-U."""
    rows = [row for sentence in _sentences(head) for _, row in sentence if not row[0].startswith("#")][:20]
    return sum(_is_universal(row) or _is_tagged(row) for row in rows) > max(1, 0.8 * len(rows))


def read_conll(file: InputFile, text: str, reading: Reading) -> list[Sample]:
    """Read BIO tags (BIOES and IOB1 too) as spans, or CoNLL-U with each word's universal part of speech."""
    sentences = list(_sentences(text))
    universal = any(_is_universal(row) for sentence in sentences[:5] for _, row in sentence)
    # Some data sets number the words in a first column. One sentence alone may just be "1".
    numbered = 2 * sum(map(_is_numbered, sentences)) > len(sentences)
    read = _universal if universal else partial(_tagged, numbered)
    records = (read(f"{file.name}:{lines[0][0]}", lines) for lines in sentences)
    samples = convert(file, records, lambda record: record.fields["sample"], reading.tally)
    return [sample for sample in samples if sample.text]


def _sentences(text: str) -> Iterator[_Lines]:
    lines: _Lines = []
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = line.removeprefix("\ufeff").rstrip().lstrip(" \t")
        if line and not line.startswith("-DOCSTART-"):
            lines.append((number, re.split(" *\t[ \t]*" if "\t" in line else " +", line)))
        elif lines:
            yield lines
            lines = []


def _is_tagged(row: list[str]) -> bool:
    return len(row) > 1 and bool(_TAG.fullmatch(row[-1]))


def _is_universal(row: list[str]) -> bool:
    return len(row) == _UNIVERSAL_COLUMNS and bool(_WORD_ID.fullmatch(row[0]))


def _is_numbered(lines: _Lines) -> bool:
    counted = [row[0] for _, row in lines if not row[0].startswith("#")]
    return bool(counted) and any(counted == [str(n + first) for n in range(len(counted))] for first in (0, 1))


def _tagged(numbered: bool, name: str, lines: _Lines) -> Record:
    text = ""
    spans: list[Span] = []
    open_concept = None
    for number, row in lines:
        is_comment = row[0].startswith("#") and not text and not _is_tagged(row)  # With a tag, it is a hashtag.
        if is_comment or (len(row) == 1 and _TAG.fullmatch(row[0])):  # The second is a tag on a word of spaces.
            continue
        tag = _LOOSE_TAG.fullmatch(row[-1]) if len(row) > 1 else None
        if not tag:
            return Record(number, {}, f"{' '.join(row)[:60]!r} does not end with a tag such as O, B-city or I-city")
        start = len(text) + bool(text)
        word = row[numbered and len(row) > 2]
        text = f"{text} {word}" if text else word
        concept = tag[1] and (tag[2] or _UNNAMED)
        if concept and tag[1] in "IMEL" and concept == open_concept:
            spans[-1] = replace(spans[-1], end=len(text))
        elif concept:
            spans.append(Span(concept, start, len(text)))
        open_concept = concept if tag[1] in ("B", "I", "M") else None
    return Record(lines[0][0], {"sample": Sample(name, text, spans=tuple(spans))})


def _universal(name: str, lines: _Lines) -> Record:
    text = ""
    spans = []
    gap = ""
    start = 0
    cursor = 0
    covered = 0  # The last word of the latest multiword token.
    for number, row in lines:
        if row[0].startswith("#"):
            key, _, value = " ".join(row).partition("=")
            name = value.strip() if key.strip("# ") == "sent_id" else name
            continue
        word = _WORD_ID.fullmatch(row[0])
        if not word or len(row) != _UNIVERSAL_COLUMNS:
            return Record(number, {}, f"a CoNLL-U line has a word's number and 9 more fields; this has {len(row)}")
        if word[2] == ".":
            continue
        if int(word[1]) > covered:
            start = cursor = len(text + gap)
            text = text + gap + row[1]
            gap = "" if "SpaceAfter=No" in row[9] else " "
            covered = int(word[3] or 0)
        # "don't" spells its two words out, but "zum" does not, and then each word is the whole token.
        spelled = not word[2] and text.startswith(row[1], cursor)
        if not word[2] and row[3] != "_":
            spans.append(Span(row[3], cursor, cursor + len(row[1])) if spelled else Span(row[3], start, len(text)))
        cursor += len(row[1]) * spelled
    return Record(lines[0][0], {"sample": Sample(name, text, spans=tuple(spans))})
