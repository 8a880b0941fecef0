"""Runs the monitor role. Task N owns partition N of `instances`, `scores`, its changelog and `quality`.

It holds back whichever input runs far ahead, but never waits for a scorer that has stopped. It keeps nothing on disk:
it restores its window from `monitor-changelog` and its sums from `quality`.
"""

import time
from collections.abc import Iterator

import msgspec

from pipeline.errors import KafkaTrouble
from pipeline.join.state_table import Changes
from pipeline.kafka.reader import Reader
from pipeline.kafka.transactions import Outgoing
from pipeline.monitor.facts import Facts
from pipeline.monitor.step import Monitor, MonitorProgress
from pipeline.runtime.feeds import Fetched
from pipeline.runtime.role import Assignment, Commit, Messages, Role, Task
from pipeline.runtime.worker_options import WorkerOptions
from pipeline.times import HOUR_MS
from pipeline.types.instances import InstanceBatch

_COMMIT_EVERY_S = 2.0
_COMMIT_EVERY_S_TO_CATCH_UP = 0.3
_COMMIT_FACTS = 100_000
_MOST_LEAD_MS = HOUR_MS
"""In a backlog, instances this far ahead of the scores wait for them, or their ads would expire unscored."""
_LOOK_AGAIN_S = 0.2


class MonitorState(msgspec.Struct):
    saved: MonitorProgress
    waits_for_join: bool = False
    """Whether it has stopped reading scores until the join's watermark moves."""


class MonitorRole(Role):
    def __init__(self, name: str, options: WorkerOptions) -> None:
        super().__init__(name, options)
        self.is_patient = not options.ends

    @property
    def reads(self) -> tuple[str, ...]:
        return self.names.instances, self.names.scores

    @property
    def writes(self) -> tuple[str, ...]:
        return self.names.monitor_changelog, self.names.quality

    def must_read_all_of(self, topic: str) -> bool:
        """A monitor that is added later starts from what there still is."""
        return False

    def open(self, assignment: Assignment) -> Task:
        state = assignment.saved(MonitorState)
        monitor = Monitor(self.settings, state.saved if state else MonitorProgress())
        if monitor.saved.next_block:
            for changes in self._written(assignment, self.names.monitor_changelog):
                monitor.restore_window(changes)
            for changes in self._written(assignment, self.names.quality):
                monitor.restore_sums(changes)
        return _MonitorTask(self, assignment, monitor)

    def _written(self, assignment: Assignment, topic: str) -> Iterator[Changes]:
        place, cluster = (topic, assignment.number), assignment.cluster
        start, end = cluster.start_offsets([topic])[place], cluster.end_offsets([topic], committed=False)[place]
        with Reader(self.settings) as reader:
            for records in reader.seek({place: start}).until({place: end}):
                if assignment.is_revoked():
                    raise KafkaTrouble("The partition was taken away while its state was being restored.")
                yield {record.key() or b"": record.value() for record in records}


class _MonitorTask(Task):
    def __init__(self, role: MonitorRole, assignment: Assignment, monitor: Monitor) -> None:
        self._monitor, self._number, self._topics = monitor, assignment.number, role.writes
        self._instances, self._scores = (assignment.feeds[topic, self._number] for topic in role.reads)
        self._messages = {feed: Messages(feed.position) for feed in assignment.feeds.values()}
        self._pause_s = _COMMIT_EVERY_S_TO_CATCH_UP if role.options.ends else _COMMIT_EVERY_S
        self._due_at, self._has_news = 0.0, True

    def step(self, fetched: list[Fetched], *, finishing: bool) -> Commit | None:
        monitor = self._monitor
        for batch in fetched:
            for _, message in self._messages[batch.feed].add(batch):
                if batch.feed is self._scores:
                    monitor.observe_scores(Facts.unpack(message))
                else:
                    monitor.observe_instances(InstanceBatch.unpack(message))
        self._scores.held = monitor.waits_for_join
        # Instances wait only for scores that are there to be read, and never for a scorer that is slow or stopped.
        can_read_scores = self._scores.is_backlogged and not self._scores.held
        self._instances.held = can_read_scores and monitor.saved.clock_ms - _MOST_LEAD_MS > monitor.scores_ms
        self._has_news |= bool(fetched)
        is_due = finishing or monitor.unapplied >= _COMMIT_FACTS or time.monotonic() >= self._due_at
        return self._commit() if self._has_news and is_due else None

    def due_in_s(self) -> float | None:
        if self._instances.held:
            return _LOOK_AGAIN_S
        return max(self._due_at - time.monotonic(), 0.001) if self._has_news else None

    def _commit(self) -> Commit:
        records = [
            Outgoing(topic, self._number, key, value)
            for topic, changes in zip(self._topics, self._monitor.step(), strict=True)
            for key, value in changes.items()
        ]
        self._due_at, self._has_news = time.monotonic() + self._pause_s, False
        read = {feed.tp: messages.position for feed, messages in self._messages.items()}
        return Commit(records, read, MonitorState(self._monitor.saved, self._scores.held))
