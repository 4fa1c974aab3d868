"""The words of a story: from a TextGrid, from BIDS events, or listed by volume."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Literal

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.keys import content_key
from spanwise.storage.readers.fmri.textgrid import Interval, read_word_tier
from spanwise.storage.readers.formats.contents import read_table, read_text
from spanwise.storage.readers.formats.files import TABLE_SUFFIXES, InputFile
from spanwise.storage.readers.formats.records import LeftOut, Record, Tally

WORD_SUFFIXES = (".textgrid", *(suffix for suffix in TABLE_SUFFIXES if suffix != ".json"))

# What aligners and transcribers write for silence and noise, and any label in brackets, however they are mistyped.
_NOT_SPEECH = re.compile(r"sp|sil|spn|br|lg|ls|ns|sentence_start|sentence_end|n/a|\{.*")
_ASIDE = re.compile(r"[{(\[<][^{}()\[\]<>]{1,30}[})\]>]")
_TEXTS = ("word", "words", "text", "token", "transcript", "value", "trialtype")
_ONSETS = ("onset", "start", "starttime", "wordonset", "xmin")
_ENDS = ("offset", "end", "endtime", "wordoffset", "xmax")
_ROWS = ("row", "volume", "tr", "trindex")
# Nobody takes longer to say a word.
_LONGEST_WORD = 2.0

Durations = Literal["auto", "use", "ignore"]


@dataclass(frozen=True)
class Words:
    """Each word has a time in `seconds`, its midpoint after the audio starts; or else a volume in `rows`."""

    texts: tuple[str, ...]
    seconds: tuple[float, ...] | None = None
    rows: tuple[int, ...] | None = None
    last_row: int | None = None  # The last that the table lists, silent or not.
    tr: float | None = None  # What a table of rows says of the timing, if it has times too.
    audio_onset: float | None = None
    from_scan: bool = False  # Whether the times count from the first volume, as those of BIDS events do.
    place: str = field(default="", compare=False)
    durations: tuple[float, ...] | None = None  # In seconds, if these are events that last, such as blocks.
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict, compare=False)  # A table's, by role.

    @cached_property
    def key(self) -> str:
        """Identifies the words and their times."""
        return content_key(self.texts, self.seconds, self.rows, *filter(None, [self.durations]))

    def repeats(self, other: Words) -> bool:
        """Whether both have the same words, in the same volumes or within half a second."""
        if (self.texts, self.rows) != (other.texts, other.rows):
            return False
        times = ((*(each.seconds or ()), *(each.durations or ())) for each in (self, other))
        return all(abs(first - second) <= 0.5 for first, second in zip_longest(*times, fillvalue=0.0))


@dataclass(frozen=True)
class WordReading:
    encoding: str | None = None
    tier: str | None = None
    column: str | None = None
    milliseconds: bool = False
    skip_bad_records: bool = False
    durations: Durations = "ignore"


def read_words(file: InputFile, reading: WordReading, left_out: Counter[str]) -> Words:
    """Return a story's words in lower case and in order of time, less what is not speech."""
    if file.suffix in TABLE_SUFFIXES:
        words = _read_table(file, reading, Tally(reading.skip_bad_records, left_out))
    else:
        intervals = read_word_tier(read_text(file, reading.encoding), file.location, reading.tier)
        words = _timed(file, intervals, 1, reading.durations == "use", from_scan=False)
    if not words.texts:
        raise InputError(
            f"{file.location} holds no words.\nCheck that it is the right file, and --tier or --word-column."
        )
    return words


def spoken(label: str) -> list[str]:
    """Return the words of a label in lower case, less the marks for silence and noise."""
    text = _ASIDE.sub(" ", label.lower())
    return [word for word in text.split() if not _NOT_SPEECH.fullmatch(word)]


def _are_blocks(intervals: Sequence[Interval], unit: float) -> bool:
    """Return whether most of the time goes to events that are too long to be speech."""
    lengths = [((end - start) * unit, len(spoken(label))) for start, end, label in intervals]
    in_blocks = sum(length for length, words in lengths if length > _LONGEST_WORD * words)
    return in_blocks > sum(length for length, _ in lengths if length > 0) / 2


