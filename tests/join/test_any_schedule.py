"""Same events, same instances, same model."""

from itertools import accumulate
from random import Random

import pytest

from pipeline.evaluation import replay, sorting
from pipeline.join import blocks, event_buffer, joiner, window
from pipeline.times import FOREVER
from tests.join.logs import dense_log, disordered, layout, small_windows, stir, time_of
from tests.support.driver import OnRocks, Topology, expected, replayed


@pytest.fixture
def random(seed, monkeypatch):
    """Most seeds shrink every unit of storage, so that a small log fills many."""
    random = Random(seed)
    if seed % 4:
        monkeypatch.setattr(joiner, "STEP_ROWS", random.choice([4, 40]))
        monkeypatch.setattr(joiner, "_STEP_INSTANCES", random.choice([1, 7, 1000]))
        monkeypatch.setattr(window, "_SPARE_ROWS", 1)
        monkeypatch.setattr(event_buffer, "_RUN_ROWS", random.choice([3, 20]))
        monkeypatch.setattr(event_buffer, "_REMNANT_SHARE", 4)
        monkeypatch.setattr(window, "_SEGMENT_ROWS", 5)
        monkeypatch.setattr(blocks, "_OFFSET_BITS", 5)
        monkeypatch.setattr(blocks, "_OFFSET_MASK", 31)
        monkeypatch.setattr(replay, "STEP_ROWS", random.choice([2, 40]))
        monkeypatch.setattr(sorting, "_RUN_BYTES", 1000)
        monkeypatch.setattr(sorting, "_PAGE_BYTES", 300)
    return random


def assert_same_as_oracle_and_replay(topology, log):
    topology.settle()
    assert topology.count("late") == 0
    assert topology.joined() == expected(topology.settings, log)
    assert len(set(topology.watermarks())) == 1
    assert topology.training.finish().checksum == replayed(topology.settings, log).checksum


def run_backlog(random, topology):
    join = topology.settings.join
    log = dense_log(random, join.label_window)
    for entry in disordered(random, log, join.max_disorder):
        topology.write([entry], partition=random.randrange(6))
    stir(random, topology, 120)
    assert_same_as_oracle_and_replay(topology, log)


@pytest.mark.parametrize("seed", range(120))
def test_a_replay_follows_the_rules_whatever_the_order_of_its_lines(random):
    settings = small_windows(random)
    log = dense_log(random, settings.join.label_window)
    shuffled = replayed(settings, random.sample(log, len(log)), batch=random.choice([3, 1000]))
    assert shuffled.joined == expected(settings, log)
    assert shuffled == replayed(settings, log)


@pytest.mark.parametrize("seed", range(80))
def test_a_backlog_gives_the_same_whatever_the_partitions_batches_and_crashes(random):
    run_backlog(random, Topology(small_windows(random), **layout(random)))


@pytest.mark.parametrize("seed", range(8))
def test_so_does_a_window_on_rocksdb_with_no_cache_of_ads(random, tmp_path):
    folders = (tmp_path / str(number) for number in range(3))
    topology = Topology(small_windows(random, cache_mb=0), **layout(random), disk=lambda: OnRocks(next(folders)))
    try:
        run_backlog(random, topology)
    finally:
        for disk in topology.disks:
            disk.close()


@pytest.mark.parametrize("seed", range(40))
def test_so_do_events_that_are_written_while_the_agents_run(random, monkeypatch):
    # An idle period is kept only if one step can clear it.
    monkeypatch.setattr(joiner, "STEP_ROWS", 10_000)
    settings = small_windows(random)
    topology = Topology(settings, **layout(random))
    arriving = disordered(random, dense_log(random, settings.join.label_window), settings.join.max_disorder)
    latest = accumulate(map(time_of, arriving), max)
    for written, (entry, latest_ms) in enumerate(zip(arriving, latest, strict=True), 1):
        topology.write([entry], partition=random.randrange(6))
        # An idle period releases everything, so it comes only when nothing older is still to be written.
        in_order = latest_ms < min(map(time_of, arriving[written:]), default=FOREVER)
        stir(random, topology, 8 if in_order else 1, waits=in_order)
    assert_same_as_oracle_and_replay(topology, arriving)
