"""Cuts rows of events into runs that can be stored apart, and put together again in any order."""

from itertools import pairwise

import numpy as np

from pipeline.native.kernels import Array


def runs_of(rows: Array, length: int) -> list[tuple[int, int]]:
    """Returns the start and end of runs of about `length` rows. A request's rows stay in one run."""
    starts = np.append(np.flatnonzero(rows["first"]), len(rows))
    cuts = starts[np.searchsorted(starts, np.arange(length, len(rows), length))]
    return list(pairwise(sorted({0, *cuts.tolist(), len(rows)})))
