"""Writes a file so that it is whole or not there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(file: Path) -> Iterator[IO[bytes]]:
    """Replaces `file` only if the block ends without an error. A pipe, a device or a link is written directly."""
    if file.is_symlink() or (file.exists() and not file.is_file()):
        with file.open("wb") as out:
            yield out
        return
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        out = draft.open("wb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from None
    try:
        with out:
            yield out
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
