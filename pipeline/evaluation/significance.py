"""Estimates confidence intervals and p-values for differences in quality."""

from collections.abc import Iterable

import numpy as np

from pipeline.model.metrics import losses
from pipeline.native.kernels import Array

Interval = tuple[float, float]

_RESAMPLES = 1000
_SEED = 2015
_TAIL = 0.025
_USER_GROUPS = 1024
"""Users are drawn in groups, by hash. The groups are as independent as users are, and the cost stays fixed."""
_AUC_DIGITS = 12
"""Differences are rounded, so that two which are equal as fractions tie."""


def resampled_nrig(parts: Iterable[tuple[Array, Array, Array]], calibration: float | None) -> Array:
    """Returns NRIG, or NaN, for each bootstrap sample of users. Two models get the same samples, so they pair up.

    Each part has some ads' predictions, labels and users. The predictions are scaled once, by the `calibration` of all
    the ads: the loss is so flat in the scale that refitting it for each sample adds nothing.
    """
    if not calibration:
        return np.full(_RESAMPLES, np.nan)
    sums = np.zeros((3, _USER_GROUPS))
    for pctr, clicked, user in parts:
        group, columns = user % _USER_GROUPS, (None, clicked, losses(pctr / calibration, clicked))
        sums += [np.bincount(group, column, _USER_GROUPS) for column in columns]
    sums = sums[:, sums[0] > 0]
    groups = sums.shape[1]
    if groups < 2:
        return np.full(_RESAMPLES, np.nan)
    drawn = np.random.default_rng(_SEED).integers(groups, size=(_RESAMPLES, groups), dtype=np.int16)
    shown, clicks, loss = (column.take(drawn).sum(axis=1) for column in sums)
    with np.errstate(all="ignore"):
        rate = clicks / shown
        nrig: Array = 1 + loss / (clicks * np.log(rate) + (shown - clicks) * np.log1p(-rate))
    return nrig


def interval(resampled: Array) -> Interval | None:
    """Returns the middle 95%, or None if the value was undefined on so many samples that they could fill a tail."""
    defined = np.sort(resampled[np.isfinite(resampled)])
    if len(defined) < (1 - _TAIL) * len(resampled):
        return None
    tail = int(_TAIL * len(defined))
    return float(defined[tail]), float(defined[-1 - tail])


def signed_rank_p(aucs: Array, baseline_aucs: Array) -> float | None:
    """Returns the p-value of Wilcoxon's two-sided test. Requests that tie are left out, and it is None if all do."""
    differences = np.round(aucs - baseline_aucs, _AUC_DIGITS)
    if not differences.any():
        return None

    from scipy.stats import wilcoxon

    return float(wilcoxon(differences[differences != 0]).pvalue)