def _timed(file: InputFile, intervals: Sequence[Interval], unit: float, lasting: bool, from_scan: bool) -> Words:
    """Several words in one interval share it evenly. If it is an event that is `lasting`, they are its one name."""
    if lasting:
        events = sorted((each for each in intervals if spoken(each[2])), key=lambda each: each[0] + each[1])
        names = tuple(" ".join(spoken(label)) for *_, label in events)
        middles = tuple(round((start + end) / 2 * unit, 6) for start, end, _ in events)
        durations = tuple(round(max(0, end - start) * unit, 6) for start, end, _ in events)
        return Words(names, middles, from_scan=from_scan, place=str(file.location), durations=durations)
    timed = [
        ((start + (end - start) * (number + 0.5) / len(words)) * unit, word)
        for start, end, label in intervals
        for words in [spoken(label)]
        for number, word in enumerate(words)
    ]
    timed.sort(key=lambda pair: pair[0])
    seconds = tuple(round(time, 6) for time, _ in timed)
    return Words(tuple(word for _, word in timed), seconds, from_scan=from_scan, place=str(file.location))


def _read_table(file: InputFile, reading: WordReading, tally: Tally) -> Words:
    table = read_table(file, reading.encoding, tally)
    text = table.find(_TEXTS, reading.column)
    row, onset, end, duration = map(table.find, (_ROWS, _ONSETS, _ENDS, ["duration"]))
    if not text or not (row or onset):
        remedy = "Give it `word` (or pass --word-column), and either `onset` in seconds or `row`."
        raise table.unclear("the words and their times", remedy)
    unit = 1e-3 if reading.milliseconds else 1

    def number(record: Record, column: str | None, missing: float | None = None) -> float:
        value = missing if (given := record.real(column)) is None else given
        if value is None or (column == row and not value.is_integer()):
            cell = record.cell(column)
            raise ValueError(f"{record.cell(text)[:40]!r} has the {column} {cell!r}, which places it nowhere")
        return value

    def interval(record: Record) -> Interval:
        if not spoken(record.cell(text)):
            raise LeftOut("empty")
        start = number(record, onset)
        stop = number(record, end, start) if end else start + number(record, duration, 0.0)
        return start, stop, record.cell(text)

    # Onsets that differ within a row say more than the rows do.
    placed = {(record.cell(row), record.cell(onset)) for record in table.records}
    if not row or len(placed) > len(dict(placed)):
        intervals = table.convert(interval)
        lasting = reading.durations == "use" or (reading.durations == "auto" and _are_blocks(intervals, unit))
        timed = _timed(file, intervals, unit, lasting, from_scan="events." in file.name.lower())
        return replace(timed, columns={"text": text, "times": list(filter(None, [onset, end or duration]))})
    lines = table.convert(lambda record: (int(number(record, row)), number(record, onset, np.nan), record.cell(text)))
    lines.sort(key=lambda line: line[0])
    pairs = [(at, word) for at, _, words in lines for word in spoken(words)]
    timing = _implied_timing(np.array([line[:2] for line in lines]).reshape(-1, 2) * [1, unit])
    texts = tuple(word for _, word in pairs)
    rows = tuple(at for at, _ in pairs)
    last_row = max((line[0] for line in lines), default=None)
    return Words(texts, None, rows, last_row, *timing, place=str(file.location), columns={"text": text, "volumes": row})


def _implied_timing(lines: np.ndarray) -> tuple[float | None, float | None]:
    """Return the TR and the audio onset, if the (row, onset) pairs lie on a line."""
    if len(np.unique(lines[:, 0])) < 2 or np.isnan(lines).any():
        return None, None
    tr, first = np.polyfit(lines[:, 0], lines[:, 1], 1)
    exact = np.allclose(lines[:, 0] * tr + first, lines[:, 1], rtol=0, atol=0.01 * abs(tr)) and tr > 0
    return (round(float(tr), 4), round(float(-first), 3) + 0.0) if exact else (None, None)
