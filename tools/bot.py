"""python -m tools.bot [--requests 200000] [--live]

The CPU time of `pctr replay` for one bot's requests in 8 hours, against the same requests from as many users.
With --live, that of ingest, join and train through a local Kafka. Both include start-up.
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import orjson

from pipeline.config.settings import Settings
from pipeline.kafka.local_broker import LocalBroker
from pipeline.kafka.topics import create_topics
from pipeline.times import HOUR_MS
from tools.harness import output, read_status
from tools.measuring import cost_of_catching_up, measured_pctr

_START_MS = 1_790_000_000_000


def write(folder, requests, click_rate, user_of, request_of):
    random = np.random.default_rng(0)
    times = np.sort(random.integers(_START_MS, _START_MS + 8 * HOUR_MS, requests)).tolist()
    streams = {"requests": [], "impressions": [], "engagements": []}
    for number, time_ms in enumerate(times):
        ids, ad_id = {"user_id": user_of(number), "request_id": request_of(number)}, f"a{number}"
        ad = {"ad_id": ad_id, "advertiser_id": f"v{number % 400}", "topics": [f"t{number % 60}"]}
        streams["requests"].append(ids | {"timestamp": time_ms, "user": {"country": "NZ"}, "ads": [ad]})
        streams["impressions"].append(ids | {"timestamp": time_ms + int(random.exponential(8000)), "ad_id": ad_id})
        if random.random() < click_rate:
            streams["engagements"].append(ids | {"timestamp": time_ms + 30_000, "ad_id": ad_id})
    for name, events in streams.items():
        (folder / f"{name}.jsonl").write_bytes(b"\n".join(map(orjson.dumps, events)))


def cost(folder):
    """The least CPU time of three runs, and the number of instances."""
    runs = [measured_pctr("replay", folder, "--json") for _ in range(3)]
    return min(run.cpu_s for run in runs), sum(json.loads(runs[0].printed)["instances"].values())


def live_cost(folder, broker):
    prefix = f"run{time.time_ns()}."
    settings = Settings(bootstrap_servers=broker.address, prefix=prefix, state_dir=f"{folder}/{prefix}")
    create_topics(settings)
    output("produce", folder, settings=settings)
    seconds = cost_of_catching_up(settings, "ingest", "join", "train").total_s
    return seconds, sum(read_status(settings)["instances"].values())


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--requests", type=int, default=200_000)
    parser.add_argument("--live", action="store_true")
    options = parser.parse_args()
    requests = options.requests
    shapes = {
        "no clicks": (0, "r{}".format),
        "2% clicks": (0.02, "r{}".format),
        "one request id, a few clicks": (10 / requests, lambda _: "r"),
    }
    with tempfile.TemporaryDirectory(prefix="pctr-bot-") as name, ExitStack() as stack:
        broker = options.live and stack.enter_context(LocalBroker(Path(name) / "kafka"))
        for shape, (click_rate, request_of) in shapes.items():
            costs = []
            for user_of in "u{}".format, lambda _: "bot":
                write(Path(name), requests, click_rate, user_of, request_of)
                costs.append(live_cost(name, broker) if broker else cost(name))
            (users_s, few), (bot_s, many) = costs
            print(
                f"{shape}: the bot {bot_s:.2f} s for {many:,} instances, the users {users_s:.2f} s for {few:,}: "
                f"{bot_s / users_s:.1f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()
