"""python -m tools.recovery [--ads 1000000]

How long the join is out of action after kill -9, with that many ads in its window: restarted on its own disk, taken
over by a worker that was running beside it, and restarted on an empty disk.
"""

import argparse
import shutil
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka.admin import AdminClient

from pipeline.config.settings import Settings
from pipeline.kafka.checkpoints import Checkpoints
from pipeline.kafka.clients import Cluster, client_config
from pipeline.kafka.local_broker import LocalBroker
from pipeline.kafka.sender import EventSender
from pipeline.kafka.topics import create_topics
from pipeline.times import HOUR_MS, now_ms
from pipeline.types.events import IMPRESSIONS, REQUESTS
from tools.harness import RunningWorker, output, read_status, wait_for
from tools.measuring import Cost, folder_mb

_ADS_PER_REQUEST = 10
_ADS = [
    {"ad_id": f"a{number}", "advertiser_id": f"v{number % 3}", "features": {"format": "video", "age_days": number}}
    for number in range(_ADS_PER_REQUEST)
]


def send_requests(sender, numbers, times_ms, shown=_ADS_PER_REQUEST // 2):
    streams, users, lines = [], [], []
    for number, time_ms in zip(numbers, times_ms, strict=True):
        ids = {"request_id": f"r{number}", "user_id": f"u{number % 1_000_003}", "timestamp": int(time_ms)}
        events = [
            ids | {"user": {"country": "NZ"}, "ads": _ADS},
            *(ids | {"ad_id": ad["ad_id"]} for ad in _ADS[:shown]),
        ]
        streams += [REQUESTS] + [IMPRESSIONS] * shown
        users += [number] * len(events)
        lines += map(orjson.dumps, events)
    sender.send(np.array(streams), np.array(users), lines)


def send_window(settings, ads):
    requests = ads // _ADS_PER_REQUEST
    times_ms = np.linspace(now_ms() - 7 * HOUR_MS, now_ms() - HOUR_MS, requests)
    with closing(EventSender(settings)) as sender:
        for start in range(0, requests, 1000):
            send_requests(sender, range(start, min(start + 1000, requests)), times_ms[start : start + 1000])
        sender.flush()


def trickle(settings, first, stopping):
    with closing(EventSender(settings)) as sender:
        while not stopping.wait(0.1):
            send_requests(sender, range(first, first := first + 40), [now_ms()] * 40)


def seconds_until_all_commit(settings, since):
    """Until every partition of the join has committed instances again."""
    with closing(Checkpoints(settings, Cluster(settings))) as checkpoints:

        def negatives():
            joins = checkpoints.refresh(past_open_transactions=False).of("join")
            return {task: checkpoint.counts["instances.negative"] for task, checkpoint in joins.items()}

        # What the dead worker had just committed may come into view only once it has been fenced.
        for _ in range(2):
            before = negatives()
            wait_for(
                lambda b=before: all(count > b[task] for task, count in negatives().items()), "the join", 900, 0.05
            )
    return time.monotonic() - since


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--ads", type=int, default=1_000_000)
    ads = parser.parse_args().ads
    requests = ads // _ADS_PER_REQUEST

    with tempfile.TemporaryDirectory(prefix="pctr-recovery-") as name, LocalBroker(Path(name) / "kafka") as broker:
        folder, stopping = Path(name), threading.Event()
        settings = Settings(bootstrap_servers=broker.address, state_dir=str(folder / "first"))
        create_topics(settings)
        send_window(settings, ads)
        output("run", "ingest", "join", "--until-caught-up", settings=settings, timeout=3600)
        used = read_status(settings)["events"]["requests"]["used"]
        print(f"{used * _ADS_PER_REQUEST:,} ads in the window, {folder_mb(folder / 'first'):,} MB on disk", flush=True)
        admin, group = AdminClient(client_config(settings)), f"{settings.prefix}join"

        def report(what, since, worker):
            seconds, cost = seconds_until_all_commit(settings, since), Cost()
            cost.sample(worker)
            print(f"{what}: {seconds:.1f} s, with a peak of {cost.peak_mb['join']:,} MB", flush=True)

        threading.Thread(target=trickle, args=(settings, requests, stopping), daemon=True).start()
        with (
            RunningWorker(settings, folder / "ingest", "ingest"),
            RunningWorker(settings, folder / "first", "join") as first,
        ):
            seconds_until_all_commit(settings, 0)
            first.kill()
            killed_at = time.monotonic()
            first.start()
            report("Restarted on its own disk", killed_at, first)

            with RunningWorker(settings, folder / "second", "join") as second:
                wait_for(lambda: len(admin.describe_consumer_groups([group])[group].result().members) == 2, "the peer")
                time.sleep(3)
                seconds_until_all_commit(settings, 0)
                first.kill()
                report("Taken over by a peer, which lacks half of the window", time.monotonic(), second)

                second.kill()
                shutil.rmtree(folder / "second")
                killed_at = time.monotonic()
                second.start()
                report("Restarted on an empty disk", killed_at, second)
            stopping.set()


if __name__ == "__main__":
    main()
