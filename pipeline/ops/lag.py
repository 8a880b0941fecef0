"""Measures how far behind each role is: in records, and in how long the oldest of them has waited."""

from functools import cache, partial
from itertools import takewhile

from pipeline.config.streams import STREAMS
from pipeline.kafka.checkpoints import Checkpoints
from pipeline.kafka.clients import Cluster, Offsets
from pipeline.kafka.topics import TopicNames
from pipeline.runtime.role_states import IngestState, JoinState, state_of
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS

_WAITS_MS = (MINUTE_MS, 5 * MINUTE_MS, 15 * MINUTE_MS, HOUR_MS, 6 * HOUR_MS, DAY_MS)
"""Kafka says which offset was written at a time, and not when an offset was, so a wait is known only in these steps."""


class Lag:
    """Measures lag at one moment, and caches what it asks Kafka."""

    def __init__(self, names: TopicNames, cluster: Cluster, checkpoints: Checkpoints, now_ms: int) -> None:
        self._checkpoints, self._now_ms, self._inputs = checkpoints, now_ms, names.inputs
        self._reads = {
            "ingest": names.inputs,
            "train": (names.instances,),
            "score": (names.requests,),
            "monitor": (names.instances, names.scores),
        }
        self._starts, self._ends = cache(cluster.start_offsets), cache(cluster.end_offsets)
        self._offsets_at = cache(cluster.offsets_at)

    def records(self, process: str, waited_ms: int = 0) -> int:
        """Returns how many records the process has yet to read that have waited at least that long."""
        if process == "join":
            return self._unjoined(waited_ms)
        topics, read = self._reads[process.partition(".")[0]], self._checkpoints.read_by(process)
        starts, ends = self._starts(topics), self._written(topics, waited_ms)
        return sum(max(0, end - max(starts.get(tp, 0), read.get(tp, 0))) for tp, end in ends.items())

    def wait_ms(self, process: str) -> int:
        """Returns the least time that its oldest unread record has waited, or 0 under a minute."""
        return max(takewhile(partial(self.records, process), (0, *_WAITS_MS)), default=0)

    def _written(self, topics: tuple[str, ...], ago_ms: int) -> Offsets:
        """Returns the end offsets that the topics had that long ago."""
        ends = self._ends(topics)
        later = self._offsets_at(topics, self._now_ms - ago_ms) if ago_ms else {}
        return ends | {tp: offset for tp, offset in later.items() if offset >= 0}

    def _unjoined(self, waited_ms: int) -> int:
        """Counts the input records that ingest has passed on and the join's slowest partition has not seen."""
        ingests = self._checkpoints.of("ingest").values()
        states = [state_of(checkpoint, IngestState) for checkpoint in ingests]
        joins = [state_of(checkpoint, JoinState) for checkpoint in self._checkpoints.of("join").values()]
        written = self._written(self._inputs, waited_ms) if waited_ms else {}
        bases = {(at.topic, at.partition): at.base for checkpoint in ingests for at in checkpoint.positions}
        written = {tp: bases.get(tp, 0) + offset for tp, offset in written.items()}
        passed_on = sum(
            min(source.offset, written.get((self._inputs[source.stream], source.partition), source.offset))
            for state in states
            for source in state.sources
        )
        seen = (
            min(join.watermark.turn // 2 for join in joins) if states and len(joins) == states[0].user_partitions else 0
        )
        read = sum(each.counts.get(f"{stream}.read", 0) for each in ingests for stream in STREAMS)
        return max(0, min(passed_on - seen, read))
