"""Lets clicks raise an ad's score at once, while the ads that were clicked still wait to be learned.

A counter for each ad holds its impressions and clicks in the queue. If there are more clicks than those impressions
would bring in all, the odds are multiplied by (a + clicks) / (a + expected). That is the posterior mean under a gamma
prior that is worth `a` clicks, which is the precision of the ad's own weights. Fewer clicks prove nothing yet.
"""

import math

import numpy as np

from pipeline.features.families import AD_HISTORY, family_of
from pipeline.model.bursts import has_returning_users
from pipeline.model.state import ADS_TABLE, ModelState, counter_index
from pipeline.native.hashing import spread
from pipeline.native.kernels import Record, inline
from pipeline.types.base_features import AD_ID

_MOST_FROM_NEW_USERS = 1.7
"""New users can raise the odds by at most this factor, because ids cost nothing to make up."""
_MEAN_ADS = 16


@inline
def counter_of_ad(model: ModelState, ad: int) -> int:
    history = spread(family_of(AD_HISTORY, AD_ID, 0).hash ^ ad) >> np.uint64(64 - model.bits)
    return counter_beside(model, int(np.int64(history)))


@inline
def counter_beside(model: ModelState, history_index: int) -> int:
    """Returns the index of an ad's counter, given that of its history weight.

    The counter's four fields hold the clicks, the impressions, the mean prediction and the clicks of new users.
    """
    return counter_index(model.bits, ADS_TABLE, history_index)


@inline
def count(model: ModelState, update: Record) -> None:
    counts = model.weights[update.counter]
    counts.weight, counts.precision = max(counts.weight + update.clicks, 0), max(counts.precision + update.shown, 0)
    counts.stamp += update.new_users_clicks


@inline
def note_prediction(model: ModelState, update: Record, p: float) -> None:
    counts = model.weights[update.counter]
    counts.trace += (p - counts.trace) / (_MEAN_ADS if counts.trace else 1)


@inline
def mean_prediction(model: ModelState, update: Record) -> float:
    """Returns the mean over the ad's last few learned impressions, or 0 if there are none."""
    return min(np.float64(model.weights[update.counter].trace), 0.999)


@inline
def log_lift(model: ModelState, counts: Record, p: float, variance: float) -> float:
    """`variance` is that of the ad's own weights, and `p` stands in for its mean prediction until it has one."""
    prior = 1 / variance
    expected = prior + counts.precision * (counts.trace or p)
    lift = (prior + counts.weight) / expected
    if has_returning_users(model.totals[0]):
        lift = min(lift, _MOST_FROM_NEW_USERS * max(1.0, (prior + counts.weight - counts.stamp) / expected))
    return math.log(lift) if lift > 1 else 0.0
