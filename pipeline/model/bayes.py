"""The default learner: Bayesian logistic regression with a diagonal Gaussian, and a learned prior for each family.

    p = sigmoid(-4 + sum(w x))    h = p (1 - p)    v = 1 / (1 / V[family] + n)    d = 1 / (1 + h sum(v x²))
    impression:  r = -p    w += d r v x    n += d h x²
    click:       r = +1    w += d r v x

A click's r of 1 undoes the negative that its impression gave, so the predictions are calibrated.
V is tuned online: a cell's trace says how its weight would differ under a larger V, and the residual says if that
would have helped.
"""

import math

import numpy as np

from pipeline.features.coordinates import HALF_LIVES_MS, LASTING
from pipeline.features.expand import Examples, side_of
from pipeline.instances import NEGATIVE, POSITIVE, SERVED
from pipeline.kernels import Array, Record, inline, inner, kernel, prefetch
from pipeline.model.state import Model, memo_cells, weight_cells
from pipeline.times import SECOND_MS

_PRIOR_LOG_ODDS = -4.0
_MAX_LOG_ODDS = 20.0
_MAX_PRECISION = 10_000.0
"""Keeps every weight able to follow a drift."""

_FIRST_LOG_VARIANCE = math.log(0.02)
_MIN_LOG_VARIANCE, _MAX_LOG_VARIANCE = -9.0, 1.0
_TUNE_EVERY = 128
_TUNING_RATE = 0.3
_ENERGY_DECAY = 0.995
_MIN_ENERGY = 1e-12

_CORRECTION_DECAY = 1 - 1 / 20_000
_CORRECTION_PRIOR = 5.0
"""As if this many clicks had been predicted rightly."""

_FADE_PER_SECOND = np.concatenate([[0], math.log(2) * SECOND_MS / HALF_LIVES_MS[1:]])


@kernel
def predict(model: Model, examples: Examples, out: Array) -> None:
    for row in range(len(out)):
        out[row] = _served(model, _log_odds(model, side_of(examples, row, 0)))


@kernel
def learn(model: Model, examples: Examples, instances: Array, predictions: Array) -> None:
    """Learns the instances in order. For each SERVED row it writes what the model would answer at that point."""
    for row in range(len(instances)):
        if row + 1 < len(instances):
            for side in range(2):
                for coordinate in side_of(examples, row + 1, side):
                    prefetch(model.cells, coordinate.cell)
        instance, ad = instances[row], side_of(examples, row, 0)
        if instance.kind == SERVED:
            log_odds = _log_odds(model, ad)
            predictions[row] = _served(model, log_odds)
            memo = model.cells[memo_of(model, instance.key)]
            memo.weight, memo.stamp = _sigmoid(log_odds), instance.key >> 32
            continue
        model.totals[0].time_ms = instance.time
        if instance.kind in (NEGATIVE, POSITIVE):
            _learn_single(model, ad, instance)
        else:
            _learn_pair(model, ad, side_of(examples, row, 1), instance.weight)


@inline
def memo_of(model: Model, key: int) -> int:
    return weight_cells(model.bits) + (key & memo_cells(model.bits) - 1)


@inline
def _sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-max(-_MAX_LOG_ODDS, min(log_odds, _MAX_LOG_ODDS))))


@inline
def _served(model: Model, log_odds: float) -> float:
    """A long list's negatives all land before its click, so weights are higher at a request than while it is learned.

    The odds are corrected by the running ratio of the two predictions.
    """
    totals = model.totals[0]
    ratio = (totals.learned_sum + _CORRECTION_PRIOR) / (totals.served_sum + _CORRECTION_PRIOR)
    return _sigmoid(log_odds + math.log(ratio))


