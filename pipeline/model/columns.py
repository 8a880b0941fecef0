"""The cells of the ad in hand, copied into columns so that the processor can work on many of them at once."""

from typing import NamedTuple

import numpy as np

from pipeline.features.expand import ROOM_PER_AD
from pipeline.features.families import BIAS
from pipeline.intrinsics import copy_row, prefetch
from pipeline.kernels import Array, inner
from pipeline.model.priors import first_precision_of, start_family
from pipeline.model.state import CELL, Model
from pipeline.packing import record_type

BIAS_FADING = -1
"""In place of the bias's `fading`."""
_PREFETCH_AHEAD = 192

# Not a power of two, or the columns would compete for the same lines of the cache.
_LENGTH = ROOM_PER_AD + 48
# One record, so that the compiler can see that they do not overlap.
_NUMBERS = record_type(
    **dict.fromkeys(("evidence", "precision", "trace", "prior", "x", "v", "gradient"), f"{_LENGTH}f4"),
    **dict.fromkeys(("stamp", "fading"), f"{_LENGTH}i4"),
)


class Columns(NamedTuple):
    numbers: Array
    cells: Array

    @classmethod
    def empty(cls) -> "Columns":
        return cls(np.empty(1, _NUMBERS), np.empty(ROOM_PER_AD, CELL))


@inner
def gather(model: Model, coordinates: Array, span: Array, to_learn: bool, columns: Columns) -> int:
    """Gives the number of the ad's coordinates."""
    ad, start, count, all_known = columns.numbers[0], span[0], span[1] - span[0], True
    # Ads lie in the buffer in the order in which they are first needed.
    ahead = min(start + _PREFETCH_AHEAD, len(coordinates) - count)
    for index in range(count):
        prefetch(model.cells, coordinates[ahead + index].cell)
        copy_row(model.cells, coordinates[start + index].cell, columns.cells, index)
        ad.prior[index] = model.families[coordinates[start + index].family].prior_precision
    for index in range(count):
        cell, coordinate = columns.cells[index], coordinates[start + index]
        ad.evidence[index], ad.precision[index], ad.trace[index] = cell.weight, cell.precision, cell.trace
        ad.stamp[index], ad.fading[index], ad.x[index] = cell.stamp, coordinate.fading, coordinate.x
        all_known &= ad.prior[index] > 0
    for index in range(0 if all_known else count):
        coordinate = coordinates[start + index]
        prior = model.families[coordinate.family].prior_precision
        ad.prior[index] = prior or (start_family(model, coordinate) if to_learn else first_precision_of(coordinate))
    if count and coordinates[start].kind == BIAS:
        ad.fading[0] = BIAS_FADING
    return int(count)


@inner
def scatter(model: Model, coordinates: Array, columns: Columns) -> None:
    """Puts the cells back, and adds each one's `gradient` to its family's."""
    ad = columns.numbers[0]
    for index in range(len(coordinates)):
        cell = columns.cells[index]
        cell.weight, cell.precision = ad.evidence[index], ad.precision[index]
        cell.trace, cell.stamp = ad.trace[index], ad.stamp[index]
    for index in range(len(coordinates)):
        copy_row(columns.cells, index, model.cells, coordinates[index].cell)
        model.families[coordinates[index].family].gradient += ad.gradient[index]
