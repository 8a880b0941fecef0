"""Word vectors as a model stores them: limited in number, quantised to bytes, and keyed by the parser's hashes."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from pipeline.errors import PctrError
from pipeline.features.field_names import Field
from pipeline.features.lookup import features_of_values
from pipeline.native.kernels import Array

MAX_WORDS = 100_000
MAX_BYTES = 16 << 20
MIN_DIMENSIONS, MAX_DIMENSIONS = 2, 1024
_CLIPPING_QUANTILE = 0.999
"""Larger numbers are clipped, so that a few huge ones do not round all the others to 0."""


@dataclass(frozen=True, eq=False)
class Vectors:
    hashes: Array
    """The words' hashes, in rising order."""
    rows: Array
    """One vector for each hash."""

    @classmethod
    def of(cls, entries: Iterable[tuple[str, Array]]) -> Vectors:
        """Takes words with the commonest first, and reads no more of them than it can keep."""
        entries = iter(entries)
        first = next(entries, None)
        if first is None:
            raise PctrError("it holds no vectors.")
        if not MIN_DIMENSIONS <= len(first[1]) <= MAX_DIMENSIONS:
            raise PctrError(f"a vector has {len(first[1]):,} numbers. Use {MIN_DIMENSIONS} to {MAX_DIMENSIONS:,}.")
        room = min(MAX_WORDS, MAX_BYTES // len(first[1]))
        # A phrase such as New_York also stands for the interest "new york".
        spellings = (
            (spelling, vector)
            for word, vector in chain([first], entries)
            for spelling in dict.fromkeys([word, word.replace("_", " ")])
        )
        words, vectors = zip(*islice(spellings, room), strict=True)
        hashes, firsts = _hashes_of(words)
        return cls(hashes, _as_bytes(np.array([vectors[index] for index in firsts], np.float32)))

    @cached_property
    def digest(self) -> str:
        """The digest is empty if there are no words."""
        both = hashlib.sha256(self.hashes.data)
        both.update(self.rows.reshape(-1).data)
        return both.hexdigest()[:16] if len(self.hashes) else ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vectors) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


NO_VECTORS = Vectors(np.empty(0, np.uint32), np.empty((0, 0), np.int8))


class LoadedName(str):
    """A `word_vectors` setting that holds what it names. Settings can thus bring vectors to code that does no I/O."""

    vectors: Vectors


def _hashes_of(words: tuple[str, ...]) -> tuple[Array, Array]:
    """Returns the words' distinct hashes, and the index of the first word with each. "Apple" and "apple" share one."""
    features, indices = features_of_values(Field.named("ad.topics"), words)
    hashes, firsts = np.unique(features.astype(np.uint32), return_index=True)
    return hashes, indices[firsts]


def _as_bytes(rows: Array) -> Array:
    """Quantises all vectors by one scale, which a cosine ignores. A vector's length says how much its word counts."""
    sizes = np.abs(rows[rows != 0])
    if not len(sizes) or not np.isfinite(sizes).all():
        raise PctrError("its numbers are all 0, or some are not finite.")
    largest = np.quantile(sizes, _CLIPPING_QUANTILE, method="higher")
    small: Array = np.rint(rows.clip(-largest, largest) / largest * 127).astype(np.int8)
    return small
