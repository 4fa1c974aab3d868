"""Products of stored float16 states with a few vectors, on a CPU.

A BLAS library needs the states widened first, and then packs them again, which costs several times the arithmetic.
Here each is widened in a register. Both loops take four states by three vectors, and repeat the last at an edge.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.compiled import inlined, prefetch

_ROWS_AHEAD = 8
_LINE_BYTES = 64


def project(states: NDArray[np.float16], rows: Ints, vectors: Vectors) -> Vectors:
    """Return `vectors @ states[rows].T`: (vectors, width) -> (vectors, rows)."""
    scores = np.empty((len(vectors), len(rows)), np.float32)
    _project(_bits(states), rows, np.ascontiguousarray(vectors), scores)
    return scores


def accumulate(states: NDArray[np.float16], rows: Ints, weights: Vectors) -> Vectors:
    """Return `weights @ states[rows]`: (sums, rows) -> (sums, width)."""
    padded = np.zeros((-(-len(weights) // 3) * 3, -(-len(rows) // 4) * 4), np.float32)
    padded[: len(weights), : len(rows)] = weights
    sums = np.zeros((len(padded), states.shape[1]), np.float32)
    _accumulate(_bits(states), rows, padded, sums)
    return sums[: len(weights)]


def _bits(states: NDArray[np.float16]) -> NDArray[np.uint16]:
    """Numba has no float16, and would compile once more for an array that is writable."""
    bits = states.view(np.uint16)
    bits.flags.writeable = False
    return bits


@intrinsic
def _widen(_typing: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(bits), generate


@inlined
def _fetch_ahead(states: NDArray[np.uint16], rows: Ints, first: int, turn: int, turns: int) -> None:
    """Ask for one turn's share of four later states, so that memory is read while the arithmetic goes on."""
    size = states.strides[0]
    share = (size // (_LINE_BYTES * turns) + 1) * _LINE_BYTES
    for ahead in range(first + _ROWS_AHEAD, min(first + _ROWS_AHEAD + 4, len(rows))):
        for offset in range(turn * share, min((turn + 1) * share, size), _LINE_BYTES):
            prefetch(states.ctypes.data + rows[ahead] * size + offset)


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _project(states: NDArray[np.uint16], rows: Ints, vectors: Vectors, scores: Vectors) -> None:
    for a in range(0, len(rows), 4):
        b = min(a + 1, len(rows) - 1)
        c = min(a + 2, len(rows) - 1)
        d = min(a + 3, len(rows) - 1)
        row_a = rows[a]
        row_b = rows[b]
        row_c = rows[c]
        row_d = rows[d]
        for u in range(0, len(vectors), 3):
            _fetch_ahead(states, rows, a, u // 3, (len(vectors) + 2) // 3)
            v = min(u + 1, len(vectors) - 1)
            w = min(u + 2, len(vectors) - 1)
            au = av = aw = bu = bv = bw = cu = cv = cw = du = dv = dw = np.float32(0)
            for k in range(states.shape[1]):
                of_a = _widen(states[row_a, k])
                of_b = _widen(states[row_b, k])
                of_c = _widen(states[row_c, k])
                of_d = _widen(states[row_d, k])
                au += of_a * vectors[u, k]
                av += of_a * vectors[v, k]
                aw += of_a * vectors[w, k]
                bu += of_b * vectors[u, k]
                bv += of_b * vectors[v, k]
                bw += of_b * vectors[w, k]
                cu += of_c * vectors[u, k]
                cv += of_c * vectors[v, k]
                cw += of_c * vectors[w, k]
                du += of_d * vectors[u, k]
                dv += of_d * vectors[v, k]
                dw += of_d * vectors[w, k]
            scores[u, a] = au
            scores[v, a] = av
            scores[w, a] = aw
            scores[u, b] = bu
            scores[v, b] = bv
            scores[w, b] = bw
            scores[u, c] = cu
            scores[v, c] = cv
            scores[w, c] = cw
            scores[u, d] = du
            scores[v, d] = dv
            scores[w, d] = dw


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _accumulate(states: NDArray[np.uint16], rows: Ints, weights: Vectors, sums: Vectors) -> None:
    """`weights` is padded with zeros, so that a repeated state adds nothing."""
    for a in range(0, len(rows), 4):
        row_a = rows[a]
        row_b = rows[min(a + 1, len(rows) - 1)]
        row_c = rows[min(a + 2, len(rows) - 1)]
        row_d = rows[min(a + 3, len(rows) - 1)]
        for u in range(0, len(sums), 3):
            _fetch_ahead(states, rows, a, u // 3, len(sums) // 3)
            v = u + 1
            w = u + 2
            au = weights[u, a]
            bu = weights[u, a + 1]
            cu = weights[u, a + 2]
            du = weights[u, a + 3]
            av = weights[v, a]
            bv = weights[v, a + 1]
            cv = weights[v, a + 2]
            dv = weights[v, a + 3]
            aw = weights[w, a]
            bw = weights[w, a + 1]
            cw = weights[w, a + 2]
            dw = weights[w, a + 3]
            for k in range(states.shape[1]):
                of_a = _widen(states[row_a, k])
                of_b = _widen(states[row_b, k])
                of_c = _widen(states[row_c, k])
                of_d = _widen(states[row_d, k])
                sums[u, k] += au * of_a + bu * of_b + cu * of_c + du * of_d
                sums[v, k] += av * of_a + bv * of_b + cv * of_c + dv * of_d
                sums[w, k] += aw * of_a + bw * of_b + cw * of_c + dw * of_d
