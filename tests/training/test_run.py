"""Imports and rewinds, with lists for topics."""

from contextlib import closing
from random import Random

import msgspec
import orjson
import pytest
from msgspec.structs import replace

from pipeline.config.settings import Model
from pipeline.errors import PctrError
from pipeline.evaluation.replay import Replay
from pipeline.evaluation.saving import trained_on
from pipeline.ingest.step import Selection
from pipeline.model.learner import ModelSpec
from pipeline.scoring.scores import score_one
from pipeline.times import DAY_MS, FOREVER
from pipeline.training.instance_filter import InstanceFilter
from pipeline.training.run import Restart, RunState, TrainingRun, filter_for_import
from pipeline.training.versions import Bookmark, LoadedModel, Version
from pipeline.types.events import REQUESTS
from pipeline.types.instances import NEGATIVE, START, InstanceBatch, Instances
from pipeline.types.raw_records import RawRecords
from tests.support.driver import Topology, by_stream, history_of, settings_with
from tests.support.oracle import as_tuple
from tests.support.timeline import Timeline, instant, negative, positive
from tests.support.traffic import at, between, in_order, traffic

SETTINGS = settings_with()
CLEAN = traffic(0, 600)
WAVE = at(300), at(400)
POISONED = in_order(CLEAN + traffic(300, 400, bots=True))


def replayed(log, skipped=()):
    with closing(Replay(SETTINGS, Selection(), skipped)) as replay:
        for stream, events in enumerate(by_stream(log)):
            replay.read(RawRecords.of(list(map(orjson.dumps, events))), stream, FOREVER, are_lines=True)
        return trained_on(replay.history(0), SETTINGS, "default", skipped)


def instance_topic(log, partitions=2):
    topology = Topology(SETTINGS, user_partitions=partitions)
    for start_s in range(0, 700, 50):
        topology.flow(between(log, start_s, start_s + 50))
    topology.settle()
    assert not topology.count("late")
    return topology.instance_topic


class Live:
    """The train role. Only what has been published outlives `crash`."""

    def __init__(self, topic, settings=SETTINGS):
        self.topic, self.versions, self._settings = topic, {}, settings
        self._committed = msgspec.json.encode(RunState()), [0] * len(topic)
        self.crash()

    def crash(self):
        saved, self.offsets = msgspec.json.decode(self._committed[0], type=RunState), list(self._committed[1])
        start = self.load(saved.manifest.version if saved.manifest else 0)
        self.training_run = TrainingRun(self._settings, "default", saved, start, len(self.topic))

    def load(self, version):
        if not version:
            return LoadedModel(ModelSpec.of(self._settings, "default"))
        return LoadedModel.of(Version.unpack(self.versions[version]))

    def obey(self, start, restart):
        self.crash()
        goes_back, self.offsets = any(self.offsets), list(restart.bookmark.offsets)
        self.training_run = TrainingRun.restarted(
            self._settings, "default", self.training_run.saved, start, restart, goes_back=goes_back
        )
        return self.publish()

    def import_from_elsewhere(self, loaded):
        start = Bookmark("topic", (0,) * len(self.topic), 0)
        return self.obey(
            loaded, Restart(kind="import", instance_filter=filter_for_import(loaded), bookmark=start, through=None)
        )

    def rewind(self, version, *ranges):
        loaded = self.load(version)
        return self.obey(loaded, Restart.rewind(loaded.manifest, ranges))

    def read(self, count):
        for partition, batches in enumerate(self.topic):
            for packed in batches[self.offsets[partition] :][:count]:
                self.training_run.merge.add(partition, self.offsets[partition], InstanceBatch.unpack(packed))
                self.offsets[partition] += 1
        self.training_run.learn()

    def publish(self):
        waiting = map(self.training_run.merge.resume_offset, range(len(self.topic)))
        offsets = [read if offset is None else offset for offset, read in zip(waiting, self.offsets, strict=True)]
        version = self.training_run.publish(0, "topic", offsets, 0)
        self.versions[version.manifest.version] = version.pack()
        self._committed = msgspec.json.encode(self.training_run.saved), offsets
        return version.manifest

    def run(self, random=None, until_ms=FOREVER):
        """Gives what it published. With `random`, it crashes now and then."""
        published = []
        while self.offsets != list(map(len, self.topic)) and self.training_run.merge.done.time_ms < until_ms:
            self.read(random.randint(1, 4) if random else 2)
            if random and random.random() < 0.3:
                self.crash()
            else:
                published.append(self.publish())
        return published


