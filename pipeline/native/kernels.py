"""How pctr compiles its loops.

Kernels never allocate: their callers pass every buffer. That lets numba leave out reference counting, which otherwise
costs more than the work in a short function that takes a tuple of arrays. Nor do they check bounds, so whatever reads
stored bytes checks them first, and a negative index does not count from the end.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numba.extending
import numba.np.arrayobj
from numpy.typing import NDArray

from pipeline.native.kernel_cache import cached

Array = NDArray[Any]
Record = Any
"""One row of a structured array. Assigning to its fields changes the array."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compiles a function that Python calls, on first use, and keeps the result on disk."""
    return cast(_Function, cached(lambda: numba.njit(cache=True, **_OPTIONS)(function)))


def inner(function: _Function) -> _Function:
    """Compiles a function that only kernels call."""
    return cast(_Function, _compiled_once(numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)))


def inline(function: _Function) -> _Function:
    """`inner`, for a hot function whose call would cost much: each array in its arguments is seven words to copy."""
    return cast(_Function, _compiled_once(numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)))


def view(function: _Function) -> _Function:
    """`inline`, for a function that gives a slice. Without reference counts an array cannot cross a return."""
    return cast(_Function, numba.njit(inline="always", **_OPTIONS)(function))


def shared(function: _Function) -> _Function:
    """Leaves a function as Python, and lets kernels call it too."""
    return cast(_Function, numba.extending.register_jitable(forceinline=True, _nrt=False)(function))


def _plain_index(context: Any, builder: Any, kind: Any, index: Any, size: Any) -> Any:
    """Testing each index for a sign takes a quarter of the parser's time. Others' numba code is left as it is."""
    if context.enable_nrt:
        return _wrapping_index(context, builder, kind, index, size)
    return context.cast(builder, index, kind, numba.intp)


_wrapping_index, numba.np.arrayobj.fix_integer_index = numba.np.arrayobj.fix_integer_index, _plain_index


def _compiled_once(dispatcher: Any) -> Any:
    """Takes every integer argument as an int64. Left alone, numba compiles a copy for each width and each constant."""
    resolve = dispatcher.get_call_template

    def widen(given: Any) -> Any:
        return numba.int64 if isinstance(given, numba.types.Integer) else numba.types.unliteral(given)

    dispatcher.get_call_template = lambda arguments, keywords: resolve(tuple(map(widen, arguments)), keywords)
    return dispatcher