@inline
def _now(model: Model) -> int:
    return int(model.totals[0].time_ms // SECOND_MS & 0xFFFFFFFF)


@inline
def _faded(model: Model, coordinate: Record, cell: Record) -> float:
    """What is left of a fading cell since it last changed."""
    return math.exp(_FADE_PER_SECOND[coordinate.fading] * min(0, np.int64(cell.stamp) - _now(model)))


@inner
def _log_odds(model: Model, ad: Array) -> float:
    total = _PRIOR_LOG_ODDS
    for coordinate in ad:
        cell = model.cells[coordinate.cell]
        weight = np.float64(cell.weight)
        total += (weight if coordinate.fading == LASTING else weight * _faded(model, coordinate, cell)) * coordinate.x
    return float(total)


@inner
def _prepare(model: Model, ad: Array) -> tuple[float, float]:
    """Brings the ad's cells up to now. Gives its log odds, and their variance."""
    total, variance = _PRIOR_LOG_ODDS, 0.0
    for coordinate in ad:
        cell, family, x = model.cells[coordinate.cell], model.families[coordinate.family], np.float64(coordinate.x)
        if coordinate.fading != LASTING:
            left = _faded(model, coordinate, cell)
            cell.weight, cell.precision, cell.trace = cell.weight * left, cell.precision * left, cell.trace * left
            cell.stamp = _now(model)
        if not family.prior_precision:
            _start_family(model, coordinate.family)
        total += cell.weight * x
        variance += x * x / (family.prior_precision + cell.precision)
    return float(total), float(variance)


@inner
def _start_family(model: Model, slot: int) -> None:
    family, totals = model.families[slot], model.totals[0]
    family.log_variance, family.prior_precision, family.energy = _FIRST_LOG_VARIANCE, math.exp(-_FIRST_LOG_VARIANCE), 1
    model.seen[totals.families] = slot
    totals.families += 1


@inner
def _learn_single(model: Model, ad: Array, instance: Record) -> None:
    log_odds, variance = _prepare(model, ad)
    p = _sigmoid(log_odds)
    damping = 1 / (1 + p * (1 - p) * variance)
    residual, curvature = (1.0, 0.0) if instance.kind == POSITIVE else (-p, damping * p * (1 - p))
    for coordinate in ad:
        cell, family, x = model.cells[coordinate.cell], model.families[coordinate.family], np.float64(coordinate.x)
        v = 1 / (family.prior_precision + cell.precision)
        step = damping * residual * v * x
        family.gradient += residual * x * cell.trace
        cell.trace = cell.trace * max(0.0, 1 - curvature * v * x * x) + step * v * family.prior_precision
        cell.weight += step
        cell.precision = min(cell.precision + curvature * x * x, _MAX_PRECISION)

    totals, memo = model.totals[0], model.cells[memo_of(model, instance.key)]
    if instance.kind == NEGATIVE and memo.stamp == instance.key >> 32 & 0xFFFFFFFF:
        totals.served_sum = totals.served_sum * _CORRECTION_DECAY + memo.weight
        totals.learned_sum = totals.learned_sum * _CORRECTION_DECAY + p
    totals.singles += 1
    if totals.singles % _TUNE_EVERY == 0:
        _tune_priors(model)


@inner
def _tune_priors(model: Model) -> None:
    for slot in model.seen[: model.totals[0].families]:
        family = model.families[slot]
        family.energy = max(_ENERGY_DECAY * family.energy + family.gradient**2, _MIN_ENERGY)
        tuned = family.log_variance + _TUNING_RATE * family.gradient / math.sqrt(family.energy)
        family.log_variance = max(_MIN_LOG_VARIANCE, min(tuned, _MAX_LOG_VARIANCE))
        family.prior_precision, family.gradient = math.exp(-family.log_variance), 0


@inner
def _learn_pair(model: Model, clicked: Array, skipped: Array, weight: float) -> None:
    """The logistic loss on the difference. Its two ads were learned as singles too, so it adds no precision."""
    ahead, variance = _prepare(model, clicked)
    behind, more_variance = _prepare(model, skipped)
    p = _sigmoid(ahead - behind)
    step = weight * (1 - p) / (1 + weight * p * (1 - p) * (variance + more_variance))
    _move(model, clicked, step)
    _move(model, skipped, -step)


@inner
def _move(model: Model, ad: Array, step: float) -> None:
    for coordinate in ad:
        cell = model.cells[coordinate.cell]
        cell.weight += step * coordinate.x / (model.families[coordinate.family].prior_precision + cell.precision)
