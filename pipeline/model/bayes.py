"""The default learner: Bayesian logistic regression with a diagonal Gaussian, and a learned prior for each family.

A cell holds evidence z and precision n. Its weight follows from them and from its family's prior variance V, so a
change in V at once rescales all that the family has learned.

    v = 1 / (1 / V + n)    w = (z - n C) v
    p = sigmoid(-4 + sum(w x))    h = p (1 - p)    d = 1 / (1 + h sum(v x²))
    impression:  r = -p    w += d r v x    n += d h x²    C += d r / N    N += d h
    click:       r = +1    w += d r v x                   C += d r / N

A click's residual of 1 undoes the negative that its impression gave, so the predictions are calibrated.

C centres the features. Without it every common feature takes the whole of any surprise in the overall click rate, and
together they overshoot. n / N is how common a feature is, so n C is its share of all the residuals. The bias is not
centred. No x may be above 1, or its share would be overstated and the weights could diverge.
"""

import math

import numpy as np

from pipeline.features.coordinates import HALF_LIVES_MS, LASTING
from pipeline.features.expand import Examples, side_of
from pipeline.features.families import BIAS
from pipeline.instances import NEGATIVE, POSITIVE, SERVED
from pipeline.kernels import Array, Record, inline, inner, kernel, prefetch
from pipeline.model.priors import TUNE_EVERY, prior_precision_of, start_family, tune_priors
from pipeline.model.state import Model, memo_cells, weight_cells
from pipeline.times import DAY_MS, HOUR_MS, SECOND_MS

_PRIOR_LOG_ODDS = -4.0
_MAX_LOG_ODDS = 20.0
_MAX_PRECISION = 10_000.0
"""Keeps every weight able to follow a drift."""
_KEPT_PRECISION, _LASTING_FADE_PER_SECOND = 10.0, SECOND_MS / (14 * DAY_MS)
"""A lasting weight slowly forgets while it knows more than this. The well known can drift; the rare lose nothing."""
_BIAS_KEPT_PRECISION, _BIAS_FADE_PER_SECOND = 500.0, SECOND_MS / (2 * HOUR_MS)
"""The bias follows the click rate of the last few hundred clicks, or of the last few hours if that is more."""
_FIRST_CURVATURE = 0.5

_CORRECTION_DECAY = 1 - 1 / 10_000
_CORRECTION_PRIOR = 5.0
"""As if this many clicks had been predicted rightly."""

_FADE_PER_SECOND = np.concatenate([[0], SECOND_MS / HALF_LIVES_MS[1:]])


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
def _seconds(time_ms: int) -> int:
    return int(time_ms // SECOND_MS & 0xFFFFFFFF)


@inline
def _dilution(coordinate: Record, cell: Record, now: int) -> float:
    """What the cell's evidence and precision are to be divided by, for the time since it was settled."""
    if coordinate.fading != LASTING:
        per_second = _FADE_PER_SECOND[coordinate.fading]
    elif coordinate.kind == BIAS:
        per_second = _BIAS_FADE_PER_SECOND * (cell.precision > _BIAS_KEPT_PRECISION)
    else:
        per_second = _LASTING_FADE_PER_SECOND * (cell.precision > _KEPT_PRECISION)
    return float(1 + per_second * max(0, now - np.int64(cell.stamp)))


@inline
def _centre_for(coordinate: Record, centre: float) -> float:
    return 0.0 if coordinate.kind == BIAS else centre


@inner
def _log_odds(model: Model, ad: Array) -> float:
    total, centre, now = _PRIOR_LOG_ODDS, model.totals[0].centre, _seconds(model.totals[0].time_ms)
    for coordinate in ad:
        cell, prior_precision = model.cells[coordinate.cell], prior_precision_of(model, coordinate)
        if coordinate.fading != LASTING:
            prior_precision *= _dilution(coordinate, cell, now)
        evidence = cell.weight - cell.precision * _centre_for(coordinate, centre)
        total += evidence * coordinate.x / (prior_precision + cell.precision)
    return float(total)


@inner
def _prepare(model: Model, ad: Array, requested: int) -> tuple[float, float]:
    """Gives the ad's log odds and their variance. First it settles the cells last settled before that second."""
    total, variance, centre, now = _PRIOR_LOG_ODDS, 0.0, model.totals[0].centre, _seconds(model.totals[0].time_ms)
    for coordinate in ad:
        cell, family, x = model.cells[coordinate.cell], model.families[coordinate.family], np.float64(coordinate.x)
        if not family.prior_precision:
            start_family(model, coordinate)
        evidence, precision, is_due = np.float64(cell.weight), np.float64(cell.precision), cell.stamp < requested
        left = 1 / _dilution(coordinate, cell, now) if is_due else 1.0
        evidence, precision = evidence * left, precision * left
        v = 1 / (family.prior_precision + precision)
        weight = (evidence - precision * _centre_for(coordinate, centre)) * v
        if is_due:
            cell.weight, cell.precision, cell.stamp = evidence, precision, now
            # The derivative of the weight by log V. It is kept from now until a later request, because one that saw a
            # request's own negatives would credit the family with predicting what it had already been told.
            cell.trace = weight * v * family.prior_precision
        total += weight * x
        variance += v * x * x
    return float(total), float(variance)


@inner
def _learn_single(model: Model, ad: Array, instance: Record) -> None:
    totals, is_click = model.totals[0], instance.kind == POSITIVE
    log_odds, variance = _prepare(model, ad, 0 if is_click else _seconds(instance.request_time))
    p = _sigmoid(log_odds)
    damping = 1 / (1 + p * (1 - p) * variance)
    residual, curvature = (1.0, 0.0) if is_click else (-p, damping * p * (1 - p))
    centre = totals.centre
    for coordinate in ad:
        cell, family, x = model.cells[coordinate.cell], model.families[coordinate.family], np.float64(coordinate.x)
        family.gradient += residual * x * cell.trace
        evidence = cell.weight + damping * residual * x
        added = curvature * x * x if cell.precision < _MAX_PRECISION else 0.0
        # The evidence grows with the precision, so that the weight stays where the step has put it.
        uncentred = evidence + family.prior_precision * _centre_for(coordinate, centre)
        cell.weight = evidence + added * uncentred / (family.prior_precision + cell.precision)
        cell.precision += added
    totals.centre += damping * residual / (_FIRST_CURVATURE + totals.curvature)
    totals.curvature += curvature

    memo = model.cells[memo_of(model, instance.key)]
    if not is_click and memo.stamp == instance.key >> 32 & 0xFFFFFFFF:
        totals.served_sum = totals.served_sum * _CORRECTION_DECAY + memo.weight
        totals.learned_sum = totals.learned_sum * _CORRECTION_DECAY + p
    totals.singles += 1
    if totals.singles % TUNE_EVERY == 0:
        tune_priors(model)


@inner
def _learn_pair(model: Model, clicked: Array, skipped: Array, weight: float) -> None:
    """The logistic loss on the difference. Its two ads were learned as singles too, so it adds no precision."""
    ahead, variance = _prepare(model, clicked, 0)
    behind, more_variance = _prepare(model, skipped, 0)
    p = _sigmoid(ahead - behind)
    step = weight * (1 - p) / (1 + weight * p * (1 - p) * (variance + more_variance))
    for coordinate in clicked:
        model.cells[coordinate.cell].weight += step * coordinate.x
    for coordinate in skipped:
        model.cells[coordinate.cell].weight -= step * coordinate.x
