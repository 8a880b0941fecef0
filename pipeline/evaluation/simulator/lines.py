"""Encodes simulated requests and callbacks as JSON events."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import orjson

from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator.ads import Ads
from pipeline.evaluation.simulator.arrays import Floats, Ints
from pipeline.evaluation.simulator.audience import KINDS
from pipeline.evaluation.simulator.callbacks import Callbacks, Reports
from pipeline.evaluation.simulator.serving import Served
from pipeline.evaluation.simulator.traffic import Requests
from pipeline.evaluation.simulator.users import DEVICES, Users
from pipeline.evaluation.simulator.vocabulary import POSTS
from pipeline.times import HOUR_MS

REQUESTS, IMPRESSIONS, ENGAGEMENTS = STREAMS

Event = tuple[int, str, bytes, bytes]
"""An event is its timestamp in milliseconds, its stream, its user's id, and its JSON with no newline."""


class Sales(NamedTuple):
    """What an auction adds to a request's event."""

    arms: Sequence[str | None]
    """There is an arm for each request, and a price and a prediction for each ad that was sent."""
    price: Floats
    pctr: Floats


class EventEncoder:
    def __init__(self, users: Users, ads: Ads) -> None:
        self._users, self._ads = users, ads
        self._profile = cache(users.profile)
        self._description = cache(ads.description)
        self._features = cache(ads.features)

    def callbacks(self, requests: Requests, served: Served, reports: Reports) -> Iterator[Event]:
        """Yields all the impressions, and then all the engagements."""
        yield from _callbacks(IMPRESSIONS, requests, served, reports.impressions, kind=None)
        yield from _callbacks(ENGAGEMENTS, requests, served, reports.engagements, reports.kind)

    def requests(self, requests: Requests, served: Served, sales: Sales | None = None) -> Iterator[Event]:
        arms = sales.arms if sales else [None] * len(requests.number)
        columns = requests.number, requests.time_ms, requests.user, self._users.device[requests.user]
        for (number, time_ms, user, device), posts, ads, arm in zip(
            _rows(*columns), _posts(requests), self._ad_lists(requests, served, sales), arms, strict=True
        ):
            event = {
                "request_id": f"r{number}",
                "user_id": f"u{user}",
                "timestamp": time_ms,
                "user": self._profile(user),
                "context": {"device": DEVICES[device], "posts": posts},
                "ads": ads,
            }
            if arm:
                event["arm"] = arm
            yield time_ms, REQUESTS, b"u%d" % user, orjson.dumps(event)

    def _ad_lists(self, requests: Requests, served: Served, sales: Sales | None) -> Iterator[list[dict[str, object]]]:
        age_hours = (requests.time_ms[served.request] - self._ads.launch_ms[served.ad]) // HOUR_MS
        ads = (
            {
                "ad_id": f"a{ad}",
                "position": position,
                **self._description(ad),
                "features": {**self._features(ad), "age_hours": age},
            }
            for ad, position, age in _rows(served.ad, served.position, age_hours)
        )
        if sales:
            sold = zip(ads, sales.price.tolist(), sales.pctr.tolist(), strict=True)
            ads = (ad | {"price": price, "pctr": pctr} for ad, price, pctr in sold)
        for length in np.bincount(served.request, minlength=len(requests.number)).tolist():
            yield [next(ads) for _ in range(length)]


def _posts(requests: Requests) -> Iterator[tuple[str, ...]]:
    columns = (
        [POSTS[topic][wording] for topic, wording in _rows(topics, wordings)]
        for topics, wordings in zip(requests.post_topics.T, requests.post_wordings.T, strict=True)
    )
    return zip(*columns, strict=True)


def _callbacks(
    stream: str, requests: Requests, served: Served, callbacks: Callbacks, kind: Ints | None
) -> Iterator[Event]:
    sent = np.repeat(np.arange(len(served.ad)), callbacks.copies)
    request = served.request[sent]
    columns = sent, requests.number[request], requests.user[request], served.ad[sent], callbacks.time_ms[sent]
    for row, number, user, ad, time_ms in _rows(*columns):
        event = {"request_id": f"r{number}", "user_id": f"u{user}", "ad_id": f"a{ad}", "timestamp": time_ms}
        if kind is not None:
            event["kind"] = KINDS[kind[row]]
        yield time_ms, stream, b"u%d" % user, orjson.dumps(event)


def _rows(*columns: Ints) -> Iterator[tuple[int, ...]]:
    return zip(*(column.tolist() for column in columns), strict=True)
