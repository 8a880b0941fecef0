"""A pipeline of one partition, which can be stopped by one release and started by another."""

from pipeline.types.instances import InstanceBatch, Instances
from tests.support.driver import Topology
from tests.support.monitoring import Monitored

STEP = 15
"""Events."""


class Stopped(Monitored):
    def __init__(self, settings, disk):
        Topology.__init__(self, settings, disk=lambda: disk)
        self.scores, self.predictions = [[]], []
        self.start_monitor()
        (self.unjoined,), self.ingest_counts = self._unjoined, self._ingest.counts

    @property
    def sources(self):
        return list(self._sources.values())

    def resume(self, ingested, sources, wall_ms):
        self.write(ingested)
        self._sources, self.wall_ms = {(source.stream, source.partition): source for source in sources}, wall_ms

    def go_on(self, log):
        for start in range(0, len(log), STEP):
            self.flow(log[start : start + STEP])

    def finish(self, log):
        self.go_on(log)
        self.settle()

    def instances_from(self, offset):
        return Instances.of([InstanceBatch.unpack(packed).instances for packed in self.instance_topic[0][offset:]])
