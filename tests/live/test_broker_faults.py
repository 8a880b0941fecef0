"""Brokers that freeze, or lose the ends of their logs."""

import signal
import time
from contextlib import suppress

from pipeline.adapters.kafka import Cluster
from pipeline.adapters.topics import create_topics
from pipeline.errors import KafkaTrouble
from pipeline.settings import Settings
from tests.live.commands import request, send, status_when
from tools.brokers import Brokers
from tools.harness import RunningWorker, wait_for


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


def test_ingest_goes_on_without_a_leader_that_has_frozen(tmp_path):
    with Brokers(tmp_path, 3) as kafka:
        settings = Settings(bootstrap_servers=kafka.address)
        create_topics(settings, partitions=1)
        with RunningWorker(settings, tmp_path / "state", "ingest"):
            send_requests(settings, 1, 0)
            read(settings, 1)
            leader = Cluster(settings).existing(["pctr.requests"])["pctr.requests"].partitions[0].leader
            others = [node.address for number, node in kafka.nodes.items() if number != leader]
            settings = Settings(bootstrap_servers=",".join(others))
            cluster = Cluster(settings)
            with kafka.frozen(leader):
                frozen_at = time.monotonic()
                wait_for(lambda: has_moved(cluster, leader), "another broker to lead")
                send_requests(settings, 1, 0)
                read(settings, 2)
                # This is no measure of speed: a fetch that is left to time out takes a minute.
                assert time.monotonic() - frozen_at < 50


def has_moved(cluster, leader):
    with suppress(KafkaTrouble):
        # This request is in flight when the broker is dropped.
        assert cluster.end_offsets(["pctr.requests"]) == {("pctr.requests", 0): 1}
        return cluster.existing(["pctr.requests"])["pctr.requests"].partitions[0].leader != leader
