"""Parses the paths with which a mapping locates values in a record, such as `properties.items.0.id|sku`."""

import re
from typing import NamedTuple

JsonPath = tuple[str | int, ...]
"""A path is a series of object keys and list indices. The empty path is the record itself."""
EACH = -1
"""Stands for the step `*`."""


class Gathered(NamedTuple):
    name: str | None
    """This is None for `PATH.*`, whose members keep their own names."""
    paths: tuple[JsonPath, ...]


def alternatives(text: str) -> tuple[JsonPath, ...]:
    """Parses `a|b` into paths, of which the first that holds a value counts. Empty text gives none."""
    paths = _paths(text)
    if any(EACH in path for path in paths):
        raise ValueError("a * gives many values, and this takes one. Pick an item by its number, as in imp.0.id")
    return paths


def list_levels(text: str) -> list[JsonPath]:
    """Splits a path at each `*`."""
    paths = _paths(text)
    if len(paths) != 1:
        raise ValueError('it takes one path. If each record is one ad, use "."')
    levels: list[JsonPath] = [()]
    for step in paths[0]:
        if step == EACH:
            levels.append(())
        else:
            levels[-1] += (step,)
    return levels


def gathered(items: tuple[str, ...]) -> list[Gathered]:
    """Parses a list whose items are each PATH, NAME=PATH or PATH.*."""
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


def _paths(text: str) -> tuple[JsonPath, ...]:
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