def dull_score(loaded):
    return score_one({"default": loaded}, b'{"user_id": "new", "ads": [{"ad_id": "dull"}]}')["ads"][0]["pctr"]


def last_before(manifests, time_ms):
    return [manifest for manifest in manifests if manifest.learned_ms < time_ms][-1]


@pytest.fixture(scope="module")
def poisoned_topic():
    return instance_topic(POISONED)


@pytest.mark.parametrize("seed", range(3))
def test_a_rewind_gives_the_weights_of_a_replay_with_the_same_skip_whatever_crashes(poisoned_topic, seed):
    live = Live(poisoned_topic)
    before = live.run()
    passed = live.training_run.saved.passed

    live.rewind(last_before(before, WAVE[0]).version, WAVE)
    assert live.training_run.saved.passed < passed
    after = live.run(Random(seed))

    expected = replayed(POISONED, [WAVE]).manifest
    assert (after[-1].checksum, after[-1].counts) == (expected.checksum, expected.counts)
    assert after[-1].checksum != before[-1].checksum
    assert live.training_run.saved.passed == passed == sum(before[-1].counts.values())


def test_a_rewind_undoes_a_wave_of_bot_clicks(poisoned_topic):
    live = Live(poisoned_topic)
    before = live.run()
    live.rewind(last_before(before, WAVE[0]).version, WAVE)
    after = live.run()

    honest = dull_score(replayed(CLEAN))
    assert dull_score(live.load(before[-1].version)) > 2 * honest
    assert dull_score(live.load(after[-1].version)) == pytest.approx(honest, rel=0.35)


def test_a_half_retrained_model_is_held_and_points_to_the_version_served_before(poisoned_topic):
    live = Live(poisoned_topic)
    before = live.run()
    source = last_before(before, WAVE[0])
    first = live.rewind(source.version, WAVE)
    *halfway, last = live.run(Random(0))

    assert (first.version, first.parent, first.checksum) == (len(before) + 1, source.version, source.checksum)
    assert first.origin == f"rewind to version {source.version}"
    assert len(halfway) > 2
    assert {manifest.servable for manifest in [first, *halfway]} == {before[-1].servable}
    assert last.servable == last.address


def test_a_rewind_that_ends_in_an_outage_serves_a_retrained_version_and_not_the_poisoned_one(poisoned_topic):
    """Only a method that learns its impressions at once is held in an outage."""

    def with_the_logger_down(packed):
        batch = InstanceBatch.unpack(packed)
        rows = batch.instances.rows
        kept = batch.instances.take((rows["kind"] <= NEGATIVE) | (rows["time"] < at(450)))
        return batch._replace(instances=kept).pack()

    settings = replace(SETTINGS, models={"default": Model(bits=12, method="pointwise", learning_rate=0.05)})
    live = Live([list(map(with_the_logger_down, batches)) for batches in poisoned_topic], settings)
    before = live.run()
    first = live.rewind(last_before(before, WAVE[0]).version, WAVE)
    last = live.run(Random(0))[-1]

    assert ("Clicks have stopped" in before[-1].held, "Clicks have stopped" in last.held) == (True, True)
    assert last.servable.version > first.version
    assert dull_score(live.load(before[-1].servable.version)) > 3 * dull_score(live.load(last.servable.version))


