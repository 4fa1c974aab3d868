"""What a model's kernels look like, and which models can have them. This module does not import torch."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.keys import keyed
from spanwise.tasks.models.architectures import DECODERS, ENCODERS

Variant = Literal["off", "small", "large"]
Target = Literal["keys", "values", "both"]
Causal = Literal["shrink", "truncate", "left", "none"]


@keyed("size apply_to per_head layers share causal temperature")
@dataclass(frozen=True)
class Design:
    size: int
    apply_to: Target
    per_head: bool
    layers: tuple[int, ...] = (0,)
    share: bool = False  # One table for all the layers.
    causal: Causal = "shrink"
    temperature: float = 0.4

    @property
    def reach(self) -> int:
        """How many tokens a kernel reads on either side of its centre."""
        return self.size // 2

    @property
    def lags(self) -> int:
        """How many of the positions nearest to a query cannot use their whole kernel."""
        return self.reach if self.causal in ("shrink", "truncate") else 0

    def taps(self, lag: int | None = None) -> range:
        """Return the offsets that a position may read when it lies `lag` before the query; None is far before."""
        right = 0 if self.causal == "left" else self.reach if lag is None else min(self.reach, lag)
        return range(-right if self.causal == "shrink" else -self.reach, right + 1)


_VARIANTS = {"small": Design(3, "values", per_head=False), "large": Design(5, "both", per_head=True)}


def design_for(config: Any, variant: str, **changes: Any) -> Design | None:
    """Return `variant` with `changes`, checked against a model's config. A change of None is no change."""
    if variant not in get_args(Variant):
        raise InputError(f"there is no variant {variant!r}.\n{suggest(str(variant), get_args(Variant))}")
    known = [field.name for field in fields(Design)]
    if unknown := [name for name in changes if name not in known]:
        raise InputError(f"kernels have no setting {unknown[0]!r}.\n{suggest(unknown[0], known)}")
    if variant == "off":
        return None
    if config.model_type not in DECODERS + ENCODERS or getattr(config, "add_cross_attention", False):
        raise InputError(
            f"kernels cannot be added to this {config.model_type!r} model.\n"
            f"Use one of these types, without cross-attention: {', '.join(DECODERS + ENCODERS)}."
        )
    decoder = is_decoder(config)
    changes = {"causal": "shrink" if decoder else "none"} | {k: v for k, v in changes.items() if v is not None}
    layers = _layers(changes.pop("layers", 0), config.num_hidden_layers)
    design = replace(_VARIANTS[variant], layers=layers, **changes)
    if not isinstance(design.size, int) or design.size < 1 or design.size % 2 == 0:
        raise InputError(f"a kernel cannot have size {design.size!r}.\nIt needs a centre: use an odd number.")
    if not design.temperature > 0:
        raise InputError(f"a kernel's temperature cannot be {design.temperature!r}.\nUse a positive number.")
    if design.apply_to not in get_args(Target):
        raise InputError(f"kernels cannot apply to {design.apply_to!r}.\nChoose from: keys, values, both.")
    modes = ("shrink", "truncate", "left") if decoder else ("none", "left")
    if design.causal not in modes:
        kind = "a causal model, whose future must stay hidden" if decoder else "an encoder"
        raise InputError(f"the causal mode {design.causal!r} does not suit {kind}.\nChoose from: {', '.join(modes)}.")
    return design


def is_decoder(config: Any) -> bool:
    """Return whether a transformers config is that of a causal model."""
    return config.model_type in DECODERS or bool(getattr(config, "is_decoder", False))


def _layers(wanted: Any, count: int) -> tuple[int, ...]:
    wanted_layers = range(count) if wanted == "all" else wanted
    listed: list[Any] = [wanted_layers] if isinstance(wanted_layers, int | str) else list(wanted_layers)
    if not listed or not all(isinstance(layer, int) and -count <= layer < count for layer in listed):
        raise InputError(f"kernels cannot go in the layers {wanted!r}.\nList layers from 0 to {count - 1}, or say all.")
    return tuple(sorted({layer % count for layer in listed}))
