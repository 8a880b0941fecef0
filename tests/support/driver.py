"""The whole topology with no broker: the product's own steps, with lists for topics and a made-up wall clock.

Each method does one thing that an agent does, so a test chooses the batches, their order and the crashes.
"""

from collections import Counter, defaultdict
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import orjson

from pipeline.config import settings as sections
from pipeline.config.streams import STREAMS
from pipeline.config.targets import all_kinds
from pipeline.evaluation.replay import Replay
from pipeline.ingest.step import Ingest, Selection
from pipeline.join.behind import LagDetector
from pipeline.join.by_user import EventBatch, by_user
from pipeline.join.progress import IDLE_MS, SOURCE, ProgressTracker
from pipeline.join.state_table import MemoryStore
from pipeline.join.step import Join
from pipeline.model.learner import ModelSpec
from pipeline.storage.rocks import RocksStore
from pipeline.times import DAY_MS, FOREVER, NEVER, Duration
from pipeline.training.merge import Merge
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Version
from pipeline.types.counts import summarise, total
from pipeline.types.events import Events
from pipeline.types.instances import START, InstanceBatch
from pipeline.types.raw_records import RawRecords
from tests.support import oracle

EPOCH_MS = 1_790_000_000_000
"""When the events of a test begin."""


def settings_with(**join):
    """A small model, and these `[join]` settings. A duration is text, or milliseconds."""
    for name, value in join.items():
        if isinstance(getattr(sections.Join(), name), Duration):
            join[name] = Duration.parse(value) if isinstance(value, str) else Duration(value)
    return sections.Settings(join=sections.Join(**join), models={"default": sections.Model(bits=12)})


def expected(settings, log):
    """What the oracle makes of a log: a list of (stream, event)."""
    join = settings.join
    windows = join.label_window, join.session_window, join.pseudo_window
    return oracle.join(*by_stream(log), oracle.Rules(*windows, join.max_pseudo_pairs, join.pairing))


def by_stream(log):
    return [[event for of, event in log if of == stream] for stream in range(len(STREAMS))]


class Replayed(NamedTuple):
    joined: oracle.Joined
    checksum: str
    in_learning_order: list


@contextmanager
def history_of(settings, log, warmup_ms=0, batch=1_000_000):
    with closing(Replay(settings, Selection())) as replay:
        for stream, events in enumerate(by_stream(log)):
            for start in range(0, len(events), batch):
                replay.read(_texts(events[start : start + batch]), stream, FOREVER, are_lines=True)
        yield replay.history(warmup_ms)


def replayed(settings, log, batch=1_000_000):
    with history_of(settings, log, batch=batch) as history:
        parts = (part.in_learning_order() for part in history.batches())
        instances = [oracle.as_tuple(each) for part in parts for each in part.exported()]
        checksum = history.predict(ModelSpec.of(settings, "default")).checksum
    joined = oracle.Joined(sorted(instances), oracle.outcomes(summarise(history.counts, live=False)["events"]))
    return Replayed(joined, checksum, instances)


class InMemory:
    """Where a partition of the join keeps its table."""

    def __init__(self):
        self.store = MemoryStore()

    def commit(self, changes):
        self.store.write(changes)

    def reopen(self):
        pass

    def close(self):
        pass


class OnRocks:
    def __init__(self, folder):
        self._folder, self._offset = folder, 0
        self.store = RocksStore(folder, "topic", 64)

    def commit(self, changes):
        self._offset += len(changes)
        self.store.write(changes, self._offset)

    def reopen(self):
        self.store.close()
        self.store = RocksStore(self._folder, "topic", 64)

    def close(self):
        self.store.close()


class Training:
    """The train role, over lists of packed batches. A restart keeps only what it has published."""

    def __init__(self, settings, topic):
        self._settings, self._topic = settings, topic
        self._versions, self._done, self._resume = [], START, [0] * len(topic)
        self.restart()

    def restart(self):
        loaded = LoadedModel(ModelSpec.of(self._settings, "default"))
        for version in map(Version.unpack, self._versions):
            loaded.apply(version, loaded.verify(version))
        self._trainer, self.merge = Trainer(self._settings, "default", loaded), Merge(len(self._topic), self._done)
        self._positions = list(self._resume)

    def read(self, partition, count=None):
        for packed in self._topic[partition][self._positions[partition] :][:count]:
            self.merge.add(partition, self._positions[partition], InstanceBatch.unpack(packed))
            self._positions[partition] += 1
        for instances in self.merge.take():
            if len(instances.rows):
                self._trainer.step(instances)

    @property
    def learner(self):
        """As it is now, which a version that was published at this moment would equal."""
        return self._trainer._learner

    def publish(self):
        version = self._trainer.publish(0 if self._trainer.snapshot_is_due else None)
        self._versions = [*([] if version.is_snapshot else self._versions), version.pack()]
        offsets = map(self.merge.resume_offset, range(len(self._topic)))
        self._resume = [read if at is None else at for at, read in zip(offsets, self._positions, strict=True)]
        self._done = self.merge.done
        return version.manifest

    def finish(self):
        """Learns all that it can, and gives the last manifest."""
        for partition in range(len(self._topic)):
            self.read(partition)
        return self.publish()


