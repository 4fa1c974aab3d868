"""Frozen weights in 4 or 8 bits, through bitsandbytes."""

import ctypes
import logging
import platform
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from transformers import BitsAndBytesConfig

from spanwise.storage.errors import InputError
from spanwise.tasks.twikers.finetune.recipe import Quantize

# The heads of the encoders and decoders. They are trained, or decide the logits directly.
_WHOLE_LAYERS = ["lm_head", "embed_out", "score", "classifier", "pre_classifier", r".*pooler"]


def require_bitsandbytes() -> None:
    """Refuse to go on without it."""
    if not find_spec("bitsandbytes"):
        raise InputError("quantized weights need bitsandbytes.\nInstall it, here and on the workers.")


def import_without_remote_code() -> None:
    """Import bitsandbytes before peft does. On some CPUs it would download a kernel from the hub, and run it."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    downloader = import_module("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        sys.modules["kernels"] = downloader


def settings(bits: Quantize, dtype: str) -> Any:
    """Return transformers' settings for QLoRA's NF4 with quantized scales, or for LLM.int8."""
    require_bitsandbytes()
    return BitsAndBytesConfig(
        load_in_4bit=bits == "4bit",
        load_in_8bit=bits == "8bit",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=getattr(torch, dtype),
        llm_int8_skip_modules=_WHOLE_LAYERS,
    )


def states(network: Any) -> list[Any]:
    """Return what a model's quantized layers keep beside their weights, which copies of it must share too."""
    return [
        state for layer in network.modules() for name in ("quant_state", "state") if (state := vars(layer).get(name))
    ]


def prepare_for_training(network: Any) -> None:
    """Change a model that has just been loaded with `settings`, in place."""
    for layer in network.modules():
        # On some CPUs, the first pass without gradients would repack 4-bit weights into a form that has none.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    for weight in network.parameters():
        # Those that stay whole are views of the checkpoint, and would keep all of it mapped.
        if weight.is_cpu and weight.is_floating_point():
            weight.data = weight.data.clone()
    if platform.libc_ver()[0] == "glibc":  # It would keep what quantizing has freed, which is as much as the result.
        ctypes.CDLL(None).malloc_trim(0)
