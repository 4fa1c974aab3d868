"""Reading a task and tokenising it, once for all its trials."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.keys import Algorithm, content_key, keyed
from spanwise.storage.readers.finetune.examples import Example
from spanwise.storage.readers.finetune.layouts import HEAD_KINDS, QUESTION_KINDS, Kind, Layout, Stated
from spanwise.storage.readers.finetune.splits import Splits
from spanwise.storage.readers.finetune.task import read_task
from spanwise.storage.readers.formats.contents import describe_file
from spanwise.storage.readers.formats.records import LeftOut, Tally, bad_record
from spanwise.storage.readers.summary import InputSummary
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.models.tokenizer import StoredTokenizer, Tokenizer
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.encoding import Task, Vocabulary, chat_row, encode, window_row
from spanwise.tasks.twikers.finetune.templates import ChatEncoder, Template

Item = TypeVar("Item")

PREPARATION = Algorithm("preparing examples", 4)
TRAINING = "training.parquet"
SCORED = "scored.parquet"

_HELD_OUT = 0.1
_MOST_CLASSES = 1000


@keyed("positions max_length max_new_tokens max_examples max_scored")
@dataclass(frozen=True)
class Limits:
    positions: int  # The most tokens that the model reads.
    max_length: int | None
    max_new_tokens: int
    max_examples: int | None
    max_scored: int | None

    def lengths(self, kind: Kind) -> tuple[int, int]:
        """Return the most tokens of an input and of an answer."""
        answer = min(self.max_new_tokens, self.positions // 2)
        room = self.positions - answer * (kind in QUESTION_KINDS)
        usual = {"classification": 128, "regression": 128, "chat": 1024}.get(kind, 256)
        return min(self.max_length or usual, room), answer


@dataclass(frozen=True)
class TrainingSet:
    task: Task
    examples: int
    tokens: int


@dataclass(frozen=True)
class PreparedTask(TrainingSet):
    scored: int
    cut: int  # The examples that were cut short.
    repeated: int  # The scored examples that are trained on too.
    left_out: dict[str, int]
    files: list[Row]  # Of `input_files`.
    read_as: InputSummary | None = None
    warnings: Sequence[str] = ()
    held_out: bool = False  # Whether the scored examples come from the training files.


def prepare(
    splits: Splits,
    stated: Stated,
    limits: Limits,
    vocabulary: Vocabulary,
    tokenizer: StoredTokenizer,
    attempt: Attempt,
    template: Template | None = None,
) -> PreparedTask:
    """Write a task's training and scored examples as tokens, and return their counts. A chat needs a `template`."""
    read = read_task(splits, stated)
    layout = read.layout
    training = read.training
    scored = read.scored
    if not scored and layout.kind != "text":
        training, scored = _hold_out(training, splits)
    task = _describe(layout, training, scored, limits, held_out=not read.scored)
    where = splits.training[0].location
    require_able(vocabulary.causal, layout, where)

    tally = Tally(stated.skip_bad_records)
    if task.kind == "text":
        rows = [_windows(split, task, vocabulary, tokenizer.load()) for split in (training, scored)]
        if not scored:  # The end, because neighbouring windows share too much.
            last = max(1, round(len(rows[0]) * _HELD_OUT))
            rows = [rows[0][:-last], rows[0][-last:]]
        rows = [_sample(rows[0], limits.max_examples), _sample(rows[1], limits.max_scored)]
    else:
        capped = _sample(training, limits.max_examples), _sample(scored, limits.max_scored)
        if task.kind == "chat":
            task = replace(task, template=template)
            rows = [_chat_rows(split, task, vocabulary, tally) for split in capped]
        else:
            rows = [encode(split, task, vocabulary) for split in capped]
    if not rows[0]:
        raise InputError(f"{where} is too short to both train on and score.\nAdd to it, or lower --max-length.")

    attempt.write_table(SCORED, pa.Table.from_pylist(rows[1], task.schema))
    files = [describe_file(file, stated.encoding) for file in (*splits.training, *splits.scored)]
    written = write_training(attempt, rows[0], task)
    trained_on = {row["text"] for row in rows[0]}
    cut = sum(row["cut"] for split in rows for row in split)
    repeated = sum(row["text"] in trained_on for row in rows[1])
    left_out = dict(tally.left_out + Counter(read.left_out))
    summary = read.summary(splits, tally.left_out.total())
    sizes = written.examples, written.tokens, len(rows[1]), cut, repeated
    return PreparedTask(task, *sizes, left_out, files, summary, read.warnings, not read.scored)


