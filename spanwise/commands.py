"""The commands, each a config class and the function that takes it, and their Python faces."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, get_origin

from spanwise.storage.errors import InputError
from spanwise.workflows import configs
from spanwise.workflows.agreement.config import AgreementConfig
from spanwise.workflows.concepts.config import ConceptsConfig, DetectConfig, SavedConfig
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.engine.config import Config
from spanwise.workflows.generate.config import GenerateConfig

if TYPE_CHECKING:
    import pyarrow as pa

    from spanwise.tasks.concepts.detector import Detector
    from spanwise.tasks.finetune.adapter import Adapter
    from spanwise.tasks.fmri.saved import EncodingModel
    from spanwise.tasks.generate.generation import Generation
    from spanwise.tasks.generate.prompting import Conversation
    from spanwise.tasks.ngram.index import Index
    from spanwise.tasks.predict.explanation import Explanation
    from spanwise.workflows.demo import Tour
    from spanwise.workflows.engine.result import Run
    from spanwise.workflows.lookup import Count, FuzzySearch, Search
    from spanwise.workflows.verify import Verification


@dataclass(frozen=True)
class Command:
    name: str
    config: type[Config]
    module: str  # In `workflows`, with a function of the command's name. It is imported only to be run.

    def run(self, values: dict[str, Any]) -> Any:
        config = self.config.parse(values)
        return getattr(import_module(f"spanwise.workflows.{self.module}"), self.name)(config)

    def takes_many(self, argument: str) -> bool:
        return get_origin(self.config.model_fields[argument].annotation) is list

    def settings(self) -> list[str]:
        """Return the keys that are not arguments, the command's own before those that it shares."""
        owners = [vars(owner).get("__annotations__", {}) for owner in self.config.__mro__]
        keys = dict.fromkeys(key for owned in owners for key in owned if key in self.config.model_fields)
        return [key for key in keys if key not in self.config.arguments]


COMMANDS: dict[str, Command] = {}


def _command(name: str, config: type[Config], module: str | None = None) -> Callable[..., Any]:
    """Register a command, and return it as a function with a real signature and help."""
    command = COMMANDS[name] = Command(name, config, module or name)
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


index: Callable[..., Run] = _command("index", configs.IndexConfig)
count: Callable[..., Count] = _command("count", configs.CountConfig, "lookup")
search: Callable[..., Search | FuzzySearch] = _command("search", configs.SearchConfig, "lookup")
explain: Callable[..., Explanation] = _command("explain", configs.ExplainConfig)
distill: Callable[..., Run] = _command("distill", configs.DistillConfig)
embed: Callable[..., Run] = _command("embed", configs.EmbedConfig)
evaluate: Callable[..., Run] = _command("evaluate", configs.EvaluateConfig)
trace: Callable[..., Run] = _command("trace", configs.TraceConfig)
generate: Callable[..., Run] = _command("generate", GenerateConfig, "generate.run")
agreement: Callable[..., Run] = _command("agreement", AgreementConfig, "agreement.run")
finetune: Callable[..., Run] = _command("finetune", configs.FinetuneConfig)
style: Callable[..., Run] = _command("style", configs.StyleConfig)
concepts: Callable[..., Run] = _command("concepts", ConceptsConfig, "concepts.fit")
detect: Callable[..., Run] = _command("detect", DetectConfig, "concepts.detect")
encode: Callable[..., Run] = _command("encode", EncodeConfig, "encode.fit")
runs: Callable[..., pa.Table] = _command("runs", configs.RunsConfig, "browse")
sql: Callable[..., pa.Table] = _command("sql", configs.SqlConfig, "browse")
ui: Callable[..., dict[str, str]] = _command("ui", configs.UiConfig, "browse")
verify: Callable[..., Verification] = _command("verify", configs.VerifyConfig)
demo: Callable[..., Tour] = _command("demo", configs.DemoConfig)


def open_index(name: str, workspace: str | os.PathLike[str] | None = None) -> Index:
    """Open the exact index `name`, or `name@version`. It needs no Ray."""
    from spanwise.storage.workspace import Workspace
    from spanwise.tasks.ngram.index import Index

    return Index(Workspace.at(workspace), name)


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
    from spanwise.storage.workspace import Workspace
    from spanwise.tasks.finetune.adapter import Adapter

    return Adapter(Workspace.at(workspace), name)


def load_detector(name: str, workspace: str | os.PathLike[str] | None = None, **settings: Any) -> Detector:
    """Load the detector `name`, or `name@version`. It needs no Ray.

    settings: `concepts`, `vector`, `detector`, `model` and `dtype`, as the command `detect` takes them.
    """
    from spanwise.tasks.concepts.detector import Detector
    from spanwise.workflows.concepts.detect import open_scanner

    return Detector(open_scanner(SavedConfig.parse({"saved": name, "workspace": workspace, **settings})))


def load_encoding(name: str, workspace: str | os.PathLike[str] | None = None, **moved: Any) -> EncodingModel:
    """Load the encoding model `name`, or `name@version`. It needs no Ray.

    moved: `embeddings`, `llm` or `matcher`, if that file or folder is no longer where it was.
    """
    from spanwise.workflows.encode.sources import open_saved

    return open_saved(name, workspace, moved)
