"""The prior variance of each family's weights, which the default learner tunes as it goes.

A family's gradient says whether a larger variance would have predicted the latest instances better. The logarithm of
the variance follows it, in steps that are scaled by the gradient's own recent size.
"""

import math

import numpy as np

from pipeline.features.families import BIAS, KINDS
from pipeline.model.state import ModelState
from pipeline.native.kernels import Record, inline, inner

TUNE_EVERY = 256
"""The variances are tuned after this many single instances."""
_FIRST_VARIANCES = np.array([kind.variance for kind in KINDS])
_MIN_LOG_VARIANCE, _MAX_LOG_VARIANCE = -9.0, 1.0
_TUNING_RATE = 0.6
_FIRST_ENERGY, _MIN_ENERGY = 0.02, 1e-12
_ENERGY_DECAY = 0.996


@inline
def first_precision_of(coordinate: Record) -> float:
    return float(1 / _FIRST_VARIANCES[coordinate.kind])


@inline
def start_family(model: ModelState, slot: int, precision: float, kind: int) -> None:
    family, totals = model.families[slot], model.totals[0]
    family.log_variance, family.prior_precision = -math.log(np.float64(precision)), precision
    family.energy = 0 if kind == BIAS else _FIRST_ENERGY
    model.seen[totals.families] = slot
    totals.families += 1


@inner
def tune_priors(model: ModelState) -> None:
    """Takes one step for each family. The bias has no energy and is skipped: one weight says nothing of a variance."""
    for slot in model.seen[: model.totals[0].families]:
        family = model.families[slot]
        if family.energy > 0 and family.gradient:
            family.energy = max(_ENERGY_DECAY * family.energy + family.gradient**2, _MIN_ENERGY)
            tuned = family.log_variance + _TUNING_RATE * family.gradient / math.sqrt(family.energy)
            family.log_variance = max(_MIN_LOG_VARIANCE, min(tuned, _MAX_LOG_VARIANCE))
            family.prior_precision = math.exp(-family.log_variance)
        family.gradient = 0