def require_able(causal: bool, layout: Layout, where: object) -> None:
    """Refuse a task that an encoder cannot do."""
    if layout.kind not in HEAD_KINDS and not causal:
        raise InputError(f"{where} is a {layout.kind} task, which an encoder cannot do.\nUse a causal --model.")


def write_training(attempt: Attempt, rows: Sequence[Row], task: Task) -> TrainingSet:
    """Write the rows to train on, and return their counts."""
    attempt.write_table(TRAINING, pa.Table.from_pylist(rows, task.schema))
    return TrainingSet(task, len(rows), sum(row["length"] for row in rows))


def _describe(
    layout: Layout, training: Sequence[Example], scored: Sequence[Example], limits: Limits, held_out: bool
) -> Task:
    """Only the training file decides the labels, and only the training examples the scale."""
    task = Task(layout, *limits.lengths(layout.kind))
    if layout.kind == "regression":
        values = np.array([float(example.target) for example in training])
        return replace(task, mean=float(values.mean()), scale=float(values.std()) or 1)
    if layout.kind != "classification":
        return task
    labels = {example.target for example in (*training, *(scored if held_out else ()))}
    if not 2 <= len(labels) <= _MOST_CLASSES:
        raise InputError(
            f"{training[0].place.rpartition(',')[0]}: the column {layout.target!r} has {len(labels):,} labels, "
            f"and classification takes 2 to {_MOST_CLASSES:,}.\n"
            "Check --label-column. For numbers pass --kind regression, and for free text --kind generation."
        )
    for example in scored:
        if example.target not in labels:
            raise InputError(
                f"{example.place}: no training example has the label {example.target!r}.\n"
                + suggest(example.target, sorted(labels)[:50])
            )
    return replace(task, labels=sorted(labels))


def _hold_out(examples: Sequence[Example], splits: Splits) -> tuple[list[Example], list[Example]]:
    """Split by the texts themselves, so that repeats stay on one side and the file's order does not matter."""
    distinct = sorted({example.texts for example in examples}, key=content_key)
    if len(distinct) < 2:
        raise InputError(f"{splits.training[0].location} has too few examples to train on and score.\nAdd some.")
    held_out = set(distinct[: max(1, round(len(distinct) * _HELD_OUT))])
    scored = [each for each in examples if each.texts in held_out]
    return [each for each in examples if each.texts not in held_out], scored


def _sample(items: Sequence[Item], most: int | None) -> list[Item]:
    """The same random sample for every trial, since a file may be sorted by label."""
    return [items[index] for index in np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


def _chat_rows(examples: Sequence[Example], task: Task, vocabulary: Vocabulary, tally: Tally) -> list[Row]:
    assert task.template
    encoder = ChatEncoder(task.template, vocabulary.definition)
    rows = []
    problems = []
    for example in examples:
        try:
            rows.append(chat_row(example, encoder, task.max_length))
        except LeftOut as reason:
            tally.left_out[str(reason)] += 1
        except ValueError as error:
            tally.left_out["bad"] += 1
            problems.append((example.place, error))
    if problems and not (tally.skip_bad and rows):
        raise bad_record(*problems[0], tally, usable=bool(rows))
    if not rows:
        raise InputError(
            f"{examples[0].place}: no answer begins within the first {task.max_length:,} tokens of this chat, nor of "
            "any other in its split.\nRaise --max-length."
        )
    return rows


def _windows(examples: Sequence[Example], task: Task, vocabulary: Vocabulary, tokenizer: Tokenizer) -> list[Row]:
    """Cut each document into windows, each after a start token, so that every token is predicted once."""
    rows = []
    size = task.max_length - 1
    for example in examples:
        ids = tokenizer.encode("\n".join(example.texts)).ids
        for first in range(0, len(ids), size):
            window = ids[first : first + size].tolist()
            rows.append(window_row(f"{example.id}@{first}", tokenizer.decode(window), window, vocabulary.start))
    return rows
