"""Which cells have changed since the last version, so that a delta and its checksum cost no scan of the model."""

import numpy as np

from pipeline.instances import SERVED
from pipeline.kernels import Array, inline, kernel
from pipeline.model.bayes import memo_of
from pipeline.model.state import Model, digest_of, digest_term


class Journal:
    def __init__(self, model: Model, digest: int) -> None:
        self._touched = np.zeros(-(-len(model.cells) // 64), np.uint64)
        # The digest, less the terms of the cells touched.
        self._rest = np.array([digest % 2**64], np.uint64)

    def note(self, model: Model, coordinates: Array, instances: Array) -> None:
        """Call before learning these."""
        _note(model, coordinates, instances, self._touched, self._rest)

    def take(self, model: Model) -> tuple[Array, int]:
        """The cells that may have changed, in order, and the model's digest now."""
        numbers = np.empty(int(np.bitwise_count(self._touched).sum()), np.uint32)
        _list_and_clear(self._touched, numbers)
        digest = (int(self._rest[0]) + digest_of(numbers, model.cells.take(numbers), model.bits)) % 2**64
        self._rest[0] = digest
        return numbers, digest


@kernel
def _note(model: Model, coordinates: Array, instances: Array, touched: Array, rest: Array) -> None:
    for coordinate in coordinates:
        _touch(model, coordinate.cell, touched, rest)
    for instance in instances:
        if instance.kind == SERVED:
            _touch(model, memo_of(model, instance.key), touched, rest)


@inline
def _touch(model: Model, number: int, touched: Array, rest: Array) -> None:
    word, bit = np.uint64(number >> 6), np.uint64(1) << np.uint64(number & 63)
    if not touched[word] & bit:
        touched[word] |= bit
        rest[0] -= digest_term(number, model.cells[number], model.bits)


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
