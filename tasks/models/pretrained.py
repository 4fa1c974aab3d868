"""Any transformers model, pinned to one version, and loading its weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key

if TYPE_CHECKING:
    import torch

_WEIGHTS = ("model.safetensors.index.json", "model.safetensors")


@dataclass(frozen=True)
class Pretrained:
    """A model's identity, small enough to send to a worker."""

    name: str
    source: str  # A hub name or an absolute path.
    version: str  # A commit on the hub; for a folder, a key of its files.
    dtype: str

    @property
    def key(self) -> object:
        """Identifies its weights and their precision."""
        return self.version, self.dtype

    @property
    def reference(self) -> str:
        """Its name and version, as `name@version`."""
        return f"{self.name}@{self.version}"

    @property
    def revision(self) -> str | None:
        """Its commit on the hub; None for a folder."""
        return None if Path(self.source).is_absolute() else self.version

    @property
    def locator(self) -> str:
        """The text that opens this model again, from any folder."""
        return self.reference if self.revision else self.source

    def config(self) -> Any:
        """Return its transformers config."""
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
        """Return what one of transformers' `Auto` classes loads for this model."""
        with quiet():
            return loader.from_pretrained(self.source, revision=self.revision, trust_remote_code=False, **options)

    def require_weights(self) -> None:
        """Download the weights' index if need be, and refuse a model that has no safetensors."""
        from transformers.utils import cached_file

        options = {"revision": self.revision, "_raise_exceptions_for_missing_entries": False}
        if not any(cached_file(self.source, file, **options) for file in _WEIGHTS):
            raise InputError(
                f"{self.name!r} has no weights in safetensors, and pickles are not loaded.\n"
                "Save it with `save_pretrained`."
            )


def pin(reference: str, dtype: str) -> tuple[Pretrained, Any]:
    """Find `name`, `name@revision` or a folder, and return it with its config. No weights are loaded."""
    from huggingface_hub import hf_hub_download

    folder = Path(reference).expanduser()
    name, _, revision = (reference, "", "") if folder.is_dir() else reference.partition("@")
    try:
        if folder.is_dir():
            files = [entry.location for entry in Location.parse(folder).entries() if not entry.is_folder]
            source = str(folder.absolute())
            version = content_key([(file.name, file.fingerprint()) for file in files])
        else:  # The hub's client downloads to a folder that is named for the commit.
            source = name
            version = Path(hf_hub_download(name, "config.json", revision=revision or None)).parent.name
        model = Pretrained(name, source, version, dtype)
        return model, model.config()
    except Exception as error:  # The hub and transformers raise many kinds.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the model {name!r} could not be loaded: {reason}\n"
            "Pass a hub name or a folder. A gated model needs HF_TOKEN."
        ) from None


def text_positions(config: Any) -> int:
    """Return how many tokens a model can read at once."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or -1
    if "roberta" in config.model_type or config.model_type == "mpnet":  # Positions start after the padding's id.
        positions -= config.pad_token_id + 1
    return int(positions) if positions > 0 else 1 << 30


def device() -> torch.device:
    """Return the GPU that this process may use, if it has one."""
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


@contextmanager
def quiet() -> Iterator[None]:
    """Silence transformers' warnings and progress bars for the length of the block."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
