"""From examples to tokens. Training and a loaded adapter go through the same code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import tokenizers

from spanwise.storage.keys import keyed
from spanwise.storage.readers.finetune.examples import Example
from spanwise.storage.readers.finetune.layouts import Kind, Layout
from spanwise.storage.readers.formats.records import LeftOut
from spanwise.tasks.models.causal import Model
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.templates import ChatEncoder, Template

# An example is one sequence, or one for each choice. `starts` says where each one's answer or second text begins,
# and `right` which sequence is trained on. `length` is that sequence's.
# In generation, `choices` are the accepted answers.
ROWS = pa.schema(
    {
        "example": pa.string(),
        "text": pa.string(),
        "target": pa.string(),
        "choices": pa.list_(pa.string()),
        "sequences": pa.list_(pa.list_(pa.int32())),
        "starts": pa.list_(pa.int32()),
        "right": pa.int32(),
        "length": pa.int32(),
        "cut": pa.bool_(),
    }
)
# A chat is one sequence, and `trained` says of each token whether it is predicted. `starts` has the first that is.
CHAT_ROWS = ROWS.append(pa.field("trained", pa.list_(pa.bool_())))

_NUMBER = re.compile(r"\$?(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)\.?")


@keyed("layout max_length max_new_tokens labels mean scale", added="template")
@dataclass(frozen=True)
class Task:
    """All that a trained adapter must remember of its data."""

    layout: Layout
    max_length: int
    max_new_tokens: int
    labels: Sequence[str] = ()
    # A regression head predicts (target - mean) / scale. A whole number must stay one, since keys tell 0 from 0.0.
    mean: int | float = 0
    scale: int | float = 1
    template: Template | None = None  # A chat's.

    @property
    def kind(self) -> Kind:
        """The kind of task, such as `classification`."""
        return self.layout.kind

    @property
    def schema(self) -> pa.Schema:
        """The columns of its rows."""
        return CHAT_ROWS if self.kind == "chat" else ROWS

    @property
    def outputs(self) -> int:
        """The width of the head, or 0 where the model's own predicts tokens."""
        return {"classification": len(self.labels), "regression": 1}.get(self.kind, 0)


@keyed("definition start end padding causal")
@dataclass(frozen=True)
class Vocabulary:
    """A model's tokenizer with its special tokens, in a form that needs no transformers in a worker."""

    definition: str
    start: int
    end: int
    padding: int
    causal: bool

    @classmethod
    def of(cls, model: Model) -> Vocabulary:
        """Return a model's vocabulary."""
        from transformers import AutoTokenizer

        loaded = model.pretrained(AutoTokenizer)
        end = next((each for each in (loaded.eos_token_id, loaded.sep_token_id) if each is not None), 0)
        start, padding = (end if each is None else each for each in (loaded.bos_token_id, loaded.pad_token_id))
        return cls(loaded.backend_tokenizer.to_str(), start, end, padding, model.causal)

    def load(self) -> tokenizers.Tokenizer:
        """Return the tokenizer, set neither to pad nor to truncate."""
        backend = tokenizers.Tokenizer.from_str(self.definition)
        backend.encode_special_tokens = True  # A user's "<|endoftext|>" stays text.
        backend.no_padding()
        backend.no_truncation()
        return backend


def encode(examples: Sequence[Example], task: Task, vocabulary: Vocabulary) -> list[Row]:
    """Return a row of `ROWS` for each example of any kind but `chat`."""
    backend = vocabulary.load()
    if task.outputs:
        backend.enable_truncation(task.max_length)
    tokenise = _labelled if task.outputs else _prompted
    return [tokenise(example, task, vocabulary, backend) for example in examples]


def _row(example: Example, sequences: list[list[int]], starts: list[int], cut: bool) -> Row:
    """Return a row of `ROWS`. `cut` says whether the example lost tokens to the limits."""
    right = example.choices.index(example.target) if example.target in example.choices else 0
    about = {"example": example.id, "text": "\n".join(example.texts), "target": example.target}
    tokens = {"sequences": sequences, "starts": starts, "right": right, "length": len(sequences[right]), "cut": cut}
    return about | {"choices": example.choices} | tokens


def window_row(name: str, text: str, tokens: list[int], start: int) -> Row:
    """Return the row of a window of plain text, each of whose `tokens` is predicted after the token `start`."""
    return _row(Example((text,), id=name), [[start, *tokens]], [1], cut=False) | {"target": None}


def chat_row(example: Example, encoder: ChatEncoder, max_length: int) -> Row:
    """Return a row of `CHAT_ROWS`, which ends with the last trained token among the chat's first `max_length`."""
    assert example.chat
    ids, trained = encoder.encode(example.chat)
    kept = [place for place, is_trained in enumerate(trained[:max_length]) if is_trained]
    if not kept:
        raise LeftOut("overlong")
    length = kept[-1] + 1
    return _row(example, [ids[:length]], kept[:1], any(trained[length:])) | {"trained": trained[:length]}


def prompt_row(tokens: list[int]) -> Row:
    """Return the row of `CHAT_ROWS` for a prompt that is to be answered."""
    return _row(Example(()), [tokens], [len(tokens)], cut=False) | {"trained": [False] * len(tokens)}


def as_question(text: str) -> str:
    """Return the prompt that a choice or a generated answer follows."""
    return f"Question: {text}\nAnswer:"


def final_answer(text: str) -> str:
    """Return what exact match compares: the line after GSM8K's `####`, or else all; a number in one spelling."""
    answer = " ".join((text.partition("####")[2].strip().partition("\n")[0] if "####" in text else text).split())
    number = _NUMBER.fullmatch(answer)
    return f"{Decimal(number[1].replace(',', '')).normalize():f}" if number else answer


def _labelled(example: Example, task: Task, vocabulary: Vocabulary, backend: tokenizers.Tokenizer) -> Row:
    first, *others = example.texts
    # An encoder's tokenizer puts a separator between two texts, and a causal model's has none.
    encoded = backend.encode(first, "\n" * vocabulary.causal + "\n".join(others) if others else None)
    ids = encoded.ids or [vocabulary.start]
    return _row(example, [ids], [len(ids) - sum(encoded.type_ids)], bool(encoded.overflowing))


def _prompted(example: Example, task: Task, vocabulary: Vocabulary, backend: tokenizers.Tokenizer) -> Row:
    question = "\n".join(example.texts)
    question = question if task.kind == "text" else as_question(question)
    whole = backend.encode(question, add_special_tokens=False)
    prompt = [vocabulary.start, *whole.ids[1 - task.max_length :]]
    choices = example.choices if task.kind == "choice" else ()
    answers = [backend.encode(f" {text}", add_special_tokens=False).ids for text in choices]
    answers = answers or [[*backend.encode(f" {example.target}", add_special_tokens=False).ids, vocabulary.end]]
    cut = len(whole.ids) >= task.max_length or max(map(len, answers)) > task.max_new_tokens
    sequences = [prompt + answer[: task.max_new_tokens] for answer in answers]
    return _row(example, sequences, [len(prompt)] * len(answers), cut)
