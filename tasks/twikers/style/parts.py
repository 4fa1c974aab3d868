"""Cutting texts into parts, and taking from each a sample of one size, since deviation grows with the training."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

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

PART_SAMPLING = Algorithm("sampling parts of texts", 1)
TYPES = "types.parquet"
WORDS = "words.json"

_TEXT = "text.txt"
_TOKENS = "tokens.npy"


@dataclass(frozen=True)
class TokenisedText:
    tokens: int
    file: Row  # Of `input_files`.


class Shape(NamedTuple):
    """How every text is sampled."""

    parts: int
    windows: int  # In a part.
    size: int  # The tokens in a window.
    start: int  # The token that is put before each.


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
    """Sample windows of tokens, spread evenly over a part. The baselines see the same sample."""
    text = source.local(_TEXT).read_bytes().decode()
    ids, ends = source.read_array(_TOKENS)
    length = len(ids) // shape.parts
    firsts = part * length + np.arange(shape.windows) * (length // shape.windows)
    rows = []
    words = Counter[str]()
    classes = defaultdict[int, Counter[str]](Counter)
    for first in firsts.tolist():
        window = ids[first : first + shape.size].tolist()
        window_ends = ends[first : first + shape.size]
        # From the space before it to the one after, so that no word is cut.
        low = text.rfind(" ", 0, window_ends[0]) + 1
        high = text.find(" ", window_ends[-1])
        matches = list(WORD.finditer(text, low, len(text) if high < 0 else high))
        tags = tag([word[0] for word in matches])
        starts = [word.start() for word in matches]
        for token, index in zip(window, np.searchsorted(starts, window_ends).tolist(), strict=True):
            classes[token][tags[max(0, index - 1)]] += 1
        words.update(word[0].lower() for word in matches if word[0].isalpha())
        rows.append(window_row(str(first), "", window, shape.start))

    tokens = sorted(classes)
    types = {
        "token": tokens,
        "token_text": tokenizer.load().token_texts(tokens),
        "pos": [classes[token].most_common(1)[0][0] for token in tokens],
        "count": [classes[token].total() for token in tokens],
    }
    attempt.write_table(TYPES, pa.table(types))
    attempt.write(WORDS, json.dumps(words).encode())
    return write_training(attempt, rows, Task(Layout("text", ("text",)), shape.size + 1, 0))
