"""Chooses the folder in which compiled kernels are kept.

The folder is named after the source and not after where pctr is installed, so a new install compiles nothing.
"""

import functools
import hashlib
import logging
import os
import re
from contextlib import suppress
from pathlib import Path

import platformdirs

log = logging.getLogger(__name__)

_ROOT = Path(__file__).parents[2]


@functools.cache
def cache_root() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("pctr") / "kernels")


@functools.cache
def is_writable() -> bool:
    with suppress(OSError):
        cache_root().mkdir(parents=True, exist_ok=True)
    return os.access(cache_root(), os.W_OK)


@functools.cache
def warn_of_compiling() -> None:
    log.warning("Cannot write to %s, so every start compiles. Point NUMBA_CACHE_DIR elsewhere.", cache_root())


@functools.cache
def cache_folder(module: str) -> str:
    """Numba notices a change to a kernel's own file only, so the folder is named after all that the file imports."""
    digest, modules = hashlib.sha256(), [module]
    for name in modules:
        source = _source(name)
        digest.update(source.encode())
        modules += [found for found in _imports(source) if found not in modules]
    return str(cache_root() / digest.hexdigest()[:16])


@functools.cache
def _source(module: str) -> str:
    """Returns a module's source, or "" if the name is that of a package or a function."""
    file = _ROOT / f"{module.replace('.', '/')}.py"
    return file.read_text(encoding="utf-8") if file.is_file() else ""


def _imports(source: str) -> list[str]:
    """Lists the pctr modules that a source imports. An imported name may be a module, so it is listed too."""
    lines = re.findall(r"^from (pipeline[\w.]*) import (\([^)]*|.*)", source, re.MULTILINE)
    found = [(module, *(f"{module}.{name}" for name in re.findall(r"\b[a-z]\w*", names))) for module, names in lines]
    return list(dict.fromkeys(name for names in found for name in names))
