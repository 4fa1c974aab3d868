"""Loading causal language models."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanwise.storage.errors import InputError
from spanwise.storage.hashing import content_key
from spanwise.storage.location import Location
from spanwise.tasks.models.hub import load_tokenizer
from spanwise.tasks.models.tokenizer import Tokenizer, TokenizerIdentity

if TYPE_CHECKING:
    import torch

_WEIGHTS = ("model.safetensors.index.json", "model.safetensors")


@dataclass(frozen=True)
class Model:
    """A model pinned to one version, small enough to send to a worker."""

    name: str
    source: str  # A hub name or an absolute path.
    version: str  # A commit on the hub; for a folder, a key of its files.
    tokenizer: TokenizerIdentity
    dtype: str
    layers: int
    max_positions: int
    causal: bool = True

    @property
    def key(self) -> object:
        return self.version, self.dtype

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def revision(self) -> str | None:
        return None if Path(self.source).is_absolute() else self.version

    @property
    def locator(self) -> str:
        return self.reference if self.revision else self.source

    def config(self) -> Any:
        from transformers import AutoConfig

        config = self.pretrained(AutoConfig)
        if getattr(config, "activation_function", None) == "gelu_new":
            # The same formula as one operation. Spelled out, it takes a quarter of GPT-2's time on a CPU.
            config.activation_function = "gelu_pytorch_tanh"
        return config

    def load(self, loader: Any, config: Any, **options: Any) -> Any:
        """Load the weights with one of the `AutoModel` classes, spread over the GPUs that this process may use."""
        import torch

        placement = "auto" if torch.cuda.device_count() > 1 else device()
        options |= {"dtype": getattr(torch, self.dtype), "device_map": placement, "use_safetensors": True}
        return self.pretrained(loader, config=config, **options)

    def pretrained(self, loader: Any, **options: Any) -> Any:
        """Call one of transformers' `Auto` classes on this model."""
        with _quiet():
            return loader.from_pretrained(self.source, revision=self.revision, trust_remote_code=False, **options)


def resolve_model(reference: str, dtype: str = "float32", *, encoders: bool = False) -> tuple[Model, Tokenizer]:
    """Find `name`, `name@revision` or a folder, and check that it is a causal model, or else a text encoder.

    No weights are loaded.
    """
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, AutoConfig
    from transformers.utils import cached_file

    folder = Path(reference).expanduser()
    name, _, revision = (reference, "", "") if folder.is_dir() else reference.partition("@")
    tokenizer = load_tokenizer(name, revision or None)
    commit = tokenizer.identity.revision
    source = name if commit else str(folder.absolute())
    try:
        config = AutoConfig.from_pretrained(source, revision=commit, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"the model {name!r} could not be loaded: {reason}\nPass a hub name or a folder.") from None
    encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    usable = encoders if encoder else type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    if not usable or getattr(config, "is_encoder_decoder", False):
        raise InputError(
            f"{name!r} is not a causal language model.\nUse one that predicts the next token, such as GPT-2."
        )
    if not any(
        cached_file(source, file, revision=commit, _raise_exceptions_for_missing_entries=False) for file in _WEIGHTS
    ):
        raise InputError(
            f"{name!r} has no weights in safetensors, and pickles are not loaded.\nSave it with `save_pretrained`."
        )
    files = [] if commit else [entry.location for entry in Location.parse(folder).entries() if not entry.is_folder]
    version = commit or content_key([(file.name, file.fingerprint()) for file in files])
    text = config.get_text_config()
    positions = getattr(text, "max_position_embeddings", None) or 1 << 30
    if "roberta" in config.model_type:  # Its positions start after the padding token's id.
        positions -= config.pad_token_id + 1
    shape = text.num_hidden_layers, positions
    return Model(name, source, version, tokenizer.identity, dtype, *shape, causal=not encoder), tokenizer


def device() -> torch.device:
    """Return the GPU that this process may use, if it has one."""
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


@lru_cache(maxsize=2)
def load_model(model: Model) -> Any:
    """Load a causal model, once in each process."""
    from transformers import AutoModelForCausalLM

    return model.load(AutoModelForCausalLM, model.config()).eval()


@contextmanager
def _quiet() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
