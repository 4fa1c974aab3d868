"""Which models a head fits. This module does not import torch."""

from typing import Any

from spanwise.storage.errors import InputError
from spanwise.tasks.models.architectures import DECODERS


def require_decoder(config: Any) -> None:
    """Refuse a transformers config of a model that a head does not fit."""
    if config.model_type not in DECODERS or getattr(config, "add_cross_attention", False):
        raise InputError(
            f"a GIM head cannot be added to this {config.model_type!r} model.\n"
            f"Use one of these types, without cross-attention: {', '.join(DECODERS)}."
        )
