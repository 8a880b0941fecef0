"""A Kafka cluster on loopback whose brokers can be killed and started again."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pipeline.adapters.broker import LocalBroker
from pipeline.adapters.processes import free_port

# So that compaction and retention really run within a test.
EAGER_CLEANING = {
    "log.cleaner.backoff.ms": "500",
    "log.retention.check.interval.ms": "500",
    "log.initial.task.delay.ms": "0",
    "log.segment.delete.delay.ms": "1000",
}


class Brokers:
    """With three, each is a controller too, so that any one may die."""

    def __init__(self, folder, count=1):
        ports = [(free_port(), free_port()) for _ in range(count)]
        shared = EAGER_CLEANING
        if count > 1:
            shared = shared | {
                "cluster.id": "several-brokers-000000",
                "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{port}" for n, (_, port) in enumerate(ports, 1)),
                "offsets.topic.replication.factor": "3",
                "transaction.state.log.replication.factor": "3",
                "transaction.state.log.min.isr": "2",
                "broker.session.timeout.ms": "6000",
            }
        self.nodes = {
            number: LocalBroker(
                folder / f"broker-{number}",
                port,
                shared
                | {"node.id": str(number), "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{other}"}
                if count > 1
                else shared,
            )
            for number, (port, other) in enumerate(ports, 1)
        }
        self.address = ",".join(f"127.0.0.1:{port}" for port, _ in ports)

    def __enter__(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(LocalBroker.start, self.nodes.values()))
        return self

    def __exit__(self, *_):
        for number in self.nodes:
            self.kill(number)

    def kill(self, number):
        with suppress(ProcessLookupError):
            os.kill(self.nodes[number].pid, signal.SIGKILL)
        self.nodes[number].stop()
