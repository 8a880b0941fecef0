"""Measures predictions as probabilities (RIG, NRIG, log loss, calibration) and as a ranking (AUC)."""

import math
from collections.abc import Callable, Iterable
from typing import Annotated, get_type_hints

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

_MARGIN = 1e-15
"""How far a probability is kept from 0 and 1, so that one certain mistake has a finite cost."""
_BLOOM_CELLS_PER_CLICK = 64
_MOST_BLOOM_BITS = 26
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)

Part = tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.int64]]
"""Some ads' predictions, labels and requests."""


class Quality(Struct, frozen=True, kw_only=True):
    """A metric that is undefined on the data is None. Each is annotated with its title."""

    nrig: Annotated[float | None, "NRIG"] = None
    """RIG after scaling the predictions so that their mean is the click rate."""
    rig: Annotated[float | None, "RIG"] = None
    """The share of the click rate's entropy that the predictions remove."""
    auc: Annotated[float | None, "AUC"] = None
    """The mean AUC of the requests that have a clicked and an unclicked ad."""
    log_loss: Annotated[float | None, "log loss"] = None
    calibration: Annotated[float | None, "calibration"] = None
    """The mean prediction over the click rate."""
    shown: int = 0
    clicks: int = 0


METRIC_TITLES: dict[str, str] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Quality, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
"""Tables, comparisons and the report show whatever is here."""


def measure(pctr: ArrayLike, clicked: ArrayLike, request: ArrayLike) -> Quality:
    """Scores shown ads, a row each and in any order. The ads of one request share an int64 key in `request`."""
    pctr = np.asarray(pctr, np.float64)
    clicked = np.asarray(clicked, np.bool_)
    request = np.asarray(request, np.int64)
    if not len(pctr) == len(clicked) == len(request):
        raise ValueError(f"{len(pctr)} predictions, {len(clicked)} labels and {len(request)} requests do not line up")

    return measure_parts(lambda: [(pctr, clicked, request)])


def measure_parts(parts: Callable[[], Iterable[Part]]) -> Quality:
    """Measures more ads than memory holds, in two passes. All the ads of a request must be in one part."""
    shown = clicks = ranked = 0
    predicted = loss = auc = 0.0
    for pctr, clicked, request in parts():
        shown, clicks, predicted = shown + len(pctr), clicks + int(clicked.sum()), predicted + float(pctr.sum())
        if math.isfinite(predicted):
            aucs = request_aucs(pctr, clicked, request)
            ranked, auc, loss = ranked + len(aucs), auc + float(aucs.sum()), loss + float(losses(pctr, clicked).sum())
    if not shown or not math.isfinite(predicted):
        return Quality(shown=shown, clicks=clicks)

    def scaled_loss(scale: float) -> float:
        return sum(float(losses(pctr * scale, clicked).sum()) for pctr, clicked, _ in parts()) / shown

    return quality_of(shown, clicks, predicted / shown, loss / shown, scaled_loss, auc / ranked if ranked else None)


def quality_of(
    shown: int, clicks: int, mean_pctr: float, log_loss: float, scaled_loss: Callable[[float], float], auc: float | None
) -> Quality:
    """Needs at least one ad. `scaled_loss` returns the log loss if every prediction is multiplied by some number."""
    rate = clicks / shown
    calibration = mean_pctr / rate if clicks else None
    if clicks in (0, shown):
        return Quality(log_loss=log_loss, calibration=calibration, shown=shown, clicks=clicks)
    return Quality(
        nrig=1 - scaled_loss(1 / calibration) / entropy(rate) if calibration else None,
        rig=1 - log_loss / entropy(rate),
        auc=auc,
        log_loss=log_loss,
        calibration=calibration,
        shown=shown,
        clicks=clicks,
    )


def entropy(rate: float) -> float:
    """Returns the entropy in nats. The rate must be neither 0 nor 1."""
    return -(rate * math.log(rate) + (1 - rate) * math.log1p(-rate))


def losses(pctr: NDArray[np.float64], clicked: NDArray[np.bool_]) -> NDArray[np.float64]:
    likelihood = 1 - pctr
    likelihood[clicked] = pctr[clicked]
    np.clip(likelihood, _MARGIN, 1 - _MARGIN, out=likelihood)
    return -np.log(likelihood, out=likelihood)


def request_aucs(
    pctr: NDArray[np.float64], clicked: NDArray[np.bool_], request: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Returns the AUC of each request that has a clicked and an unclicked ad, in order of their keys.

    It uses the rank-sum identity, in which tied ads share their mean rank.
    """
    if not clicked.any():
        return np.empty(0)
    rows = _rows_of_clicked_requests(clicked, request)
    rows = rows[np.lexsort((pctr[rows], request[rows]))]
    pctr, clicked, request = pctr[rows], clicked[rows], request[rows]

    opens_request = np.append(True, request[1:] != request[:-1])
    opens_tie = opens_request | np.append(True, pctr[1:] != pctr[:-1])
    request_starts, tie_starts = np.flatnonzero(opens_request), np.flatnonzero(opens_tie)
    tie_sizes = np.diff(tie_starts, append=len(rows))
    place = np.repeat(tie_starts + (tie_sizes - 1) / 2, tie_sizes)

    clicks = np.add.reduceat(clicked, request_starts, dtype=np.int64)
    skips = np.diff(request_starts, append=len(rows)) - clicks
    ads_below_clicks = np.add.reduceat(place * clicked, request_starts) - clicks * request_starts
    skips_below_clicks = ads_below_clicks - clicks * (clicks - 1) / 2
    pairs = clicks * skips
    has_both = pairs > 0
    aucs: NDArray[np.float64] = skips_below_clicks[has_both] / pairs[has_both]
    return aucs


def _rows_of_clicked_requests(clicked: NDArray[np.bool_], request: NDArray[np.int64]) -> NDArray[np.intp]:
    """Returns the rows of every request with a click, and of a few without, which have no AUC and so do no harm.

    It uses a one-hash Bloom filter, because an exact test (`np.isin`) would sort all the rows.
    """
    bits = min((int(np.count_nonzero(clicked)) * _BLOOM_CELLS_PER_CLICK).bit_length(), _MOST_BLOOM_BITS)
    hashed = request.view(np.uint64) * _GOLDEN_RATIO
    hashed >>= np.uint64(64 - bits)
    cells = hashed.view(np.int64)
    bloom_filter = np.zeros(1 << bits, np.bool_)
    bloom_filter[cells[clicked]] = True
    return np.flatnonzero(bloom_filter[cells])
