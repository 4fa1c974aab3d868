"""Small trained modules that are added to a stock transformers model: finding, saving and loading them under peft."""

import inspect
import json
import os
import pkgutil
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from spanwise.storage.errors import InputError, require_readable
from spanwise.storage.filesystem.location import Location

Folder = str | os.PathLike[str]

_LOADERS = {
    "twikers": "spanwise.tasks.twikers.kernels.attach:load_twikers",
    "gim_head": "spanwise.tasks.gim.head.attach:load_gim_head",
}


class Addition(nn.Module):
    """It belongs to one peft adapter, or else to the base model, and is saved as `kind`.safetensors.

    The backbone's attribute `kind` is the first of its kind, and `kind`_2 and so on are those of other adapters.
    """

    kind: ClassVar[str]
    format_version: ClassVar[int] = 1
    noun: ClassVar[str]  # For messages.
    adder: ClassVar[str]  # The public function that adds it.
    awaits_peft = False
    adapter: str | None = None
    # One of peft's layers, which knows the active adapters. In a tuple, it is no part of this module.
    _switch: tuple[Any, ...] = ()

    def around(self, backbone: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Return what the backbone's `forward` gives with this addition."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """Return the arguments of `adder` that make one like it."""
        raise NotImplementedError

    @property
    def is_active(self) -> bool:
        """Whether its adapter is in use. One of the base model always is."""
        return all(self.adapter in layer.active_adapters and not layer.disable_adapters for layer in self._switch)

    def attach(self, model: Any, adapter: str | None = None) -> None:
        """Make this part of a model, in place, as part of `adapter`. Default: the active one, if there is any."""
        backbone = backbone_of(model)
        self.adapter = _owner(backbone, adapter)
        if self.of(model, self.adapter):
            raise InputError(f"this model has {self.noun} already.\nLoad it afresh to give it others.")
        self._switch = tuple(filter(None, [_peft_layer(backbone)]))
        self.awaits_peft = not self._switch
        earlier = _additions(backbone, self.kind)
        name = f"{self.kind}_{len(earlier) + 1}" if earlier else self.kind
        setattr(backbone, name, self.to(backbone.get_input_embeddings().weight.device))
        if not earlier:  # Not a pre-hook, because peft calls `forward` directly.
            forward = backbone.forward
            backbone.forward = update_wrapper(partial(_forward, backbone, self.kind, forward), forward)
        if not isinstance(model, PreTrainedModel):
            model.save_pretrained = partial(_save_with_adapter, model)
            model.load_adapter = partial(_load_with_adapter, model)

    @classmethod
    def of(cls, model: Any, adapter: str | None = None) -> Self | None:
        """Return the addition of this kind that applies under `adapter`, if there is one. Default: the active one."""
        backbone = backbone_of(model)
        owner = _owner(backbone, adapter)
        for addition in _additions(backbone, cls.kind):
            if addition.adapter in (None, owner) or (owner is None and addition.is_active):
                return cast(Self, addition)
        return None

    @classmethod
    def save_from(cls, model: Any, folder: Folder) -> None:
        """Write the active adapter's addition of this kind to `folder`."""
        if (addition := cls.of(model)) is None:
            raise InputError(f"this model was not given {cls.noun} to save.\nCall `{cls.adder}` first.")
        addition.save(folder)

    def save(self, folder: Folder) -> None:
        """Write it to `folder`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        about = json.dumps({"format_version": self.format_version, "design": self.settings()})
        tensors = {name: tensor.detach().cpu() for name, tensor in self.state_dict().items()}
        save_file(tensors, self.file_in(folder), {"spanwise": about})

    @classmethod
    def load_into(cls, model: Any, folder: Folder, add: Callable[..., Any], adapter: str | None) -> None:
        """Fill an adapter's addition of this kind from `folder`.

        add: gives the model a fresh one from its settings, if it has none.
        """
        file = cls.file_in(folder)
        try:
            with safe_open(file, "pt") as opened:
                about = json.loads(opened.metadata()["spanwise"])
                tensors = load_file(file)
        except (OSError, SafetensorError, KeyError, TypeError) as error:
            noun = cls.noun.removeprefix("a ")
            raise InputError(f"{file} holds no {noun} ({error}).\nPass a folder that was saved with them.") from None
        require_readable(cls.kind, about["format_version"], cls.format_version, Location.parse(file))
        if not cls.of(model, adapter):
            add(model, **about["design"], adapter=adapter)
        addition = cls.of(model, adapter)
        assert addition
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


def active_addition(backbone: Any, kind: str) -> Addition | None:
    """Return the addition of this kind that a forward pass uses now, if there is one."""
    active = [addition for addition in _additions(backbone, kind) if addition.is_active]
    if len(active) > 1:
        raise InputError(f"two active adapters each have {active[0].noun}.\nChoose one with `set_adapter`.")
    return next(iter(active), None)


def _additions(backbone: Any, kind: str | None = None) -> list[Addition]:
    return [child for child in backbone.children() if isinstance(child, Addition) and kind in (None, child.kind)]


def _save_with_adapter(model: Any, save_directory: Folder, *args: Any, **kwargs: Any) -> None:
    """peft puts the adapter `default` in the folder itself, and any other in a folder of its name."""
    save = type(model).save_pretrained
    save(model, save_directory, *args, **kwargs)
    given = inspect.signature(save).bind(model, save_directory, *args, **kwargs).arguments
    saved = given.get("selected_adapters") or list(model.peft_config)
    for addition in _additions(backbone_of(model)) if given.get("is_main_process", True) else ():
        owners = [name for name in saved if addition.adapter in (None, name)]
        folders = {Path(save_directory, "" if name == "default" else name) for name in owners}
        for folder in folders | ({Path(save_directory)} if owners == saved and len(saved) == 1 else set()):
            addition.save(folder)


def _load_with_adapter(model: Any, model_id: Folder, adapter_name: str, *args: Any, **kwargs: Any) -> Any:
    """This is also how the transformers `Trainer` resumes."""
    loaded = type(model).load_adapter(model, model_id, adapter_name, *args, **kwargs)
    folder = Path(model_id, kwargs.get("subfolder") or "")
    for kind, loader in _LOADERS.items():
        if (folder / f"{kind}.safetensors").is_file():
            pkgutil.resolve_name(loader)(model, folder, adapter=adapter_name)
    return loaded


def _peft_layer(backbone: Any) -> Any:
    return next((module for module in backbone.modules() if hasattr(module, "base_layer")), None)


def _owner(backbone: Any, adapter: str | None) -> str | None:
    """Return `adapter`, or else the active one, or None for a model without adapters."""
    layer = _peft_layer(backbone)
    return layer and (adapter or next(iter(layer.active_adapters), None))


def _forward(backbone: Any, kind: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if (addition := active_addition(backbone, kind)) is None:
        return forward(*args, **kwargs)
    # peft freezes all that it finds. Left so, an addition would never move, and nothing would say why.
    frozen = addition.awaits_peft and not next(addition.parameters()).requires_grad
    if frozen and torch.is_grad_enabled() and _peft_layer(backbone):
        addition.requires_grad_().awaits_peft = False
        warnings.warn(
            f"peft froze {addition.noun}. That is undone, but an optimiser made earlier may lack those parameters, and "
            f"`save_pretrained` leaves them out. Call `{addition.adder}` after `get_peft_model`.",
            stacklevel=2,
        )
    named = dict(zip(inspect.signature(forward).parameters, args, strict=False))
    return addition.around(backbone, forward, named | kwargs)
