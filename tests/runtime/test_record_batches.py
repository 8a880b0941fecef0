"""Batches that aiokafka's own writer made are read back as they were written."""

import random
import struct

import pytest
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from pipeline.errors import PctrError
from pipeline.runtime.record_batches import FetchResponse
from pipeline.times import FOREVER

CONTROL, BROKERS_TIME = 1 << 5, 1 << 3


def sealed(batch):
    batch[17:21] = struct.pack(">I", calc_crc32c(bytes(batch[21:])))
    return bytes(batch)


def batch_of(offset, records, *, producer=None, codec=0, attributes=0):
    """Each record is a time, a key, a value and headers."""
    builder = DefaultRecordBatchBuilder(2, codec, producer is not None, producer or -1, 0, 0, 1 << 24)
    for number, record in enumerate(records):
        builder.append(number, *record)
    batch = builder.build()
    batch[:8] = struct.pack(">q", offset)
    batch[22] |= attributes
    return sealed(batch)


def value(offset, text, producer=None):
    return batch_of(offset, [(0, None, text, [])], producer=producer)


def marker(offset, producer, *, commit):
    return batch_of(offset, [(0, struct.pack(">hh", 0, commit), b"", [])], producer=producer, attributes=CONTROL)


def read(answer, room=1 << 30, limit=FOREVER):
    records = answer.take(room, limit)
    return [(row["offset"], row["time"], *records.record(index)) for index, row in enumerate(records.rows)]


@pytest.mark.parametrize("seed", range(20))
def test_every_record_is_read_once_whatever_the_codec_the_room_and_the_cut(seed):
    chance, written, data = random.Random(seed), [], b""

    def some_bytes():
        return chance.choice([None, b"", chance.randbytes(chance.randrange(200)) * chance.choice([1, 100])])

    for _ in range(12):
        records = [
            (chance.randrange(2**42), some_bytes(), some_bytes(), [("é", some_bytes())] * chance.randrange(3))
            for _ in range(chance.randrange(1, 90))
        ]
        data += batch_of(len(written), records, codec=chance.randrange(5))
        written += [(len(written) + number, *record) for number, record in enumerate(records)]
    cut_short = value(len(written), b"x" * 50)[: chance.randrange(100)]
    start, limit = sorted(chance.sample(range(len(written) + 50), 2))

    answer, found = FetchResponse(data + cut_short, [], start), []
    while answer.has_more and answer.next_fetch_offset < limit:
        found += read(answer, chance.choice([1, 50_000]), limit)

    assert found == written[start:limit]


def test_only_the_records_of_an_aborted_transaction_are_left_out():
    data = [
        value(0, b"lost", producer=1),
        value(1, b"kept", producer=2),
        value(2, b"plain"),
        marker(3, 2, commit=True),
        value(4, b"lost", producer=1),
        marker(5, 1, commit=False),
        value(6, b"again", producer=1),
        marker(7, 1, commit=True),
        value(8, b"lost", producer=1),
        marker(9, 1, commit=False),
    ]
    answer = FetchResponse(b"".join(data), [(1, 8), (1, 0)], 0)
    assert [(record[0], record[3]) for record in read(answer)] == [(1, b"kept"), (2, b"plain"), (6, b"again")]
    assert answer.next_fetch_offset == 10


def test_a_topic_that_stamps_records_itself_gives_them_all_its_time():
    data = batch_of(0, [(5, None, b"a", []), (9, None, b"b", [])], attributes=BROKERS_TIME)
    assert [record[1] for record in read(FetchResponse(data, [], 0))] == [9, 9]


def test_a_changed_byte_is_noticed():
    data = bytearray(value(0, b"click"))
    data[-3] ^= 1
    with pytest.raises(CorruptRecordException):
        read(FetchResponse(bytes(data), [], 0))


def test_lengths_that_lie_never_lead_outside_the_batch():
    chance, refused = random.Random(1), 0
    for _ in range(500):
        data = bytearray(batch_of(0, [(1, b"key", b"value" * 30, [])] * 3))
        data[chance.randrange(61, 72)] = chance.randrange(256)
        try:
            records = FetchResponse(sealed(data), [], 0).take(1, FOREVER)
        except CorruptRecordException:
            refused += 1
        else:
            assert all(0 <= row["start"] <= row["end"] < len(records.data) for row in records.rows)
    assert refused


def test_the_format_of_an_ancient_kafka_is_named():
    data = bytearray(value(0, b"click"))
    data[16] = 1
    with pytest.raises(PctrError, match=r"Kafka 0\.10"):
        read(FetchResponse(bytes(data), [], 0))
