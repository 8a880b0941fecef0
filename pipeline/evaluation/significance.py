"""How far a difference in quality can be trusted."""

import numpy as np

from pipeline.kernels import Array
from pipeline.model.metrics import normalised_losses

Interval = tuple[float, float]

_RESAMPLES = 1000
_SEED = 2015
_TAIL = 0.025
_USER_GROUPS = 1024
"""Users are drawn in groups, by hash. The groups are as independent as users are, and the cost stays fixed."""
_AUC_DIGITS = 12
"""So that two differences which are equal as fractions tie."""


def resampled_nrig(pctr: Array, clicked: Array, user: Array) -> Array:
    """NRIG on each bootstrap sample of users, or NaN. The same users give the same samples, so two models' pair up.

    The predictions are scaled once, on all the ads: the loss is so flat in the scale that refitting adds nothing.
    """
    if not (clicked.any() and pctr.any()):
        return np.full(_RESAMPLES, np.nan)
    group = user % _USER_GROUPS
    sums = np.array([np.bincount(group, weights) for weights in (None, clicked, normalised_losses(pctr, clicked))])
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
    """The middle 95%. None if the value was undefined on so many samples that they could fill a tail."""
    defined = np.sort(resampled[np.isfinite(resampled)])
    if len(defined) < (1 - _TAIL) * len(resampled):
        return None
    tail = int(_TAIL * len(defined))
    return float(defined[tail]), float(defined[-1 - tail])


def signed_rank_p(aucs: Array, baseline_aucs: Array) -> float | None:
    """Wilcoxon's two-sided test, on the same requests. Those that tie are left out; None if all do."""
    differences = np.round(aucs - baseline_aucs, _AUC_DIGITS)
    if not differences.any():
        return None

    from scipy.stats import wilcoxon

    return float(wilcoxon(differences[differences != 0]).pvalue)
