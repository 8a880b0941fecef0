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
A cell that an ad names twice is updated once.
"""

import math

import numpy as np

from pipeline.features.coordinates import AD_FADING, HALF_LIVES_MS, LASTING
from pipeline.features.expand import Examples
from pipeline.instances import NEGATIVE, POSITIVE, SERVED
from pipeline.kernels import Array, Record, inline, inner, kernel
from pipeline.model.columns import BIAS_FADING, Columns, gather, scatter
from pipeline.model.priors import TUNE_EVERY, tune_priors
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

_USER_FADE, _AD_FADE, _TOPIC_FADE = (SECOND_MS / HALF_LIVES_MS[1:]).tolist()
_FIXED_POINT, _LARGEST_TERM = 2.0**26, 31.0

F4 = np.float32


def predict(model: Model, examples: Examples, out: Array) -> None:
    _predict(model, examples.coordinates, examples.spans, Columns.empty(), out)


def learn(model: Model, examples: Examples, instances: Array, predictions: Array) -> None:
    """Learns the instances in order. For each SERVED row it writes what the model would answer at that point."""
    _learn(model, examples.coordinates, examples.spans, Columns.empty(), instances, predictions)


@kernel
def _predict(model: Model, coordinates: Array, spans: Array, columns: Columns, out: Array) -> None:
    for row in range(len(out)):
        count = gather(model, coordinates, spans[row, 0], False, columns)
        out[row] = _served(model, _log_odds(model.totals[0], columns.numbers[0], count))


@kernel
def _learn(model: Model, coordinates: Array, spans: Array, columns: Columns, instances: Array, out: Array) -> None:
    totals, ad = model.totals[0], columns.numbers[0]
    for row in range(len(instances)):
        instance = instances[row]
        count = gather(model, coordinates, spans[row, 0], instance.kind != SERVED, columns)
        if instance.kind == SERVED:
            log_odds = _log_odds(totals, ad, count)
            out[row] = _served(model, log_odds)
            memo = model.cells[memo_of(model, instance.key)]
            memo.weight, memo.stamp = _sigmoid(log_odds), instance.key >> 32
            continue
        totals.time_ms = instance.time
        if instance.kind in (NEGATIVE, POSITIVE):
            _learn_single(model, coordinates[spans[row, 0, 0] : spans[row, 0, 1]], columns, instance)
        else:
            _learn_pair(model, coordinates, spans[row], columns, instance.weight)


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
def _dilution(fading: int, precision: F4, seconds: int) -> F4:
    """What a cell's evidence and precision are to be divided by, so long after it was settled."""
    per_second = F4(_LASTING_FADE_PER_SECOND) if precision > F4(_KEPT_PRECISION) else F4(0)
    if fading == BIAS_FADING:
        per_second = F4(_BIAS_FADE_PER_SECOND) if precision > F4(_BIAS_KEPT_PRECISION) else F4(0)
    if fading > LASTING:
        per_second = F4(_USER_FADE) if fading < AD_FADING else F4(_TOPIC_FADE) if fading > AD_FADING else F4(_AD_FADE)
    return F4(1) + per_second * F4(np.int32(max(0, int(np.int32(seconds)))))


@inline
def _centre_for(fading: int, centre: F4) -> F4:
    return F4(0) if fading == BIAS_FADING else centre


@inline
def _fixed(term: F4) -> int:
    """Sums are of integers, which give the same answer in any order. So they are the same on every processor."""
    term = term if term < F4(_LARGEST_TERM) else F4(_LARGEST_TERM)
    return int(np.int32((term if term > F4(-_LARGEST_TERM) else F4(-_LARGEST_TERM)) * F4(_FIXED_POINT)))


@inner
def _log_odds(totals: Record, ad: Record, count: int) -> float:
    total, centre, now = 0, F4(totals.centre), _seconds(totals.time_ms)
    for index in range(count):
        fading, precision = ad.fading[index], ad.precision[index]
        dilution = _dilution(fading, precision, now - ad.stamp[index]) if fading > LASTING else F4(1)
        evidence = ad.evidence[index] - precision * _centre_for(fading, centre)
        total += _fixed(evidence * ad.x[index] / (ad.prior[index] * dilution + precision))
    return _PRIOR_LOG_ODDS + total / _FIXED_POINT


