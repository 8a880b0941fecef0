"""Asks a partition's leader where a leader epoch ended, which is how a reader finds that a log was truncated.

Every record batch carries the epoch of the leader that wrote it, and a log loses records only when its leader changes.
So if the epoch of the last batch read ends before the reader's position, the records from there on are other ones.
This is Kafka's OffsetForLeaderEpoch request (KIP-320), which aiokafka lacks.
"""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, LeaderNotAvailableError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Int16, Int32, Int64, Schema, String

from pipeline.kafka.clients import Offsets
from pipeline.runtime.feeds import Place

_PATIENCE_S, _RETRY_S = 10.0, 0.1
_ANY_LEADER_EPOCH = -1


def _by_topic(*fields: tuple[str, Any]) -> tuple[str, Any]:
    return "topics", Array(("topic", String("utf-8")), ("partitions", Array(*fields)))


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 23, 2
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        _by_topic(("error_code", Int16), ("partition", Int32), ("leader_epoch", Int32), ("end_offset", Int64)),
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 23, 2, _Answer
    SCHEMA = Schema(_by_topic(("partition", Int32), ("current_leader_epoch", Int32), ("leader_epoch", Int32)))


class _Request(Request[_Question]):  # type: ignore[misc]
    API_KEY = 23

    def __init__(self, place: Place, epoch: int) -> None:
        self._topics = [(place[0], [(place[1], _ANY_LEADER_EPOCH, epoch)])]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(self._topics)


async def epoch_ends(client: Any, epochs: Mapping[Place, int]) -> Offsets:
    """The offset after each epoch's last record. A partition whose leader knows nothing of its epoch is left out."""
    ends = await asyncio.gather(*(_epoch_end(client, place, epoch) for place, epoch in epochs.items()))
    return {place: end for place, end in zip(epochs, ends, strict=True) if end >= 0}


async def _epoch_end(client: Any, place: Place, epoch: int) -> int:
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            leader = client.cluster.leader_for_partition(TopicPartition(*place))
            if leader is None or leader < 0:
                raise LeaderNotAvailableError
            ((_, ((error_code, _, _, end),)),) = (await client.send(leader, _Request(place, epoch))).topics
            if error_code:
                raise for_code(error_code)
            return int(end)
        except KafkaError as error:
            if not error.retriable or time.monotonic() > deadline:
                raise
        await asyncio.sleep(_RETRY_S)
        await client.force_metadata_update()
