"""A Kafka cluster on loopback whose brokers can be killed and started again."""

import os
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from pipeline.kafka.local_broker import LocalBroker
from pipeline.system.processes import LOOPBACK, free_port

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

    @contextmanager
    def frozen(self, number):
        os.kill(self.nodes[number].pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.nodes[number].pid, signal.SIGCONT)

    def log_sizes(self, topic):
        """Of each replica's segments, in bytes."""
        segments = (file for node in self.nodes.values() for file in node.data_dir.glob(f"*/{topic}-[0-9]*/*.log"))
        return {file: file.stat().st_size for file in segments}

    def cut_back(self, log_sizes):
        """A power cut, which loses what had been written to those logs since."""
        for number in self.nodes:
            self.kill(number)
        for file, size in log_sizes.items():
            os.truncate(file, size)
        self.__enter__()

    @contextmanager
    def quota(self, bytes_per_s):
        """On what pctr's clients write to each broker, all together."""
        self._alter_quota(bytes_per_s, remove=False)
        try:
            yield
        finally:
            self._alter_quota(0, remove=True)

    def _alter_quota(self, bytes_per_s, remove):
        """Version 0 of Kafka's AlterClientQuotas request, which no Python client here has."""

        def text(value):
            return struct.pack(">h", len(value)) + value

        one = struct.pack(">i", 1)
        entity = one + text(b"client-id") + text(b"pctr")
        change = one + text(b"producer_byte_rate") + struct.pack(">d?", bytes_per_s, remove)
        request = struct.pack(">hhi", 49, 0, 1) + text(b"faults") + one + entity + change + b"\0"
        with socket.create_connection((LOOPBACK, self.nodes[1].port), 30) as link, link.makefile("rb") as answer:
            link.sendall(struct.pack(">i", len(request)) + request)
            (error_code,) = struct.unpack(">16xh", answer.read(18))
        assert not error_code, f"Kafka refused the quota with error {error_code}."
