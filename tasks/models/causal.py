"""Language models: a pinned model with its tokenizer."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.tasks.models.hub import load_tokenizer
from spanwise.tasks.models.pretrained import Pretrained, pin, text_positions
from spanwise.tasks.models.tokenizer import Tokenizer, TokenizerIdentity


@dataclass(frozen=True)
class Model(Pretrained):
    tokenizer: TokenizerIdentity
    layers: int
    max_positions: int
    causal: bool = True


def resolve_model(reference: str, dtype: str = "float32", *, encoders: bool = False) -> tuple[Model, Tokenizer]:
    """Return the causal model, or else the text encoder, at `name`, `name@revision` or a folder; and its tokenizer.

    No weights are loaded.
    """
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    pinned, config = pin(reference, dtype)
    encoder = is_encoder(config)
    usable = encoders if encoder else type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    if not usable or getattr(config, "is_encoder_decoder", False):
        raise InputError(
            f"{pinned.name!r} is not a causal language model.\nUse one that predicts the next token, such as GPT-2."
        )
    tokenizer = load_tokenizer(pinned.name, pinned.revision)
    pinned.require_weights()
    shape = {"layers": config.get_text_config().num_hidden_layers, "max_positions": text_positions(config)}
    return Model(**vars(pinned), tokenizer=tokenizer.identity, **shape, causal=not encoder), tokenizer


def is_encoder(config: Any) -> bool:
    """Return whether a transformers config is that of a text encoder, such as BERT."""
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    return type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)


@lru_cache(maxsize=2)
def tokenizer_of(model: Pretrained) -> Tokenizer:
    """Return a model's tokenizer, which a process loads once."""
    return load_tokenizer(model.source, model.revision)


@lru_cache(maxsize=2)
def load_model(model: Model) -> Any:
    """Load a causal model, once in each process."""
    from transformers import AutoModelForCausalLM

    return model.load(AutoModelForCausalLM, model.config()).eval()
