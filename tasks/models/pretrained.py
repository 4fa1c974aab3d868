"""Any transformers model, pinned to one version, and loading its weights."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.tasks.models.devices import device

_WEIGHTS = ("model.safetensors.index.json", "model.safetensors")
WORKER_BYTES = 1 << 30  # Torch, transformers and one pass.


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

    def load(self, loader: Any, config: Any, part: Callable[[Any], Any] = lambda whole: whole, **options: Any) -> Any:
        """Return the `part` that is used of what an `AutoModel` class loads. No weight of it may be missing."""
        network, absent = self._load(loader, config, options)
        used = part(network)
        weights = {id(weight) for weight in used.parameters()}
        # An encoder's pooler feeds no state, and many checkpoints leave it out.
        self._refuse([name for name, weight in absent.items() if id(weight) in weights and "pooler." not in name])
        return used

    def load_with_new_head(self, loader: Any, config: Any, **options: Any) -> tuple[Any, list[str]]:
        """Return a model whose head is to be trained, and the names of the weights that the checkpoint lacks for it."""
        network, absent = self._load(loader, config, options | {"ignore_mismatched_sizes": True})
        backbone = f"{network.base_model_prefix}."
        self._refuse([name for name in absent if name.startswith(backbone) and "pooler." not in name])
        return network, list(absent)

    def pretrained(self, loader: Any, **options: Any) -> Any:
        """Return what one of transformers' `Auto` classes loads for this model."""
        with quiet():
            return loader.from_pretrained(self.source, revision=self.revision, trust_remote_code=False, **options)

    def require_weights(self) -> None:
        """Download the weights' index if need be, and refuse a model that has no safetensors."""
        if not any(map(self._file, _WEIGHTS)):
            raise self._no_safetensors()

    def weights_bytes(self) -> int:
        """Return the size of its weights as they are stored. None of them is downloaded."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

        index, single = _WEIGHTS
        if self.revision:
            cached = try_to_load_from_cache(self.source, single, revision=self.revision)
        else:
            cached = str(Path(self.source, single))
        if isinstance(cached, str) and Path(cached).is_file():
            return Path(cached).stat().st_size
        if file := self._file(index):
            return int(json.loads(Path(file).read_bytes()).get("metadata", {}).get("total_size", 0))
        if not self.revision:
            raise self._no_safetensors()
        return get_hf_file_metadata(hf_hub_url(self.source, single, revision=self.revision)).size or 0

    def memory(self) -> int:
        """Return about how many bytes a worker takes that runs this model on a CPU."""
        import torch

        stored = self.config().dtype or torch.float32
        with suppress(OSError):  # Without the hub, finished work must still be usable.
            return WORKER_BYTES + int(self.weights_bytes() // stored.itemsize * getattr(torch, self.dtype).itemsize)
        return WORKER_BYTES

    def _file(self, name: str) -> Any:
        """Return the local path of one of its files, which is downloaded if need be, or None if it has no such file."""
        from transformers.utils import cached_file

        return cached_file(self.source, name, revision=self.revision, _raise_exceptions_for_missing_entries=False)

    def _load(self, loader: Any, config: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the model, over the GPUs that this process may use, and its weights that were left random by name."""
        import torch

        placement = "auto" if torch.cuda.device_count() > 1 else device()
        usual = {"dtype": getattr(torch, self.dtype), "device_map": placement, "use_safetensors": True}
        # Kernels from the hub are remote code, and they bypass the modules that AttnLRP and TWiKers change.
        usual["use_kernels"] = False
        network, report = self.pretrained(loader, config=config, output_loading_info=True, **usual | options)
        absent = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
        return network, {name: weight for name, weight in network.named_parameters() if name in absent}

    def _refuse(self, missing: Sequence[str]) -> None:
        if missing:
            others = f" and {len(missing) - 3:,} more" if len(missing) > 3 else ""
            raise InputError(
                f"the checkpoint of {self.name!r} lacks {', '.join(missing[:3])}{others}, which would be random.\n"
                "Save the whole model with `save_pretrained`; of a compiled one, save its `_orig_mod`."
            )

    def _no_safetensors(self) -> InputError:
        return InputError(
            f"{self.name!r} has no weights in safetensors, and pickles are not loaded.\nSave it with `save_pretrained`."
        )


def pin(reference: str, dtype: str) -> tuple[Pretrained, Any]:
    """Find `name`, `name@revision` or a folder, and return it with its config. No weights are loaded."""
    from huggingface_hub import hf_hub_download

    folder = Path(reference).expanduser()
    name, _, revision = (reference, "", "") if folder.is_dir() else reference.partition("@")
    with loading(f"the model {name!r}", "Pass a hub name or a folder."):
        if folder.is_dir():
            files = [entry.location for entry in Location.parse(folder).entries() if not entry.is_folder]
            source = str(folder.absolute())
            version = content_key([(file.name, file.fingerprint()) for file in files])
        else:  # The hub's client downloads to a folder that is named for the commit.
            source = name
            version = Path(hf_hub_download(name, "config.json", revision=revision or None)).parent.name
        model = Pretrained(name, source, version, dtype)
        return model, model.config()


@contextmanager
def loading(subject: str, remedy: str) -> Iterator[None]:
    """Report whatever keeps the block from loading `subject` as a mistake in the input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub, transformers and tokenizers raise many kinds, and plain Exception too.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{subject} could not be loaded: {reason}\n{remedy} A gated model needs HF_TOKEN.") from None


def text_positions(config: Any) -> int:
    """Return how many tokens a model can read at once."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or -1
    if "roberta" in config.model_type or config.model_type == "mpnet":  # Positions start after the padding's id.
        positions -= config.pad_token_id + 1
    return int(positions) if positions > 0 else 1 << 30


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
