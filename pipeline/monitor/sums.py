"""Defines sums that can be added over any time range and any arms, and the figures that come from them.

Each sum is a whole number, with fractions counted in billionths. So the order of adding makes no difference, and what a
request once added can be taken away exactly.

NRIG is estimated from a histogram of the predictions, whose bins are half a unit of log odds wide. The estimate is
rougher when scaling takes some predictions near 1.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pipeline.formats.container import Format
from pipeline.model.metrics import Quality, losses, quality_of, request_aucs
from pipeline.monitor.facts import LEAKED, NO_ADS, REQUESTED, SCORED, SHOWN, Facts
from pipeline.native.kernels import Array

Sums = dict[str, Array]
"""There are WIDTH numbers for each of TRAFFIC, SERVED and the models. A name that is absent has zeros."""
TRAFFIC, SERVED = "(traffic)", "(served)"

# These are the slots of TRAFFIC.
_REQUESTS, _ADS, _IMPRESSIONS, _CLICKS, _REVENUE, _LEFT_OUT, _UNSCORED = range(7)
# These are the slots of predictions. The histogram of log odds is indexed by [count, pctr or loss; label; bin].
_AUC, _RANKED, _HISTOGRAM = range(3)
_BINS, _BIN_WIDTH, _LEAST_LOG_ODDS = 28, 0.5, -10
WIDTH = _HISTOGRAM + 6 * _BINS

_UNIT = 1e9
_MOST_PRICE = 1e12
_MOST_AMOUNT = 1e40
_MOST_SPREAD_FACTOR = 5
_FORMAT = Format("the monitor's sums", b"PCSU", 1, (np.dtype("u1"), np.dtype("<u4"), np.dtype("<f8")))


class Terms(NamedTuple):
    """What some rows add to the sums of their request's time and arm."""

    rows: Array
    slots: Array
    """Indices into the sums of TRAFFIC, SERVED and each model, laid end to end."""
    amounts: Array

    def minus(self, other: Terms) -> Terms:
        return Terms(*map(np.concatenate, zip(self, other._replace(amounts=-other.amounts), strict=True)))


_Term = tuple[Array, Array | int, Array | float]


def terms_of(facts: Facts, label_models: Array) -> Terms:
    """`facts` holds whole requests, one after another. `label_models` says which model's labels each arm uses."""
    flags, requests = np.ascontiguousarray(facts.rows["flags"]), facts.rows["request"]
    groups = np.cumsum(np.append(False, requests[1:] != requests[:-1]))
    leads = _leads(facts.rows["request_time"], groups, np.flatnonzero(flags & (REQUESTED | NO_ADS)))
    shown = np.flatnonzero(flags & (REQUESTED | SHOWN) == REQUESTED | SHOWN)
    clicked, scoring = shown[facts.clicked[shown, 0]], flags[shown] & (SCORED | LEAKED)
    prices = np.nan_to_num(facts.rows["price"][clicked]).clip(0, _MOST_PRICE)
    parts: list[_Term] = [
        (leads[leads >= 0], _REQUESTS, 1),
        (np.flatnonzero(flags & REQUESTED), _ADS, 1),
        (shown, _IMPRESSIONS, 1),
        (clicked, _CLICKS, 1),
        (clicked, _REVENUE, np.rint(prices * _UNIT)),
        (shown[scoring == SCORED | LEAKED], _LEFT_OUT, 1),
        (shown[scoring == 0], _UNSCORED, 1),
    ]
    fair = shown[scoring == SCORED]
    predictions = [
        (shown, facts.rows["served_pctr"][shown], facts.clicked[shown, label_models[facts.rows["arm"][shown]]]),
        *((fair, facts.pctr[fair, model], facts.clicked[fair, model]) for model in range(len(facts.models))),
    ]
    for number, (rows, pctr, labels) in enumerate(predictions, 1):
        valid = (pctr >= 0) & (pctr <= 1)
        found = _prediction_terms(rows[valid], pctr[valid].astype(np.float64), labels[valid], groups, leads)
        parts += [(rows, slots + number * WIDTH, amounts) for rows, slots, amounts in found]
    return Terms(*map(np.concatenate, zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)))


def _leads(times: Array, groups: Array, counted: Array) -> Array:
    """Returns each request's earliest counted row, or -1. Its ads may have come in separate records."""
    earliest, leads = np.full(groups[-1] + 1, times.max()), np.full(groups[-1] + 1, -1)
    np.minimum.at(earliest, groups[counted], times[counted])
    firsts = counted[times[counted] == earliest[groups[counted]]]
    leads[groups[firsts]] = firsts
    return leads


