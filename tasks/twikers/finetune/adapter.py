"""A trained adapter, ready to predict."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.finetune.chats import holds_messages, read_prompt
from spanwise.storage.readers.finetune.examples import Example, read_inputs
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.batches import read_in_passes
from spanwise.tasks.twikers.finetune.encoding import Vocabulary, encode, prompt_row
from spanwise.tasks.twikers.finetune.merging import export_merged
from spanwise.tasks.twikers.finetune.objectives import Objective
from spanwise.tasks.twikers.finetune.stored import StoredAdapter
from spanwise.tasks.twikers.finetune.templates import ChatEncoder


class Adapter:
    """A fine-tuned model. `model` is the peft model with its additions, and `labels` names its head's outputs."""

    def __init__(self, manifest: Manifest) -> None:
        self.stored = StoredAdapter.of(manifest)
        self.reference = manifest.reference
        self._task = self.stored.task
        self.kind = self._task.kind
        self.labels = list(self._task.labels)
        self._vocabulary = Vocabulary.of(self.stored.base)
        if self._task.template:
            end = self._vocabulary.load().token_to_id(self._task.template.ends[0])
            self._vocabulary = replace(self._vocabulary, end=end)
        self.model = self.stored.load()

    @cached_property
    def tokenizer(self) -> Any:
        """The base model's tokenizer, with the chat template that the adapter was trained with."""
        return self.stored.load_tokenizer()

    def predict(self, inputs: str | Iterable[str | Sequence[Any] | dict[str, Any]]) -> list[Any]:
        """Return a label, a number, a choice or a generated text for each input.

        An input is a text, a tuple of texts, or a record with the columns of the task's own files.
        For a chat it may also be a list of messages, of which a last one from the assistant is dropped.
        """
        listed: list[Any] = [inputs] if isinstance(inputs, str | dict) else list(inputs)
        if self.kind == "chat":
            chats = [listed] if listed and isinstance(listed[0], dict) and holds_messages(listed) else listed
            rows = list(map(self._chat_row, chats))
        else:
            rows = encode(list(map(self._example, listed)), self._task, self._vocabulary)
        objective = Objective(self.model, self._task, self._vocabulary)
        predictions = read_in_passes(self.model, pa.Table.from_pylist(rows, self._task.schema), objective.predict)
        answers = [row["generated" if "generated" in row else "predicted"] for row in predictions]
        return list(map(float, answers)) if self.kind == "regression" else answers

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Copy the files to a folder that peft's `from_pretrained`, `load_twikers` and `load_gim_head` read."""
        for name in self.stored.output.files:
            (self.stored.output.folder / name).copy_to(Location.parse(Path(folder)) / name)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write the base model with LoRA merged into it, and the tokenizer, as a plain transformers folder.

        It merges into a second copy of the model, so `model` stays as it is. Kernels and a GIM head cannot be merged.
        """
        export_merged(self.stored, folder)

    def _example(self, given: Any) -> Example:
        layout = self._task.layout
        try:
            texts = [given] if isinstance(given, str) else given
            fields = given if isinstance(given, dict) else dict(zip(layout.texts, texts, strict=True))
            return read_inputs(Record(1, fields), layout)
        except (ValueError, TypeError):
            columns = ", ".join([*layout.texts, *filter(None, [layout.choices])])
            raise InputError(
                f"{self.reference} cannot read the input {given!r:.80}.\nGive a value for each of: {columns}."
            ) from None

    def _chat_row(self, given: Any) -> Row:
        assert self._task.template
        layout = self._task.layout
        columns: Sequence[str] = layout.texts
        try:
            if isinstance(given, dict):
                fields = given
                columns = columns if columns[0] in given or "messages" not in given else ["messages"]
            elif isinstance(given, str) or holds_messages(list(given)):
                fields = {"messages": given if isinstance(given, str) else list(given)}
                columns = ["messages"]
            else:
                fields = dict(zip(columns, given, strict=True))
            context = layout.context or ("system", "tools")
            is_whole = isinstance(given, dict) and not layout.target
            strip = not self._task.template.is_plain
            chat = read_prompt(Record(1, fields), columns, context, strip=strip, is_whole=is_whole)
            if chat.messages and chat.messages[-1]["role"] == "assistant":
                chat = chat.before(-1)
            if not chat.messages:
                raise ValueError("it has no message to answer")
            tokens = self._encoder.prompt(chat)
            if len(tokens) >= self.stored.base.max_positions:
                raise ValueError(
                    f"it has {len(tokens):,} tokens, and the model reads {self.stored.base.max_positions:,}"
                )
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{self.reference} cannot answer {given!r:.80}: {error}.\n"
                f"Give a text, a list of messages, or a record with {', '.join(layout.texts)}."
            ) from None
        return prompt_row(tokens)

    @cached_property
    def _encoder(self) -> ChatEncoder:
        assert self._task.template
        return ChatEncoder(self._task.template, self._vocabulary.definition)
