"""Where compiled kernels are kept."""

import functools
import hashlib
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numba.core.caching
import platformdirs

log = logging.getLogger(__name__)

_ROOT = Path(__file__).parent.parent


def cached(make_dispatcher: Callable[[], Any]) -> Any:
    usual = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{_Cache.__name__}"
    try:
        dispatcher = make_dispatcher()
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual
    cache = dispatcher._cache
    # Numba would first import its whole compiler, and SciPy with it: a third of a second, and 60 MB.
    cache.load_overload = cache._load_overload
    if not _is_writable():
        cache.save_overload = lambda *_: _warn_of_compiling()
    if not os.access(_cache_root(), os.R_OK | os.X_OK):
        cache.disable()
    return dispatcher


class _Cache(numba.core.caching.UserWideCacheLocator):  # type: ignore[misc]
    """Goes by content and not by where pctr is installed, so a new install of the same code compiles nothing."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._folder = _cache_folder(function.__module__)

    def get_cache_path(self) -> str:
        return self._folder

    def ensure_cache_path(self) -> None:
        """Numba would not load from a folder that it cannot write to, such as one in a read-only image."""
        if _is_writable():
            super().ensure_cache_path()

    def get_source_stamp(self) -> int:
        return 0


@functools.cache
def _cache_root() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("pctr") / "kernels")


@functools.cache
def _is_writable() -> bool:
    with suppress(OSError):
        _cache_root().mkdir(parents=True, exist_ok=True)
    return os.access(_cache_root(), os.W_OK)


@functools.cache
def _warn_of_compiling() -> None:
    log.warning("Cannot write to %s, so every start compiles. Point NUMBA_CACHE_DIR elsewhere.", _cache_root())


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
