"""A log in memory: for each stream, its events as JSON."""

import numpy as np
import orjson

from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator import START_MS


class Log(dict):
    def __init__(self):
        super().__init__({stream: [] for stream in STREAMS})

    def show(self, user_id, at_ms, ads, click_delays_ms, **fields):
        """Adds a request whose ads are all shown at once. An ad with a delay of 0 is not clicked."""
        ids = {"request_id": f"r{len(self['requests'])}", "user_id": user_id}
        at_ms = START_MS + int(at_ms)
        self._add("requests", **ids, timestamp=at_ms, ads=ads, **fields)
        for ad, delay_ms in zip(ads, click_delays_ms, strict=True):
            self._add("impressions", **ids, ad_id=ad["ad_id"], timestamp=at_ms)
            if delay_ms:
                self._add("engagements", **ids, ad_id=ad["ad_id"], timestamp=at_ms + int(delay_ms))

    def _add(self, stream, **event):
        self[stream].append(orjson.dumps(event))


def sigmoid(log_odds):
    return 1 / (1 + np.exp(-log_odds))


def draw_clicks(rng, log_odds, rate):
    """Shifts the log odds so that `rate` of the ads are clicked. Returns each one's delay, or 0."""
    shift = 0.0
    for _ in range(30):
        shift += np.log(rate / sigmoid(log_odds + shift).mean())
    return click_delays(rng, rng.random(len(log_odds)) < sigmoid(log_odds + shift))


def click_delays(rng, clicked):
    return clicked * (1 + rng.lognormal(np.log(20_000), 0.8, len(clicked))).astype(np.int64)


def zipf(count, power=1.0):
    shares = np.arange(1, count + 1) ** -power
    return shares / shares.sum()
