"""Reads the committed records in a broker's answer to a fetch, into columns.

A Kafka client makes Python objects of each record, which costs as much as parsing the event in it. The layout is that
of "Message Format" in Kafka's documentation, which has been the same since Kafka 0.11.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from struct import Struct
from typing import NamedTuple

import numpy as np
from aiokafka import codec
from aiokafka.errors import CorruptRecordException
from aiokafka.record.util import calc_crc32c, decode_varint_py

from pipeline.errors import PctrError
from pipeline.formats.container import record_type
from pipeline.native.kernels import Array, inline, kernel

_START = Struct(">qiib")
"""A batch starts with its first offset, its length from there on, its leader epoch and its format."""
_HEADER = Struct(">17xIhiqqq6xi")
"""Then come a CRC, attributes, the last offset's delta, the first and latest times, the producer id and a count."""
_UNCOUNTED_BYTES, _CHECKED_FROM = 12, 21
_COMPRESSION, _BROKERS_TIME, _TRANSACTIONAL, _CONTROL = 0b111, 1 << 3, 1 << 4, 1 << 5
_DECOMPRESS = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}
_ABORT = b"\0\0\0\0"
_LEAST_RECORD_BYTES = 7
_RECORD_OVERHEAD_BYTES = 150
"""A record takes about this much memory beside its own bytes."""

_BATCH = record_type(size="i8", count="i8", offset="i8", time="i8", stamped="i8")
_RECORD = record_type(offset="i8", time="i8", key="i8", start="i8", end="i8", is_null="i4", headers="i4")


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Records(NamedTuple):
    data: bytes | memoryview
    rows: Array
    """A row has a record's `offset` and `time`, and the `start` and `end` of its value. A null value is empty."""

    @property
    def size(self) -> int:
        return len(self.data) + _RECORD_OVERHEAD_BYTES * len(self.rows)

    def messages(self) -> Iterator[tuple[int, memoryview, list[tuple[str, bytes | None]]]]:
        """Yields the offset, value and headers of each record."""
        data = memoryview(self.data)
        for offset, _, _, start, end, _, headers in self.rows.tolist():
            yield offset, data[start:end], self._headers(end) if headers else []

    def record(self, index: int) -> Record:
        _, _, key, start, end, is_null, _ = self.rows[index].item()
        return Record(self._bytes(key)[0], None if is_null else bytes(self.data[start:end]), self._headers(end))

    def _headers(self, at: int) -> list[tuple[str, bytes | None]]:
        headers = []
        try:
            count, at = decode_varint_py(self.data, at)
            for _ in range(count):
                name, at = self._bytes(at)
                value, at = self._bytes(at)
                headers.append(((name or b"").decode(errors="replace"), value))
        except IndexError, ValueError:
            raise CorruptRecordException from None
        return headers

    def _bytes(self, at: int) -> tuple[bytes | None, int]:
        size, at = decode_varint_py(self.data, at)
        return (None, at) if size < 0 else (bytes(self.data[at : at + size]), at + size)


NO_RECORDS = Records(b"", np.empty(0, _RECORD))


