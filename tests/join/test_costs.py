"""What the join stores and does must follow the size of its window, and nothing else."""

from collections import Counter

import pytest

from pipeline.join.state_table import HELD, MemoryStore
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.join.logs import chunks, steady_log, time_of
from tests.support.driver import EPOCH_MS, InMemory, Topology, expected, settings_with
from tests.support.timeline import Timeline


class CountingStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.reads, self.written_bytes = Counter(), 0

    def get(self, key):
        self.reads[key[:1]] += 1
        return super().get(key)

    def write(self, changes):
        self.written_bytes += sum(len(value or b"") for value in changes.values())
        super().write(changes)

    def size(self, kind=b""):
        return sum(len(key) + len(value) for key, value in self.values.items() if key.startswith(kind))


class Counting(InMemory):
    def __init__(self):
        self.store = CountingStore()


def test_the_store_levels_off_once_the_window_is_full():
    topology, sizes = Topology(settings_with(), disk=Counting), []
    for chunk in chunks(steady_log(6 * 288, 5 * MINUTE_MS), 42):
        topology.flow(chunk)
        sizes.append(topology.disks[0].store.size())
    assert max(sizes[-16:]) < 1.1 * max(sizes[16:32])


@pytest.mark.parametrize("restarts", [False, True])
def test_what_waits_in_vain_is_pending_and_then_unmatched_once(timeline, restarts):
    timeline.impression("lost", "a", at="1s").click("lost", "a", at="2s")
    timeline.request("unshown", ["a"], at="1s").click("unshown", "a", at="2s").click("unshown", "a", at="3s")
    topology = Topology(settings_with())
    topology.settle(timeline.log)
    assert (topology.count("pending"), topology.count("unmatched")) == (4, 0)
    for chunk in chunks(steady_log(96, HOUR_MS, start=1), 7):
        topology.settle(chunk)
        if restarts:
            topology.restart_join(0)
    assert (topology.count("pending"), topology.count("unmatched")) == (0, 4)


def test_events_from_clocks_that_run_ahead_do_not_keep_their_batches_held():
    topology, log = Topology(settings_with(), disk=Counting), []
    store, reads = topology.disks[0].store, []
    for number, chunk in enumerate(chunks(steady_log(3000, 10), 70)):
        early = Timeline().impression(f"early{number}", "a", at=time_of(chunk[0]) - EPOCH_MS + 50 * MINUTE_MS)
        log += early.log + chunk
        topology.flow(early.log + chunk)
        reads.append(store.reads[HELD])
    assert reads[-1] - reads[-21] < 1.5 * (reads[40] - reads[20])
    assert store.size(HELD) < store.size() / 10
    topology.restart_join(0)
    topology.settle()
    assert topology.joined() == expected(topology.settings, log)


def traffic(requests, users, shape):
    """Eight hours of one-ad requests, each shown, and 2% of them clicked."""
    log = []
    for number in range(requests):
        ids = {"user_id": f"u{number % users}", "request_id": f"r{number}", "ad_id": f"a{number % 100}"}
        requested_ms, called_ms = (EPOCH_MS + time_ms for time_ms in shape(number * (DAY_MS // 3) // requests))
        log.append((REQUESTS, ids | {"timestamp": requested_ms, "ads": [{"ad_id": ids["ad_id"]}]}))
        for stream in (IMPRESSIONS, ENGAGEMENTS) if number % 50 == 0 else (IMPRESSIONS,):
            log.append((stream, ids | {"timestamp": called_ms}))
    return sorted(log, key=time_of)


def cost_of(log):
    """The bytes that it stores. `tools/bot.py` measures the time."""
    topology = Topology(settings_with(max_pseudo_pairs=1), disk=Counting)
    for chunk in chunks(log, 10_000):
        topology.flow(chunk)
    topology.settle()
    assert topology.count("used") == len(log)
    return topology.disks[0].store.written_bytes


SHAPES = {
    "steady": lambda time_ms: (time_ms, time_ms + 1000),
    "all at one instant": lambda _: (0, 0),
    "every callback at one instant": lambda time_ms: (time_ms // 2, 5 * HOUR_MS),
    "callbacks in reverse": lambda time_ms: (time_ms // 4, 6 * HOUR_MS - time_ms // 4),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_bot_stores_no_more_than_the_same_requests_from_many_users(shape):
    assert cost_of(traffic(20_000, 1, SHAPES[shape])) < 1.1 * cost_of(traffic(20_000, 20_000, SHAPES[shape]))


def test_a_step_is_bounded_however_many_pairs_or_features_its_events_bring():
    wide = {"user": {f"field{number}": number for number in range(2000)}}
    crowded = [(stream, event | wide) for stream, event in traffic(6000, 6000, SHAPES["steady"])]
    for log in traffic(30_000, 1, SHAPES["steady"]), crowded:
        topology = Topology(settings_with())
        topology.write(log)
        for place in topology.places:
            topology.ingest(place)
        topology.settle()
        sizes = [len(packed) for packed in topology.instance_topic[0]]
        assert topology.count("used") == len(log)
        assert max(sizes) < 0.6 * sum(sizes)