def test_a_rewind_whose_whole_remainder_is_skipped_still_ends_its_hold(poisoned_topic):
    live = Live(poisoned_topic)
    source = last_before(live.run(), WAVE[0])
    nothing_more = InstanceFilter().skipping([(0, FOREVER)])
    live.obey(live.load(source.version), replace(Restart.rewind(source, []), instance_filter=nothing_more))
    assert not live.training_run.has_changes
    live.read(1000)
    assert live.training_run.has_changes
    assert not live.publish().held


def test_a_version_that_has_learned_part_of_the_range_is_refused(poisoned_topic):
    with pytest.raises(PctrError, match="Choose an earlier version"):
        Restart.rewind(Live(poisoned_topic).run()[-1], [WAVE])


def test_a_rewind_to_the_prior_with_no_skip_gives_the_same_weights_again(poisoned_topic):
    live = Live(poisoned_topic)
    before = live.run()
    live.obey(
        live.load(0),
        Restart(kind="rewind", instance_filter=InstanceFilter(), bookmark=Bookmark("topic", (0, 0), 0), through=START),
    )
    last = live.run()[-1]
    assert (last.checksum, last.counts) == (before[-1].checksum, before[-1].counts)
    assert last.version > before[-1].version


@pytest.mark.parametrize("trainer_at_s", [-1, 100, 450, 9999], ids=["new", "behind", "ahead", "done"])
def test_a_replay_of_the_first_part_warm_starts_to_the_weights_of_the_whole(trainer_at_s):
    first_part, whole = replayed(between(CLEAN, 0, 275)), replayed(CLEAN).manifest
    clicked_later = [event for _, event in between(CLEAN, 275, 999) if int(event["request_id"][1:]) < 274]
    assert clicked_later
    live = Live(instance_topic(CLEAN))
    if trainer_at_s > 0:
        live.run(until_ms=at(trainer_at_s))
    checksum = first_part.manifest.checksum

    imported = live.import_from_elsewhere(first_part)
    last = live.run(Random(trainer_at_s))[-1]

    assert (imported.checksum, imported.held, imported.origin) == (checksum, None, "import")
    assert imported.learned_ms >= at(274)
    assert (last.checksum, last.counts) == (whole.checksum, whole.counts)
    assert live.training_run.saved.passed == sum(whole.counts.values())


def test_a_version_from_a_cluster_with_other_partitions_goes_on_to_the_same_weights():
    there, here = Live(instance_topic(CLEAN, 3)), Live(instance_topic(CLEAN, 1))
    exported = there.load(there.run(until_ms=at(300))[-1].version)
    here.import_from_elsewhere(exported)
    assert here.run()[-1].checksum == there.run()[-1].checksum


def test_a_log_whose_clicks_outlast_its_requests_hides_no_later_request_from_the_trainer():
    early = {event["request_id"] for stream, event in between(CLEAN, 0, 275) if stream == REQUESTS}
    first_part = replayed([entry for entry in CLEAN if entry[1]["request_id"] in early])
    assert first_part.manifest.learned_ms > at(285)
    live = Live(instance_topic(CLEAN))
    live.import_from_elsewhere(first_part)
    counts, whole = live.run()[-1].counts, replayed(CLEAN).manifest.counts
    assert [counts[kind] for kind in ("negative", "positive")] == [whole[kind] for kind in ("negative", "positive")]


def moved(log, by_ms, prefix):
    return [
        (stream, event | {"timestamp": event["timestamp"] + by_ms, "request_id": prefix + event["request_id"]})
        for stream, event in log
    ]


