"""Picks values out of JSON records and writes them into new ones, a column at a time.

No value is decoded. Each is copied as it was spelled, so ids stay exact and the parser judges it as it would any other.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from pipeline.config.json_paths import Gathered, Path

Column = Sequence[Any]
"""JSON texts, as bytes or `msgspec.Raw`."""
Picked = dict[Path, Column]

NULL = msgspec.Raw(b"null")
UNREADABLE = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)
_read_list = msgspec.json.Decoder(list[msgspec.Raw] | None).decode


def decoded(decode: Callable[[Any], Any], column: Column, blank: Any) -> list[Any]:
    """`blank` stands for null, and for whatever cannot be decoded."""
    found = []
    for text in column:
        try:
            value = decode(text)
        except UNREADABLE:
            value = None
        found.append(blank if value is None else value)
    return found


class Projector:
    """Where a path leads nowhere, its value is null."""

    def __init__(self, paths: Iterable[Path]) -> None:
        rests: dict[str | int, list[Path]] = defaultdict(list)
        for path in filter(None, paths):
            rests[path[0]].append(path[1:])
        self._inner = {step: Projector(paths) for step, paths in rests.items()}
        self._indices = [step for step in rests if isinstance(step, int)]
        self._keys = {f"field{number}": step for number, step in enumerate(rests) if isinstance(step, str)}
        fields = [(name, msgspec.Raw, NULL) for name in self._keys]
        shape: Any = msgspec.defstruct("Picked", fields, rename=self._keys, gc=False)
        self._decode, self.blank = msgspec.json.Decoder(shape | None).decode, shape()

    def objects(self, column: Column) -> list[Any]:
        """With `blank` for each text that is not a JSON object."""
        return decoded(self._decode, column, self.blank)

    def pick(self, column: Column, objects: list[Any] | None = None) -> Picked:
        children: dict[str | int, Column] = {}
        if self._keys:
            objects = objects or self.objects(column)
            children |= {key: list(map(attrgetter(name), objects)) for name, key in self._keys.items()}
        if self._indices:
            lists = decoded(_read_list, column, ())
            children |= {at: [items[at] if at < len(items) else NULL for items in lists] for at in self._indices}
        picked: Picked = {(): column}
        for step, child in children.items():
            picked |= {(step, *path): values for path, values in self._inner[step].pick(child).items()}
        return picked


def first_of(picked: Picked, paths: Sequence[Path]) -> Column:
    column = picked[paths[0]]
    for path in paths[1:]:
        column = [other if value == NULL else value for value, other in zip(column, picked[path], strict=True)]
    return column


class RecordWriter:
    """Makes a JSON object of each record. Add its members, and then `write`."""

    def __init__(self, found: set[tuple[Path, ...]]) -> None:
        """`found` is given the paths of each member once some record has had a value there."""
        self._found = found
        self._members: list[bytes] = []
        self._holes: list[tuple[tuple[Path, ...], Callable[[Column], Column]]] = []
        self._picker = Projector(())

    def add(self, name: str, paths: tuple[Path, ...], change: Callable[[Column], Column] = lambda same: same) -> None:
        if paths:
            self._members.append(_key(name) + self._hole(paths, change))

    def gather(self, name: str, fields: Sequence[Gathered]) -> None:
        if len(fields) == 1 and fields[0].name is None:
            self.add(name, fields[0].paths)
            return
        inside = b"".join(
            self._hole(paths, _members_of) if key is None else _key(key) + self._hole(paths, list) + b","
            for key, paths in fields
        )
        # Null is absent, and gives the last comma something to follow it.
        self._members.append(_key(name) + b'{%b"":null}' % inside)

    def write(self, column: Column) -> list[bytes]:
        picked, template = self._picker.pick(column), b"{%b}" % b",".join(self._members)
        columns = []
        for paths, change in self._holes:
            values = first_of(picked, paths)
            if paths not in self._found and values.count(NULL) < len(values):
                self._found.add(paths)
            columns.append(change(values))
        return list(map(template.__mod__, zip(*columns, strict=True)))

    def _hole(self, paths: tuple[Path, ...], change: Callable[[Column], Column]) -> bytes:
        self._holes.append((paths, change))
        self._picker = Projector(path for paths, _ in self._holes for path in paths)
        return b"%b"


def unquoting(number: bytes) -> Callable[[Column], Column]:
    """Takes the quotes off each text that the pattern matches."""
    # No JSON text holds a zero byte.
    quoted = re.compile(rb'\0"(%b)"(?=\0)' % number)

    def unquoted(column: Column) -> Column:
        pieces = quoted.split(b"\0%b\0" % b"\0".join(column))
        return b"\0".join(filter(None, (piece.strip(b"\0") for piece in pieces))).split(b"\0") if pieces[1:] else column

    return unquoted


def _key(name: str) -> bytes:
    return msgspec.json.encode(name).replace(b"%", b"%%") + b":"


def _members_of(column: Column) -> Column:
    insides = (text.strip()[1:-1].strip() if text.startswith(b"{") else b"" for text in map(bytes, column))
    return [inside and inside + b"," for inside in insides]
