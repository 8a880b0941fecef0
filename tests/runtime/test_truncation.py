"""A broker that loses the ends of its logs."""

import signal
import time

import pytest

from pipeline.config.settings import Settings
from pipeline.kafka.topics import create_topics
from tests.support.commands import request, send, status_when
from tools.brokers import Brokers
from tools.harness import RunningWorker

pytestmark = pytest.mark.live


def read(settings, count):
    return status_when(settings, lambda status: status["events"]["requests"]["read"] >= count, f"{count} requests")


def send_requests(settings, count, partition):
    send(settings, "requests", [request(time.monotonic_ns(), 0) for _ in range(count)], partition)


def test_a_truncated_partition_is_read_on_from_where_it_was_cut(tmp_path):
    with Brokers(tmp_path) as kafka:
        settings = Settings(bootstrap_servers=kafka.address)
        create_topics(settings, partitions=2)
        with RunningWorker(settings, tmp_path / "state", "ingest") as worker:
            for partition in 0, 1:
                send_requests(settings, 3, partition)
            sizes = kafka.log_sizes("pctr.requests")
            for partition in 0, 1:
                send_requests(settings, 5, partition)
            read(settings, 16)

            worker.signal_all(signal.SIGSTOP)
            kafka.cut_back(sizes)
            # Only its leader epoch shows that this one has changed, since it has grown past the old position.
            send_requests(settings, 7, 0)
            worker.signal_all(signal.SIGCONT)
            read(settings, 16 + 7)
            send_requests(settings, 2, 1)
            status = read(settings, 16 + 7 + 2)

        assert (status["events"]["requests"]["read"], status["resets"]) == (25, {"pctr.requests (ingest)": 2})
        assert "DATA LOST: pctr.requests[0] has been truncated at offset 3" in worker.log
