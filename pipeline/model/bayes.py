"""The default learner: Bayesian logistic regression with a diagonal Gaussian, and a learned prior for each family.

A feature has evidence z and precision n. Its weight follows from them and from its family's prior variance V, so a
change in V at once rescales all that the family has learned.

    v = 1 / (1 / V + n)    w = (z - n C) v
    p = sigmoid(-4 + sum(w x))    h = p (1 - p)    d = 1 / (1 + h sum(v x²))
    ad with label y:  r = y - p    w += d r v x    n += d h x²    C += d r / N    N += d h

`labels` says when each ad is learned, and `bursts` may give it a weight below 1, which scales r and h. A late click
has r = 1, which also undoes the negative that its ad was learned as, and adds a precision of 1 - p. So each makes the
next one's step smaller, and k of them move a weight by about log(1 + k v), as they would a Poisson rate.

C centres the features. Without it every common feature takes the whole of any surprise in the overall click rate, and
together they overshoot. n / N is how common a feature is, so n C is its share of all the residuals. The bias is not
centred. No x may be above 1, or its share would be overstated and the weights could diverge.
A weight that an ad names twice is updated once.

Every 256 instances, log V takes a normalised gradient step toward what would have predicted better, using each weight
as it was before the request's own labels.

Recent-history weights lose half their evidence in 2 hours (user), 4 hours (ad) or 8 hours (user and topic), and are not
learned from a log whose times are whole days. Other weights lose half in 14 days, but never fall below an n of 10. A
pause in all traffic counts as a day at most.

A pair takes a logistic step on the difference of its ads, and adds no precision. Its weight is small because the single
instances already carry its evidence, and on long lists a larger one costs NRIG.
"""

import math

import numpy as np

from pipeline.features.coordinates import AD_FADING, HALF_LIVES_MS, LASTING
from pipeline.features.expand import Examples
from pipeline.features.families import AD_HISTORY, AD_RECENT
from pipeline.model import bursts, pending_clicks
from pipeline.model.columns import BIAS_FADING, Columns, gather, scatter
from pipeline.model.priors import TUNE_EVERY, tune_priors
from pipeline.model.state import ModelState
from pipeline.model.updates import COUNT, LATE_CLICK
from pipeline.native.kernels import Array, Record, inline, inner, kernel
from pipeline.times import DAY_MS, HOUR_MS, SECOND_MS
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED

_PRIOR_LOG_ODDS = -4.0
_MAX_LOG_ODDS = 20.0
_MAX_PRECISION = 10_000.0
"""This cap keeps every weight able to follow a drift."""
_KEPT_PRECISION, _LASTING_FADE_PER_SECOND = 10.0, SECOND_MS / (14 * DAY_MS)
"""A lasting weight decays slowly while its precision is above this. Common features can drift; rare ones keep all."""
_BIAS_KEPT_PRECISION, _BIAS_FADE_PER_SECOND = 700.0, SECOND_MS / (2 * HOUR_MS)
"""The bias follows the click rate of the last few hundred clicks, or of the last few hours if that is more."""
_FIRST_CURVATURE = 0.5

_USER_FADE, _AD_FADE, _TOPIC_FADE = (SECOND_MS / HALF_LIVES_MS[1:]).tolist()
_FIXED_POINT, _LARGEST_TERM = 2.0**26, 31.0

F4 = np.float32


def predict(model: ModelState, examples: Examples, out: Array) -> None:
    _predict(model, examples.coordinates, examples.spans, Columns.empty(), out)


def learn(model: ModelState, examples: Examples, updates: Array, predictions: Array) -> None:
    """Makes the updates in order. For each SERVED row it writes what the model would answer at that point."""
    _learn(model, examples.coordinates, examples.spans, Columns.empty(), updates, predictions)


@kernel
def _predict(model: ModelState, coordinates: Array, spans: Array, columns: Columns, out: Array) -> None:
    for row in range(len(out)):
        out[row] = _served(model, coordinates, spans[row, 0], columns)


@kernel
def _learn(model: ModelState, coordinates: Array, spans: Array, columns: Columns, updates: Array, out: Array) -> None:
    totals = model.totals[0]
    for row in range(len(updates)):
        update = updates[row]
        if update.counter:
            pending_clicks.count(model, update)
        if update.kind == SERVED:
            out[row] = _served(model, coordinates, spans[row, 0], columns)
        elif update.kind != COUNT:
            gather(model, coordinates, spans[row, 0], True, columns)
            if update.kind in (NEGATIVE, POSITIVE, LATE_CLICK):
                totals.faded_ms = totals.faded_ms if update.kind == LATE_CLICK else update.clock_ms
                _learn_single(model, coordinates[spans[row, 0, 0] : spans[row, 0, 1]], columns, update)
            else:
                _learn_pair(model, coordinates, spans[row], columns, update.weight)


@inline
def _sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-max(-_MAX_LOG_ODDS, min(log_odds, _MAX_LOG_ODDS))))


