"""Adding a GIM head to a stock transformers model, and saving it beside a peft adapter."""

from typing import TypeVar

from spanwise.storage.errors import InputError
from spanwise.tasks.gim.head.module import GimHead
from spanwise.tasks.gim.head.support import require_decoder
from spanwise.tasks.models.additions import Folder, backbone_of

Network = TypeVar("Network")


def add_gim_head(
    model: Network, longest_match: int = 8, *, matching: bool = True, adapter: str | None = None
) -> Network:
    """Give a causal transformers or peft model a GIM head, in place, and return it. A fresh one changes nothing.

    longest_match: longer matches count as being this long.
    matching: False gives a control with the same weights, which reads each position itself in place of its matches.
    adapter: the peft adapter that it belongs to, and is switched on and off with. Default: the active one.

    The new parameters have "gim_head" in their names. A peft model's `save_pretrained` and `load_adapter` cover them.
    """
    config = backbone_of(model).config
    require_decoder(config)
    if not isinstance(longest_match, int) or not 0 < longest_match < 256:
        raise InputError(f"the longest match cannot be {longest_match!r}.\nUse a number from 1 to 255.")
    GimHead(config.hidden_size, longest_match, matching).attach(model, adapter)
    return model


def save_gim_head(model: object, folder: Folder) -> None:
    """Write a model's GIM head to `gim_head.safetensors` in `folder`."""
    GimHead.save_from(model, folder)


def load_gim_head(model: Network, folder: Folder, *, adapter: str | None = None) -> Network:
    """Give a model, or one `adapter` of it, the GIM head that was saved in `folder`, in place, and return it."""
    GimHead.load_into(model, folder, add_gim_head, adapter)
    return model
