"""How people respond to the ads that they are sent, whoever chose those ads."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.simulator.ads import FORMATS, Ads
from pipeline.evaluation.simulator.arrays import Flags, Floats, Ints
from pipeline.evaluation.simulator.serving import Served
from pipeline.evaluation.simulator.traffic import Requests
from pipeline.evaluation.simulator.users import DEVICES, Users
from pipeline.evaluation.simulator.world import World
from pipeline.times import DAY_MS

KINDS = ("click", "favorite", "retweet", "reply", "dismiss")
DISMISS = KINDS.index("dismiss")

_POSITIVE_KIND_SHARES = (0.7, 0.17, 0.09, 0.04)
_DISMISS_RATE = 0.005

# These effects are in log odds.
_LASTING_INTEREST = 0.55
_PASSING_INTEREST = 1.1
_BRAND_LIKING = 0.3
_AD_FATIGUE = 0.3
_DEVICE_BY_FORMAT = 0.2


class Reactions(NamedTuple):
    """There is a row for each ad that was sent."""

    seen: Flags
    chance: Floats
    """The probability of a positive engagement, if the ad is seen."""
    engaged: Flags
    kind: Ints
    """An index into `KINDS`, where `engaged`."""


class Audience:
    def __init__(self, rng: np.random.Generator, world: World, users: Users, ads: Ads, top_position: int) -> None:
        self._world, self._users, self._ads, self._top_position = world, users, ads, top_position
        self._device_by_format = rng.normal(0, _DEVICE_BY_FORMAT, (len(DEVICES), len(FORMATS)))
        self._base_log_odds = 0.0

    def calibrate(self, sample: Iterable[tuple[Requests, Served]]) -> None:
        """Sets the base odds so that traffic like the sample has the world's click rate, whatever the seed."""
        blocks = [(self._log_odds(requests, served), self._chance_seen(served)) for requests, served in sample]
        log_odds, seen = (np.concatenate(column) for column in zip(*blocks, strict=True))
        wanted = self._world.click_rate / (1 - self._world.loss_rate)
        low, high = -30.0, 30.0
        while high - low > 1e-4:
            middle = (low + high) / 2
            too_low = np.average(_sigmoid(middle + log_odds), weights=seen) < wanted
            low, high = (middle, high) if too_low else (low, middle)
        self._base_log_odds = low

    def react(self, rng: np.random.Generator, requests: Requests, served: Served) -> Reactions:
        count = len(served.ad)
        seen = rng.random(count) < self._chance_seen(served)
        chance = _sigmoid(self._base_log_odds + self._log_odds(requests, served))
        pleased = rng.random(count) < chance
        annoyed = rng.random(count) < 2 * _DISMISS_RATE * _sigmoid(-2 * self._relevance(requests, served))
        kind = np.where(pleased, rng.choice(DISMISS, count, p=_POSITIVE_KIND_SHARES), DISMISS)
        return Reactions(seen, chance, seen & (pleased | annoyed), kind)

    def _chance_seen(self, served: Served) -> Floats:
        """People stop scrolling, so some ads that are sent never reach the screen."""
        return 0.94 * np.exp(-0.2 * self._depth(served))

    def _depth(self, served: Served) -> Floats:
        places_down: Floats = (served.position - self._top_position).astype(np.float64)
        return np.log1p(places_down)

    def _log_odds(self, requests: Requests, served: Served) -> Floats:
        user, ad = requests.user[served.request], served.ad
        age_days = (requests.time_ms[served.request] - self._ads.launch_ms[ad]) / DAY_MS
        log_odds: Floats = (
            self._users.eagerness[user]
            + self._ads.appeal[ad]
            + self._relevance(requests, served)
            + self._device_by_format[self._users.device[user], self._ads.format[ad]]
            - _AD_FATIGUE * np.log1p(age_days)
            - self._world.position_bias * self._depth(served)
        )
        return log_odds

    def _relevance(self, requests: Requests, served: Served) -> Floats:
        user, topics = requests.user[served.request], self._ads.topics[served.ad]
        passing = self._users.passing_interest(user, requests.time_ms[served.request])
        relevance: Floats = (
            _LASTING_INTEREST * self._users.taste[user[:, None], topics].mean(axis=1)
            + _PASSING_INTEREST * (topics == passing[:, None]).any(axis=1)
            + _BRAND_LIKING * (self._users.brand_liking[user] * self._ads.brand_image[served.ad]).sum(axis=1)
        )
        return relevance


def _sigmoid(log_odds: Floats) -> Floats:
    chance: Floats = 1 / (1 + np.exp(-log_odds))
    return chance
