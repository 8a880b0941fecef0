"""Estimates ratios of sums over users, such as clicks over impressions, with confidence intervals.

An experiment randomises users, so they are the independent units, however many ads each one sees. The standard error is
a jackknife's: leave out each user in turn, and add up the squares of how far the ratio's logarithm moves. With many
light users that equals the delta method. With a few heavy ones the delta method is overconfident, and the jackknife is
not: its steps grow, and Student's t gets few degrees of freedom, by Satterthwaite's formula.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from pipeline.evaluation.significance import Interval
from pipeline.native.kernels import Array

FEWEST_USERS = 10
"""A ratio has an interval only if this many users add to its numerator."""
_TAIL = 0.025
_LARGEST_LOG = 700.0


class Estimate(NamedTuple):
    log: float
    error: float
    freedom: float

    @classmethod
    def of(cls, value: float, steps: Array) -> Estimate:
        squares = np.square(steps)
        variance, fourths = float(squares.sum()), float(np.square(squares).sum())
        return cls(math.log(value), math.sqrt(variance), 2 * variance**2 / fourths if fourths else math.inf)

    def bounds(self, tail: float = _TAIL) -> Interval:
        """Returns a confidence interval that leaves a probability of `tail` on each side."""
        reach = -float(stdtrit(self.freedom, tail)) * self.error
        return math.exp(self.log - reach), math.exp(min(self.log + reach, _LARGEST_LOG))


class Ratio(NamedTuple):
    value: float | None
    users: Array
    contributors: int
    """How many users add to the numerator."""
    steps: Array | None
    """How far leaving out each user moves the logarithm. It is None if too few users count."""

    @classmethod
    def of(cls, users: Array, tops: Array, bottoms: Array) -> Ratio:
        """Each user comes once, with their part of the numerator and of the denominator."""
        top, bottom, contributors = float(tops.sum()), float(bottoms.sum()), int(np.count_nonzero(tops))
        if contributors < FEWEST_USERS or tops.max() == top:
            return cls(top / bottom if bottom else None, users, contributors, None)
        return cls(top / bottom, users, contributors, np.log1p(-tops / top) - np.log1p(-bottoms / bottom))

    def estimate(self) -> Estimate | None:
        return Estimate.of(self.value, self.steps) if self.value and self.steps is not None else None

    def chance_of_nothing(self, baseline: Ratio) -> float:
        """For a ratio of 0, bounds the chance that all contributors fell in the baseline. Otherwise returns 1."""
        share = len(baseline.users) / (len(baseline.users) + len(self.users))
        return share**baseline.contributors if self.value == 0 else 1.0

    def over(self, baseline: Ratio) -> Estimate | None:
        """Estimates this ratio over the baseline's. A user who is in both arms is left out of both at once."""
        if not self.value or not baseline.value or self.steps is None or baseline.steps is None:
            return None
        _, which = np.unique(np.concatenate([self.users, baseline.users]), return_inverse=True)
        steps = np.bincount(which, np.concatenate([self.steps, -baseline.steps]))
        return Estimate.of(self.value / baseline.value, steps)
