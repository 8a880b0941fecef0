"""The worlds, by name. Each takes a seed and gives a log."""

from functools import partial

import numpy as np
import orjson

from pipeline.evaluation.simulator import START_MS, WEEK_MS, World, simulate
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS
from tools.peers.load import ADS, USERS, ad, user
from tools.quality.events import Log, click_delays, zipf
from tools.quality.news import news
from tools.quality.tables import table


def timeline(seed, requests=100_000, start_ms=START_MS, duration_ms=WEEK_MS, **world):
    log = Log()
    for piece in simulate(requests, seed, start_ms, duration_ms, slice_ms=DAY_MS, world=World(**world)):
        for _, stream, _, line in piece.events:
            log[stream].append(line)
    return log


def drift(seed):
    """In the middle of the week the same ids pass to other users and ads, and the click rate doubles."""
    half_ms = WEEK_MS // 2
    log = timeline(seed, 50_000, duration_ms=half_ms, click_rate=0.03)
    for stream, lines in timeline(seed + 1000, 50_000, START_MS + half_ms, half_ms, click_rate=0.06).items():
        events = map(orjson.loads, lines)
        log[stream] += [orjson.dumps(event | {"request_id": f"later-{event['request_id']}"}) for event in events]
    return log


def noise(seed, requests=60_000):
    """The speed benchmark's users and ads, who click on 3% of ads whatever they are."""
    rng, log = np.random.default_rng(seed), Log()
    activity = rng.lognormal(0, 1, USERS)
    users = rng.choice(USERS, requests, p=activity / activity.sum()).tolist()
    candidates = rng.choice(ADS, (requests, 3), p=zipf(ADS, 0.8)).tolist()
    for at_ms, who, chosen in zip(np.sort(rng.uniform(0, DAY_MS, requests)), users, candidates, strict=True):
        ads = [ad(number, slot + 1) for slot, number in enumerate(dict.fromkeys(chosen[: rng.integers(1, 4)]))]
        log.show(f"u{who}", at_ms, ads, click_delays(rng, rng.random(len(ads)) < 0.03), user=user(who))
    return log


WORLDS = {
    "simulator": partial(timeline, requests=300_000),
    "rare-clicks": partial(timeline, requests=200_000, click_rate=0.002),
    "common-clicks": partial(timeline, click_rate=0.3),
    "dense-users": partial(timeline, requests_per_user=500),
    "sparse-users": partial(timeline, requests_per_user=4),
    "short-ads": partial(timeline, ad_lifetime_ms=3 * HOUR_MS),
    "drift": drift,
    "news": news,
    "news-clicked": partial(news, clicked_lists_only=True),
    "table": table,
    "table-drift": partial(table, rate=0.05, drift=True),
    "table-hourly": partial(table, span_ms=2 * DAY_MS, tick_ms=HOUR_MS),
    "table-burst": partial(table, span_ms=5 * MINUTE_MS),
    "noise": noise,
}
