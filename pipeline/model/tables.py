"""How a learner declares its state, so that versions, checksums, files and copies need know nothing else of it.

A state is a named tuple of `bits` and some arrays, which kernels take whole. Each array is annotated as a `Sparse` or
a `Dense` table, and a class that also derives from `State` gains all the rest. `ModelState` is the example to follow.
Every state has the `totals` table, from which the trainer and the release gates read time and outages.

The order of the tables is part of the stored format and of the checksum.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self, get_type_hints

import numpy as np

from pipeline.native.hashing import mix, spread
from pipeline.native.kernels import Array, Record, inline, kernel

INDEX = np.dtype("<u4")

type Arrays = Mapping[str, Array]
type Digests = dict[str, int]
"""For each sparse table, the sum of its rows' hashes. A sum can be updated from just the rows that changed."""


@dataclass(frozen=True)
class Sparse:
    """A large table that starts as zeros. A snapshot holds its nonzero rows, and a delta the rows that were touched.

    A row's size is a multiple of 8 bytes. A hash table keeps its keys in a column of the rows.
    """

    row: np.dtype[Any]
    length: Callable[[int], int]
    """Returns the number of rows, given `bits`."""
    indexed_by_features: bool = False
    """If so, the rows that a batch's coordinates name count as touched. The method marks any others itself."""


@dataclass(frozen=True)
class Dense:
    """A small table, which every version holds whole."""

    row: np.dtype[Any]
    length: Callable[[int], int]
    in_use: Callable[[Arrays], Array] | None = None
    """Returns the indices of the only rows to store. It is given the dense tables of a state, or of a version."""
    reset: tuple[float, ...] | None = None
    """Replaces a row that holds a number that is not finite. By default, just that number becomes 0."""


class StateRows(NamedTuple):
    """The part of a state that one version holds."""

    indices: Arrays
    """For each sparse table, the rising indices of its `rows`."""
    rows: Arrays

    def arrays(self) -> Iterator[Array]:
        """Yields the arrays in the order in which they are stored."""
        for name, rows in self.rows.items():
            yield from (self.indices[name], rows) if name in self.indices else (rows,)

    def are_finite(self) -> bool:
        return all(np.isfinite(column).all() for rows in self.rows.values() for column in _float_columns(rows))

    def checksum(self, digests: Digests) -> str:
        """Returns the checksum of the state that has these dense tables and these digests."""
        whole = hashlib.blake2b(digest_size=8)
        for name, rows in self.rows.items():
            whole.update((digests[name] % 2**64).to_bytes(8) if name in self.indices else rows.tobytes())
        return whole.hexdigest()


