"""Traffic that arrives as it happens, and what it costs a worker."""

import itertools
import json
import multiprocessing
import time
import uuid
from contextlib import contextmanager, nullcontext

from pipeline import Sender
from pipeline.config.settings import ROLES
from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator import simulate
from tools.harness import RunningWorker, read_status, wait_for
from tools.measuring import cost_of_running
from tools.workbench import TINY, events_read

_TICK_S = 0.05
_SETTLE_S = 5
_FEWEST_REQUESTS = 5000


def timeless(part):
    """The events of a simulated slice, as streams and fields."""
    events = [(stream, json.loads(line)) for _, stream, _, line in part.events]
    for _, event in events:
        del event["timestamp"]
    return events


def _play(settings, events, per_s, started):
    """The same users and ads again and again, under new request ids."""
    rounds = (uuid.uuid4().hex[:8] for _ in itertools.count())
    endless = ((stream, it | {"request_id": f"{tag}{it['request_id']}"}) for tag in rounds for stream, it in events)
    with Sender(settings) as sender:
        sender.impressions([])  # loads the kernels
        start, sent = time.monotonic(), 0
        while True:
            due = list(itertools.islice(endless, int(per_s * (time.monotonic() - start)) - sent))
            for stream in STREAMS:
                if batch := [event for name, event in due if name == stream]:
                    getattr(sender, stream)(batch)
            sent += len(due)
            if sent:
                started.set()
            time.sleep(_TICK_S)


@contextmanager
def steady_traffic(settings, events, per_s):
    """From another process, so that it never holds a timing client's GIL."""
    context = multiprocessing.get_context("spawn")
    started = context.Event()
    player = context.Process(target=_play, args=(settings, events, per_s, started), daemon=True)
    player.start()
    try:
        assert started.wait(120), "the traffic did not start"
        yield
        assert player.is_alive(), "the traffic stopped"
    finally:
        player.kill()
        player.join()


@contextmanager
def trained_worker(bench, partitions=None, *arguments):
    """A worker with every role that has published a version, and its settings."""
    bench.start_up(*ROLES)
    settings = bench.pipeline(bench.simulated(TINY), partitions)
    with RunningWorker(settings, settings.state_dir, *arguments) as worker:
        wait_for(lambda: read_status(settings)["instances"]["negative"] >= TINY, "the join", 180, every_s=1)
        wait_for(lambda: read_status(settings)["models"].get("default"), "a version", 180, every_s=1)
        yield worker, settings


def cores_at(worker, settings, events_per_s, seconds):
    """Prints and gives the cores that all its processes use together."""
    parts = simulate(max(_FEWEST_REQUESTS, events_per_s * seconds // 2)) if events_per_s else ()
    events = [event for part in parts for event in timeless(part)]
    with steady_traffic(settings, events, events_per_s) if events else nullcontext():
        time.sleep(_SETTLE_S)
        read, started = events_read(read_status(settings)), time.monotonic()
        cost = cost_of_running(worker, seconds)
        read_per_s = (events_read(read_status(settings)) - read) / (time.monotonic() - started)
    roles = ", ".join(f"{role} {spent / cost.wall_s:.1%}" for role, spent in cost.cpu_s.items())
    print(
        f"{events_per_s:,} events a second ({read_per_s:,.0f} read): {cost.total_s / cost.wall_s:.1%} of a core "
        f"({roles}), and {sum(cost.peak_mb.values()):,} MB"
    )
    return cost.total_s / cost.wall_s
