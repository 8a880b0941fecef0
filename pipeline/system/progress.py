"""The callbacks through which a long job reports its progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager

type Advance = Callable[[float], None]
"""A job calls this with each amount of work that it has done."""
type Progress = Callable[[str, float], AbstractContextManager[Advance]]
"""This opens a progress bar, given its title and the total amount of work."""


def ignore(*_: object) -> None:
    pass
