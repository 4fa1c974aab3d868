"""Cutting texts into parts, and taking from each a sample of one size, since deviation grows with the training."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.finetune.layouts import Layout
from spanwise.storage.readers.formats.contents import describe_file, read_text
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.encoding import Task, window_row
from spanwise.tasks.twikers.finetune.preparing import TrainingSet, write_training
from spanwise.tasks.twikers.style.layout import normalise
from spanwise.tasks.twikers.style.tagging import WORD, tag

PART_SAMPLING = Algorithm("sampling parts of texts", 2)
TYPES = "types.parquet"
WORDS = "words.json"
WINDOWS = "windows.npy"

_TEXT = "text.txt"
_TOKENS = "tokens.npy"


@dataclass(frozen=True)
class TokenisedText:
    tokens: int
    file: Row  # Of `input_files`.


@dataclass(frozen=True)
class Shape:
    """How every text is sampled."""

    parts: int
    windows: int  # In a part's sample. They do not overlap.
    size: int  # The tokens in a window.
    start: int  # The token that is put before each.
    overlapping: int | None = None  # How many windows to train on, if not those of the sample.

    @property
    def key(self) -> list[int]:
        """Identifies the samples that it gives."""
        return [self.parts, self.windows, self.size, self.start, *filter(None, [self.overlapping])]

    @property
    def task(self) -> Task:
        """What a model does with a window: it predicts each token."""
        return Task(Layout("text", ("text",)), self.size + 1, 0)

    def firsts(self, tokens: int, part: int) -> tuple[Ints, Ints]:
        """Return where the windows of a part's sample start in a text of so many `tokens`, and those to train on.

        The sample is spread evenly over the part. One that is cut into overlapping windows is a single stretch.
        """
        length = tokens // self.parts
        stride = self.size if self.overlapping else length // self.windows
        sampled = part * length + stride * np.arange(self.windows)
        if not self.overlapping:
            return sampled, sampled
        return sampled, np.linspace(sampled[0], sampled[-1], self.overlapping).round().astype(np.int64)


def write_text(
    file: InputFile, encoding: str | None, strip: str | None, tokenizer: StoredTokenizer, attempt: Attempt
) -> TokenisedText:
    """Write a file's text and its tokens, and return how many those are."""
    text = normalise(read_text(file, encoding), strip)
    tokens = tokenizer.load().encode(text)
    attempt.write(_TEXT, text.encode())
    attempt.write_array(_TOKENS, np.stack([tokens.ids, tokens.ends]))
    return TokenisedText(len(tokens.ids), describe_file(file, encoding))


def write_part(source: Output, part: int, shape: Shape, tokenizer: StoredTokenizer, attempt: Attempt) -> TrainingSet:
    """Write a part's sample, which every kind of feature reads: its windows, its token types and its words.

    A type's `words` counts the places where it is a whole word. Its `pos` is the most frequent one in those places,
    or if there are none, that of the words that it is a piece of.
    """
    text = source.local(_TEXT).read_bytes().decode()
    ids, ends = source.read_array(_TOKENS)
    sampled, trained_on = shape.firsts(len(ids), part)
    places = sampled[:, None] + np.arange(shape.size)
    tokens = np.unique(ids[places]).tolist()
    spellings = dict(zip(tokens, tokenizer.load().token_texts(tokens), strict=True))

    words = Counter[str]()
    anywhere = defaultdict[int, Counter[str]](Counter)
    as_word = defaultdict[int, Counter[str]](Counter)
    for window in places:
        matches = _words_around(text, ends[window])
        words.update(word[0].lower() for word in matches if word[0].isalpha())
        for token, (word, pos) in zip(ids[window].tolist(), _tagged(matches, ends[window]), strict=True):
            anywhere[token][pos] += 1
            if word.isalpha() and word == spellings[token].strip():
                as_word[token][pos] += 1

    types = {
        "token": tokens,
        "token_text": list(spellings.values()),
        "pos": [(as_word[token] or anywhere[token]).most_common(1)[0][0] for token in tokens],
        "count": [anywhere[token].total() for token in tokens],
        "words": [as_word[token].total() for token in tokens],
    }
    attempt.write_table(TYPES, pa.table(types))
    attempt.write(WORDS, json.dumps(words).encode())
    attempt.write_array(WINDOWS, ids[places])
    rows = [window_row(str(first), "", ids[first : first + shape.size].tolist(), shape.start) for first in trained_on]
    return write_training(attempt, rows, shape.task)


def _words_around(text: str, ends: Ints) -> list[re.Match[str]]:
    """Return the words of the tokens that end at `ends`, from space to space so that none is cut."""
    low = text.rfind(" ", 0, ends[0]) + 1
    high = text.find(" ", ends[-1])
    return list(WORD.finditer(text, low, len(text) if high < 0 else high))


def _tagged(words: list[re.Match[str]], ends: Ints) -> Iterator[tuple[str, str]]:
    """Yield the word that each token ends in, and its class."""
    classes = tag([word[0] for word in words])
    starts = [word.start() for word in words]
    for index in (np.searchsorted(starts, ends) - 1).clip(0).tolist():
        yield words[index][0], classes[index]
