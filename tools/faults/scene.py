"""The pipeline under test, and the ways to tell that it is working again."""

import itertools
import os
import time
from pathlib import Path

from confluent_kafka.admin import AdminClient

from pipeline.errors import KafkaTrouble
from pipeline.kafka.clients import client_config
from pipeline.ops.status import CheckpointStatusReader
from tools.harness import RunningWorker, wait_for

_HOOKS = Path(__file__).with_name("hooks")


class Scene:
    def __init__(self, settings, brokers, folder, random, broken_role=None):
        self.settings, self.brokers, self.folder, self.random = settings, brokers, folder, random
        self._status = CheckpointStatusReader(settings)
        self.triggers = folder / "triggers"
        self.triggers.mkdir()
        self._variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_HOOKS), os.environ.get("PYTHONPATH")])),
            "FAULT_TRIGGERS": str(self.triggers),
        }
        if broken_role:
            self._variables["FAULT_BREAK_COMMIT_ORDER"] = broken_role
        self._numbers = itertools.count()
        self.workers, self.rewinds, self.load = [], [], None
        self.resets = set()
        """The topics that have lost records."""
        self.worker = self.add_worker()

    def close(self):
        while self.workers:
            self.remove(self.workers[-1])
        self._status.close()

    def admin(self):
        """A new one each time, since an old one can wait for good for a coordinator that has restarted."""
        return AdminClient(client_config(self.settings))

    def add_worker(self, *roles, state_dir=None):
        state_dir = state_dir or self.folder / f"worker-{next(self._numbers)}"
        self.workers.append(RunningWorker(self.settings, state_dir, *roles, "--port", 0, **self._variables))
        return self.workers[-1]

    def remove(self, worker):
        worker.stop()
        self.workers.remove(worker)

    def require_alive(self):
        assert self.worker.is_running, f"The worker ended:\n{self.worker.log[-3000:]}"

    def progress(self):
        """A number for each role, which rises when it commits."""
        self.require_alive()
        try:
            status = self._status.read()
        except KafkaTrouble:
            return None
        return {
            "ingest": status.events["requests"].read,
            "join": status.instances["negative"],
            "train": status.models["default"].version if "default" in status.models else 0,
            "score": status.predictions,
            "monitor": status.processes["monitor"].committed_ms or 0,
        }

    def wait_until_working(self):
        """Until every role has committed something more. Gives how long that took."""
        started, before = time.monotonic(), wait_for(self.progress, "Kafka", timeout_s=120)
        wait_for(
            lambda: (now := self.progress()) and all(now[role] > before[role] for role in before),
            f"every role to go on from {before}",
            timeout_s=120,
            every_s=0.3,
        )
        return time.monotonic() - started

    def behind(self):
        self.require_alive()
        return self._status.read().behind

    def wait_until_read(self):
        """While the load is paused."""
        wait_for(lambda: not any(map(self._status.read().lag.get, ("ingest", "score"))), "the input to be read")

    def partitions_per_member(self, role):
        group = self.settings.prefix + role
        admin = self.admin()
        members = admin.describe_consumer_groups([group])[group].result().members
        return sorted(len({place.partition for place in member.assignment.topic_partitions}) for member in members)
