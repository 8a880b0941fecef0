"""Simulates how clients report people's reactions: with delays, losses, duplicates and skewed clocks."""

from typing import NamedTuple

import numpy as np

from pipeline.evaluation.simulator.arrays import Flags, Floats, Ints
from pipeline.evaluation.simulator.audience import DISMISS, Reactions
from pipeline.evaluation.simulator.serving import Served
from pipeline.evaluation.simulator.traffic import Requests
from pipeline.evaluation.simulator.users import Users
from pipeline.evaluation.simulator.world import World
from pipeline.times import DAY_MS, SECOND_MS

_LONGEST_DELAY_MS = DAY_MS
"""A client gives up on a callback that would take longer."""


class _Delay(NamedTuple):
    """A log-logistic delay. It has a long tail, and its closed-form CDF gives the true click probability."""

    least_ms: int
    median_extra_ms: int
    shape: float

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        factor: Floats = np.exp(rng.logistic(0, 1 / self.shape, count))
        return self.least_ms + self.median_extra_ms * factor

    def chance_within(self, limit_ms: Floats) -> Floats:
        extra_ms = np.clip(limit_ms, self.least_ms, _LONGEST_DELAY_MS) - self.least_ms
        odds: Floats = (extra_ms / self.median_extra_ms) ** self.shape
        return odds / (1 + odds)


_UNTIL_SEEN = _Delay(least_ms=200, median_extra_ms=3 * SECOND_MS, shape=1.0)
_UNTIL_ENGAGED = _Delay(least_ms=SECOND_MS, median_extra_ms=15 * SECOND_MS, shape=0.7)


class Callbacks(NamedTuple):
    """One stream's callbacks, with a row for each ad that was sent."""

    copies: Ints
    """How many copies arrive: none, one or two."""
    time_ms: Ints
    """The time by the client's clock."""


class Reports(NamedTuple):
    """There is a row for each ad that was sent."""

    impressions: Callbacks
    engagements: Callbacks
    kind: Ints
    shown: Flags
    """Whether the join will find an impression."""
    clicked: Flags
    """Whether the join will find a positive engagement."""
    pctr: Floats
    """The probability of `clicked`, where `shown`."""


def report(
    rng: np.random.Generator,
    world: World,
    users: Users,
    requests: Requests,
    served: Served,
    reactions: Reactions,
    label_window_ms: int,
) -> Reports:
    request_ms = requests.time_ms[served.request]
    client_ms = request_ms + users.skew_ms[requests.user[served.request]]
    impressions = _send(rng, world, reactions.seen, client_ms, _UNTIL_SEEN)
    engagements = _send(rng, world, reactions.engaged, impressions.time_ms, _UNTIL_ENGAGED)

    def joins(callbacks: Callbacks) -> Flags:
        matched: Flags = (callbacks.copies > 0) & (np.abs(callbacks.time_ms - request_ms) <= label_window_ms)
        return matched

    window_left_ms = (request_ms + label_window_ms - impressions.time_ms).astype(np.float64)
    return Reports(
        impressions,
        engagements,
        reactions.kind,
        shown=joins(impressions),
        clicked=joins(engagements) & (reactions.kind != DISMISS),
        pctr=reactions.chance * (1 - world.loss_rate) * _UNTIL_ENGAGED.chance_within(window_left_ms),
    )


def _send(rng: np.random.Generator, world: World, happened: Flags, after_ms: Ints, delay: _Delay) -> Callbacks:
    count = len(happened)
    delay_ms = delay.draw(rng, count)
    arrives = happened & (delay_ms <= _LONGEST_DELAY_MS) & (rng.random(count) >= world.loss_rate)
    copies = arrives * (1 + (rng.random(count) < world.duplicate_rate))
    return Callbacks(copies, after_ms + np.minimum(delay_ms, _LONGEST_DELAY_MS).astype(np.int64))
