"""Every use of numba's private API. Check each one before raising numba's cap in pyproject.toml."""

import os
from collections.abc import Callable
from typing import Any

import numba
import numba.core.caching
import numba.np.arrayobj

from pipeline.native.kernel_cache import cache_folder, cache_root, is_writable, warn_of_compiling

NO_REFERENCE_COUNTS = {"_nrt": False}


def cached(make_dispatcher: Callable[[], Any]) -> Any:
    """Makes a dispatcher that keeps its compiled code in pctr's kernel cache."""
    usual = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{_CacheLocator.__name__}"
    try:
        dispatcher = make_dispatcher()
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual
    cache = dispatcher._cache
    # Numba would first import its whole compiler, and SciPy with it: a third of a second, and 60 MB.
    cache.load_overload = cache._load_overload
    if not is_writable():
        cache.save_overload = lambda *_: warn_of_compiling()
    if not os.access(cache_root(), os.R_OK | os.X_OK):
        cache.disable()
    return dispatcher


class _CacheLocator(numba.core.caching.UserWideCacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._folder = cache_folder(function.__module__)

    def get_cache_path(self) -> str:
        return self._folder

    def ensure_cache_path(self) -> None:
        # Numba would not load from a folder that it cannot write to, such as one in a read-only image.
        if is_writable():
            super().ensure_cache_path()

    def get_source_stamp(self) -> int:
        return 0


def with_int64_arguments(dispatcher: Any) -> Any:
    """Takes every integer argument as an int64. Left alone, numba compiles a copy for each width and each constant."""
    resolve = dispatcher.get_call_template

    def widen(given: Any) -> Any:
        return numba.int64 if isinstance(given, numba.types.Integer) else numba.types.unliteral(given)

    dispatcher.get_call_template = lambda arguments, keywords: resolve(tuple(map(widen, arguments)), keywords)
    return dispatcher


def _plain_index(context: Any, builder: Any, kind: Any, index: Any, size: Any) -> Any:
    """Skips the test for a negative index, which takes a quarter of the parser's time, in pctr's kernels alone."""
    if context.enable_nrt:
        return _wrapping_index(context, builder, kind, index, size)
    return context.cast(builder, index, kind, numba.intp)


_wrapping_index, numba.np.arrayobj.fix_integer_index = numba.np.arrayobj.fix_integer_index, _plain_index
