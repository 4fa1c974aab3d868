"""The decorators for compiled code."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile `function` with Numba on first use. It releases the GIL, and is cached on disk.

    The cache notices changes to the function's own file only, so compiled functions that call each other share a file.
    """
    return cast(Function, numba.njit(function, nogil=True, cache=True, error_model="numpy"))


def inlined(function: Function) -> Function:
    """Compile `function` into the compiled functions that call it. It cannot allocate, and so counts no references."""
    return cast(Function, numba.njit(function, forceinline=True, _nrt=False, error_model="numpy"))
