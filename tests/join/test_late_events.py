from random import Random

import pytest

from tests.join.logs import chunks, dense_log, layout, singles, small_windows, steady_log, stir, stir_training
from tests.support.driver import Topology, Training, expected, settings_with
from tests.support.timeline import Timeline, negative, positive, session_pair

A = ("r1", "a")


def run_in_any_order(random, *, copies):
    settings = small_windows(random, allowed_lateness=200)
    topology, log = Topology(settings, **layout(random)), dense_log(random, settings.join.label_window, copies=copies)
    for chunk in chunks(random.sample(log, len(log)), 1 + len(log) // 6):
        topology.write(chunk)
        stir(random, topology, 15)
        if random.random() < 0.6:
            topology.settle()
    topology.settle()
    return topology, expected(settings, log)


def after(story, **join):
    """A pipeline that has joined the story, and whose clock has gone on to two hours."""
    topology = Topology(settings_with(**join))
    topology.settle(story.log + [(stream, event | {"user_id": "other"}) for stream, event in steady_log(721, 10_000)])
    return topology


def of_the_story(topology):
    return [instance for instance in topology.instances() if instance.user_id == "u1"]


@pytest.mark.parametrize("seed", range(40))
def test_any_arrival_order_gives_the_single_instances_and_counts_of_the_right_one(seed):
    topology, on_time = run_in_any_order(Random(seed), copies=False)
    assert singles(topology.instances()) == singles(on_time.instances)
    assert topology.joined().events == on_time.events


@pytest.mark.parametrize("seed", range(30))
def test_retraining_from_the_instances_gives_the_live_model_however_late_the_events_were(seed):
    random = Random(seed)
    topology, _ = run_in_any_order(random, copies=True)
    again = Training(topology.settings, topology.instance_topic)
    for _ in range(30):
        stir_training(random, again, random.choice(topology.partitions))
    live = topology.training.finish()
    assert again.finish().checksum == live.checksum
    assert sum(live.counts.values()) == len(topology.instances())
    assert set(topology.watermarks()) == {again.merge.done}
    assert topology.joined().events["requests"]["unmatched"] == 0


def test_a_late_event_is_joined_and_counted_as_late(timeline):
    topology = after(timeline.shown(*A, at="1s"))
    topology.settle(Timeline().click(*A, at="9s").log)
    assert of_the_story(topology) == [negative(*A, at="1s"), positive(*A, at="9s")]
    assert topology.events()["engagements"]["late"] == topology.count("late") == 1


def test_a_late_event_is_a_duplicate_of_a_later_copy_that_was_counted(timeline):
    topology = after(timeline.shown(*A, at="5s").click(*A, at="9s"))
    topology.settle(Timeline().shown(*A, at="1s").click(*A, at="2s").log)
    assert of_the_story(topology) == [negative(*A, at="5s"), positive(*A, at="9s")]
    assert [counts["duplicate"] for counts in topology.events().values()] == [1, 1, 1]


def test_events_later_than_the_window_is_kept_are_unmatched(timeline):
    topology = after(timeline, label_window="15m", pseudo_window="15m", allowed_lateness="15m")
    topology.settle(Timeline().shown(*A, at="1s").click(*A, at="2s").log)
    assert of_the_story(topology) == []
    assert [counts["unmatched"] for counts in topology.events().values()] == [1, 1, 1]


def test_a_late_request_pairs_the_callbacks_that_waited_for_it(timeline):
    topology = after(timeline.impression(*A, at="1s").click(*A, at="2s").impression("r1", "b", at="3s"))
    topology.settle(Timeline().request("r1", ["a", "b"], at="0s").log)
    assert session_pair("r1", "a", "b", at="3s") in of_the_story(topology)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_late_ad_does_not_hide_the_others_of_its_request_from_a_click(timeline, restarts):
    topology = after(timeline.shown(*A, at="1h59m").shown("r1", "b", at="1h59m"))
    topology.settle(Timeline().request("r1", ["c"], at="1h").log)
    if restarts:
        topology.restart_join(0)
    topology.settle(Timeline().click(*A, at="2h1m").log)
    assert session_pair("r1", "a", "b", at="2h1m") in of_the_story(topology)
