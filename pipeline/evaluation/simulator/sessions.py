"""When people open the app, and how often they refresh it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.simulator.arrays import Floats, Ints, choose_by_row
from pipeline.evaluation.simulator.users import COUNTRIES, UTC_OFFSETS_H, Users
from pipeline.evaluation.simulator.world import World
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS

_LOCAL_HOURS = (0, 3, 5, 8, 10, 13, 15, 18, 21)
_BUSYNESS = (0.45, 0.08, 0.1, 0.7, 0.6, 0.8, 0.65, 0.85, 1.0)
_RHYTHM_STEP_MS = 15 * MINUTE_MS
_MEDIAN_REFRESH_MS = MINUTE_MS
_BLOCK_REQUESTS = 4096


class Refreshes(NamedTuple):
    """A block of requests, in time order. Later blocks hold nothing before `end_ms`."""

    user: Ints
    time_ms: Ints
    end_ms: int


class Sessions:
    def __init__(self, world: World, users: Users, start_ms: int, duration_ms: int) -> None:
        self._mean_length = world.requests_per_session
        self._end_ms = start_ms + duration_ms
        self._residents = np.argsort(users.country, kind="stable")
        self._activity_up_to_resident = np.cumsum(users.activity[self._residents])
        self._country_activity = np.bincount(users.country, users.activity, len(COUNTRIES)).astype(np.float64)

        self._grid_ms = np.linspace(start_ms, self._end_ms, duration_ms // _RHYTHM_STEP_MS + 2)
        traffic = np.cumsum(self._traffic_by_country(self._grid_ms[:-1]).sum(axis=1))
        self._share_up_to_grid = np.append(0, traffic / traffic[-1])

    def draw(self, rng: np.random.Generator, requests: int) -> Iterator[Refreshes]:
        """Draws exactly that many requests, in blocks. A session that outlasts its block carries into the next."""
        user, time_ms = np.empty(0, np.int64), np.empty(0, np.int64)
        for first in range(0, requests, _BLOCK_REQUESTS):
            last = min(first + _BLOCK_REQUESTS, requests)
            length = self._draw_lengths(rng, last - first)
            opened_ms = self._time_by_which(rng.uniform(first / requests, last / requests, len(length)))
            user = np.append(user, np.repeat(self._draw_users(rng, opened_ms), length))
            time_ms = np.append(time_ms, self._draw_refreshes(rng, opened_ms, length))

            order = np.argsort(time_ms, kind="stable")
            end_ms = int(self._time_by_which(np.array(last / requests)))
            due, carried = np.split(order, [np.count_nonzero(time_ms < end_ms)])
            yield Refreshes(user[due], time_ms[due], end_ms)
            user, time_ms = user[carried], time_ms[carried]

    def _time_by_which(self, share_of_traffic: Floats) -> Floats:
        return np.asarray(np.interp(share_of_traffic, self._share_up_to_grid, self._grid_ms))

    def _traffic_by_country(self, time_ms: Floats) -> Floats:
        local_hour = (time_ms % DAY_MS / HOUR_MS)[:, None] + UTC_OFFSETS_H
        traffic: Floats = np.interp(local_hour, _LOCAL_HOURS, _BUSYNESS, period=24) * self._country_activity
        return traffic

    def _draw_lengths(self, rng: np.random.Generator, requests: int) -> Ints:
        ends = np.cumsum(rng.geometric(1 / self._mean_length, requests))
        return np.diff(ends[ends < requests], prepend=0, append=requests)

    def _draw_users(self, rng: np.random.Generator, opened_ms: Floats) -> Ints:
        """Draws a country by its local time, and then one of its residents by their activity."""
        country = choose_by_row(rng, self._traffic_by_country(opened_ms))
        place = np.cumsum(self._country_activity)[country] - rng.random(len(country)) * self._country_activity[country]
        user: Ints = self._residents[np.searchsorted(self._activity_up_to_resident[:-1], place)]
        return user

    def _draw_refreshes(self, rng: np.random.Generator, opened_ms: Floats, length: Ints) -> Ints:
        elapsed_ms = np.cumsum(_MEDIAN_REFRESH_MS * rng.lognormal(0, 1, length.sum()))
        last = np.cumsum(length) - 1
        elapsed_ms -= np.repeat(elapsed_ms[last - length + 1], length)
        # A session that would outlast the run is sped up rather than cut, so that the count stays exact.
        pace = np.minimum(1, (self._end_ms - opened_ms) / (elapsed_ms[last] + 1))
        time_ms = np.repeat(opened_ms, length) + elapsed_ms * np.repeat(pace, length)
        whole_ms: Ints = np.minimum(time_ms.astype(np.int64), self._end_ms - 1)
        return whole_ms
