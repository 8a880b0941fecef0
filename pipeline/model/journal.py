"""Records which rows of a state's sparse tables have changed, so that a delta and its checksum need no full scan."""

import numpy as np

from pipeline.model.tables import INDEX, Arrays, Digests, State, as_words, row_hash
from pipeline.native.kernels import Array, kernel, shared

_GROUP = 8
"""The hashes of this many rows are kept as one sum, so touching a row sets a bit and need not read the row."""


class Journal:
    def __init__(self, model: State) -> None:
        self._rows = {name: as_words(array) for name, array in model.sparse().items()}
        self.touched = {name: np.zeros(-(-len(rows) // 64), np.uint64) for name, rows in self._rows.items()}
        """A bitmap for each sparse table. Set its bits with `touch`."""
        self._sums = {name: np.zeros(len(bitmap) * 64 // _GROUP, np.uint64) for name, bitmap in self.touched.items()}
        self._digests = {
            name: _update_sums(self._rows[name], ~self.touched[name], sums) for name, sums in self._sums.items()
        }

    def take(self) -> tuple[Arrays, Digests]:
        """Returns the indices of the rows touched since the last call, and the state's present digests."""
        indices = {}
        for name, bitmap in self.touched.items():
            self._digests[name] += _update_sums(self._rows[name], bitmap, self._sums[name])
            indices[name] = np.empty(int(np.bitwise_count(bitmap).sum()), INDEX)
            _list_and_clear(bitmap, indices[name])
        return indices, dict(self._digests)


@shared
def touch(touched: Array, index: int) -> None:
    """Marks a row as changed. The bitmap is empty when nobody keeps a journal."""
    if len(touched):
        touched[index >> 6] |= np.uint64(1) << np.uint64(index & 63)


@kernel
def touch_coordinates(touched: Array, coordinates: Array) -> None:
    for coordinate in coordinates:
        touch(touched, coordinate.index)


@kernel
def _update_sums(rows: Array, touched: Array, sums: Array) -> int:
    """Recomputes the sums of the touched groups, and returns the change in their total."""
    change = np.uint64(0)
    for word in range(len(touched)):
        bits, group = touched[word], word * (64 // _GROUP)
        while bits:
            if bits & np.uint64((1 << _GROUP) - 1):
                total = np.uint64(0)
                for index in range(_GROUP * group, min(_GROUP * (group + 1), len(rows))):
                    total += row_hash(index, rows[index])
                change, sums[group] = change + total - sums[group], total
            bits >>= np.uint64(_GROUP)
            group += 1
    return int(np.int64(change))


@kernel
def _list_and_clear(touched: Array, indices: Array) -> None:
    count = 0
    for word in range(len(touched)):
        bits, index = touched[word], 64 * word
        touched[word] = 0
        while bits:
            # Writing every index and keeping some is quicker than a branch. The last one written is always kept.
            indices[count] = index
            count += int(np.int64(bits & np.uint64(1)))
            bits >>= np.uint64(1)
            index += 1
