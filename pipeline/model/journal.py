"""Which cells have changed since the last version, so that a delta and its checksum cost no scan of the model."""

import numpy as np

from pipeline.model.state import ModelState, digest_term
from pipeline.native.kernels import Array, inline, kernel

_GROUP = 8
"""Cells whose share of the digest is kept as one sum. To note a cell is then to set a bit, with no look at the cell."""


class Journal:
    def __init__(self, model: ModelState) -> None:
        self.touched = np.zeros(-(-len(model.cells) // 64), np.uint64)
        self._sums = np.zeros(len(self.touched) * 64 // _GROUP, np.uint64)
        self._digest = _add_up_again(model, np.ones(len(self._sums), np.uint8), self._sums)

    def note(self, coordinates: Array) -> None:
        _note(coordinates, self.touched)

    def take(self, model: ModelState) -> tuple[Array, int]:
        """The cells that may have changed, in order, and the model's digest now."""
        self._digest += _add_up_again(model, self.touched.view(np.uint8), self._sums)
        numbers = np.empty(int(np.bitwise_count(self.touched).sum()), np.uint32)
        _list_and_clear(self.touched, numbers)
        return numbers, self._digest % 2**64


@kernel
def _note(coordinates: Array, touched: Array) -> None:
    for coordinate in coordinates:
        touch(touched, coordinate.cell)


@inline
def touch(touched: Array, number: int) -> None:
    """`touched` is a journal's, or empty."""
    if len(touched):
        touched[number >> 6] |= np.uint64(1) << np.uint64(number & 63)


@kernel
def _add_up_again(model: ModelState, touched_groups: Array, sums: Array) -> int:
    """Gives the change in their total."""
    change = np.uint64(0)
    for group in range(len(sums)):
        if touched_groups[group]:
            total = np.uint64(0)
            for number in range(_GROUP * group, min(_GROUP * (group + 1), len(model.cells))):
                total += digest_term(number, model.cells[number])
            change, sums[group] = change + total - sums[group], total
    return int(np.int64(change))


@kernel
def _list_and_clear(touched: Array, numbers: Array) -> None:
    count = 0
    for word in range(len(touched)):
        bits, number = touched[word], 64 * word
        touched[word] = 0
        while bits:
            # Writing every number and keeping some is quicker than a branch. The last one written is always kept.
            numbers[count] = number
            count += int(np.int64(bits & np.uint64(1)))
            bits >>= np.uint64(1)
            number += 1
