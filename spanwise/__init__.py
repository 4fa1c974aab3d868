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
    from spanwise.tasks.concepts.inference.detector import Detector
    from spanwise.tasks.fmri.saved import EncodingModel
    from spanwise.tasks.gim.generate.generation import Generation
    from spanwise.tasks.gim.head.attach import add_gim_head, load_gim_head, save_gim_head
    from spanwise.tasks.gim.ngram.index import Index
    from spanwise.tasks.twikers.finetune.adapter import Adapter
    from spanwise.tasks.twikers.kernels.attach import add_twikers, load_twikers, save_twikers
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
    "Adapter": "tasks.twikers.finetune.adapter",
    "Detector": "tasks.concepts.inference.detector",
    "EncodingModel": "tasks.fmri.saved",
    "Generation": "tasks.gim.generate.generation",
    "Index": "tasks.gim.ngram.index",
    "InputError": "storage.errors",
    "Run": "workflows.engine.result",
    "SpanwiseError": "storage.errors",
    "add_gim_head": "tasks.gim.head.attach",
    "add_twikers": "tasks.twikers.kernels.attach",
    "connect": "workflows.engine.connecting",
    "load_gim_head": "tasks.gim.head.attach",
    "load_twikers": "tasks.twikers.kernels.attach",
    "save_gim_head": "tasks.gim.head.attach",
    "save_twikers": "tasks.twikers.kernels.attach",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'commands')}"), name)


def __dir__() -> list[str]:
    return __all__