@inner
def _prepare(totals: Record, ad: Record, count: int, requested: int) -> tuple[float, float]:
    """Gives the ad's log odds and their variance. First it settles the cells last settled before that second."""
    total, variance, centre, now = 0, 0, F4(totals.centre), _seconds(totals.time_ms)
    for index in range(count):
        fading, stamp, prior, x = ad.fading[index], ad.stamp[index], ad.prior[index], ad.x[index]
        is_due = np.uint32(stamp) < np.uint32(requested)
        settled = np.int32(now) if is_due else stamp
        left = F4(1) / _dilution(fading, ad.precision[index], settled - stamp)
        evidence, precision = ad.evidence[index] * left, ad.precision[index] * left
        v = F4(1) / (prior + precision)
        weight = (evidence - precision * _centre_for(fading, centre)) * v
        ad.evidence[index], ad.precision[index], ad.stamp[index], ad.v[index] = evidence, precision, settled, v
        # The derivative of the weight by log V. It is kept from now until a later request, because one that saw a
        # request's own negatives would credit the family with predicting what it had already been told.
        kept = ad.trace[index]
        ad.trace[index] = weight * v * prior if is_due else kept
        total += _fixed(weight * x)
        variance += _fixed(v * x * x)
    return _PRIOR_LOG_ODDS + total / _FIXED_POINT, variance / _FIXED_POINT


@inner
def _step(ad: Record, count: int, residual: F4, damping: F4, curvature: F4, centre: F4) -> None:
    for index in range(count):
        x, precision = ad.x[index], ad.precision[index]
        evidence = ad.evidence[index] + damping * residual * x
        added = curvature * x * x if precision < F4(_MAX_PRECISION) else F4(0)
        # The evidence grows with the precision, so that the weight stays where the step has put it.
        uncentred = evidence + ad.prior[index] * _centre_for(ad.fading[index], centre)
        ad.evidence[index], ad.precision[index] = evidence + added * uncentred * ad.v[index], precision + added
        ad.gradient[index] = residual * x * ad.trace[index]


@inline
def _learn_single(model: Model, coordinates: Array, columns: Columns, instance: Record) -> None:
    totals, ad, is_click, count = model.totals[0], columns.numbers[0], instance.kind == POSITIVE, len(coordinates)
    log_odds, variance = _prepare(totals, ad, count, 0 if is_click else _seconds(instance.request_time))
    p = _sigmoid(log_odds)
    damping = 1 / (1 + p * (1 - p) * variance)
    residual, curvature = (1.0, 0.0) if is_click else (-p, damping * p * (1 - p))
    _step(ad, count, F4(residual), F4(damping), F4(curvature), F4(totals.centre))
    scatter(model, coordinates, columns)
    totals.centre += damping * residual / (_FIRST_CURVATURE + totals.curvature)
    totals.curvature += curvature

    memo = model.cells[memo_of(model, instance.key)]
    if not is_click and memo.stamp == instance.key >> 32 & 0xFFFFFFFF:
        totals.served_sum = totals.served_sum * _CORRECTION_DECAY + memo.weight
        totals.learned_sum = totals.learned_sum * _CORRECTION_DECAY + p
    totals.singles += 1
    if totals.singles % TUNE_EVERY == 0:
        tune_priors(model)


@inline
def _learn_pair(model: Model, coordinates: Array, spans: Array, columns: Columns, weight: float) -> None:
    """The logistic loss on the difference. Its two ads were learned as singles too, so it adds no precision."""
    totals, ad = model.totals[0], columns.numbers[0]
    ahead, variance = _prepare(totals, ad, spans[0, 1] - spans[0, 0], 0)
    behind, more_variance = _prepare(totals, ad, gather(model, coordinates, spans[1], True, columns), 0)
    p = _sigmoid(ahead - behind)
    step = F4(weight * (1 - p) / (1 + weight * p * (1 - p) * (variance + more_variance)))
    for coordinate in coordinates[spans[0, 0] : spans[0, 1]]:
        model.cells[coordinate.cell].weight += step * coordinate.x
    for coordinate in coordinates[spans[1, 0] : spans[1, 1]]:
        model.cells[coordinate.cell].weight -= step * coordinate.x
