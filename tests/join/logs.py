"""Seeded logs of (stream, event), and seeded schedules to run them by."""

from pipeline.join.progress import IDLE_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.support.driver import EPOCH_MS, settings_with
from tests.support.oracle import Single


def time_of(entry):
    return entry[1]["timestamp"]


def singles(instances):
    return [instance for instance in instances if isinstance(instance, Single)]


def small_windows(random, **join):
    """A few milliseconds each, so that a dense log meets every edge."""
    drawn = {
        "label_window": random.choice([0, 2, 5, 9]),
        "session_window": random.choice([0, 3, 6, 14]),
        "pseudo_window": random.choice([0, 1, 5, 8, 16]),
        "max_pseudo_pairs": random.choice([0, 1, 2, 3, 32]),
        "pairing": random.choice(["both", "both", "on_click"]),
        "max_disorder": random.choice([0, 1, 4]),
        "allowed_lateness": random.choice([0, 3]),
    }
    return settings_with(**drawn | join)


def dense_log(random, label_window_ms, *, copies=True):
    """In time order, and full of ties, lost events and callbacks on the wrong side of their requests."""
    log, span_ms, users = [], random.choice([3, 20, 60]), random.choice([1, 2, 5])

    def repeats(share):
        return (random.random() < share) * (random.choice([1, 1, 1, 2, 3]) if copies else 1)

    for number in range(random.choice([2, 15, 40])):
        ids = {"user_id": f"u{random.randrange(users)}", "request_id": f"r{random.randrange(8) if copies else number}"}
        time = EPOCH_MS + random.randrange(span_ms)
        ad_ids = (random.choices if copies else random.sample)("abcde", k=random.choice([0, 1, 1, 2, 4]))
        for _ in range(repeats(0.95)):
            ads = [{"ad_id": ad_id, "features": {"format": random.choice("xy")}} for ad_id in ad_ids]
            log.append((REQUESTS, ids | {"timestamp": time + random.choice([0, 0, 1]), "ads": ads}))
        for ad_id in ad_ids:
            for stream, share in (IMPRESSIONS, 0.85), (ENGAGEMENTS, 0.4):
                for _ in range(repeats(share)):
                    delay = random.choice([0, 1, 2, random.randint(-label_window_ms - 1, label_window_ms + 1)])
                    kind = {"kind": random.choice(["click", "Reply", None, "dismiss"])} if stream == ENGAGEMENTS else {}
                    log.append((stream, ids | {"timestamp": time + delay, "ad_id": ad_id} | kind))
    return sorted(log, key=time_of)


def steady_log(requests, every_ms, start=0):
    """In time order. Each ad is shown, and one in three is clicked."""
    log = []
    for number in range(start, start + requests):
        ids, time = {"user_id": f"u{number % 7}", "request_id": f"r{number}"}, EPOCH_MS + number * every_ms
        log.append((REQUESTS, ids | {"timestamp": time, "ads": [{"ad_id": f"a{number % 5}"}]}))
        for stream in (IMPRESSIONS, ENGAGEMENTS) if number % 3 == 0 else (IMPRESSIONS,):
            log.append((stream, ids | {"timestamp": time + stream * every_ms // 3, "ad_id": f"a{number % 5}"}))
    return log


def disordered(random, log, by_ms):
    """No event comes after one that is more than `by_ms` later, and some come after one that is just that."""
    return sorted(
        log, key=lambda entry: (time_of(entry) + random.choice([0, random.randint(0, by_ms), by_ms]), random.random())
    )


def chunks(log, size):
    return [log[start : start + size] for start in range(0, len(log), size)]


def layout(random):
    return {"inputs": [random.randint(1, 3) for _ in range(3)], "user_partitions": random.randint(1, 3)}


def stir(random, topology, moves, *, waits=True):
    """Any agent does any amount of work, or crashes."""
    for _ in range(moves):
        partition, count = random.choice(topology.partitions), random.choice([1, 2, 5, None])
        move = random.choices(["ingest", "bulletin", "join", "crash", "wait", "train"], [8, 4, 8, 1, 2 * waits, 3])[0]
        if move == "ingest":
            topology.ingest(random.choice(topology.places), count and 2 * count - 1)
        elif move == "bulletin":
            topology.heartbeat(random.sample(topology.places, random.randint(1, len(topology.places))))
        elif move == "join":
            topology.join(partition, count)
        elif move == "crash":
            topology.restart_join(partition)
        elif move == "wait":
            topology.wait(random.choice([100, IDLE_MS, 3 * IDLE_MS]))
        else:
            stir_training(random, topology.training, partition)


def stir_training(random, training, partition):
    training.read(partition, random.choice([1, 2, None]))
    if random.random() < 0.3:
        training.publish()
    if random.random() < 0.2:
        training.restart()