class State:
    """The operations that every learner's state has. It may override `initialise` and `is_in_range`."""

    if TYPE_CHECKING:

        @property
        def bits(self) -> int: ...
        @property
        def totals(self) -> Array: ...

    def initialise(self) -> None:
        """Fills in the dense tables whose prior is not zero."""

    @staticmethod
    def is_in_range(rows: Arrays) -> bool:
        """Decides whether stored rows hold only values that the learner can safely compute with."""
        return True

    @classmethod
    @functools.cache
    def tables(cls) -> dict[str, Sparse | Dense]:
        hints = get_type_hints(cls, include_extras=True)
        return {name: hint.__metadata__[0] for name, hint in hints.items() if name != "bits"}

    @classmethod
    def prior(cls, bits: int) -> Self:
        state = cls._of(bits, {name: np.zeros(table.length(bits), table.row) for name, table in cls.tables().items()})
        state.initialise()
        return state

    @classmethod
    def _of(cls, bits: int, arrays: Arrays) -> Self:
        return cls(**{"bits": bits, **arrays})

    def arrays(self) -> Arrays:
        return {name: getattr(self, name) for name in self.tables()}

    def sparse(self) -> Arrays:
        return {name: getattr(self, name) for name, table in self.tables().items() if isinstance(table, Sparse)}

    def copy(self) -> Self:
        return self._of(
            self.bits, {name: _opaque(each).copy().view(each.dtype) for name, each in self.arrays().items()}
        )

    def cleared(self) -> Self:
        """Returns this state, reset to the prior."""
        for array in self.arrays().values():
            array.view(np.uint8).fill(0)
        self.initialise()
        return self

    def digests(self) -> Digests:
        return {name: _digest_of_all(as_words(array)) % 2**64 for name, array in self.sparse().items()}

    def checksum(self) -> str:
        return self.changes(dict.fromkeys(self.sparse(), np.empty(0, INDEX))).checksum(self.digests())

    def reset_non_finite(self) -> None:
        for name, table in self.tables().items():
            array = getattr(self, name)
            reset = np.zeros((), table.row) if isinstance(table, Sparse) else table.reset
            for column in _float_columns(array):
                damaged = np.nonzero(~np.isfinite(column))
                if reset is None:
                    column[damaged] = 0
                else:
                    array[damaged[0]] = reset

    def rows_in_use(self) -> Arrays:
        """Returns the indices of each sparse table's rows that are not zero, which a snapshot holds."""
        columns = {name: array.view(np.int64).reshape(len(array), -1).T for name, array in self.sparse().items()}
        return {
            name: np.flatnonzero(functools.reduce(np.bitwise_or, each)).astype(INDEX) for name, each in columns.items()
        }

    def changes(self, indices: Arrays) -> StateRows:
        """Copies out those rows of the sparse tables, and the dense tables."""
        arrays = self.arrays()
        return StateRows(indices, {name: _take(arrays[name], at) for name, at in self._places(indices, arrays).items()})

    def size_of(self, changes: StateRows) -> int:
        """Returns their size in bytes, without the tables that have `in_use`, which are too small to count."""
        counted = (name for name, table in self.tables().items() if isinstance(table, Sparse) or not table.in_use)
        return sum(changes.rows[name].nbytes for name in counted)

    @classmethod
    def stored_types(cls) -> list[np.dtype[Any]]:
        """Returns the type of each of `StateRows.arrays`."""
        types = ([INDEX, table.row] if isinstance(table, Sparse) else [table.row] for table in cls.tables().values())
        return [each for some in types for each in some]

    @classmethod
    def read_changes(cls, arrays: list[Array]) -> StateRows | None:
        """Reverses `StateRows.arrays`. Returns None if they are damaged."""
        stored, indices, rows = iter(arrays), {}, {}
        for name, table in cls.tables().items():
            if isinstance(table, Sparse):
                indices[name] = next(stored)
            rows[name] = next(stored)
        changes = StateRows(indices, rows)
        are_rising = all(len(at) == len(rows[name]) and (at[1:] > at[:-1]).all() for name, at in indices.items())
        return changes if are_rising and changes.are_finite() and cls.is_in_range(rows) else None

    def accepts(self, changes: StateRows) -> bool:
        """Decides whether each of their rows has a place of its own in this state."""
        return all(
            len(at) == len(changes.rows[name])
            and ((at >= 0) & (at < len(getattr(self, name)))).all()
            and (name in changes.indices or len(np.unique(at)) == len(at))
            for name, at in self._places(changes.indices, changes.rows).items()
        )

    def digests_after(self, changes: StateRows, digests: Digests) -> Digests:
        """Returns what this state's `digests` would be after `apply`."""
        return {
            name: digests[name] + digest_of(at, changes.rows[name]) - digest_of(at, _take(getattr(self, name), at))
            for name, at in changes.indices.items()
        }

    def apply(self, changes: StateRows) -> None:
        for name, at in self._places(changes.indices, changes.rows).items():
            _opaque(getattr(self, name)).put(at, _opaque(changes.rows[name]))

    def _places(self, indices: Arrays, dense: Arrays) -> Arrays:
        """Returns, for every table, the indices of the rows that a version holds."""
        places = {}
        for name, table in self.tables().items():
            if isinstance(table, Sparse):
                places[name] = indices[name]
            else:
                places[name] = table.in_use(dense) if table.in_use else np.arange(table.length(self.bits))
        return places


def _float_columns(rows: Array) -> list[Array]:
    columns = [rows[name] for name in rows.dtype.names] if rows.dtype.names else [rows]
    return [column for column in columns if column.dtype.kind == "f"]


def _opaque(rows: Array) -> Array:
    """Hides the rows' fields. numpy holds the GIL while it moves rows that have any, which would stall a scorer."""
    return rows.view(f"V{rows.itemsize}")


def _take(rows: Array, indices: Array) -> Array:
    return _opaque(rows).take(indices).view(rows.dtype)


def as_words(rows: Array) -> Array:
    """Views each row as 32-bit words. Their number is part of the type, so the compiler unrolls `row_hash`."""
    return rows.view([("words", "<u4", (2 * (rows.itemsize // 8),))])


def digest_of(indices: Array, rows: Array) -> int:
    """Returns what these rows, at these indices, add to their table's digest."""
    return _digest_of(indices, as_words(rows))


@kernel
def _digest_of(indices: Array, rows: Array) -> int:
    total = np.uint64(0)
    for number in range(len(indices)):
        total += row_hash(indices[number], rows[number])
    return int(np.int64(total))


@kernel
def _digest_of_all(rows: Array) -> int:
    total = np.uint64(0)
    for index in range(len(rows)):
        total += row_hash(index, rows[index])
    return int(np.int64(total))


@inline
def row_hash(index: int, row: Record) -> np.uint64:
    """Hashes a row of `as_words`, two words at a time from both ends. A row of zeros gives 0."""
    words, hashed, any_bits = row.words, int(np.int64(spread(index))), 0
    for number in range(len(words) // 2):
        pair = int(np.int64(words[number]) << 32 | np.int64(words[len(words) - 1 - number]))
        hashed, any_bits = mix(hashed ^ pair), any_bits | pair
    return np.uint64(hashed * (any_bits != 0))