class Topology:
    def __init__(self, settings, inputs=(1, 1, 1), user_partitions=1, disk=InMemory):
        self.settings, self._input_counts = settings, list(inputs)
        self.wall_ms = EPOCH_MS + 30 * DAY_MS
        places = [(stream, partition) for stream, count in enumerate(inputs) for partition in range(count)]
        self._inputs = {place: [] for place in places}
        self._sources = {place: ProgressTracker(*place, offset=0) for place in places}
        self._written, self._behind = Counter(), LagDetector(settings.join)
        self._ingest = Ingest(all_kinds(settings), Selection(), Counter())
        self.partitions = range(user_partitions)
        self._unjoined = [[] for _ in self.partitions]
        self.disks = [disk() for _ in self.partitions]
        self.joins = [Join(settings, each.store, user_partitions) for each in self.disks]
        self.instance_topic = [[] for _ in self.partitions]
        self.training = Training(settings, self.instance_topic)

    @property
    def places(self):
        """The (stream, partition) of each input partition."""
        return list(self._inputs)

    def add_input_partition(self, stream):
        place = stream, self._input_counts[stream]
        self._inputs[place], self._sources[place] = [], ProgressTracker(*place, offset=0)
        self._input_counts[stream] += 1

    def write(self, log, partition=None):
        """Adds (stream, event)s to the input topics. By default a topic's partitions take turns."""
        for stream, event in log:
            self._written[stream] += 1
            turn = self._written[stream] if partition is None else partition
            self._inputs[stream, turn % self._input_counts[stream]].append(event)

    def wait(self, duration_ms):
        self.wall_ms += duration_ms

    def ingest(self, place, count=None):
        """One transaction, of at most `count` records of one input partition."""
        source, parts = self._sources[place], defaultdict(list)
        records = self._inputs[place][source.offset :][:count]
        if not records:
            return
        source.offset += len(records)
        for events, times, *_ in self._ingest.step(_texts(records), source.stream, FOREVER):
            source.observe(times, self.wall_ms, self._behind.watermark_for(source), self.settings.join.max_disorder)
            for partition, share in by_user(events, len(self.partitions)):
                parts[partition].append(share)
        own = [each for each in self._sources.values() if each.partition == source.partition]
        rows = [self._behind.row_of(each, NEVER) for each in own]
        for partition, shares in parts.items():
            self._unjoined[partition].append(self._packed(rows, shares))

    def heartbeat(self, places=None):
        """Says how far those input partitions have got, and which are caught up. Gives the message."""
        seen_ms = {
            at: self.wall_ms if each.offset == len(self._inputs[at]) else NEVER for at, each in self._sources.items()
        }
        idle = {place for place, source in self._sources.items() if source.is_idle(seen_ms[place])}
        self._behind.judge(list(self._sources.values()), idle, {at for at, ms in seen_ms.items() if ms == NEVER})
        sources = {place: self._sources[place] for place in places or self.places}
        packed = self._packed([self._behind.row_of(each, seen_ms[at]) for at, each in sources.items()], [])
        self.deliver(packed)
        return packed

    def deliver(self, packed):
        for queue in self._unjoined:
            queue.append(packed)

    def join(self, partition, count=None):
        """One transaction, of at most `count` deliveries."""
        queue, join = self._unjoined[partition], self.joins[partition]
        deliveries = queue[:count]
        del queue[:count]
        self.instance_topic[partition] += [batch.pack() for batch in join.step(map(EventBatch.unpack, deliveries))]
        self.disks[partition].commit(join.take_changes())

    def restart_join(self, partition):
        self.disks[partition].reopen()
        self.joins[partition] = Join(self.settings, self.disks[partition].store, len(self.partitions))

    def join_all(self):
        for partition in self.partitions:
            while self._unjoined[partition] or self.joins[partition].has_work:
                self.join(partition)

    def flow(self, log=(), places=None, takes_ms=200):
        """Writes the events; and ingests and joins all that is in those input partitions, without going idle."""
        self.write(log)
        self.wait(takes_ms)
        for place in places or self.places:
            self.ingest(place)
            self.join_all()
        self.heartbeat(places)
        self.join_all()

    def settle(self, log=()):
        """Writes the events, and lets all input be joined and go idle."""
        self.flow(log)
        self.flow(takes_ms=max(IDLE_MS, self.settings.join.max_disorder))

    def instances(self):
        batches = (InstanceBatch.unpack(packed) for partition in self.instance_topic for packed in partition)
        return oracle.canonical(instance for batch in batches for instance in batch.instances.exported())

    def events(self):
        """As `pctr status` counts them."""
        counts = total([self._ingest.counts, *(join.joiner.counts for join in self.joins)])
        return summarise(counts, live=True)["events"]

    def count(self, name):
        """Over the three streams."""
        return sum(counts[name] for counts in self.events().values())

    def joined(self):
        """For comparing with the oracle: what is still pending will end as unmatched."""
        events = self.events()
        for counts in events.values():
            assert counts["pending"] >= 0
            counts["unmatched"] += counts["pending"]
        return oracle.Joined(self.instances(), oracle.outcomes(events))

    def watermarks(self):
        return [join.joiner.watermark for join in self.joins]

    def horizons_ms(self):
        return [join.joiner.saved().horizon_ms for join in self.joins]

    def _packed(self, rows, shares):
        return EventBatch(np.array(self._input_counts), np.array(rows, SOURCE), Events.of(shares)).pack()


def _texts(events):
    return RawRecords.of([orjson.dumps(event) for event in events])