class FetchResponse:
    """Reads one partition of a fetch response. Its last batch may be cut short, and its first may start too early."""

    def __init__(self, data: bytes, aborted: Iterable[tuple[int, int]], offset: int) -> None:
        """`aborted` has the producer and the first offset of each aborted transaction."""
        self.next_fetch_offset = offset
        self.epoch = -1
        """The leader epoch of the last batch taken."""
        self._data, self._at = memoryview(data), 0
        self._to_abort = deque(sorted((first, producer) for producer, first in aborted))
        self._aborting: set[int] = set()

    @property
    def has_more(self) -> bool:
        left = len(self._data) - self._at
        return left >= _START.size and left >= _UNCOUNTED_BYTES + _START.unpack_from(self._data, self._at)[1]

    @property
    def next_epoch(self) -> int:
        """Returns the leader epoch of the next batch, of which there must be one."""
        return int(_START.unpack_from(self._data, self._at)[2])

    def take(self, room: int, limit: int) -> Records:
        """Takes whole batches until they fill `room` bytes, but no record from the offset `limit` on."""
        first_offset, parts, batches = self.next_fetch_offset, [], []
        while room > 0 and self.next_fetch_offset < limit and self.has_more:
            offset, length, self.epoch, magic = _START.unpack_from(self._data, self._at)
            if magic != 2:
                raise PctrError("Found records in the format of Kafka 0.10 or older. Copy them to a new topic.")
            batch = self._data[self._at : self._at + _UNCOUNTED_BYTES + length]
            if len(batch) < _HEADER.size:
                raise CorruptRecordException
            crc, attributes, last, first_ms, latest_ms, producer, count = _HEADER.unpack_from(batch)
            if calc_crc32c(batch[_CHECKED_FROM:]) != crc:
                raise CorruptRecordException
            self._at, self.next_fetch_offset = self._at + len(batch), max(self.next_fetch_offset, offset + last + 1)
            part: bytes | memoryview = batch[_HEADER.size :]
            if not count:
                continue
            if attributes & _TRANSACTIONAL and not self._is_committed(offset, producer, attributes, part):
                continue
            if attributes & _COMPRESSION:
                try:
                    # Some codecs return a writable buffer of their own type, which cannot be indexed.
                    part = memoryview(_DECOMPRESS[attributes & _COMPRESSION](part)).toreadonly()
                except Exception as error:  # each codec has its own
                    raise CorruptRecordException from error
            if not 0 < count <= len(part) // _LEAST_RECORD_BYTES:
                raise CorruptRecordException
            stamped = attributes & _BROKERS_TIME
            parts.append(part)
            batches.append((len(part), count, offset, latest_ms if stamped else first_ms, stamped))
            room -= len(part) + _RECORD_OVERHEAD_BYTES * count
        records = _records_of(parts[0] if len(parts) == 1 else b"".join(parts), np.array(batches, _BATCH))
        start, end = np.searchsorted(records.rows["offset"], (first_offset, limit))
        return records._replace(rows=records.rows[start:end])

    def _is_committed(self, offset: int, producer: int, attributes: int, part: bytes | memoryview) -> bool:
        """Decides whether the batch holds records of a committed transaction. A marker holds none."""
        while self._to_abort and self._to_abort[0][0] <= offset:
            self._aborting.add(self._to_abort.popleft()[1])
        if attributes & _CONTROL and producer in self._aborting:
            marker = _records_of(part, np.array([(len(part), 1, offset, 0, 0)], _BATCH)).record(0)
            if marker.key == _ABORT:
                self._aborting.remove(producer)
        return not attributes & _CONTROL and producer not in self._aborting


def _records_of(data: bytes | memoryview, batches: Array) -> Records:
    rows = np.empty(int(batches["count"].sum()), _RECORD)
    if not _find_records(np.frombuffer(data, np.uint8), batches, rows):
        raise CorruptRecordException
    return Records(data, rows)


@kernel
def _find_records(data: Array, batches: Array, rows: Array) -> bool:
    at = filled = 0
    for batch in batches:
        batch_end = at + batch.size
        for row in rows[filled : filled + batch.count]:
            size, at = _read_varint(data, at, batch_end)
            if not 0 < size <= batch_end - at:
                return False
            end = at + size
            later_ms, at = _read_varint(data, at + 1, end)
            later, row.key = _read_varint(data, at, end)
            row.time, row.offset = batch.time + (0 if batch.stamped else later_ms), batch.offset + later
            size, at = _read_varint(data, row.key, end)
            size, row.start = _read_varint(data, at + min(max(size, 0), end), end)
            row.end, row.is_null = row.start + min(max(size, 0), end), size < 0
            if row.end >= end:
                return False
            row.headers, at = data[row.end] != 0, end
        if at != batch_end:
            return False
        filled += batch.count
    return True


@inline
def _read_varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """Returns a zigzag-encoded number, and the position after it."""
    value = shift = 0
    while at < end and shift < 64:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            break
    return int(np.int64(np.uint64(value) >> np.uint64(1))) ^ -(value & 1), at


def precompile() -> None:
    """Reads a batch of no records, so that the kernels here are compiled."""
    _records_of(b"", np.empty(0, _BATCH))
