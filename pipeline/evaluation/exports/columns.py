"""Columns of text, so that a million lines can be spelled with no Python object for any of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from pipeline.native.kernels import Array, kernel


class Column(NamedTuple):
    """For each row, a stretch of `data`."""

    data: Array
    starts: Array
    ends: Array

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> Column:
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        ends = np.cumsum(sizes)
        return cls(_bytes(b"".join(texts)), ends - sizes, ends)

    def take(self, which: Array) -> Column:
        return Column(self.data, self.starts[which], self.ends[which])

    def spread(self, filled: Array) -> Column:
        """A longer column, which has these rows where `filled` is set and is blank elsewhere."""
        starts, ends = np.zeros((2, len(filled)), np.int64)
        starts[filled], ends[filled] = self.starts, self.ends
        return Column(self.data, starts, ends)

    def grouped(self, groups: Array, count: int) -> Column:
        """Of a column that `joined` gave: a row for each of `count` groups. `groups` has each row's, in order."""
        edges = np.append(0, self.ends)[np.searchsorted(groups, np.arange(count + 1))]
        return Column(self.data, edges[:-1], edges[1:])


def joined(*parts: Column | bytes) -> Column:
    """In each row, the parts one after another. Its `data` is the rows, in order, and nothing else."""
    count = next(len(part.starts) for part in parts if isinstance(part, Column))
    columns = [part if isinstance(part, Column) else where(np.ones(count, np.bool_), part) for part in parts]
    sizes = np.zeros(count, np.int64)
    for column in columns:
        sizes += column.ends - column.starts
    out, filled = np.empty(sizes.sum(), np.uint8), np.cumsum(sizes) - sizes
    for column in columns:
        _append(column.data, column.starts, column.ends, out, filled)
    return Column(out, filled - sizes, filled)


def where(flags: Array, text: bytes) -> Column:
    return Column(_bytes(text), np.zeros(len(flags), np.int64), flags * np.int64(len(text)))


def numbers(values: Array) -> Column:
    """As JSON has them, with null for NaN."""
    data = _bytes(orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY))
    ends = np.append(np.flatnonzero(data == ord(",")), len(data) - 1)[: len(values)]
    return Column(data, np.append(0, ends)[:-1] + 1, ends)


def amounts(values: Array) -> Column:
    """Features' numbers: a small integer exactly, and any other with the digits of the float32 that it is kept as."""
    whole = (values == np.trunc(values)) & (np.abs(values) < 2**31)
    integers, reals = numbers(values[whole].astype(np.int64)), numbers(values[~whole].astype(np.float32))
    return joined(integers.spread(whole), reals.spread(~whole))


def hexadecimal(values: Array) -> Column:
    """Eight digits, of the low 32 bits."""
    starts = 8 * np.arange(len(values))
    return Column(_bytes(values.astype(">u4").tobytes().hex().encode()), starts, starts + 8)


class Escapes:
    def __init__(self, spell: Callable[[int], bytes]) -> None:
        """`spell` says how each byte is written."""
        self._table = Column.of([spell(byte) for byte in range(256)])

    def __call__(self, column: Column) -> Column:
        sizes = column.ends - column.starts
        letters = column.data[np.arange(sizes.sum()) + np.repeat(column.starts - (np.cumsum(sizes) - sizes), sizes)]
        spelled = joined(self._table.take(letters))
        edges = np.append(0, spelled.ends)[np.append(0, np.cumsum(sizes))]
        return Column(spelled.data, edges[:-1], edges[1:])


def _bytes(text: bytes) -> Array:
    # Writable, since a kernel is compiled again for an array that is not.
    return np.frombuffer(bytearray(text), np.uint8)


@kernel
def _append(data: Array, starts: Array, ends: Array, out: Array, filled: Array) -> None:
    for row in range(len(starts)):
        size = ends[row] - starts[row]
        source, target = np.uint64(starts[row]), np.uint64(filled[row])
        for at in range(np.uint64(size)):
            out[target + at] = data[source + at]
        filled[row] += size
