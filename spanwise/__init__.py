"""Spanwise: which spans of text, or patches of an image, account for what a model or a brain does.

Each command is a function here, with the same name and the same settings:

    spanwise.index("corpus/", name="books")
    spanwise.evaluate("held-out.txt", index="books").table("lm_scores")
    spanwise.open_index("books").count(" the cat")

Only the names in `__all__` are public. Each is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanwise.commands import (
        agreement,
        concepts,
        count,
        demo,
        detect,
        distill,
        embed,
        encode,
        evaluate,
        explain,
        finetune,
        generate,
        index,
        jobs,
        load_adapter,
        load_detector,
        load_encoding,
        open_index,
        remove,
        report,
        run,
        runs,
        search,
        speculate,
        sql,
        style,
        submit,
        trace,
        ui,
        usage,
        verify,
    )
    from spanwise.storage.errors import InputError, SpanwiseError
    from spanwise.tasks.concepts.detector import Detector
    from spanwise.tasks.finetune.adapter import Adapter
    from spanwise.tasks.fmri.saved import EncodingModel
    from spanwise.tasks.generate.generation import Generation
    from spanwise.tasks.head.attach import add_gim_head, load_gim_head, save_gim_head
    from spanwise.tasks.ngram.index import Index
    from spanwise.tasks.twiker.attach import add_twikers, load_twikers, save_twikers
    from spanwise.workflows.engine.connecting import connect
    from spanwise.workflows.engine.result import Run

__all__ = [
    "Adapter",
    "Detector",
    "EncodingModel",
    "Generation",
    "Index",
    "InputError",
    "Run",
    "SpanwiseError",
    "add_gim_head",
    "add_twikers",
    "agreement",
    "concepts",
    "connect",
    "count",
    "demo",
    "detect",
    "distill",
    "embed",
    "encode",
    "evaluate",
    "explain",
    "finetune",
    "generate",
    "index",
    "jobs",
    "load_adapter",
    "load_detector",
    "load_encoding",
    "load_gim_head",
    "load_twikers",
    "open_index",
    "remove",
    "report",
    "run",
    "runs",
    "save_gim_head",
    "save_twikers",
    "search",
    "speculate",
    "sql",
    "style",
    "submit",
    "trace",
    "ui",
    "usage",
    "verify",
]

_HOMES = {
    "Adapter": "tasks.finetune.adapter",
    "Detector": "tasks.concepts.detector",
    "EncodingModel": "tasks.fmri.saved",
    "Generation": "tasks.generate.generation",
    "Index": "tasks.ngram.index",
    "InputError": "storage.errors",
    "Run": "workflows.engine.result",
    "SpanwiseError": "storage.errors",
    "add_gim_head": "tasks.head.attach",
    "add_twikers": "tasks.twiker.attach",
    "connect": "workflows.engine.connecting",
    "load_gim_head": "tasks.head.attach",
    "load_twikers": "tasks.twiker.attach",
    "save_gim_head": "tasks.head.attach",
    "save_twikers": "tasks.twiker.attach",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'commands')}"), name)


def __dir__() -> list[str]:
    return __all__
