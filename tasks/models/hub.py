"""Finding a tokenizer by its name on the Hugging Face hub, or by its path."""

import json
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

import tokenizers

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.cache import cache_folder
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import checksum, content_key
from spanwise.tasks.models.pretrained import loading
from spanwise.tasks.models.tokenizer import Tokenizer, TokenizerIdentity, canonical

_USUAL_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_TOKENIZER_SUFFIXES = (".json", ".txt", ".model", ".tiktoken")


def load_tokenizer(name: str, revision: str | None = None) -> Tokenizer:
    """Load a tokenizer from the hub, a folder or a `tokenizer.json`, as `transformers` would build it."""
    path = Path(name).expanduser()
    with loading(f"the tokenizer {name!r}", "Pass a hub name, a folder or a tokenizer.json."):
        if path.is_file():
            return _identified(name, None, tokenizers.Tokenizer.from_file(str(path)), None)
        commit = None if path.is_dir() else _commit(name, revision)
        # Importing transformers takes seconds, so what it built from these exact files is remembered.
        files = [name, commit] if commit else {file.name: checksum(file.read_bytes()) for file in _files(path)}
        key = content_key(files, metadata.version("transformers"))
        memo = Location.parse(cache_folder()) / f"tokenizers/{key}.json"
        with suppress(OSError, ValueError):
            remembered = memo.read_json()
            return Tokenizer(TokenizerIdentity(**remembered["identity"] | {"name": name}), remembered["definition"])
        tokenizer = _build(name, commit)
    with suppress(OSError):
        memo.write_json({"identity": asdict(tokenizer.identity), "definition": tokenizer.definition})
    return tokenizer


@lru_cache(maxsize=2)
def from_loaded(loaded: Any) -> Tokenizer:
    """Return one of transformers' tokenizers as Spanwise uses it."""
    return _from_transformers(loaded, loaded.name_or_path, None)


def _files(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix in _TOKENIZER_SUFFIXES and file.is_file()]


def _commit(name: str, revision: str | None) -> str:
    """Resolve a revision to its commit, which is the name of the folder that the hub's client downloads to."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for file in ("tokenizer_config.json", "config.json"):
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(name, file, revision=revision)).parent.name
    return Path(hf_hub_download(name, "tokenizer.json", revision=revision)).parent.name


def _build(name: str, commit: str | None) -> Tokenizer:
    from transformers import AutoTokenizer

    source = name if commit else Path(name).expanduser()
    loaded = AutoTokenizer.from_pretrained(source, revision=commit, trust_remote_code=False)
    return _from_transformers(loaded, name, commit)


def _from_transformers(loaded: Any, name: str, commit: str | None) -> Tokenizer:
    if not hasattr(loaded, "backend_tokenizer"):
        raise InputError(
            f"the tokenizer {name!r} is written in Python alone, and gives no character offsets.\n"
            "Use one that has a tokenizer.json, or that transformers can convert to one."
        )
    return _identified(name, commit, loaded.backend_tokenizer, loaded.eos_token or loaded.sep_token)


def _identified(name: str, commit: str | None, backend: tokenizers.Tokenizer, end_token: str | None) -> Tokenizer:
    definition = canonical(backend.to_str())
    vocabulary = backend.get_vocab()
    end_token = end_token or next((token for token in _USUAL_END_TOKENS if token in vocabulary), None)
    if end_token == json.loads(definition)["model"].get("unk_token"):
        end_token = None  # Any unknown word would end the document.
    size = max(vocabulary.values()) + 1
    end_of_text = vocabulary.get(end_token, size)
    identity = TokenizerIdentity(name, commit, checksum(definition.encode()), end_of_text, max(size, end_of_text + 1))
    return Tokenizer(identity, definition)
