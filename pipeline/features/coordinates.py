"""The buffer of an ad's features. Each is a *coordinate*: the index of a weight, a family and a value."""

from typing import NamedTuple

import numpy as np

from pipeline.config.limits import MAX_VALUES_PER_AD
from pipeline.features.families import Family
from pipeline.formats.container import record_type
from pipeline.native.hashing import spread
from pipeline.native.kernels import Array, inline, shared
from pipeline.times import HOUR_MS

FAMILY_SLOTS = 1 << 16
COORDINATE = record_type(index="u4", family="u2", kind="u2", fading="i4", x="f4")
ORIGIN = record_type(kind="i8", first="i8", second="i8")

LASTING, USER_FADING, AD_FADING, TOPIC_FADING = range(4)
HALF_LIVES_MS = np.array([0, 2 * HOUR_MS, 4 * HOUR_MS, 8 * HOUR_MS])
"""These are indexed by `fading`. An id also has a second weight, which decays, to model a short-term interest."""

MAX_COORDINATES_PER_AD = 8 * MAX_VALUES_PER_AD
"""No kernel checks this, so every family must keep a bound that leaves the sum below it."""


@shared
def lasting_weights(bits: int) -> int:
    return 1 << bits


@shared
def fading_weights(bits: int) -> int:
    """Fading weights follow the lasting ones, so that a collision never makes a lasting weight fade."""
    return 1 << bits - 3


class Sink(NamedTuple):
    coordinates: Array
    origins: Array
    """This is empty unless a score is being explained. Then it holds each coordinate's kind and fields."""
    bits: int
    kinds: int
    """A bit for each kind of family that the model uses."""


@inline
def wants(sink: Sink, kind: int) -> bool:
    return bool(sink.kinds >> kind & 1)


@inline
def put(sink: Sink, count: int, family: Family, value: int, x: float, fading: int) -> int:
    """Adds a coordinate after the first `count`, and returns the new count. `value` identifies it within its family.

    `x` must be at most 1, for the default learner to centre it.
    """
    if not wants(sink, family.kind):
        return count
    coordinate, key = sink.coordinates[count], spread(family.hash ^ value) >> np.uint64(64 - sink.bits)
    if fading == LASTING:
        coordinate.index = key
    else:
        coordinate.index = lasting_weights(sink.bits) + (np.int64(key) & fading_weights(sink.bits) - 1)
    coordinate.family, coordinate.fading, coordinate.kind, coordinate.x = family.hash >> 48, fading, family.kind, x
    if len(sink.origins):
        origin = sink.origins[count]
        origin.kind, origin.first, origin.second = family.kind, family.first, family.second
    return count + 1
