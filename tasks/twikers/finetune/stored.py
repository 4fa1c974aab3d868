"""An adapter as the workspace holds it. It is small enough to send to a worker, and imports no torch until it loads."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.finetune.layouts import QUESTION_KINDS
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.storage.workspace.commits import Output
from spanwise.storage.workspace.summaries import read_summary
from spanwise.tasks.gim.generate.prompting import Conversation, encode_prompt
from spanwise.tasks.models.causal import Model, resolve_model
from spanwise.tasks.twikers.finetune.encoding import Task, Vocabulary, as_question
from spanwise.tasks.twikers.finetune.recipe import Quantize

_ADDITIONS = {"twikers.safetensors": "kernels", "gim_head.safetensors": "a GIM head"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredAdapter:
    name: str
    version: str
    base: Model
    task: Task = field(compare=False)
    output: Output = field(compare=False)
    quantize: Quantize | None = None  # As the base model was in training.

    @classmethod
    def of(cls, manifest: Manifest, dtype: str | None = None) -> StoredAdapter:
        """Return an adapter with its base model in `dtype`. Default: the precision that it was trained in."""
        details = manifest.details
        base = resolve_model(details["model"], dtype or details["dtype"], encoders=True)[0]
        if base.version != details["model_version"]:
            log.warning("the files in %s have been changed or copied since %s was trained.", base.source, manifest.name)
        (output,) = manifest.parts
        task = read_summary(Task, details["task"])
        return cls(manifest.name, manifest.version, base, task, output, details.get("quantize"))

    @property
    def key(self) -> object:
        """Identifies its weights and its base model's."""
        return self.version, self.base

    @property
    def reference(self) -> str:
        """Its name and version, as `name@version`."""
        return f"{self.name}@{self.version}"

    @property
    def additions(self) -> list[str]:
        """What it has besides LoRA and a task's head, in words."""
        return [noun for file, noun in _ADDITIONS.items() if file in self.output.files]

    def load(self) -> Any:
        """Return the peft model with its additions. That of a chat stops where its template ends a turn."""
        from peft import PeftModel

        from spanwise.tasks.gim.head.attach import load_gim_head
        from spanwise.tasks.gim.head.module import GimHead
        from spanwise.tasks.twikers.finetune.network import load_base
        from spanwise.tasks.twikers.kernels.attach import load_twikers
        from spanwise.tasks.twikers.kernels.table import Twikers

        vocabulary = Vocabulary.of(self.base)
        saved_head = bool((self.output.folder / "adapter_config.json").read_json()["modules_to_save"])
        options: dict[str, Any] = {"saved_head": saved_head, "quantize": self.quantize}
        network = load_base(self.base, self.task.outputs, vocabulary.padding, **options)[0]
        if self.task.template:
            network.generation_config.eos_token_id = list(map(vocabulary.load().token_to_id, self.task.template.ends))
        with self.output.as_folder() as folder:
            model = PeftModel.from_pretrained(network, folder).eval()
            for kind, load in ((Twikers, load_twikers), (GimHead, load_gim_head)):
                if kind.file_in(folder).name in self.output.files:
                    load(model, folder)
        return model

    def load_tokenizer(self) -> Any:
        """Return the base model's tokenizer, with the chat template that the adapter was trained with."""
        from transformers import AutoTokenizer

        tokenizer = self.base.pretrained(AutoTokenizer)
        if self.task.template:
            tokenizer.chat_template = self.task.template.source
        return tokenizer

    def require_writing(self) -> None:
        """Refuse an adapter that predicts no tokens."""
        if self.task.outputs:
            raise InputError(
                f"the adapter {self.name!r} is for {self.task.kind}, and writes no text.\n"
                f"Use spanwise.load_adapter({self.name!r}).predict([...])."
            )

    def encode_prompt(self, tokenizer: Any, prompt: str | Conversation, chat: bool | None) -> list[int]:
        """Return a prompt's tokens as `prompting.encode_prompt` does, but a question as it was put in training."""
        if self.task.kind not in QUESTION_KINDS or chat is not None or not isinstance(prompt, str):
            return encode_prompt(tokenizer, prompt, chat)
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        question = tokenizer(as_question(prompt), add_special_tokens=False, split_special_tokens=True, verbose=False)
        return [start, *question.input_ids]
