"""Spanwise: which spans of text, or patches of an image, account for what a model or a brain does.

Each command is a function here, with the same name and the same settings:

    spanwise.index("corpus/", name="books")
    spanwise.evaluate("held-out.txt", index="books").table("lm_scores")
    spanwise.open_index("books").count(" the cat")

The public names are those in `__init__.pyi`, and those of `spanwise.extension`. Each is imported on first use.
"""

from importlib import import_module, util

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in __all__ or name.startswith("_") or util.find_spec(f"{__name__}.{name}"):
        return _load(name)
    return getattr(import_module(f"{__name__}.commands"), name)  # A command that the stub does not know.
