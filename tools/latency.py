"""python -m tools.latency [--seconds 15] [--clicks 50] [--rate 100] [--history 50000] [--bootstrap-servers HOST:PORT]

How long a caller waits, and how soon a click changes a score. It runs one worker with every role and default settings,
on a local Kafka of its own unless one is named, and first trains it on --history simulated requests.

Calls go over one connection at --rate a second, for --seconds each. A call that starts late because an earlier one was
slow is timed from when it was due. Calls per CPU-second are those of the HTTP process, under several callers at once.
"""

import argparse
import itertools
import json
import random
import socket
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import orjson

from pipeline import Sender, Settings
from pipeline.evaluation.simulator import WEEK_MS, simulate
from pipeline.kafka.local_broker import LocalBroker
from pipeline.kafka.sender import EventSender
from pipeline.kafka.topics import create_topics
from pipeline.system.processes import LOOPBACK, free_port
from pipeline.times import now_ms
from tools.harness import RunningWorker, wait_for
from tools.measuring import cpu_s
from tools.steady import steady_traffic, timeless

_CANDIDATES = 100
_BODIES = 500
_CALLERS = 8
_TRAFFIC_EVENTS_PER_S = 200
_SETTLED_AFTER_S = 4.0
_RISE = 1.01
"""By how much a clicked ad must gain on its unclicked twin to count as changed."""


class Connection:
    """HTTP with as little of the client's own time in it as can be."""

    def __init__(self, port):
        self._socket = wait_for(lambda: _connected(port), "the port")
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._answers = self._socket.makefile("rb")

    def close(self):
        self._answers.close()
        self._socket.close()

    def call(self, path, body=b""):
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        self._socket.sendall(head.encode() + body)
        status, length = int(self._answers.readline().split()[1]), 0
        while line := self._answers.readline().strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        return status, self._answers.read(length)

    def ask(self, path, body=b""):
        status, answer = self.call(path, body)
        assert status == 200, answer
        return answer

    def version(self):
        status, answer = self.call("/readyz")
        return json.loads(answer)["version"] if status == 200 else 0


def _connected(port):
    try:
        return socket.create_connection((LOOPBACK, port), timeout=300)
    except ConnectionRefusedError:
        return None


def send_history(settings, requests):
    """Gives the events too, as streams and fields, with no times."""
    events = []
    with closing(EventSender(settings)) as sender:
        for part in simulate(requests, start_ms=now_ms() - 2 * WEEK_MS):
            sender.send_simulated(part.events)
            events += timeless(part)
        sender.flush()
    return events


def candidate_lists(events, rng):
    requests = [event for stream, event in events if stream == "requests"]
    ads = list({ad["ad_id"]: ad for request in requests for ad in request["ads"]}.values())
    assert len(ads) >= _CANDIDATES, "that history has too few ads"
    return [
        orjson.dumps(
            {name: request[name] for name in ("user_id", "user", "context")} | {"ads": rng.sample(ads, _CANDIDATES)}
        )
        for request in rng.sample(requests, _BODIES)
    ]


def settle(connection):
    """Until no version has come for a while."""
    seen = None
    while seen != (seen := connection.version()):
        time.sleep(_SETTLED_AFTER_S)


def waits_s(connection, path, bodies, rate, seconds):
    waits, first_due = [], time.perf_counter()
    for number, body in zip(range(int(rate * seconds)), itertools.cycle(bodies)):
        started = first_due + number / rate
        if (early_s := started - time.perf_counter()) > 0:
            time.sleep(early_s)
            started = time.perf_counter()
        connection.ask(path, body)
        waits.append(time.perf_counter() - started)
    return waits


def calls_per_cpu_s(port, process, path, bodies, seconds):
    def keep_calling(_):
        with closing(Connection(port)) as connection:
            for calls, body in enumerate(itertools.cycle(bodies), 1):
                connection.ask(path, body)
                if time.monotonic() > ends_at:
                    return calls
        raise AssertionError

    before_s, ends_at = cpu_s(process), time.monotonic() + seconds
    with ThreadPoolExecutor(_CALLERS) as pool:
        return sum(pool.map(keep_calling, range(_CALLERS))) / (cpu_s(process) - before_s)