def _prediction_terms(rows: Array, pctr: Array, labels: Array, groups: Array, leads: Array) -> Iterator[_Term]:
    with np.errstate(divide="ignore"):
        bins = ((np.log(pctr / (1 - pctr)) - _LEAST_LOG_ODDS) / _BIN_WIDTH).clip(0, _BINS - 1).astype(np.int64)
    slots, requests = _HISTOGRAM + labels * _BINS + bins, groups[rows]
    yield rows, slots, 1
    yield rows, slots + 2 * _BINS, np.rint(pctr * _UNIT)
    yield rows, slots + 4 * _BINS, np.rint(losses(pctr, labels) * _UNIT)
    clicks, skips = (np.bincount(requests[which], minlength=len(leads)) for which in (labels, ~labels))
    ranked = leads[(clicks > 0) & (skips > 0)]
    yield ranked, _AUC, np.rint(request_aucs(pctr, labels, requests) * _UNIT)
    yield ranked, _RANKED, 1


def added(parts: Iterable[Sums]) -> Sums:
    total: Sums = {}
    for part in parts:
        for name, numbers in part.items():
            total[name] = total[name] + numbers if name in total else numbers
    return total


def pack(sums: Sums) -> bytes:
    numbers = np.concatenate(list(sums.values()))
    slots = np.flatnonzero(numbers)
    return _FORMAT.pack(np.frombuffer(" ".join(sums).encode(), np.uint8), slots.astype("<u4"), numbers[slots])


def unpack(packed: bytes) -> Sums:
    text, slots, amounts = _FORMAT.unpack(packed)
    names = text.tobytes().decode(errors="replace").split()
    numbers = np.zeros((len(names), WIDTH))
    _FORMAT.require(len(slots) == len(amounts) and (slots < numbers.size).all())
    # Every term is a whole number.
    _FORMAT.require(((np.abs(amounts) < _MOST_AMOUNT) & (amounts == np.rint(amounts))).all())
    numbers.put(slots, amounts)
    return dict(zip(names, numbers, strict=True))


def traffic(sums: Sums) -> dict[str, Any]:
    requests, ads, impressions, clicks, revenue = map(int, _numbers(sums, TRAFFIC)[: _REVENUE + 1].tolist())
    return {
        "requests": requests,
        "ads": ads,
        "impressions": impressions,
        "clicks": clicks,
        "revenue": revenue / _UNIT,
        "ctr": clicks / impressions if impressions else None,
        "rpmq": 1000 * revenue / _UNIT / requests if requests else None,
        "ads_per_request": ads / requests if requests else None,
    }


def omissions(sums: Sums) -> dict[str, int]:
    """Counts the shown ads that are not in the models' figures."""
    numbers = _numbers(sums, TRAFFIC)
    return {"left_out": int(numbers[_LEFT_OUT]), "unscored": int(numbers[_UNSCORED])}


def quality(sums: Sums, name: str) -> dict[str, Any]:
    numbers = _numbers(sums, name)
    histogram = numbers[_HISTOGRAM:].reshape(3, -1)
    if not len(used := np.flatnonzero(histogram[0] > 0)):
        return msgspec.structs.asdict(Quality()) | {"predicted": 0.0}
    (counts, pctr_sums, loss_sums), labels = histogram[:, used], used >= _BINS
    shown, clicks, predicted = int(counts.sum()), int(counts[labels].sum()), float(pctr_sums.sum()) / _UNIT

    def scaled_loss(scale: float) -> float:
        """Estimates a bin's loss as that of its mean, plus a term for its spread that follows the second derivative."""
        means = pctr_sums / _UNIT / counts
        spread = loss_sums / _UNIT / counts - losses(means, labels)
        room = np.maximum(1 - scale * means, 1 / _UNIT)
        factor = np.where(labels, 1, np.minimum(scale * (1 - means) / room, _MOST_SPREAD_FACTOR))
        return float(counts @ (losses(means * scale, labels) + spread * factor**2)) / shown

    auc = float(numbers[_AUC] / _UNIT / numbers[_RANKED]) if numbers[_RANKED] > 0 else None
    found = quality_of(shown, clicks, predicted / shown, float(loss_sums.sum()) / _UNIT / shown, scaled_loss, auc)
    return msgspec.structs.asdict(found) | {"predicted": predicted}


def reliability(sums: Sums, name: str) -> list[dict[str, Any]]:
    """Returns the mean prediction and the click rate of each bin of similar predictions."""
    counts, pctr_sums, _ = _numbers(sums, name)[_HISTOGRAM:].reshape(3, 2, _BINS)
    columns = counts.sum(0).tolist(), counts[1].tolist(), pctr_sums.sum(0).tolist()
    return [
        {"pctr": pctr_sum / _UNIT / shown, "ctr": clicks / shown, "shown": int(shown)}
        for shown, clicks, pctr_sum in zip(*columns, strict=True)
        if shown
    ]


def _numbers(sums: Sums, name: str) -> Array:
    return sums[name] if name in sums else np.zeros(WIDTH)
