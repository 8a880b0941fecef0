"""Records that have not been parsed yet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.native.kernels import Array


class RawRecords(NamedTuple):
    """Many records in one buffer, in order, with at least a byte between them."""

    data: bytes | memoryview
    starts: Array
    ends: Array

    @classmethod
    def of(cls, records: Sequence[bytes]) -> RawRecords:
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        ends = np.cumsum(sizes + 1) - 1
        return cls(b"\n".join(records), ends - sizes, ends)

    @classmethod
    def of_lines(cls, lines: bytes) -> RawRecords:
        ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))
        if not lines.endswith(b"\n"):
            ends = np.append(ends, len(lines))
        return cls(lines, np.concatenate([[0], ends[:-1] + 1]), ends)

    def between(self, start: int, end: int) -> RawRecords:
        """Returns a range of the records, which must not be empty."""
        starts, ends = self.starts[start:end], self.ends[start:end]
        return RawRecords(self.data[starts[0] : ends[-1] + 1], starts - starts[0], ends - starts[0])

    def record(self, index: int) -> bytes:
        return bytes(self.data[self.starts[index] : self.ends[index]])
