"""A trial's network: a base model that the worker keeps, with a head, LoRA and kernels of the trial's own."""

import copy
import gc
import warnings
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
from torch import nn
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers.pytorch_utils import Conv1D

from spanwise.storage.errors import InputError
from spanwise.tasks.gim.head.attach import add_gim_head
from spanwise.tasks.models.additions import backbone_of
from spanwise.tasks.models.causal import Model
from spanwise.tasks.models.onednn import use_onednn
from spanwise.tasks.twikers.finetune import quantization
from spanwise.tasks.twikers.finetune.peers import shard
from spanwise.tasks.twikers.finetune.pieces import attend_in_pieces
from spanwise.tasks.twikers.finetune.recipe import Quantize, Recipe
from spanwise.tasks.twikers.kernels.attach import add_twikers


def base_copy(recipe: Recipe, outputs: int, padding: int) -> tuple[Any, list[str]]:
    """Return a model with a head of `outputs`, and the names of its layers that the checkpoint lacks.

    Its modules are its own and its frozen weights are shared, so it costs nothing and no trial can affect the next.
    A trial that shards or trains those weights loads them for itself.
    """
    if recipe.sharded or recipe.full:
        _forget_loaded()
        network, new = load_base(recipe.model, outputs, padding, on_cpu=recipe.sharded)
    else:
        loaded, new = _load(recipe.model, outputs, padding, recipe.quantize)
        frozen = [weight for name, weight in loaded.named_parameters() if name.rpartition(".")[0] not in new]
        network = copy.deepcopy(loaded, {id(each): each for each in (*frozen, *quantization.states(loaded))})
    if recipe.gradient_checkpointing:
        network.activation_checkpointing_enable({"use_reentrant": False})
    return network, new


def build(recipe: Recipe, outputs: int, padding: int) -> Any:
    """Return a trial's network as it starts, with a head of `outputs` unless that is 0."""
    network, new = base_copy(recipe, outputs, padding)
    torch.manual_seed(recipe.seed)
    for name in new:
        layer = network.get_submodule(name)
        # The last starts at zero: a language model's final states are large, and random logits would be too.
        layer.weight.data.normal_(std=0 if name == new[-1] else 0.02)
        if getattr(layer, "bias", None) is not None:
            layer.bias.data.zero_()
    network = adapt(network, recipe, outputs, new)
    if recipe.pack:
        attend_in_pieces(backbone_of(network))
    if recipe.sharded:
        shard(network)
    return network


def adapt(network: Any, recipe: Recipe, outputs: int, new: list[str]) -> Any:
    """Return a frozen model with all that a trial trains. `new` names the layers of its head."""
    if recipe.full:
        network.float().requires_grad_()
    if recipe.rank:
        network = _with_lora(network, recipe, outputs, new)
    if recipe.design:
        add_twikers(network, **asdict(recipe.design))
    if recipe.gim_head:
        add_gim_head(network, matching=recipe.gim_head != "control")
    return network


def load_base(
    model: Model,
    outputs: int,
    padding: int,
    *,
    saved_head: bool = False,
    quantize: Quantize | None = None,
    on_cpu: bool = False,
) -> tuple[Any, list[str]]:
    """Return a frozen model, and the names of its layers that the checkpoint lacks.

    Its head is float32 whatever its own precision, like all else that is trained.
    saved_head: an adapter will bring its own output layer, if the checkpoint lacks one.
    on_cpu: leave it there, even if there is a GPU.
    """
    quantization.import_without_remote_code()
    config = model.config()
    # Without dropout, neither a resumption nor the number of workers changes a step.
    for name, value in config.to_dict().items():
        if isinstance(value, float) and ("dropout" in name or name.endswith("pdrop")):
            setattr(config, name, 0.0)
    if outputs:
        config.num_labels = outputs
        config.pad_token_id = padding
    loader = AutoModelForSequenceClassification if outputs else AutoModelForCausalLM
    options: dict[str, Any] = {"device_map": "cpu"} if on_cpu else {}
    if quantize:
        options["quantization_config"] = quantization.settings(quantize, model.dtype)
    if outputs or saved_head:
        loaded, absent = model.load_with_new_head(loader, config, **options)
    else:
        loaded = model.load(loader, config, **options)
        absent = []
    if quantize:
        quantization.prepare_for_training(loaded)
    untrained = {name.rpartition(".")[0] for name in absent}
    for name, layer in loaded.named_modules():
        if name in untrained or (outputs and name in ("score", "classifier")):
            layer.float()
    return loaded.requires_grad_(False), [name for name, _ in loaded.named_modules() if name in untrained]


@lru_cache(maxsize=1)
def _load(model: Model, outputs: int, padding: int, quantize: Quantize | None) -> tuple[Any, list[str]]:
    _forget_loaded()
    loaded, new = load_base(model, outputs, padding, quantize=quantize)
    use_onednn(loaded)
    return loaded, new


def _forget_loaded() -> None:
    """Two large models may not fit at once."""
    _load.cache_clear()
    gc.collect()
    torch.cuda.empty_cache()


def lora_targets(recipe: Recipe, model_type: str) -> list[str]:
    """Return the names of the layers that get LoRA: the recipe's, or else the usual ones, or else `all`."""
    usual = TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING | {"distilbert": ["q_lin", "v_lin"]}
    return list(recipe.lora_targets or usual.get(model_type, ["all"]))


def _with_lora(network: Any, recipe: Recipe, outputs: int, new: list[str]) -> Any:
    prefix = f"{network.base_model_prefix}."
    targets = lora_targets(recipe, network.config.model_type)
    config = LoraConfig(
        task_type="SEQ_CLS" if outputs else "CAUSAL_LM",
        r=recipe.rank,
        lora_alpha=2 * recipe.rank,
        target_modules="all-linear" if targets == ["all"] else targets,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in network.modules()),
        modules_to_save=sorted({name.removeprefix(prefix).partition(".")[0] for name in new}) or None,
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            return get_peft_model(network, config, revision=recipe.model.revision)
    except ValueError as error:
        linear = [name for name, each in network.named_modules() if isinstance(each, nn.Linear | Conv1D)]
        layers = {name.rpartition(".")[2] for name in linear}
        raise InputError(
            f"LoRA could not be added to {recipe.model.name!r}: {error}\n"
            f"Pass --lora-targets: all, or some of {', '.join(sorted(layers))}."
        ) from None
