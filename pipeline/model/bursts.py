"""Discounts bursts of clicks that no audience would make, such as a bot's.

Each ad is in three groups: its user's ads, its user's impressions of that ad, and, if the user is new, all new users'
impressions of that ad. While a group's recent odds of a click are far above what the model predicts, its ads count for
less, whether clicked or not. The ad has waited for its label, so the whole start of a burst is known before any of it
is learned. An id that many people share has an ordinary click rate, and is left alone.

A group is a slot of a hash table, which holds its clicks, its impressions, a fingerprint and a time.
"""

import math

import numpy as np

from pipeline.model.journal import touch
from pipeline.model.state import GROUPS_TABLE, USERS_TABLE, ModelState, counter_index
from pipeline.model.updates import BURST_GROUPS
from pipeline.native.hashing import combine, mix
from pipeline.native.kernels import Array, Record, inline, inner

_USER, _USER_AND_AD, _NEW_USERS_AND_AD = range(BURST_GROUPS)
_FREE_CLICKS = np.array([30.0, 1.0, 3.0])
"""So many clicks in each group raise no suspicion."""
_PLAUSIBLE_LOG_ODDS, _STANDARD_ERRORS, _STEEPNESS = math.log(2), 4.0, 3.0
"""The model may be this far wrong, beside chance. Beyond that, the weight falls as this power of the odds ratio."""
_LEAST_NEW_USERS_CLICKS = 2.0
"""A burst from new users always counts for this many clicks, so an ad that really is so good is learned in time."""
_PROMPT_NEW_USERS_CLICKS = 16.0
"""Only so many count while they wait. The rest would raise the score on top of what these have taught."""

_HALF_LIFE_S, _FADE_EVERY_S = 600, 60
"""A user who comes back after a group's first fading is a returning user. The fingerprint is then negative."""
_MOST_SHOWN = 50
"""An ad remembers this many impressions to new users. More would hide a burst among the honest ones before it."""
_HOT_CLICKS = 3.0
"""A group with this many clicks is not evicted by another that hashes to the same slot."""
_RETURNING_SHARE, _SHARE_ADS = 0.001, 10_000
"""The threshold is low because, in a large audience, most users are evicted before they return, and pass for new."""
_NONE = -1


@inline
def has_returning_users(totals: Record) -> bool:
    """Where no user returns, as in a log with no user ids, being new is no ground for suspicion."""
    return bool(totals.returning_share > _RETURNING_SHARE)


@inline
def is_new_user(model: ModelState, ad: Record) -> bool:
    index = _find(model, USERS_TABLE, mix(ad.user))
    return bool(index == _NONE or model.weights[index].trace > 0)


@inline
def count_impression(model: ModelState, touched: Array, ad: Record) -> bool:
    """Counts an impression, and returns whether its user is new."""
    totals = model.totals[0]
    _add(model, touched, USERS_TABLE, mix(ad.user), 1, 0)
    is_new = is_new_user(model, ad)
    totals.returning_share += ((not is_new) - totals.returning_share) / min(totals.queued + 1, _SHARE_ADS)
    if is_new:
        _add(model, touched, GROUPS_TABLE, mix(ad.ad), 1, 0)
    return is_new


@inline
def count_click(model: ModelState, touched: Array, click: Record) -> bool:
    """Counts a click, and returns whether it may raise the ad's score while it waits. A repeated click may not."""
    _add(model, touched, USERS_TABLE, mix(click.user), 0, 1)
    crowd = _add(model, touched, GROUPS_TABLE, mix(click.ad), 0, 1) if click.is_new_user else 0.0
    is_first = _add(model, touched, GROUPS_TABLE, combine(click.user, click.ad), 0, 1) < 1.5
    return is_first and (crowd <= _PROMPT_NEW_USERS_CLICKS or not has_returning_users(model.totals[0]))


@inline
def describe(model: ModelState, ad: Record, update: Record) -> None:
    """Copies into the update the counts that `weight_of` needs."""
    shown, clicks = update.group_shown, update.group_clicks
    shown[_USER], clicks[_USER] = _counts(model, USERS_TABLE, mix(ad.user))
    shown[_USER_AND_AD], clicks[_USER_AND_AD] = shown[_USER], 0
    if clicks[_USER] > _FREE_CLICKS[_USER_AND_AD]:
        clicks[_USER_AND_AD] = _counts(model, GROUPS_TABLE, combine(ad.user, ad.ad))[1]
    shown[_NEW_USERS_AND_AD] = clicks[_NEW_USERS_AND_AD] = 0
    if ad.is_new_user and has_returning_users(model.totals[0]):
        shown[_NEW_USERS_AND_AD], clicks[_NEW_USERS_AND_AD] = _counts(model, GROUPS_TABLE, mix(ad.ad))


@inline
def weight_of(update: Record, p: float) -> float:
    weight = 1.0
    for group in range(BURST_GROUPS):
        clicks = update.group_clicks[group] - _FREE_CLICKS[group]
        if clicks > 0:
            excess = math.log(clicks / max(update.group_shown[group] - clicks, 1.0) * (1 - p) / p)
            excess -= _PLAUSIBLE_LOG_ODDS + _STANDARD_ERRORS / math.sqrt(clicks + _STANDARD_ERRORS**2)
            least = _LEAST_NEW_USERS_CLICKS / clicks if group == _NEW_USERS_AND_AD else 0.0
            weight = min(weight, max(math.exp(-_STEEPNESS * max(excess, 0.0)), least))
    return weight


@inline
def _fingerprint(key: int) -> float:
    return float((key >> 40 & 0x7FFFFF) + 1)


@inline
def _find(model: ModelState, table: int, key: int) -> int:
    index = counter_index(model.bits, table, key)
    return index if abs(model.weights[index].trace) == _fingerprint(key) else _NONE


@inline
def _counts(model: ModelState, table: int, key: int) -> tuple[float, float]:
    index = _find(model, table, key)
    if index == _NONE:
        return 0.0, 0.0
    return np.float64(model.weights[index].precision), np.float64(model.weights[index].weight)


@inner
def _add(model: ModelState, touched: Array, table: int, key: int, shown: int, clicks: int) -> float:
    """Adds to a group's counts and returns its clicks, or 0 if another group keeps the slot."""
    index, now = counter_index(model.bits, table, key), model.totals[0].clock_ms // 1000 & 0xFFFFFFFF
    group = model.weights[index]
    touch(touched, index)
    age = now - np.int64(group.stamp) & 0xFFFFFFFF
    if age >= _FADE_EVERY_S:
        kept = 0.5 ** (age / _HALF_LIFE_S)
        group.weight, group.precision = group.weight * kept, group.precision * kept
        group.trace, group.stamp = -abs(group.trace), now
    if abs(group.trace) != _fingerprint(key):
        if group.weight >= _HOT_CLICKS:
            return 0.0
        group.weight, group.precision, group.trace, group.stamp = 0, 0, _fingerprint(key), now
    if table == GROUPS_TABLE and group.precision + shown > _MOST_SHOWN:
        group.weight, group.precision = group.weight * (1 - 1 / _MOST_SHOWN), group.precision * (1 - 1 / _MOST_SHOWN)
    group.weight += clicks
    group.precision += shown
    return float(group.weight)
