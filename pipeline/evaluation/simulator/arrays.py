"""The simulator's array types, and a random draw that numpy lacks."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def choose_by_row(rng: np.random.Generator, weights: Floats) -> Ints:
    """Draws one column from each row, in proportion to that row's weights."""
    chosen: Ints = np.argmax(weights / rng.exponential(size=weights.shape), axis=1)
    return chosen
