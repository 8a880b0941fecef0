"""How a mapping says where a value lies in someone else's record: `properties.items.0.id|sku`."""

import re
from typing import NamedTuple

Path = tuple[str | int, ...]
"""Keys of objects and indices of lists. An empty one is the record itself."""
EACH = -1
"""The step `*`."""


class Gathered(NamedTuple):
    name: str | None
    """None for `PATH.*`, whose members keep their own names."""
    paths: tuple[Path, ...]


def alternatives(text: str) -> tuple[Path, ...]:
    """The first of them that holds a value counts. Empty text has none."""
    paths = _paths(text)
    if any(EACH in path for path in paths):
        raise ValueError("a * gives many values, and this takes one. Pick an item by its number, as in imp.0.id")
    return paths


def list_levels(text: str) -> list[Path]:
    """The stretches of a path before, between and after its `*`s."""
    paths = _paths(text)
    if len(paths) != 1:
        raise ValueError('it takes one path. If each record is one ad, use "."')
    levels: list[Path] = [()]
    for step in paths[0]:
        if step == EACH:
            levels.append(())
        else:
            levels[-1] += (step,)
    return levels


def gathered(items: tuple[str, ...]) -> list[Gathered]:
    found = [_gathered(item) for item in items]
    names = [name for name, _ in found if name is not None]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f'two fields would be named "{twice[0]}". Rename one, as in "other_name=PATH"')
    return found


def _gathered(item: str) -> Gathered:
    *names, text = _split(item, "=")
    paths = _paths(text)
    if len(names) > 1 or "" in names or not paths or not paths[0]:
        raise ValueError(f'"{item}" is not PATH, NAME=PATH or PATH.*')
    if not names and len(paths) == 1 and paths[0][-1] == EACH and EACH not in paths[0][:-1]:
        return Gathered(None, (paths[0][:-1],))
    return Gathered(_unescaped(names[0]) if names else str(paths[0][-1]), alternatives(text))


def _paths(text: str) -> tuple[Path, ...]:
    parts = _split(text, "|") if text.strip() else []
    return tuple(() if part == "." else tuple(_step(step, part) for step in _split(part, ".")) for part in parts)


def _step(step: str, path: str) -> str | int:
    key = _unescaped(step)
    if not step or step == "$" or re.search(r"(?<!\\)\[", step) or re.search(r'["\\\x00-\x1f]', key):
        raise ValueError(f'"{path}" is not a path. Write one as device.os or imp.0.id, and a dot in a key as \\.')
    return EACH if step == "*" else int(step) if re.fullmatch("[0-9]{1,9}", step) else key


def _split(text: str, mark: str) -> list[str]:
    return [part.strip() for part in re.split(rf"(?<!\\){re.escape(mark)}", text)]


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)