def show_twins(settings, count):
    """For each of so many new users, two new ads that differ only in their ids."""
    users = [uuid.uuid4().hex for _ in range(count)]
    with Sender(settings) as sender:
        sender.requests(_twins(user) | {"request_id": user} for user in users)
        sender.impressions({"user_id": user, "request_id": user} | ad for user in users for ad in _twins(user)["ads"])
    return users


def _twins(user):
    return {"user_id": user, "ads": [{"ad_id": f"{user}-clicked"}, {"ad_id": f"{user}-twin"}]}


def clicks_to_scores_s(connection, users, rng):
    """Other traffic moves both twins' scores, and only the click parts them. The last is never clicked."""

    def lead_of(user):
        clicked, twin = json.loads(connection.ask("/v1/score", orjson.dumps(_twins(user))))["ads"]
        return clicked["pctr"] / twin["pctr"]

    def time_a_click(user):
        time.sleep(rng.random())
        click = orjson.dumps({"user_id": user, "request_id": user, "ad_id": f"{user}-clicked"})
        before, started = lead_of(user), time.perf_counter()
        connection.ask("/v1/engagements", click)
        wait_for(lambda: lead_of(user) > _RISE * before, "the click to change a score", every_s=0.02)
        return time.perf_counter() - started

    *clickers, control = users
    unclicked, waits = lead_of(control), [time_a_click(user) for user in clickers]
    assert lead_of(control) < _RISE * unclicked, "a score rose with no click"
    return waits


def spread(waits_s, unit):
    p50, p99, most = np.quantile(waits_s, [0.5, 0.99, 1], method="higher") * {"ms": 1000, "s": 1}[unit]
    return f"p50 {p50:.2f} {unit}, p99 {p99:.2f} {unit}, the slowest of {len(waits_s):,} {most:.2f} {unit}"


def measure(settings, options):
    rng, port = random.Random(0), free_port()
    create_topics(settings)
    events = send_history(settings, options.history)
    lists = candidate_lists(events, rng)
    shown = [orjson.dumps(event) for stream, event in events if stream == "impressions"][:_BODIES]
    alone, in_traffic = show_twins(settings, options.clicks + 1), show_twins(settings, options.clicks + 1)
    print(f"{_CANDIDATES} candidates in {np.mean([len(body) for body in lists]) / 1000:.0f} KB.", flush=True)

    with RunningWorker(settings, settings.state_dir, "--port", port) as worker, closing(Connection(port)) as connection:

        def report_waits(path, bodies, when):
            first, waits = connection.version(), waits_s(connection, path, bodies, options.rate, options.seconds)
            print(f"{path}, {when} ({connection.version() - first} versions): {spread(waits, 'ms')}", flush=True)

        def report_clicks(users, when):
            waits = clicks_to_scores_s(connection, users, rng)
            print(f"From a click to a changed score, {when}: {spread(waits, 's')}", flush=True)

        wait_for(connection.version, "a first version", timeout_s=600, every_s=1)
        settle(connection)
        report_waits("/v1/score", lists, "quiet")
        report_clicks(alone, "with no other traffic")
        calls = {"/v1/score": lists, "/v1/auction": lists, "/v1/impressions": shown}
        with steady_traffic(settings, events[:50_000], _TRAFFIC_EVENTS_PER_S):
            time.sleep(_SETTLED_AFTER_S)
            report_clicks(in_traffic, f"among {_TRAFFIC_EVENTS_PER_S} events a second")
            for path, bodies in calls.items():
                report_waits(path, bodies, "while training")
        for path, bodies in calls.items():
            rate = calls_per_cpu_s(port, worker.roles()["http"], path, bodies, options.seconds / 3)
            print(f"{path}: {rate:,.0f} calls per CPU-second", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--clicks", type=int, default=50)
    parser.add_argument("--rate", type=float, default=100)
    parser.add_argument("--history", type=int, default=50_000)
    parser.add_argument("--bootstrap-servers")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pctr-latency-")))
        address = options.bootstrap_servers or stack.enter_context(LocalBroker(folder / "kafka")).address
        prefix = f"latency-{uuid.uuid4().hex[:8]}."
        measure(Settings(bootstrap_servers=address, prefix=prefix, state_dir=str(folder / "state")), options)


if __name__ == "__main__":
    main()