@inline
def _served(model: ModelState, coordinates: Array, span: Array, columns: Columns) -> float:
    ad, count = columns.numbers[0], gather(model, coordinates, span, False, columns)
    log_odds = _log_odds(model.totals[0], ad, count)
    for index in range(count):
        if coordinates[span[0] + index].kind == AD_HISTORY:
            counts = model.weights[pending_clicks.counter_beside(model, coordinates[span[0] + index].index)]
            if counts.weight > 0:
                variance = 1 / (ad.prior[index] + ad.precision[index])
                if index + 1 < count and coordinates[span[0] + index + 1].kind == AD_RECENT:
                    variance += 1 / (ad.prior[index + 1] + ad.precision[index + 1])
                log_odds += pending_clicks.log_lift(model, counts, _sigmoid(log_odds), variance)
            break
    return _sigmoid(log_odds)


@inline
def _seconds(time_ms: int) -> int:
    return int(time_ms // SECOND_MS & 0xFFFFFFFF)


@inline
def _dilution(fading: int, precision: F4, seconds: int) -> F4:
    """Returns the divisor that decays a weight's evidence and precision over so many seconds."""
    per_second, most = F4(_LASTING_FADE_PER_SECOND), precision * F4(1 / _KEPT_PRECISION)
    if fading == BIAS_FADING:
        per_second, most = F4(_BIAS_FADE_PER_SECOND), precision * F4(1 / _BIAS_KEPT_PRECISION)
    if fading > LASTING:
        per_second = F4(_USER_FADE) if fading < AD_FADING else F4(_TOPIC_FADE) if fading > AD_FADING else F4(_AD_FADE)
        most = F4(np.inf)
    dilution = F4(1) + per_second * F4(np.int32(max(0, int(np.int32(seconds)))))
    dilution = dilution if dilution < most else most
    return dilution if dilution > F4(1) else F4(1)


@inline
def _centre_for(fading: int, centre: F4) -> F4:
    return F4(0) if fading == BIAS_FADING else centre


@inline
def _fixed(term: F4) -> int:
    """Converts a term to fixed point. Integer sums do not depend on order, so every processor gets the same."""
    term = term if term < F4(_LARGEST_TERM) else F4(_LARGEST_TERM)
    return int(np.int32((term if term > F4(-_LARGEST_TERM) else F4(-_LARGEST_TERM)) * F4(_FIXED_POINT)))


@inner
def _log_odds(totals: Record, ad: Record, count: int) -> float:
    total, centre, now = 0, F4(totals.centre), _seconds(totals.faded_ms)
    for index in range(count):
        fading, precision = ad.fading[index], ad.precision[index]
        dilution = _dilution(fading, precision, now - ad.stamp[index]) if fading > LASTING else F4(1)
        evidence = ad.evidence[index] - precision * _centre_for(fading, centre)
        total += _fixed(evidence * ad.x[index] / (ad.prior[index] * dilution + precision))
    return float(_PRIOR_LOG_ODDS + totals.offset + total / _FIXED_POINT)


@inner
def _prepare(totals: Record, ad: Record, count: int, requested: int) -> tuple[float, float]:
    """Returns the ad's log odds and their variance. First it decays the weights whose stamps are before `requested`."""
    total, variance, centre, now = 0, 0, F4(totals.centre), _seconds(totals.faded_ms)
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
    return _PRIOR_LOG_ODDS + totals.offset + total / _FIXED_POINT, variance / _FIXED_POINT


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
def _learn_single(model: ModelState, coordinates: Array, columns: Columns, update: Record) -> None:
    totals, ad, count = model.totals[0], columns.numbers[0], len(coordinates)
    for index in range(count if update.is_coarse else 0):
        ad.x[index] *= ad.fading[index] <= LASTING
    log_odds, variance = _prepare(totals, ad, count, _seconds(max(update.requested_ms, 0)))
    p = _sigmoid(log_odds)
    # Late clicks are not judged by a prediction that they themselves are raising.
    usual = pending_clicks.mean_prediction(model, update) if update.kind == LATE_CLICK else 0.0
    weight = bursts.weight_of(update, usual or p)
    residual, curvature = weight * ((update.kind == POSITIVE) - p), weight * p * (1 - p)
    damping = 1 / (1 + curvature * variance)
    if update.kind == LATE_CLICK:
        residual, curvature = weight, weight * (1 - p)
    else:
        pending_clicks.note_prediction(model, update, p)
    _step(ad, count, F4(residual), F4(damping), F4(damping * curvature), F4(totals.centre))
    scatter(model, coordinates, columns)
    totals.centre += damping * residual / (_FIRST_CURVATURE + totals.curvature)
    totals.curvature += damping * curvature
    totals.singles += 1
    if totals.singles % TUNE_EVERY == 0:
        tune_priors(model)


@inline
def _learn_pair(model: ModelState, coordinates: Array, spans: Array, columns: Columns, weight: float) -> None:
    """Takes a step on the logistic loss of the difference. It adds no precision, as both ads are singles too."""
    totals, ad = model.totals[0], columns.numbers[0]
    ahead, variance = _prepare(totals, ad, spans[0, 1] - spans[0, 0], 0)
    behind, more_variance = _prepare(totals, ad, gather(model, coordinates, spans[1], True, columns), 0)
    p = _sigmoid(ahead - behind)
    step = F4(weight * (1 - p) / (1 + weight * p * (1 - p) * (variance + more_variance)))
    for coordinate in coordinates[spans[0, 0] : spans[0, 1]]:
        model.weights[coordinate.index].weight += step * coordinate.x
    for coordinate in coordinates[spans[1, 0] : spans[1, 1]]:
        model.weights[coordinate.index].weight -= step * coordinate.x
