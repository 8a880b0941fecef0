"""Small seeded logs, as lists of (stream, event), for the tests of learning."""

from random import Random

from pipeline.config.settings import METHOD_NAMES, Model, Settings
from pipeline.times import MINUTE_MS, SECOND_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.support.driver import EPOCH_MS

EVERY_METHOD = Settings(models={name: Model(bits=14) for name in METHOD_NAMES})


def feed(requests, chance=lambda ad: 0.03 + 0.06 * (ad % 5), seed=0):
    """A request a minute, of three ads that are all shown. Each is clicked with the chance that its number gives."""
    random, log = Random(seed), []
    for number in range(requests):
        ids = {"request_id": f"r{number}", "user_id": f"u{random.randrange(200)}"}
        at_ms, ads = EPOCH_MS + number * MINUTE_MS, random.sample(range(20), 3)
        described = [{"ad_id": f"a{ad}", "position": place, "topics": [f"t{ad % 5}"]} for place, ad in enumerate(ads)]
        log.append((REQUESTS, ids | {"timestamp": at_ms, "user": {"age": random.randrange(18, 80)}, "ads": described}))
        for ad in ads:
            shown_ms = at_ms + random.randrange(5 * SECOND_MS)
            log.append((IMPRESSIONS, ids | {"ad_id": f"a{ad}", "timestamp": shown_ms}))
            if random.random() < chance(ad):
                clicked_ms = shown_ms + random.randrange(3 * MINUTE_MS)
                log.append((ENGAGEMENTS, ids | {"ad_id": f"a{ad}", "timestamp": clicked_ms}))
    return log


def before(log, end_ms):
    return [(stream, event) for stream, event in log if event["timestamp"] < end_ms]
