"""Decorators that compile pctr's loops with numba. A compiled function is called a kernel.

Kernels never allocate: their callers pass every buffer. That lets numba leave out reference counting, which otherwise
costs more than the work in a short function that takes a tuple of arrays. Nor do they check bounds, so whatever reads
stored bytes checks them first, and a negative index does not count from the end.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numba.extending
from numpy.typing import NDArray

from pipeline.native.numba_hooks import NO_REFERENCE_COUNTS, cached, with_int64_arguments

type Array = NDArray[Any]
type Record = Any
"""One row of a structured array. Assigning to its fields changes the array."""

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **NO_REFERENCE_COUNTS}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compiles a function that Python calls, on first use, and keeps the result on disk."""
    return cast(F, cached(lambda: numba.njit(cache=True, **_OPTIONS)(function)))


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compiles a function that only kernels call."""
    return cast(F, with_int64_arguments(numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)))


def inline[F: Callable[..., Any]](function: F) -> F:
    """Like `inner`, but always inlined. A call copies seven words for each array, which is costly in a hot loop."""
    return cast(F, with_int64_arguments(numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)))


def view[F: Callable[..., Any]](function: F) -> F:
    """Like `inline`, for a function that returns a slice. Without reference counts, no real call can return one."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def shared[F: Callable[..., Any]](function: F) -> F:
    """Leaves a function as Python, and lets kernels call it too."""
    return cast(F, numba.extending.register_jitable(forceinline=True, **NO_REFERENCE_COUNTS)(function))
