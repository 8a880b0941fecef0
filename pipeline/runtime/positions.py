"""Decides where a task reads from, given its checkpoint and what has happened to its topics since.

Retention may have deleted the start of a partition, a new leader may have truncated its end, or the topic may have been
deleted and made again. In each case the task goes on from the first record that it has not read, and reports the gap.

A position has a leader epoch, which reveals truncation, and a base, which ingest adds to the offsets that it reports so
that they never fall. A position that has no epoch yet and lies beyond the partition's end goes back to its start.
"""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import closing

from msgspec.structs import replace

from pipeline.errors import KafkaTrouble, PctrError
from pipeline.kafka.checkpoints import Checkpoints, Position
from pipeline.kafka.clients import Cluster, Offsets, TopicIdentity, TopicPartition
from pipeline.runtime.role import Role

log = logging.getLogger(__name__)

_TRUSTED_FOR_S = 0.5


class Positions:
    """Reads one role's checkpoints when its tasks start. Their earlier owners must have been fenced."""

    def __init__(self, role: Role, cluster: Cluster) -> None:
        self._role, self._cluster = role, cluster
        self._lock, self._checked_at = threading.Lock(), time.monotonic()
        self._topics = cluster.identities([*role.reads, role.names.checkpoints])
        with closing(Checkpoints(role.settings, cluster)) as reader:
            self.checkpoints = reader.refresh(past_open_transactions=True).of(role.name)
            reader.require_kept(role.name, lambda: role.has_written(cluster))
        saved = (position for checkpoint in self.checkpoints.values() for position in checkpoint.positions)
        self._saved = {(position.topic, position.partition): position for position in saved}
        for topic, partition in self._saved:
            self._require_present(topic, partition)
        self._starts = cluster.start_offsets(role.reads)
        self._ends = cluster.end_offsets(role.reads, committed=False)
        for (topic, partition), limit in (role.options.ends or {}).items():
            if limit > self._ends.get((topic, partition), limit):
                raise PctrError(f"{topic}[{partition}] has lost records since this run began. Run it again.")

    @property
    def checkpoints_id(self) -> str:
        return self._topics[self._role.names.checkpoints].id

    def epochs(self, tps: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """Returns the leader epochs whose ends `at` needs."""
        saved = {tp: self._saved[tp] for tp in tps if tp in self._saved}
        return {
            tp: each.leader_epoch for tp, each in saved.items() if each.leader_epoch >= 0 and not self._is_remade(each)
        }

    def at(self, tp: TopicPartition, epoch_ends: Offsets) -> Position:
        (topic, partition), start = tp, self._starts[tp]
        first = 0 if self._role.must_read_all_of(topic) else start
        position = self._saved.get(tp, Position(topic, self._topics[topic].id, partition, first, first))
        if tp not in epoch_ends:
            position = replace(position, leader_epoch=-1)

        if self._is_remade(position):
            position = self._reset(position, 0, "has been deleted and made again")
        elif epoch_ends.get(tp, position.read) < position.read:
            position = self._reset(position, epoch_ends[tp], f"has been truncated at offset {epoch_ends[tp]}")
        elif tp not in epoch_ends and self._ends[tp] < position.read:
            # With no epoch to tell old records from new, reading some twice is better than skipping any.
            position = self._reset(position, start, "has been truncated at an offset that Kafka cannot tell")

        if (lost := start - position.resume) > 0:
            log.error(
                "DATA LOST: retention deleted offsets %d to %d of %s[%d] before they were read. Going on from %d. "
                "Raise the topic's retention.ms.",
                *(position.resume, start - 1, topic, partition, start),
            )
            position = replace(position, read=start, resume=start, lost=position.lost + lost, leader_epoch=-1)
        return position

    def remade(self, topics: dict[str, TopicIdentity]) -> list[str]:
        """Returns the topics that have been made again since the tasks started."""
        return [topic for topic, identity in self._topics.items() if topics[topic].id != identity.id]

    def require_same_topics(self) -> None:
        """Call this before a commit. Records are fetched by name, so they may be from a topic that was made again."""
        with self._lock:
            if (now := time.monotonic()) < self._checked_at + _TRUSTED_FOR_S:
                return
            if remade := self.remade(self._cluster.identities(self._topics)):
                raise KafkaTrouble(f"{remade[0]} has been deleted and made again.")
            self._checked_at = now

    def _is_remade(self, position: Position) -> bool:
        return position.topic_id != self._topics[position.topic].id

    def _reset(self, position: Position, offset: int, what_happened: str) -> Position:
        resume = min(position.resume, offset)
        log.error(
            "DATA LOST: %s[%d] %s. What was read of it, up to offset %d, still counts. Any records that came after "
            "those are gone, and Kafka cannot tell how many. Going on from %d.",
            *(position.topic, position.partition, what_happened, position.read, resume),
        )
        return replace(
            position,
            topic_id=self._topics[position.topic].id,
            read=offset,
            resume=resume,
            base=position.base + position.read - offset,
            resets=position.resets + 1,
        )

    def _require_present(self, topic: str, partition: int) -> None:
        if topic not in self._topics:
            raise PctrError(
                f"{self._role.name} last read {topic}, which the settings have replaced with another topic. "
                "Set it back, or use a new --prefix to start afresh."
            )
        # The join's watermark would wait for ever for a partition that is gone.
        if partition >= (count := self._topics[topic].partitions):
            before = 1 + max(number for name, number in self._saved if name == topic)
            raise PctrError(
                f"{topic} has been made again with {count} partitions, and had {before}. Add the rest: "
                f"`kafka-topics.sh --alter --topic {topic} --partitions {before}`."
            )
