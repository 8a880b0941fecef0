"""A ring buffer that caches runs of words, and looks up a whole array of keys without a Python loop."""

import numpy as np

from pipeline.native.kernels import Array
from pipeline.types.ads import WORD


class RingCache:
    def __init__(self, size: int, keys: int) -> None:
        self.words = np.empty(max(size, 1), WORD)
        self._written = 0
        """Positions count on past the end of the array."""
        self._slots = np.zeros((keys | 1, 2), np.int64)
        """A direct-mapped table. Each row holds a key plus one, and the position of its run."""

    def add(self, words: Array, keys: Array, starts: Array) -> None:
        size = len(self.words)
        if len(words) > size:
            return
        if self._written % size + len(words) > size:
            self._written += -self._written % size
        self.words[self._written % size :][: len(words)] = words
        self._slots[keys % len(self._slots)] = np.column_stack([keys + 1, self._written + starts])
        self._written += len(words)

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Returns whether each key is cached, and where its run starts if so."""
        held, positions = self._slots.take(keys % len(self._slots), axis=0).T
        return (held == keys + 1) & (positions >= self._written - len(self.words)), positions % len(self.words)
