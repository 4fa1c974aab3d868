"""Using what the commands have stored, in the caller's own process."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.detect.config import SavedConfig
from spanwise.workflows.finetune import ADAPTER
from spanwise.workflows.index import INDEX

if TYPE_CHECKING:
    from spanwise.tasks.concepts.inference.detector import Detector
    from spanwise.tasks.fmri.saved import EncodingModel
    from spanwise.tasks.gim.generate.generation import Generation
    from spanwise.tasks.gim.generate.prompting import Conversation
    from spanwise.tasks.gim.ngram.index import Index
    from spanwise.tasks.twikers.finetune.adapter import Adapter
    from spanwise.workflows.engine.cluster import Cluster


def open_index(name: str, workspace: str | os.PathLike[str] | None = None, *, cluster: Cluster | None = None) -> Index:
    """Open the exact index `name`, or `name@version`. It needs no Ray.

    cluster: what `connect` yields. Its nodes then hold the shards and answer the queries, and nothing is downloaded.
    """
    from spanwise.tasks.gim.ngram.index import Index
    from spanwise.workflows.engine.hosts import RayHosts

    return Index(Workspace.at(workspace).artifacts(INDEX), name, hosts=RayHosts(cluster) if cluster else None)


def speculate(
    model: Any,
    tokenizer: Any,
    prompt: str | Conversation,
    *,
    index: str | Index | None = None,
    matcher: str | None = None,
    chat: bool | None = None,
    workspace: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Generation:
    """Return the continuation of a text, or of messages, as `model.generate` would give it, with GIM's drafts.

    It needs no Ray.
    index, matcher: what GIM draws on besides exact matches in the context.
    chat: whether a text is put as a user's message. Default: if the tokenizer has a chat template.
    options: those of transformers' `generate`, such as `max_new_tokens`, `do_sample`, `stop_strings` and `streamer`.
    """
    from spanwise.workflows.generate import loaded

    return loaded.speculate(model, tokenizer, prompt, index, matcher, chat, workspace, options)


def load_adapter(name: str, workspace: str | os.PathLike[str] | None = None) -> Adapter:
    """Load the adapter `name`, or `name@version`, with its base model. It needs no Ray."""
    from spanwise.tasks.twikers.finetune.adapter import Adapter

    return Adapter(Workspace.at(workspace).artifacts(ADAPTER).open(name).require_valid())


def load_detector(name: str, workspace: str | os.PathLike[str] | None = None, **settings: Any) -> Detector:
    """Load the detector `name`, or `name@version`. It needs no Ray.

    settings: `concepts`, `vector`, `detector`, `model` and `dtype`, as the command `detect` takes them.
    """
    from spanwise.tasks.concepts.inference.detector import Detector
    from spanwise.workflows.detect.run import open_scanner

    return Detector(open_scanner(SavedConfig.parse({"saved": name, "workspace": workspace, **settings})))


def load_encoding(name: str, workspace: str | os.PathLike[str] | None = None, **moved: Any) -> EncodingModel:
    """Load the encoding model `name`, or `name@version`. It needs no Ray.

    moved: `embeddings`, `llm` or `matcher`, if that file or folder is no longer where it was.
    """
    from spanwise.workflows.encode.sources import open_saved

    return open_saved(name, workspace, moved)
