"""Columns of text, with which a million lines can be formatted without a Python object for each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from pipeline.native.kernels import Array, kernel


class Column(NamedTuple):
    """Each row is a range of the bytes in `data`."""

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
        """Returns a longer column, which has these rows where `filled` is set and is empty elsewhere."""
        starts, ends = np.zeros((2, len(filled)), np.int64)
        starts[filled], ends[filled] = self.starts, self.ends
        return Column(self.data, starts, ends)

    def grouped(self, groups: Array, count: int) -> Column:
        """Merges the rows of a `joined` column into `count` groups. `groups` is each row's group, and is sorted."""
        edges = np.append(0, self.ends)[np.searchsorted(groups, np.arange(count + 1))]
        return Column(self.data, edges[:-1], edges[1:])


def joined(*parts: Column | bytes) -> Column:
    """Concatenates the parts in each row. The result's `data` holds its rows, in order, and nothing else."""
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
    """Returns a column that has the text where a flag is set, and is empty elsewhere."""
    return Column(_bytes(text), np.zeros(len(flags), np.int64), flags * np.int64(len(text)))


def numbers(values: Array) -> Column:
    """Formats numbers as JSON does, with null for NaN."""
    data = _bytes(orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY))
    ends = np.append(np.flatnonzero(data == ord(",")), len(data) - 1)[: len(values)]
    return Column(data, np.append(0, ends)[:-1] + 1, ends)


def amounts(values: Array) -> Column:
    """Formats feature values: an int32 exactly, and any other number as the float32 that it is stored as."""
    whole = (values == np.trunc(values)) & (np.abs(values) < 2**31)
    integers, reals = numbers(values[whole].astype(np.int64)), numbers(values[~whole].astype(np.float32))
    return joined(integers.spread(whole), reals.spread(~whole))


def hexadecimal(values: Array) -> Column:
    """Formats the low 32 bits as eight digits."""
    starts = 8 * np.arange(len(values))
    return Column(_bytes(values.astype(">u4").tobytes().hex().encode()), starts, starts + 8)


class Escapes:
    """Escapes a column's text, given a function that says how each byte is written."""

    def __init__(self, escape: Callable[[int], bytes]) -> None:
        self._table = Column.of([escape(byte) for byte in range(256)])

    def __call__(self, column: Column) -> Column:
        sizes = column.ends - column.starts
        letters = column.data[np.arange(sizes.sum()) + np.repeat(column.starts - (np.cumsum(sizes) - sizes), sizes)]
        encoded = joined(self._table.take(letters))
        edges = np.append(0, encoded.ends)[np.append(0, np.cumsum(sizes))]
        return Column(encoded.data, edges[:-1], edges[1:])


def _bytes(text: bytes) -> Array:
    # The array is writable, because numba would compile a kernel again for a read-only one.
    return np.frombuffer(bytearray(text), np.uint8)


@kernel
def _append(data: Array, starts: Array, ends: Array, out: Array, filled: Array) -> None:
    for row in range(len(starts)):
        size = ends[row] - starts[row]
        source, target = np.uint64(starts[row]), np.uint64(filled[row])
        for at in range(np.uint64(size)):
            out[target + at] = data[source + at]
        filled[row] += size
