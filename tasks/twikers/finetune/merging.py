"""An adapter merged into its base model, as a folder that needs neither peft nor Spanwise."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.tasks.models.pretrained import quiet
from spanwise.tasks.twikers.finetune.stored import StoredAdapter


def export_merged(adapter: StoredAdapter, folder: str | os.PathLike[str]) -> Path:
    """Write the merged model and its tokenizer to a new or empty `folder`, whole or not at all. Return its path."""
    if adapter.additions:
        raise InputError(
            f"the adapter {adapter.name!r} has {' and '.join(adapter.additions)}, which no plain model can hold.\n"
            "Export one of the variant off, or run this one with `spanwise generate --adapter` or `load_adapter`."
        )
    if "://" in os.fspath(folder):
        raise InputError(f"{folder} is not on this machine.\nExport to a local folder, and copy that.")
    target = Path(folder).expanduser().absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is there already, and is not an empty folder.\nRemove it, or name another.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with quiet(), tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as scratch:
        written = Path(scratch, "model")
        _merged(adapter).save_pretrained(written)
        tokenizer = adapter.load_tokenizer()
        if adapter.task.outputs and tokenizer.pad_token is None:  # A head finds a text's last token by the padding.
            tokenizer.pad_token = tokenizer.eos_token
        tokenizer.save_pretrained(written)
        written.replace(target)
    return target


def _merged(adapter: StoredAdapter) -> Any:
    import torch

    adapted = replace(adapter, quantize=None).load()  # Merged into 4 bits, most of LoRA would be rounded away.
    stock = adapted.get_base_model()
    output_layer = stock.get_output_embeddings()
    # LoRA on one of two tied layers must not reach the other.
    if output_layer is not None and any(
        hasattr(each, "base_layer") for each in (output_layer, stock.get_input_embeddings())
    ):
        output_layer = getattr(output_layer, "base_layer", output_layer)
        output_layer.weight = torch.nn.Parameter(output_layer.weight.clone())
        stock.config.tie_word_embeddings = False
    model = adapted.merge_and_unload().to(getattr(torch, adapter.base.dtype))

    # Training turned dropout off, which whoever trains this model further would not expect.
    for name, value in adapter.base.config().to_dict().items():
        if isinstance(value, float):
            setattr(model.config, name, value)
    task = adapter.task
    if task.labels:
        model.config.id2label = dict(enumerate(task.labels))
        model.config.label2id = {label: number for number, label in enumerate(task.labels)}
    if task.kind == "regression":
        model.config.update({"problem_type": "regression", "target_mean": task.mean, "target_scale": task.scale})
    return model
