"""Seeded traffic with a known click rate, and a wave of bots to spoil it."""

from random import Random

import orjson

from pipeline.config.streams import STREAMS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.support.driver import EPOCH_MS

CLICK_RATES = {"liked": 0.3, "plain": 0.1, "dull": 0.02}


def at(seconds):
    return EPOCH_MS + int(1000 * seconds)


def traffic(from_s, to_s, *, bots=False):
    """A request each second, with clicks up to half a minute later. Bots click the dull ad, at once."""
    random, log = Random(f"{from_s} {bots}"), []
    for second in range(from_s, to_s):
        ids = {"user_id": f"{'b' if bots else 'u'}{random.randrange(20)}", "request_id": f"r{second}{'b' * bots}"}
        log.append((REQUESTS, ids | {"timestamp": at(second), "ads": [{"ad_id": ad} for ad in CLICK_RATES]}))
        for ad, rate in CLICK_RATES.items():
            log.append((IMPRESSIONS, ids | {"ad_id": ad, "timestamp": at(second + random.uniform(0.1, 0.4))}))
            if ad == "dull" if bots else random.random() < rate:
                delay_s = 0.5 if bots else random.uniform(1, 30)
                log.append((ENGAGEMENTS, ids | {"ad_id": ad, "timestamp": at(second + delay_s)}))
    return in_order(log)


def in_order(log):
    return sorted(log, key=lambda entry: entry[1]["timestamp"])


def between(log, from_s, to_s):
    return [entry for entry in log if at(from_s) <= entry[1]["timestamp"] < at(to_s)]


def write_folder(folder, log):
    folder.mkdir()
    for stream, name in enumerate(STREAMS):
        (folder / f"{name}.jsonl").write_bytes(
            b"".join(orjson.dumps(event) + b"\n" for of, event in log if of == stream)
        )
    return folder
