"""Projects values out of JSON records and writes them into new records, a column at a time.

No value is decoded. Each is copied as it was written, so ids stay exact and the parser validates it like any other.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from pipeline.config.json_paths import Gathered, JsonPath

JsonColumn = Sequence[Any]
"""A JSON text for each record, as bytes or `msgspec.Raw`."""
Projection = dict[JsonPath, JsonColumn]
Transform = Callable[[JsonColumn], JsonColumn]

NULL = msgspec.Raw(b"null")
UNREADABLE = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)
# These two leave the values as they were written. Decoding would round a long number, and make it another feature.
read_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
read_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

_read_list = msgspec.json.Decoder(list[msgspec.Raw] | None).decode
_QUOTED_NUMBER = re.compile(rb'\0"(-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)"(?=\0)')


def decode_each(decode: Callable[[Any], Any], column: JsonColumn, blank: Any) -> list[Any]:
    """Decodes each text. `blank` stands in for null, and for whatever cannot be decoded."""
    found = []
    for text in column:
        try:
            value = decode(text)
        except UNREADABLE:
            value = None
        found.append(blank if value is None else value)
    return found


class Projector:
    """Extracts the values at some paths from many records. Where a path leads nowhere, the value is null."""

    def __init__(self, paths: Iterable[JsonPath]) -> None:
        rests: dict[str | int, list[JsonPath]] = defaultdict(list)
        for path in filter(None, paths):
            rests[path[0]].append(path[1:])
        self._inner = {step: Projector(paths) for step, paths in rests.items()}
        self._indices = [step for step in rests if isinstance(step, int)]
        self._keys = {f"field{number}": step for number, step in enumerate(rests) if isinstance(step, str)}
        fields = [(name, msgspec.Raw, NULL) for name in self._keys]
        shape: Any = msgspec.defstruct("Projected", fields, rename=self._keys, gc=False)
        self._decode, self.blank = msgspec.json.Decoder(shape | None).decode, shape()

    def objects(self, column: JsonColumn) -> list[Any]:
        """Decodes the top level of each text, or gives `blank` if it is not a JSON object."""
        return decode_each(self._decode, column, self.blank)

    def project(self, column: JsonColumn, objects: list[Any] | None = None) -> Projection:
        children: dict[str | int, JsonColumn] = {}
        if self._keys:
            objects = objects or self.objects(column)
            children |= {key: list(map(attrgetter(name), objects)) for name, key in self._keys.items()}
        if self._indices:
            lists = decode_each(_read_list, column, ())
            children |= {at: [items[at] if at < len(items) else NULL for items in lists] for at in self._indices}
        projection: Projection = {(): column}
        for step, child in children.items():
            projection |= {(step, *path): values for path, values in self._inner[step].project(child).items()}
        return projection


def first_of(projection: Projection, paths: Sequence[JsonPath]) -> JsonColumn:
    """Returns, for each record, the value at the first path that has one."""
    column = projection[paths[0]]
    for path in paths[1:]:
        column = [other if value == NULL else value for value, other in zip(column, projection[path], strict=True)]
    return column


class RecordWriter:
    """Writes a new JSON object for each record, by filling in a template. Add the members, and then call `write`."""

    def __init__(self, found: set[tuple[JsonPath, ...]]) -> None:
        """A member's paths are added to `found` once some record has had a value there."""
        self._found = found
        self._members: list[bytes] = []
        self._placeholders: list[tuple[tuple[JsonPath, ...], Transform | None]] = []
        self._projector = Projector(())

    def add(self, name: str, paths: tuple[JsonPath, ...], transform: Transform | None = None) -> None:
        if paths:
            self._members.append(_key(name) + self._placeholder(paths, transform))

    def gather(self, name: str, fields: Sequence[Gathered]) -> None:
        """Adds a member that is an object, made of these fields."""
        if len(fields) == 1 and fields[0].name is None:
            self.add(name, fields[0].paths)
            return
        inside = b"".join(
            self._placeholder(paths, _members_of) if key is None else _key(key) + self._placeholder(paths, None) + b","
            for key, paths in fields
        )
        # The null member gives the last comma something to follow it. The parser takes null as absent.
        self._members.append(_key(name) + b'{%b"":null}' % inside)

    def write(self, column: JsonColumn) -> list[bytes]:
        projection, template = self._projector.project(column), b"{%b}" % b",".join(self._members)
        columns = []
        for paths, transform in self._placeholders:
            values = first_of(projection, paths)
            if paths not in self._found and values.count(NULL) < len(values):
                self._found.add(paths)
            columns.append(transform(values) if transform else values)
        return list(map(template.__mod__, zip(*columns, strict=True)))

    def _placeholder(self, paths: tuple[JsonPath, ...], transform: Transform | None) -> bytes:
        self._placeholders.append((paths, transform))
        self._projector = Projector(path for paths, _ in self._placeholders for path in paths)
        return b"%b"


def unquote_numbers(column: JsonColumn) -> JsonColumn:
    """Turns "1.5" into 1.5, in one pass over the column. The texts are joined by zero bytes, which JSON cannot hold."""
    pieces = _QUOTED_NUMBER.split(b"\0%b\0" % b"\0".join(column))
    return b"\0".join(filter(None, (piece.strip(b"\0") for piece in pieces))).split(b"\0") if pieces[1:] else column


def _key(name: str) -> bytes:
    return msgspec.json.encode(name).replace(b"%", b"%%") + b":"


def _members_of(column: JsonColumn) -> JsonColumn:
    """Strips the braces from each object, so that its members can be spliced into another."""
    insides = (text.strip()[1:-1].strip() if text.startswith(b"{") else b"" for text in map(bytes, column))
    return [inside and inside + b"," for inside in insides]
