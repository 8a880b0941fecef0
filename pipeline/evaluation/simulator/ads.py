"""The advertisers and their short-lived ads."""

import math

import numpy as np

from pipeline.evaluation.simulator.arrays import Floats, Ints
from pipeline.evaluation.simulator.users import BRAND_TRAITS
from pipeline.evaluation.simulator.vocabulary import AD_PATTERNS, TOPICS, WORDS
from pipeline.evaluation.simulator.world import World

FORMATS = ("text", "image", "video", "carousel")

_FORMAT_SHARES = (0.2, 0.4, 0.3, 0.1)
_FORMAT_APPEAL = np.array([-0.3, 0.0, 0.25, 0.1])
_DISCOUNTS_PERCENT = (0, 0, 0, 5, 10, 15, 20, 30, 50)
_CALLS_TO_ACTION = ("shop_now", "learn_more", "sign_up", "install")
_SECOND_TOPIC_SHARE = 0.3
_KEYWORDS = 3
_LIFETIME_RANGE = 8


class Ads:
    """The ads of a run, as arrays with a row for each.

    Ads run in lanes. When one ends, the next in its lane begins, so the same number are live at every moment.
    """

    def __init__(self, rng: np.random.Generator, world: World, lanes: int, start_ms: int, duration_ms: int) -> None:
        self.lane_budget: Floats = rng.lognormal(0, 0.7, lanes)
        """How often each lane's ad is a candidate, relative to the others."""
        launches = [_draw_launches(rng, world.ad_lifetime_ms, duration_ms) for _ in range(lanes)]
        self.launch_ms: Ints = start_ms + np.concatenate(launches)
        self._start_ms, self._duration_ms = start_ms, duration_ms
        self._lanes_end_to_end_ms = np.concatenate(
            [lane * duration_ms + np.maximum(times, 0) for lane, times in enumerate(launches)]
        )
        count = len(self.launch_ms)

        advertisers = max(len(TOPICS), lanes)
        size = rng.lognormal(0, 0.8, advertisers)
        self._advertiser = rng.choice(advertisers, count, p=size / size.sum())
        main_topic = (rng.permutation(advertisers) % len(TOPICS))[self._advertiser]
        second_topic = np.where(
            rng.random(count) < _SECOND_TOPIC_SHARE, rng.integers(len(TOPICS), size=count), main_topic
        )
        self.topics: Ints = np.column_stack([main_topic, second_topic])
        """There are two columns, which are equal for an ad with one topic."""
        self.brand_image = rng.normal(size=(advertisers, BRAND_TRAITS))[self._advertiser] / math.sqrt(BRAND_TRAITS)
        self.bid = np.round(rng.lognormal(-0.3, 0.3, advertisers)[self._advertiser] * rng.lognormal(0, 0.2, count), 2)

        self.format = rng.choice(len(FORMATS), count, p=_FORMAT_SHARES)
        self._discount_percent = rng.choice(_DISCOUNTS_PERCENT, count)
        self._call_to_action = rng.integers(len(_CALLS_TO_ACTION), size=count)
        self._pattern = rng.integers(len(AD_PATTERNS), size=count)
        self._keywords = np.argsort(rng.random((count, len(WORDS[0]))))[:, :_KEYWORDS]
        self.appeal: Floats = (
            rng.normal(0, 0.4, advertisers)[self._advertiser]
            + _FORMAT_APPEAL[self.format]
            + 0.06 * np.sqrt(self._discount_percent)
            + rng.normal(0, 0.4, count)
        )
        """The log odds that an ad adds for any user, while it is new."""

    def live(self, lane: Ints, time_ms: Ints) -> Ints:
        """Returns the ad that runs in each lane at each time."""
        place_ms = lane * self._duration_ms + time_ms - self._start_ms
        return np.searchsorted(self._lanes_end_to_end_ms, place_ms, side="right") - 1

    def description(self, ad: int) -> dict[str, object]:
        """Returns an ad's fields in a request, apart from its id, position and features."""
        main_topic, second_topic = self.topics[ad]
        keywords = [
            WORDS[topic][word]
            for topic, word in zip((main_topic, second_topic, main_topic), self._keywords[ad], strict=True)
        ]
        return {
            "advertiser_id": f"v{self._advertiser[ad]}",
            "bid": float(self.bid[ad]),
            "text": AD_PATTERNS[self._pattern[ad]].format(*keywords),
            "topics": [TOPICS[topic] for topic in dict.fromkeys((main_topic, second_topic))],
            "keywords": list(dict.fromkeys(keywords)),
        }

    def features(self, ad: int) -> dict[str, object]:
        """The call to action has no effect on clicks, because real logs have useless fields too."""
        return {
            "format": FORMATS[self.format[ad]],
            "discount_percent": int(self._discount_percent[ad]),
            "call_to_action": _CALLS_TO_ACTION[self._call_to_action[ad]],
        }


def _draw_launches(rng: np.random.Generator, median_ms: int, duration_ms: int) -> Ints:
    """Draws the launch times of one lane's ads, relative to the run's start. The first ad is already running."""
    enough = duration_ms * _LIFETIME_RANGE // median_ms + 2
    lifetimes_ms = median_ms * np.clip(rng.lognormal(0, 0.8, enough), 1 / _LIFETIME_RANGE, _LIFETIME_RANGE)
    launches_ms: Floats = np.cumsum(lifetimes_ms) - lifetimes_ms - rng.random() * lifetimes_ms[0]
    return launches_ms[launches_ms < duration_ms].astype(np.int64)
