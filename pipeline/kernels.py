"""How pctr compiles its loops, and where it keeps the machine code.

Kernels never allocate: their callers pass every buffer. That lets numba leave out reference counting, which otherwise
costs more than the work in a short function that takes a tuple of arrays. Nor do they check bounds, so whatever reads
stored bytes checks them first, and a negative index does not count from the end.
"""

import functools
import hashlib
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numba.core.caching
import numba.extending
import numba.np.arrayobj
import platformdirs
from llvmlite import ir
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Array = NDArray[Any]
Record = Any
"""One row of a structured array. Assigning to its fields changes the array."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parent.parent


def kernel(function: _Function) -> _Function:
    """Compiles a function that Python calls, on first use, and keeps the result on disk."""
    usual = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{_Cache.__name__}"
    try:
        return cast(_Function, numba.njit(cache=_has_cache(), **_OPTIONS)(function))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual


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


def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        row = builder.gep(data, [context.cast(builder, arguments[1], index, numba.int64)])
        address, word = builder.bitcast(row, ir.IntType(8).as_pointer()), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        for_writing, keep_close, data_cache = word(1), word(3), word(1)
        builder.call(function, [address, for_writing, keep_close, data_cache])
        return context.get_dummy_value()

    return numba.void(array, index), generate


prefetch = cast(Callable[[Array, int], None], numba.extending.intrinsic(_prefetch))
"""In a kernel, starts to load `array[index]` into the processor's cache."""


def _copy_row(_context: Any, source: Any, _row: Any, target: Any, _new_row: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), source.dtype.size // 4).as_pointer()
        old, new = (
            builder.bitcast(builder.gep(context.make_array(kind)(context, builder, array).data, [index]), whole)
            for kind, array, index in ((source, *arguments[:2]), (target, *arguments[2:]))
        )
        builder.store(builder.load(old, align=4), new, align=4)
        return context.get_dummy_value()

    return numba.void(source, numba.int64, target, numba.int64), generate


copy_row = cast(Callable[[Array, int, Array, int], None], numba.extending.intrinsic(_copy_row))
"""In a kernel, `target[new_row] = source[row]` in one move, where numba would take a record byte by byte."""

LANES = 8


def _count_below(_context: Any, words: Any, start: Any, bound: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(words)(context, builder, arguments[0]).data
        word, mask = ir.IntType(64), ir.IntType(LANES)
        vector = ir.VectorType(word, LANES)
        lanes = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), align=8)
        bounds = builder.insert_element(vector(ir.Undefined), arguments[2], ir.IntType(32)(0))
        bounds = builder.shuffle_vector(bounds, bounds, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.zext(builder.ctpop(builder.bitcast(builder.icmp_signed("<", lanes, bounds), mask)), word)

    return numba.int64(words, numba.int64, numba.int64), generate


count_below = cast(Callable[[Array, int, int], int], numba.extending.intrinsic(_count_below))
"""In a kernel, how many of `words[start : start + LANES]` are less than a bound, all compared at once."""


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


class _Cache(numba.core.caching.UserWideCacheLocator):  # type: ignore[misc]
    """Goes by content and not by where pctr is installed, so a new install of the same code compiles nothing."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._folder = _cache_folder(function.__module__)

    def get_cache_path(self) -> str:
        return self._folder

    def get_source_stamp(self) -> int:
        return 0


@functools.cache
def _cache_root() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("pctr") / "kernels")


@functools.cache
def _has_cache() -> bool:
    with suppress(OSError):
        _cache_root().mkdir(parents=True, exist_ok=True)
    if not (is_writable := os.access(_cache_root(), os.W_OK)):
        log.warning("Cannot write to %s, so every start compiles. Point NUMBA_CACHE_DIR elsewhere.", _cache_root())
    return is_writable


@functools.cache
def _cache_folder(module: str) -> str:
    """Numba notices a change to a kernel's own file only, so the folder is named after all that the file imports."""
    digest, modules = hashlib.sha256(), [module]
    for name in modules:
        source = _source(name)
        digest.update(source.encode())
        modules += [found for found in _imports(source) if found not in modules]
    return str(_cache_root() / digest.hexdigest()[:16])


@functools.cache
def _source(module: str) -> str:
    """Empty if that names no module, as when it is a package or a function."""
    file = _ROOT / f"{module.replace('.', '/')}.py"
    return file.read_text(encoding="utf-8") if file.is_file() else ""


def _imports(source: str) -> list[str]:
    """Each name that is imported is tried as a module too."""
    lines = re.findall(r"^from (pipeline[\w.]*) import (.*)", source, re.MULTILINE)
    found = [(module, *(f"{module}.{name}" for name in re.findall(r"\b[a-z]\w*", names))) for module, names in lines]
    return list(dict.fromkeys(name for names in found for name in names))
