"""Each command as a Python function, and the functions that open what the commands have stored."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from spanwise.storage.errors import InputError
from spanwise.workflows.concepts.config import SavedConfig
from spanwise.workflows.registry import COMMANDS

if TYPE_CHECKING:
    import pyarrow as pa

    from spanwise.tasks.concepts.inference.detector import Detector
    from spanwise.tasks.fmri.saved import EncodingModel
    from spanwise.tasks.gim.generate.generation import Generation
    from spanwise.tasks.gim.generate.prompting import Conversation
    from spanwise.tasks.gim.ngram.index import Index
    from spanwise.tasks.gim.predict.explanation import Explanation
    from spanwise.tasks.twikers.finetune.adapter import Adapter
    from spanwise.workflows.admin.removal import Removal
    from spanwise.workflows.admin.report import Report
    from spanwise.workflows.admin.verify import Verification
    from spanwise.workflows.demo.run import Tour
    from spanwise.workflows.engine.cluster import Cluster
    from spanwise.workflows.engine.result import Run
    from spanwise.workflows.queries.lookup import Count, FuzzySearch, Search
    from spanwise.workflows.study.run import Outlook
    from spanwise.workflows.submit.run import Submission


def _command(name: str) -> Callable[..., Any]:
    """Return a command as a function with a real signature and help."""
    command = COMMANDS[name]
    config = command.config
    names, fields = config.arguments, config.model_fields

    def function(*arguments: Any, **settings: Any) -> Any:
        if len(arguments) > len(names):
            if not (names and command.takes_many(names[-1])):
                raise InputError(f"{name} takes {len(names)} positional arguments, and the rest by name.")
            arguments = (*arguments[: len(names) - 1], arguments[len(names) - 1 :])
        return command.run(dict(**dict(zip(names, arguments, strict=False)), **settings))

    def parameter(key: str) -> inspect.Parameter:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if key in names else inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(
            key, kind, default=inspect.Parameter.empty if fields[key].is_required() else fields[key].default
        )

    keys = [*names, *command.settings()]
    function.__name__ = function.__qualname__ = name
    function.__signature__ = inspect.Signature(list(map(parameter, keys)))  # type: ignore[attr-defined]
    function.__doc__ = "\n".join(
        [inspect.cleandoc(config.__doc__ or ""), "", *(f"{key}: {fields[key].description}" for key in keys)]
    )
    return function


index: Callable[..., Run] = _command("index")
count: Callable[..., Count] = _command("count")
search: Callable[..., Search | FuzzySearch] = _command("search")
explain: Callable[..., Explanation] = _command("explain")
distill: Callable[..., Run] = _command("distill")
embed: Callable[..., Run] = _command("embed")
evaluate: Callable[..., Run] = _command("evaluate")
trace: Callable[..., Run] = _command("trace")
generate: Callable[..., Run] = _command("generate")
agreement: Callable[..., Run] = _command("agreement")
finetune: Callable[..., Run] = _command("finetune")
style: Callable[..., Run] = _command("style")
concepts: Callable[..., Run] = _command("concepts")
detect: Callable[..., Run] = _command("detect")
encode: Callable[..., Run] = _command("encode")
run: Callable[..., Run | Outlook] = _command("run")
submit: Callable[..., Submission] = _command("submit")
jobs: Callable[..., pa.Table | Submission] = _command("jobs")
report: Callable[..., Report] = _command("report")
usage: Callable[..., pa.Table] = _command("usage")
remove: Callable[..., Removal] = _command("remove")
runs: Callable[..., pa.Table] = _command("runs")
sql: Callable[..., pa.Table] = _command("sql")
ui: Callable[..., dict[str, str]] = _command("ui")
verify: Callable[..., Verification] = _command("verify")
demo: Callable[..., Tour] = _command("demo")


def open_index(name: str, workspace: str | os.PathLike[str] | None = None, *, cluster: Cluster | None = None) -> Index:
    """Open the exact index `name`, or `name@version`. It needs no Ray.

    cluster: what `connect` yields. Its nodes then hold the shards and answer the queries, and nothing is downloaded.
    """
    from spanwise.storage.workspace.layout import Workspace
    from spanwise.tasks.gim.ngram.index import Index
    from spanwise.workflows.engine.hosts import RayHosts

    return Index(Workspace.at(workspace), name, hosts=RayHosts(cluster) if cluster else None)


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
    """Continue a text, or a list of messages, as `model.generate` would, with GIM's drafts. It needs no Ray.

    index, matcher: what GIM draws on besides exact matches in the context.
    chat: whether a text is put as a user's message. Default: if the tokenizer has a chat template.
    options: those of transformers' `generate`, such as `max_new_tokens`, `do_sample`, `stop_strings` and `streamer`.
    """
    from spanwise.workflows.generate import loaded

    return loaded.speculate(model, tokenizer, prompt, index, matcher, chat, workspace, options)


def load_adapter(name: str, workspace: str | os.PathLike[str] | None = None) -> Adapter:
    """Load the adapter `name`, or `name@version`, with its base model. It needs no Ray."""
    from spanwise.storage.workspace.layout import Workspace
    from spanwise.tasks.twikers.finetune.adapter import Adapter

    return Adapter(Workspace.at(workspace), name)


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
