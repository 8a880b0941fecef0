"""The private parts of Faust and aiokafka that pctr leans on are where it expects them."""

import inspect
import subprocess
import sys
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaClient, AIOKafkaConsumer
from aiokafka.conn import create_conn
from aiokafka.consumer.fetcher import Fetcher, FetchError, FetchResult
from aiokafka.consumer.group_coordinator import CoordinatorGroupRebalance, GroupCoordinator
from aiokafka.consumer.subscription_state import SubscriptionState, TopicPartitionState
from faust.transport import consumer as base
from faust.transport.drivers import aiokafka as driver

from pipeline.kafka.topics import create_topics
from pipeline.runtime import faust_hooks
from pipeline.runtime.worker_options import WorkerOptions

OURS = {"start_feeds", "rejoin", "watch_group", "commit_offsets", "epoch_ends", "_pace"}


@pytest.mark.parametrize("ours", [faust_hooks._Thread, faust_hooks._Consumer, faust_hooks._Connection])
def test_each_method_that_we_override_exists_with_those_parameters(ours):
    (theirs,) = ours.__bases__
    overrides = {name: method for name, method in vars(ours).items() if inspect.isfunction(method) and name not in OURS}
    assert overrides
    for name, method in overrides.items():
        assert list(inspect.signature(method).parameters) == list(inspect.signature(getattr(theirs, name)).parameters)


@pytest.mark.parametrize(
    ("owner", "uses"),
    [
        (AIOKafkaConsumer.start, ["self._isolation_level", "self._fetch_max_wait_ms", "self._fetch_max_bytes"]),
        (AIOKafkaConsumer.start, ["self._partition_assignment_strategy", "self._fetcher =", "self._coordinator ="]),
        (Fetcher, ["self._records[tp] = FetchResult", "backoff=self._prefetch_backoff", "def _create_fetch_waiter"]),
        (Fetcher._get_actions_per_node, ["self._fetch_max_wait_ms", "self._fetch_min_bytes"]),
        (Fetcher._create_fetch_waiter, ["self._fetch_waiters.add"]),
        (Fetcher.fetched_records, ["self._notify(self._wait_consume_future)"]),
        (Fetcher._proc_fetch_request, ["tp_state.highwater =", "tp_state.lso =", "tp_state.timestamp = now_ms"]),
        (
            Fetcher._proc_fetch_request,
            ["MemoryRecords(part_data[-1])", "records.has_next()", ".size_in_bytes()"],
        ),
        (FetchResult, ["self._partition_records.next_fetch_offset", "def getall", "def check_assignment"]),
        (FetchResult, ["def _update_position"]),
        (AIOKafkaClient._get_conn, ["self._conns[conn_id]", "(node_id, group)", "self._request_timeout_ms"]),
        (create_conn, ["AIOKafkaConnection("]),
        (faust_hooks._Connection.__base__.send, ["wait_for(fut, self._request_timeout)"]),
        (FetchError, ["def check_raise"]),
        (SubscriptionState, ["def fetch_context"]),
        (TopicPartitionState, ["def position"]),
        (GroupCoordinator, ["def request_rejoin", "def check_errors", "def _send_req"]),
        (CoordinatorGroupRebalance, ["self._coordinator._send_req(", "self._coordinator._group_instance_id"]),
        (driver.AIOKafkaConsumerThread.getmany, ["self._fetch_records"]),
        (base.Consumer.getmany, ["self._to_message", "self.highwater(tp)"]),
        (base.Consumer._drain_messages, ["self._read_offset"]),
        (base.Consumer.perform_seek, ["self.seek_to_committed()"]),
    ],
)
def test_each_private_name_is_still_used(owner, uses):
    source = inspect.getsource(owner)
    assert [use for use in uses if use not in source] == []


@pytest.mark.parametrize("workers", [1, 2, 3, 5])
def test_tasks_are_spread_evenly_and_each_has_its_partition_of_every_topic(workers):
    counts = {"requests": 4, "impressions": 7, "engagements": 1}
    cluster = SimpleNamespace(partitions_for_topic=lambda topic: set(range(counts[topic])))
    assignor = faust_hooks._Assignor(lambda partition: partition)
    members = {f"worker{number}": assignor.metadata(counts) for number in range(workers)}

    assignments = [each.partitions() for each in assignor.assign(cluster, members).values()]

    assert sorted(tp for assigned in assignments for tp in assigned) == sorted(
        (topic, partition) for topic, count in counts.items() for partition in range(count)
    )
    tasks = [len({partition for _, partition in assigned}) for assigned in assignments]
    assert sum(tasks) == 7
    assert max(tasks) - min(tasks) <= 1


def test_an_answer_is_still_made_from_what_we_expect():
    source = "".join(inspect.getsource(Fetcher._proc_fetch_request).split())
    assert "PartitionRecords(tp,records,aborted_transactions,fetch_offset," in source


def test_a_failure_of_the_task_that_watches_the_group_ends_the_role(settings):
    create_topics(settings, 1)
    program = (
        "import sys; from pipeline.runtime import faust_hooks; faust_hooks._WATCH_GROUP_S = 'no number';"
        "from pipeline.agents.__main__ import _prepare; _prepare(sys.stdin.buffer.read())('ingest')"
    )
    options = WorkerOptions(settings).encode()
    ended = subprocess.run([sys.executable, "-c", program], input=options, capture_output=True, timeout=200)
    assert ended.returncode == 1
    assert b"in watch_group" in ended.stderr
