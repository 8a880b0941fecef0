"""A world that never changes, and the untidy ways in which its events reach a pipeline."""

import math
import zlib
from random import Random
from typing import NamedTuple

import numpy as np
import orjson

from pipeline.config.settings import Model, Settings
from pipeline.ingest.parse import parse
from pipeline.times import FOREVER, SECOND_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from pipeline.types.raw_records import RawRecords
from tests.support.driver import EPOCH_MS, Topology

SETTINGS = Settings(models={"default": Model(bits=16)})
ADS = range(20)
CHANCES = [1 / (1 + math.exp(2.6 - Random(ad).gauss(0, 0.5))) for ad in ADS]
"""Of a click on each ad."""
USERS = 400


def shown(name, user, ad, at_ms, click_after_ms=None):
    """The events of one ad, as (stream, event)s."""
    ids = {"request_id": name, "user_id": user}
    log = [
        (REQUESTS, ids | {"timestamp": at_ms, "ads": [_ad(ad)]}),
        (IMPRESSIONS, ids | {"ad_id": f"a{ad}", "timestamp": at_ms + 300}),
    ]
    if click_after_ms is not None:
        log.append((ENGAGEMENTS, ids | {"ad_id": f"a{ad}", "timestamp": at_ms + 300 + click_after_ms}))
    return log


def honest(name, count, gap_ms, start_ms=EPOCH_MS, *, tick_ms=1, user=None):
    """In time order. Requests are stamped in whole ticks, and clicks take about ten seconds."""
    random, log = Random(name), []
    for number in range(count):
        ad, who, at_ms = random.randrange(len(CHANCES)), f"u{random.randrange(USERS)}", start_ms + number * gap_ms
        delay_ms = int(random.lognormvariate(9.2, 0.8)) if random.random() < CHANCES[ad] else None
        log += shown(f"{name}{number}", user(number, who) if user else who, ad, at_ms // tick_ms * tick_ms, delay_ms)
    return in_order(log)


def clicked(name, count, start_ms, *, ad=5, user=None, every_ms=400):
    """A burst in which every ad is clicked. By default each is a new user's."""
    stories = (
        shown(f"{name}{n}", user(n) if user else f"{name}{n}", ad, start_ms + n * every_ms, 600) for n in range(count)
    )
    return in_order(entry for story in stories for entry in story)


def in_order(log):
    return sorted(log, key=lambda entry: entry[1]["timestamp"])


def scores(learner, ads=ADS):
    """For some of the world's users."""
    bodies = [
        {"request_id": "q", "user_id": f"u{n}", "timestamp": EPOCH_MS, "ads": list(map(_ad, ads))} for n in range(8)
    ]
    parts = parse(RawRecords.of(list(map(orjson.dumps, bodies))), REQUESTS, FOREVER)
    return np.concatenate([learner.predict(part.events.heap, part.events.rows["place"]) for part in parts])


def _ad(number):
    return {"ad_id": f"a{number}", "features": {"format": f"f{number % 3}"}}


class Arrival(NamedTuple):
    wall_ms: int
    """Since the start."""
    stream: int
    event: dict


def on_time(log, start_ms=EPOCH_MS):
    return [Arrival(event["timestamp"] - start_ms, stream, event) for stream, event in log]


class Pipeline(Topology):
    """Its input is keyed by user, and it notes the served over the true click rate after each step."""

    def __init__(self, partitions=4):
        super().__init__(SETTINGS, inputs=[partitions] * 3, user_partitions=2)
        self.levels, self._started_ms, self._width = [], self.wall_ms, partitions

    def partition_of(self, event):
        return zlib.crc32(event["user_id"].encode()) % self._width

    def send(self, log, *, goes_quiet=True, takes_ms=200):
        for entry in log:
            self.write([entry], self.partition_of(entry[1]))
        self.flow(takes_ms=takes_ms)
        if goes_quiet:
            self.flow(takes_ms=SECOND_MS)
        for partition in self.partitions:
            self.training.read(partition)
        self.levels.append(scores(self.training.learner).mean() / np.mean(CHANCES))
        return self

    def run(self, arrivals, step_ms):
        """Steps of over a second leave time for all input to go quiet."""
        steps = {}
        for arrival in sorted(arrivals, key=lambda arrival: arrival.wall_ms):
            steps.setdefault(arrival.wall_ms // step_ms, []).append(arrival[1:])
        for step, log in steps.items():
            wait_ms = max(200, self._started_ms + (step + 1) * step_ms - self.wall_ms)
            self.send(log, goes_quiet=step_ms > SECOND_MS, takes_ms=wait_ms)
        return self.send([])

    def used(self):
        return [counts["used"] for counts in self.events().values()]
