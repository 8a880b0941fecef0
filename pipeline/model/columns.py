"""Copies the weights of one ad into columns, so that the processor can work on many of them at once."""

from typing import NamedTuple

import numpy as np

from pipeline.features.expand import ROOM_PER_AD
from pipeline.features.families import BIAS, KINDS, USER_HISTORY
from pipeline.formats.container import record_type
from pipeline.model.priors import first_precision_of, start_family
from pipeline.model.state import WEIGHT, ModelState
from pipeline.native.intrinsics import copy_row, prefetch
from pipeline.native.kernels import Array, inner

BIAS_FADING = -1
"""Marks the bias in the `fading` column."""
_PREFETCH_AHEAD = 192

_HEAVY_PRECISION, _HEAVY_FAMILIES = 15.0, 0x5555
"""A user with this much history may be an id that many share, such as "anonymous", whose history means nothing. The
weights of such users get families of their own, so that they do not distort the others' variances.
"""
_OF_USER = sum(1 << number for number, kind in enumerate(KINDS) if kind.group in ("user:history", "ad_user:history"))

# This is not a power of two, or the columns would compete for the same cache lines.
_LENGTH = ROOM_PER_AD + 48
# The columns form one record, so that the compiler can see that they do not overlap.
_NUMBERS = record_type(
    **dict.fromkeys(("evidence", "precision", "trace", "prior", "x", "v", "gradient"), f"{_LENGTH}f4"),
    **dict.fromkeys(("stamp", "fading", "family"), f"{_LENGTH}i4"),
)


class Columns(NamedTuple):
    numbers: Array
    weights: Array

    @classmethod
    def empty(cls) -> Columns:
        return cls(np.empty(1, _NUMBERS), np.empty(ROOM_PER_AD, WEIGHT))


@inner
def gather(model: ModelState, coordinates: Array, span: Array, to_learn: bool, columns: Columns) -> int:
    """Fills the columns from the model, and returns the number of the ad's coordinates."""
    ad, start, count, all_known = columns.numbers[0], span[0], span[1] - span[0], True
    # Ads lie in the buffer in the order in which they are first needed.
    ahead = min(start + _PREFETCH_AHEAD, len(coordinates) - count)
    for index in range(count):
        prefetch(model.weights, coordinates[ahead + index].index)
        copy_row(model.weights, coordinates[start + index].index, columns.weights, index)
        ad.family[index] = coordinates[start + index].family
        ad.prior[index] = model.families[ad.family[index]].prior_precision
    is_heavy = False
    for index in range(count):
        stored, coordinate = columns.weights[index], coordinates[start + index]
        ad.evidence[index], ad.precision[index], ad.trace[index] = stored.weight, stored.precision, stored.trace
        ad.stamp[index], ad.fading[index], ad.x[index] = stored.stamp, coordinate.fading, coordinate.x
        all_known &= ad.prior[index] > 0
        is_heavy |= (coordinate.kind == USER_HISTORY) & (stored.precision > _HEAVY_PRECISION)
    for index in range(0 if all_known else count):
        coordinate = coordinates[start + index]
        prior = model.families[coordinate.family].prior_precision
        ad.prior[index] = prior or first_precision_of(coordinate)
        if to_learn and not prior:
            start_family(model, coordinate.family, ad.prior[index], coordinate.kind)
    for index in range(count if is_heavy else 0):
        kind = coordinates[start + index].kind
        if _OF_USER >> kind & 1:
            ad.family[index] ^= _HEAVY_FAMILIES
            if to_learn and not model.families[ad.family[index]].prior_precision:
                start_family(model, ad.family[index], ad.prior[index], kind)
            ad.prior[index] = model.families[ad.family[index]].prior_precision or ad.prior[index]
    if count and coordinates[start].kind == BIAS:
        ad.fading[0] = BIAS_FADING
    return int(count)


@inner
def scatter(model: ModelState, coordinates: Array, columns: Columns) -> None:
    """Writes the weights back to the model, and adds each one's `gradient` to its family's."""
    ad = columns.numbers[0]
    for index in range(len(coordinates)):
        stored = columns.weights[index]
        stored.weight, stored.precision = ad.evidence[index], ad.precision[index]
        stored.trace, stored.stamp = ad.trace[index], ad.stamp[index]
    for index in range(len(coordinates)):
        copy_row(columns.weights, index, model.weights, coordinates[index].index)
        model.families[ad.family[index]].gradient += ad.gradient[index]
