"""Turns what a program can get wrong into a `PctrError`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import PctrError


@contextmanager
def naming_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PctrError(f"{error.filename or 'A file'}: {error.strerror or error}.") from error


class Lifetime:
    """Refuses the use of an object whose threads are gone, since it would serve a stale model or lose events."""

    def __init__(self, name: str) -> None:
        self._name, self._process, self._has_ended = name, os.getpid(), False

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._process

    def end(self) -> None:
        self._has_ended = True

    def require_alive(self) -> None:
        if self._has_ended:
            raise PctrError(f"This {self._name} is closed. Make another.")
        if self.is_forked:
            raise PctrError(f"This {self._name} was made before a fork, and has lost its threads. Make another.")
