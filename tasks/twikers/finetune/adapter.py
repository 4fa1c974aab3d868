"""A trained adapter, ready to predict."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from peft import PeftModel

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.finetune.examples import Example, read_inputs
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.storage.workspace.summaries import read_summary
from spanwise.tasks.gim.head.attach import load_gim_head
from spanwise.tasks.gim.head.module import GimHead
from spanwise.tasks.models.causal import resolve_model
from spanwise.tasks.twikers.finetune.batches import read_in_passes
from spanwise.tasks.twikers.finetune.encoding import ROWS, Task, Vocabulary, encode
from spanwise.tasks.twikers.finetune.network import load_base
from spanwise.tasks.twikers.finetune.objectives import Objective
from spanwise.tasks.twikers.kernels.attach import load_twikers
from spanwise.tasks.twikers.kernels.table import Twikers

log = logging.getLogger(__name__)


class Adapter:
    """A fine-tuned model. `model` is the peft model with its additions, and `labels` names its head's outputs."""

    def __init__(self, manifest: Manifest) -> None:
        details = manifest.details
        (self._output,) = manifest.parts
        self.reference = manifest.reference
        self._task = read_summary(Task, details["task"])
        self.kind = self._task.kind
        self.labels = list(self._task.labels)
        base = resolve_model(details["model"], details["dtype"], encoders=True)[0]
        if base.version != details["model_version"]:
            log.warning("the files in %s have been changed or copied since %s was trained.", base.source, manifest.name)
        self._vocabulary = Vocabulary.of(base)
        saved_head = bool((self._output.folder / "adapter_config.json").read_json()["modules_to_save"])
        network = load_base(base, self._task.outputs, self._vocabulary.padding, saved_head=saved_head)[0]
        with self._output.as_folder() as folder:
            self.model = PeftModel.from_pretrained(network, folder).eval()
            for kind, load in ((Twikers, load_twikers), (GimHead, load_gim_head)):
                if kind.file_in(folder).name in self._output.files:
                    load(self.model, folder)

    def predict(self, inputs: str | Iterable[str | Sequence[str] | dict[str, Any]]) -> list[Any]:
        """Return a label, a number, a choice or a generated text for each input.

        An input is a text, a tuple of texts, or a record with the columns of the task's own files.
        """
        examples = [self._example(each) for each in ([inputs] if isinstance(inputs, str | dict) else inputs)]
        rows = encode(examples, self._task, self._vocabulary)
        objective = Objective(self.model, self._task, self._vocabulary)
        predictions = read_in_passes(self.model, pa.Table.from_pylist(rows, ROWS), objective.predict)
        answers = [row["generated" if "generated" in row else "predicted"] for row in predictions]
        return list(map(float, answers)) if self.kind == "regression" else answers

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Copy the files to a folder that peft's `from_pretrained`, `load_twikers` and `load_gim_head` read."""
        for name in self._output.files:
            (self._output.folder / name).copy_to(Location.parse(Path(folder)) / name)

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
