"""Small trained modules that are added to a stock transformers model: finding, saving and loading them under peft."""

from __future__ import annotations

import inspect
import json
import os
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from spanwise.storage.errors import InputError, require_readable
from spanwise.storage.filesystem.location import Location

Folder = str | os.PathLike[str]


class Addition(nn.Module):
    """It is the backbone's attribute `kind`, and is saved as `kind`.safetensors."""

    kind: ClassVar[str]
    format_version: ClassVar[int] = 1
    noun: ClassVar[str]  # For messages.
    adder: ClassVar[str]  # The public function that adds it.
    awaits_peft = False

    def around(self, backbone: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Return what the backbone's `forward` gives with this addition."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """Return the arguments of `adder` that make one like it."""
        raise NotImplementedError

    def attach(self, model: Any) -> None:
        """Make this part of a model, in place."""
        backbone = backbone_of(model)
        if hasattr(backbone, self.kind):
            raise InputError(f"this model has {self.noun} already.\nLoad it afresh to give it others.")
        self.awaits_peft = not _has_lora(backbone)
        setattr(backbone, self.kind, self.to(backbone.get_input_embeddings().weight.device))
        # Not a pre-hook, because peft calls `forward` directly.
        backbone.forward = update_wrapper(partial(_forward, backbone, self.kind, backbone.forward), backbone.forward)
        if not isinstance(model, PreTrainedModel):
            model.save_pretrained = partial(_save_with_adapter, model)
            model.load_adapter = partial(_load_with_adapter, model)

    @classmethod
    def save_from(cls, model: Any, folder: Folder) -> None:
        """Write a model's addition of this kind to `folder`."""
        addition = getattr(backbone_of(model), cls.kind, None)
        if addition is None:
            raise InputError(f"this model was not given {cls.noun} to save.\nCall `{cls.adder}` first.")
        Path(folder).mkdir(parents=True, exist_ok=True)
        about = json.dumps({"format_version": cls.format_version, "design": addition.settings()})
        tensors = {name: tensor.detach().cpu() for name, tensor in addition.state_dict().items()}
        save_file(tensors, cls.file_in(folder), {"spanwise": about})

    @classmethod
    def load_into(cls, model: Any, folder: Folder, add: Callable[..., Any] | None = None) -> None:
        """Fill a model's addition of this kind from `folder`.

        add: gives the model a fresh one from its settings, if it has none.
        """
        file = cls.file_in(folder)
        backbone = backbone_of(model)
        try:
            with safe_open(file, "pt") as opened:
                about = json.loads(opened.metadata()["spanwise"])
                tensors = load_file(file)
        except (OSError, SafetensorError, KeyError, TypeError) as error:
            noun = cls.noun.removeprefix("a ")
            raise InputError(f"{file} holds no {noun} ({error}).\nPass a folder that was saved with them.") from None
        require_readable(cls.kind, about["format_version"], cls.format_version, Location.parse(file))
        if add and not hasattr(backbone, cls.kind):
            add(model, **about["design"])
        addition = getattr(backbone, cls.kind)
        shapes = [{name: tensor.shape for name, tensor in each.items()} for each in (tensors, addition.state_dict())]
        if shapes[0] != shapes[1] or json.loads(json.dumps(addition.settings())) != about["design"]:
            raise InputError(f"{file} is for another model or design.\nLoad it into its own base model.")
        addition.load_state_dict(tensors)

    @classmethod
    def file_in(cls, folder: Folder) -> Path:
        """Return the file in `folder` that holds an addition of this kind."""
        return Path(folder, f"{cls.kind}.safetensors")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow the model to another device, but stay float32: bfloat16 would round small updates away."""

        def moved(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(moved, recurse)


def backbone_of(model: Any) -> Any:
    """Return a transformers or peft model's stack of blocks, without its head."""
    stock = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not isinstance(stock, PreTrainedModel):
        raise InputError(f"nothing can be added to a {type(model).__name__}.\nPass a transformers or peft model.")
    return stock.base_model


def _additions(model: Any) -> list[Addition]:
    return [child for child in backbone_of(model).children() if isinstance(child, Addition)]


def _save_with_adapter(model: Any, save_directory: Folder, *args: Any, **kwargs: Any) -> None:
    type(model).save_pretrained(model, save_directory, *args, **kwargs)
    for addition in _additions(model) if kwargs.get("is_main_process", True) else ():
        addition.save_from(model, save_directory)


def _load_with_adapter(model: Any, model_id: Folder, *args: Any, **kwargs: Any) -> Any:
    """This is how the transformers `Trainer` resumes."""
    loaded = type(model).load_adapter(model, model_id, *args, **kwargs)
    for addition in _additions(model):
        if addition.file_in(model_id).is_file():
            addition.load_into(model, model_id)
    return loaded


def _has_lora(backbone: Any) -> bool:
    return any(hasattr(module, "base_layer") for module in backbone.modules())


def _forward(backbone: Any, kind: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    addition = getattr(backbone, kind)
    # peft freezes all that it finds. Left so, an addition would never move, and nothing would say why.
    frozen = addition.awaits_peft and not next(addition.parameters()).requires_grad
    if frozen and torch.is_grad_enabled() and _has_lora(backbone):
        addition.requires_grad_().awaits_peft = False
        warnings.warn(
            f"peft froze {addition.noun}. That is undone, but an optimiser made earlier may lack those parameters, and "
            f"`save_pretrained` leaves them out. Call `{addition.adder}` after `get_peft_model`.",
            stacklevel=2,
        )
    named = dict(zip(inspect.signature(forward).parameters, args, strict=False))
    return addition.around(backbone, forward, named | kwargs)
