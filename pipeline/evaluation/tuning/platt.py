"""Fits Platt's calibration: the sigmoid that turns scores into the most likely probabilities."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from pipeline.native.kernels import Array

_SLOPES = 0.01, 1.0
"""The slope stays above 0, so that a few unlucky clicks cannot reverse the ranking.

It is at most 1 because the pairwise loss already makes differences in score into log odds. A steeper fit means only
that the weights are still growing, and it would be too steep once they had.
"""


def fit_platt(
    scores: Array, clicked: Array, slope: float | None = None, intercept: float | None = None
) -> tuple[float, float]:
    """Returns the slope and the intercept. Either is kept fixed if it is given."""
    clicks = int(clicked.sum())
    # These are Platt's smoothed labels, which keep the fit finite when the scores separate the clicks.
    labels = np.where(clicked, (clicks + 1) / (clicks + 2), 1 / (len(clicked) - clicks + 2))
    centre = float(scores.mean()) if intercept is None else 0.0
    centred = scores - centre

    def loss(line: Array) -> tuple[float, Array]:
        log_odds = line[0] * centred + line[1]
        errors = expit(log_odds) - labels
        total = np.logaddexp(0, log_odds).sum() - labels @ log_odds
        return total / (clicks + 1), np.array([errors @ centred, errors.sum()]) / (clicks + 1)

    bounds = [_SLOPES if slope is None else (slope, slope), (-30, 30) if intercept is None else (intercept, intercept)]
    best = minimize(loss, np.array([1.0, centre]), jac=True, bounds=bounds, tol=1e-12).x
    return float(best[0]), float(best[1] - best[0] * centre)
