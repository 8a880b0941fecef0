"""The array types that the simulator's parts pass to each other, and a draw that numpy lacks."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def choose_by_row(rng: np.random.Generator, weights: Floats) -> Ints:
    """One column from each row, in proportion to that row's weights."""
    chosen: Ints = np.argmax(weights / rng.exponential(size=weights.shape), axis=1)
    return chosen
