"""The published learners: logistic regression by plain stochastic gradient descent, with one rate and L2.

    s = -4 + sum(w x)
    single with label y:   w = (1 - rate l2) w + rate (y - sigmoid(s)) x
    pair with weight c:    w = (1 - rate l2) w + rate c (1 - sigmoid(s - s')) (x - x')     where ' is the skipped ad
    prediction:            sigmoid(slope s + intercept)

Every update shrinks every weight. A weight catches up on that when next used, from the update count in its stamp.
No step exceeds rate c |x|, so no setting can make a weight overflow.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from pipeline.features.coordinates import LASTING
from pipeline.features.expand import Examples, coordinates_of
from pipeline.model.state import ModelState
from pipeline.native.intrinsics import prefetch
from pipeline.native.kernels import Array, Record, inline, inner, kernel
from pipeline.types.instances import POSITIVE, SERVED

_FIRST_SCORE = -4.0
"""Scores start here. From 0, the first ads' features would all be blamed for a click rate under a half."""
_MAX_LOG_ODDS = 30.0
_STAMP_MASK = 0xFFFFFFFF
_DIGIT_BITS = 11
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
_LEAST_KEPT = 1e-300


class Descent(NamedTuple):
    rate: float
    kept: Array
    """The fraction of a weight that survives so many updates, indexed by each digit of their number and its value."""
    slope: float
    intercept: float

    @classmethod
    def of(cls, rate: float, l2: float, slope: float, intercept: float) -> Descent:
        return cls(float(rate), _decay_table(rate * l2), float(slope), float(intercept))


@functools.lru_cache(16)
def _decay_table(lost: float) -> Array:
    """Precomputes `Descent.kept`, since an exponential for each weight would take most of the learner's time."""
    log_kept, values = math.log(max(1 - lost, _LEAST_KEPT)), range(_DIGIT_MASK + 1)
    return np.array([[math.exp(log_kept * (value << _DIGIT_BITS * digit)) for value in values] for digit in range(3)])


@kernel
def predict(model: ModelState, examples: Examples, descent: Descent, out: Array) -> None:
    for row in range(len(out)):
        out[row] = _served(model, coordinates_of(examples, row, 0), descent)


@kernel
def learn(model: ModelState, examples: Examples, instances: Array, descent: Descent, predictions: Array) -> None:
    """Learns the instances in order. For each SERVED row it writes what the model would answer at that point."""
    totals = model.totals[0]
    for row in range(len(instances)):
        if row + 1 < len(instances):
            for coordinate in coordinates_of(examples, row + 1, 0):
                prefetch(model.weights, coordinate.index)
        instance, ad, skipped = instances[row], coordinates_of(examples, row, 0), coordinates_of(examples, row, 1)
        if instance.kind == SERVED:
            predictions[row] = _served(model, ad, descent)
            continue
        if not instance.weight:
            continue
        score = _score(model, ad, descent)
        if instance.kind <= POSITIVE:
            residual = (instance.kind == POSITIVE) - _sigmoid(score)
        else:
            residual = 1 - _sigmoid(score - _score(model, skipped, descent))
        totals.singles += 1  # pairs too: it is the clock by which weights shrink
        step = descent.rate * instance.weight * residual
        _move(model, ad, descent, step)
        _move(model, skipped, descent, -step)


@inline
def _sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-max(-_MAX_LOG_ODDS, min(log_odds, _MAX_LOG_ODDS))))


@inline
def _served(model: ModelState, ad: Array, descent: Descent) -> float:
    return _sigmoid(descent.slope * _score(model, ad, descent) + descent.intercept)


@inline
def _weight(stored: Record, updates: int, descent: Descent) -> float:
    weight, age = np.float64(stored.weight), updates - np.int64(stored.stamp) & _STAMP_MASK
    for digit in range(3):
        weight *= descent.kept[digit, age >> _DIGIT_BITS * digit & _DIGIT_MASK]
    return float(weight)


@inner
def _score(model: ModelState, ad: Array, descent: Descent) -> float:
    total, updates = _FIRST_SCORE, model.totals[0].singles
    for coordinate in ad:
        if coordinate.fading == LASTING:
            total += _weight(model.weights[coordinate.index], updates, descent) * coordinate.x
    return float(total)


@inner
def _move(model: ModelState, ad: Array, descent: Descent, step: float) -> None:
    updates = model.totals[0].singles
    for coordinate in ad:
        if coordinate.fading == LASTING:
            stored = model.weights[coordinate.index]
            stored.weight, stored.stamp = _weight(stored, updates, descent) + step * coordinate.x, updates & _STAMP_MASK