@pytest.mark.parametrize("by_ms", [-at(0), 300 * DAY_MS], ids=["at 0", "far ahead"])
def test_a_stray_timestamp_does_not_change_what_a_saved_model_counts_as_learned(by_ms):
    first_part, stray = between(CLEAN, 0, 275), moved(traffic(0, 1), by_ms, "stray")
    clean, saved = replayed(first_part), replayed(first_part + stray)
    assert saved.manifest.counts["negative"] == clean.manifest.counts["negative"] + 3
    assert (filter_for_import(saved), saved.manifest.learned_ms) == (
        filter_for_import(clean),
        clean.manifest.learned_ms,
    )
    live = Live(instance_topic(CLEAN))
    live.import_from_elsewhere(saved)
    counts, whole = live.run()[-1].counts, replayed(CLEAN).manifest.counts
    assert (counts["negative"] - 3, counts["positive"]) == (whole["negative"], whole["positive"])


@pytest.mark.parametrize("made_by", ["a replay", "another pipeline"])
def test_an_imported_model_that_is_ahead_of_the_traffic_learns_from_it(made_by):
    ahead = replayed(moved(traffic(0, 100, bots=True), 20 * DAY_MS, "ahead"))
    if made_by == "another pipeline":
        ahead.manifest = replace(ahead.manifest, instance_filter=InstanceFilter())
    live, shown, before = Live(instance_topic(CLEAN)), ahead.manifest.counts["negative"], dull_score(ahead)
    live.import_from_elsewhere(ahead)
    last = live.run(Random(0))[-1]
    assert (last.counts["negative"], last.guard_state["unlearned"]) == (shown + 3 * 600, 0)
    assert at(590) < last.event_time < at(640)
    assert dull_score(live.load(last.version)) < before / 5


def left_by_skipping(timeline, start, end):
    with history_of(timeline.settings, timeline.log) as history:
        instances = (
            InstanceFilter().skipping([(instant(start), instant(end))]).apply(Instances.of(list(history.batches())))
        )
        return [as_tuple(each) for each in instances.in_learning_order().exported()]


def test_a_click_in_the_range_goes_and_its_earlier_negative_stays():
    timeline = Timeline().shown("r1", "a1", at="0s").click("r1", "a1", at="15s")
    assert left_by_skipping(timeline, "10s", "20s") == [negative("r1", "a1", at="0s")]


def test_a_later_click_goes_with_its_skipped_negative():
    timeline = Timeline().shown("r1", "a1", at="10s").click("r1", "a1", at="25s")
    assert left_by_skipping(timeline, "10s", "20s") == []


def test_a_later_click_is_never_left_without_its_negative():
    timeline = Timeline().request("r1", ["a1"], at="0s").impression("r1", "a1", at="15s").click("r1", "a1", at="20s")
    assert left_by_skipping(timeline, "10s", "20s") == [negative("r1", "a1", at="15s"), positive("r1", "a1", at="20s")]


def test_a_click_in_the_range_forms_no_pair_with_an_ad_shown_after_it():
    timeline = Timeline().shown("r1", "a1", at="0s").click("r1", "a1", at="15s").shown("r2", "a2", at="30s")
    assert timeline.pairs()
    assert left_by_skipping(timeline, "10s", "20s") == [negative("r1", "a1", at="0s"), negative("r2", "a2", at="30s")]


def test_a_later_click_pairs_with_ads_from_outside_the_range_alone():
    timeline = Timeline().shown("r0", "a0", at="0s").shown("r1", "a1", at="15s").shown("r2", "a2", at="30s")
    timeline.click("r2", "a2", at="31s")
    assert len(timeline.pairs()) == 2
    assert left_by_skipping(timeline, "10s", "20s")[3:] == [pair for pair in timeline.pairs() if "r1" not in str(pair)]


def test_ranges_that_touch_are_one_and_too_many_are_refused():
    assert InstanceFilter().skipping([(5, 9), (1, 3)]).skipping([(3, 6), (20, 30)]).skipped == ((1, 9), (20, 30))
    with pytest.raises(PctrError, match="100 time ranges"):
        InstanceFilter().skipping((2 * number, 2 * number + 1) for number in range(101))
