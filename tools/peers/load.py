"""The benchmark's traffic: 300,000 requests a day from 40,000 users, 1 to 3 ads each, 28 features an ad.

    python load.py BROKER TOPIC_PREFIX [DAYS] [SEED] [REQUESTS_PER_DAY]

Writes PREFIX{requests,impressions,engagements}, which must exist with equal partition counts:
keyed by user, in time order and stamped with event time, which is what the peers need.
The days end at last midnight, so the topics' retention must be longer than DAYS + 1.
"""

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
from confluent_kafka import Producer

DAY, USERS, ADS = 86_400_000, 40_000, 5_000


def ad(a: int, position: int) -> dict[str, Any]:
    features = {
        "format": ["image", "video", "text"][a % 3],
        "category": f"c{a % 25}",
        "campaign": f"k{a % 1500}",
        "lang": f"l{a % 6}",
        "age_days": a % 30,
        "has_link": a % 2 == 0,
        "topics": [f"t{(a * 7 + j) % 60}" for j in range(3)],
    }
    return {
        "ad_id": f"a{a}",
        "advertiser_id": f"v{a % 400}",
        "position": position,
        "bid": round(0.2 + a % 17 / 10, 2),
        "features": features,
    }


def user(u: int) -> dict[str, Any]:
    return {
        "country": f"n{u % 30}",
        "lang": f"l{u % 6}",
        "age": f"g{u % 7}",
        "gender": "fmx"[u % 3],
        "followers": u * 37 % 5000,
        "tenure_days": u * 11 % 3000,
        "interests": [f"t{(u * 13 + j * 5) % 60}" for j in range(5)],
    }


def events(days: int, seed: int, per_day: int = 300_000) -> Iterator[tuple[int, str, str, bytes]]:
    r, count = np.random.default_rng(seed), per_day * days
    activity, reach = r.lognormal(0, 1, USERS), 1 / np.arange(1, ADS + 1) ** 0.8
    start = (int(time.time() * 1000) // DAY - days) * DAY
    times = (start + r.integers(0, days * DAY, count)).tolist()
    users = r.choice(USERS, count, p=activity / activity.sum()).tolist()
    picks = r.choice(ADS, (count, 3), p=reach / reach.sum()).tolist()
    sizes = r.choice([1, 2, 3], count, p=[0.6, 0.28, 0.12]).tolist()
    for i, (t, u) in enumerate(zip(times, users, strict=True)):
        ids = {"request_id": f"r{i:09d}", "user_id": f"u{u}"}
        ads = [ad(a, k + 1) for k, a in enumerate(dict.fromkeys(picks[i][: sizes[i]]))]
        context = {
            "device": ["ios", "android", "web"][u % 3],
            "surface": "home",
            "network": ["wifi", "cell"][i % 2],
            "depth": i % 9,
        }
        yield (
            t,
            "requests",
            f"u{u}",
            orjson.dumps({**ids, "timestamp": t, "user": user(u), "context": context, "ads": ads}),
        )
        for a in ads:
            if r.random() < 0.85:
                seen = t + 50 + int(r.exponential(8_000))
                yield seen, "impressions", f"u{u}", orjson.dumps({**ids, "ad_id": a["ad_id"], "timestamp": seen})
                if r.random() < 0.03:
                    hit = seen + 100 + int(r.exponential(20_000))
                    yield (
                        hit,
                        "engagements",
                        f"u{u}",
                        orjson.dumps({**ids, "ad_id": a["ad_id"], "timestamp": hit, "kind": "click"}),
                    )


def main(broker: str, prefix: str, days: str = "1", seed: str = "1", per_day: str = "300000") -> None:
    producer = Producer(
        {
            "bootstrap.servers": broker,
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "compression.type": "lz4",
            "linger.ms": 50,
            "queue.buffering.max.messages": 0,
        }
    )
    size = 0
    for n, (timestamp, topic, key, value) in enumerate(sorted(events(int(days), int(seed), int(per_day))), 1):
        producer.produce(prefix + topic, value, key, timestamp=timestamp)
        size += len(value)
        if n % 100_000 == 0:
            producer.flush()
    producer.flush()
    print(f"events={n} bytes={size}")


if __name__ == "__main__":
    main(*sys.argv[1:])
