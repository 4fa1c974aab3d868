"""The decorators for compiled code, and two instructions that Numba does not offer."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile `function` with Numba on first use. It releases the GIL, and is cached on disk.

    The cache notices changes to the function's own file only, so compiled functions that call each other share a file.
    """
    return cast(Function, numba.njit(function, nogil=True, cache=True, error_model="numpy"))


def inlined(function: Function) -> Function:
    """Compile `function` into the compiled functions that call it. It cannot allocate, and so counts no references."""
    return cast(Function, numba.njit(function, forceinline=True, _nrt=False, error_model="numpy"))


@intrinsic
def prefetch(_typing: Any, address: Any) -> Any:
    """Start to load the cache line at an address, and do not wait for it. No address is an error."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        read, keep, data = map(ir.IntType(32), (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, read.type, keep.type, data.type])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind), [pointer, read, keep, data]
        )

    return numba.void(address), generate


@intrinsic
def trailing_zeros(_typing: Any, word: Any) -> Any:
    """Return how many of a 64-bit word's lowest bits are 0."""
    return numba.int64(word), lambda _context, builder, _signature, words: builder.cttz(words[0], ir.IntType(1)(0))
