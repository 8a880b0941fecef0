"""Reads the monitor's figures from the `quality` topic."""

from typing import Any

from pipeline.config.settings import Settings
from pipeline.kafka.clients import Cluster
from pipeline.kafka.reader import Reader, topic_partition_of
from pipeline.kafka.topics import TopicNames
from pipeline.monitor.overview import Overview

_BATCH_RECORDS = 256
"""Batches are small, since this may share a process with calls that must not wait."""


class QualityReader:
    """Each call reads on from the last. It is not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._cluster, self._topic = Cluster(settings), TopicNames.of(settings).quality
        starts = self._cluster.start_offsets([self._topic])
        self._reader, self._overview = Reader(settings, _BATCH_RECORDS).seek(starts), Overview()

    def close(self) -> None:
        self._reader.close()

    def now(self, span: str | None = None) -> dict[str, Any]:
        """Returns the figures over one of `monitor.time_series.SPANS`. Parts of them are cached, so change none."""
        for records in self._reader.until(self._cluster.end_offsets([self._topic])):
            for record in records:
                self._overview.observe(topic_partition_of(record)[1], record.key() or b"", record.value())
        return self._overview.figures(span)
