"""Measures slices of the scored ads: by time, by predicted probability, and by the values of a field."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from pipeline.evaluation.warmup import Span
from pipeline.model.metrics import Quality, measure, request_aucs
from pipeline.native.kernels import Array
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS

MOST_PARTS = 12
_NUMBER_RANGES = 5
_MOST_BINS, _FEWEST_BINS, _CLICKS_PER_BIN = 10, 2, 20
_LEAST_SHARE_OF_USUAL = 0.05
_FEWEST_PERIODS, _CLICKS_PER_PERIOD = 4, 20
_PERIODS_MS = {
    "minute": MINUTE_MS,
    "10 minutes": 10 * MINUTE_MS,
    "hour": HOUR_MS,
    "6 hours": 6 * HOUR_MS,
    "day": DAY_MS,
    "week": 7 * DAY_MS,
}
_MOST_PERIODS = 72


class Part(Struct, frozen=True):
    label: str
    shown: int
    clicks: int
    auc_requests: int
    """How many requests have both a clicked and an unclicked ad in it."""
    models: dict[str, Quality]
    predicted: dict[str, float | None]
    """Each model's mean prediction. Unlike calibration, it is defined with no click."""
    is_rest: bool = False
    """Whether it gathers the ads that have no part of their own. If so, its label is not a value from the log."""


class ScoredRows(NamedTuple):
    """Each column has a row for each shown ad."""

    clicked: Array
    request: Array
    predictions: dict[str, Array]
    """A model is measured on the ads for which its prediction is not NaN."""

    def part(self, label: str, rows: Array, *, is_rest: bool = False) -> Part:
        clicked, request = self.clicked[rows], self.request[rows]
        models, means = {}, {}
        for name, everywhere in self.predictions.items():
            known = ~np.isnan(pctr := everywhere[rows])
            models[name] = measure(pctr[known], clicked[known], request[known])
            means[name] = float(pctr[known].mean()) if known.any() else None
        auc_requests = len(request_aucs(np.zeros(len(clicked)), clicked, request)) if clicked.any() else 0
        return Part(label, len(clicked), int(clicked.sum()), auc_requests, models, means, is_rest)


class Curve(Struct, frozen=True):
    period: str
    period_ms: int
    starts_ms: list[int]
    parts: list[Part]


class Bin(Struct, frozen=True):
    predicted: float
    shown: int
    clicks: int


def by_value(scored: ScoredRows, rows: Array, values: Array, name: Callable[[int], str]) -> list[Part]:
    """Returns a part for each common value, one for all other values, and one for the ads with none.

    Ad `rows[i]` has `values[i]`. An ad with a bag of values is in the part of each.
    """
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[: MOST_PARTS + (len(distinct) == MOST_PARTS + 1)]
    parts = [scored.part(name(int(distinct[index])), np.unique(rows[which == index])) for index in common]
    if len(others := np.unique(rows[~np.isin(which, common)])):
        parts.append(scored.part(f"{len(distinct) - len(common):,} others", others, is_rest=True))
    return parts + _absent(scored, rows)


def by_number(scored: ScoredRows, rows: Array, numbers: Array) -> list[Part]:
    """Returns, in rising order, a part for each number if there are few, or else for ranges of about equal size."""
    lowest = np.unique(numbers)
    if len(lowest) > MOST_PARTS:
        lowest = np.unique(np.quantile(numbers, np.arange(_NUMBER_RANGES) / _NUMBER_RANGES, method="higher"))
    parts = []
    for low, beyond in pairwise([*lowest, np.inf]):
        inside = (numbers >= low) & (numbers < beyond)
        ends = dict.fromkeys(f"{end:,.0f}" if end % 1 == 0 else f"{end:,.6g}" for end in (low, numbers[inside].max()))
        parts.append(scored.part(" to ".join(ends), np.unique(rows[inside])))
    return parts + _absent(scored, rows)


def _absent(scored: ScoredRows, rows: Array) -> list[Part]:
    absent = np.ones(len(scored.clicked), np.bool_)
    absent[rows] = False
    return [scored.part("not given", absent, is_rest=True)] if absent.any() else []


def count_earlier(keys: Array, times_ms: Array) -> Array:
    """Returns, for each row, how many rows with its key have an earlier time."""
    order = np.lexsort((times_ms, keys))
    keys, times_ms, places = keys[order], times_ms[order], np.arange(len(order))
    opens_key = keys != np.roll(keys, 1)
    opens_time = opens_key | (times_ms != np.roll(times_ms, 1))
    earlier = np.empty(len(order), np.int64)
    earlier[order] = np.maximum.accumulate(places * opens_time) - np.maximum.accumulate(places * opens_key)
    return earlier


def by_time(scored: ScoredRows, times_ms: Array) -> Curve:
    """Slices a week's log by day, and a day's by hour if it has enough clicks. Periods count from the first ad.

    A period with unusually few ads, such as the last few minutes, is left out, since its noise would set the scale.
    """
    if not len(times_ms):
        return Curve("day", DAY_MS, [], [])
    period = _period_for(float(np.ptp(np.quantile(times_ms, [0.01, 0.99]))), int(scored.clicked.sum()))
    (start_ms, _), period_ms = Span().add(times_ms).ends_ms, _PERIODS_MS[period]
    order = np.argsort(times_ms, kind="stable")
    numbers, starts, sizes = np.unique((times_ms[order] - start_ms) // period_ms, return_index=True, return_counts=True)
    kept = sizes >= _LEAST_SHARE_OF_USUAL * np.quantile(sizes, 0.75)
    parts = [
        scored.part("", order[start : start + size]) for start, size in zip(starts[kept], sizes[kept], strict=True)
    ]
    return Curve(period, period_ms, (start_ms + numbers[kept] * period_ms).tolist(), parts)


def _period_for(span_ms: float, clicks: int) -> str:
    """Chooses the longest period that gives a curve. Below a day, it goes shorter if there are enough clicks."""
    period, *shorter = sorted(_PERIODS_MS, key=_PERIODS_MS.__getitem__, reverse=True)
    for candidate in shorter:
        points = span_ms / _PERIODS_MS[period]
        is_affordable = span_ms / _PERIODS_MS[candidate] <= min(_MOST_PERIODS, clicks / _CLICKS_PER_PERIOD)
        if points >= _FEWEST_PERIODS and (period == "day" or not is_affordable):
            break
        period = candidate
    return period


def by_prediction(pctr: Array, clicked: Array) -> list[Bin]:
    """Returns bins of about equal size, from the least likely ads up. Equal predictions share a bin."""
    known = np.isfinite(pctr)
    pctr, clicked = pctr[known], clicked[known]
    if not len(pctr):
        return []
    bins = int(np.clip(clicked.sum() // _CLICKS_PER_BIN, _FEWEST_BINS, _MOST_BINS))
    which = np.searchsorted(np.quantile(pctr, np.arange(1, bins) / bins), pctr)
    sums = zip(np.bincount(which, pctr), np.bincount(which), np.bincount(which, clicked), strict=True)
    return [Bin(float(total / shown), int(shown), int(clicks)) for total, shown, clicks in sums if shown]
