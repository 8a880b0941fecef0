"""Keeps one partition's join window in RocksDB. It is a local copy of the changelog, and can always be rebuilt."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import rocksdict

from pipeline.config.settings import Settings
from pipeline.errors import KafkaTrouble
from pipeline.formats.container import decode_json
from pipeline.join.state_table import Changes
from pipeline.kafka.clients import Cluster, TopicPartition
from pipeline.kafka.reader import Reader, offset_of

log = logging.getLogger(__name__)

_FORMAT = 1
_ORIGIN_KEY = b"\0origin"
_NOT_DAMAGE = ("No space left", "Permission denied", "Too many open files", "/LOCK")
_MEMORY_BYTES = 64 << 20


class DamagedStore(KafkaTrouble):
    """The store was damaged and has been deleted, so the next try rebuilds it."""


class _Origin(msgspec.Struct):
    format: int
    topic_id: str
    offset: int
    """The next offset to read from the changelog."""


class RocksStore:
    def __init__(self, folder: Path, topic_id: str, partitions: int) -> None:
        self._folder, self._topic_id = folder, topic_id
        self._options = rocksdict.Options(raw_mode=True)
        self._options.create_if_missing(True)
        self._options.set_write_buffer_size(max(_MEMORY_BYTES // partitions, 1 << 20))
        self._options.set_compression_type(rocksdict.DBCompressionType.none())
        self._options.set_keep_log_file_num(2)
        self._options.set_max_open_files(64)
        tables = rocksdict.BlockBasedOptions()
        tables.set_block_cache(rocksdict.Cache(1 << 20))
        self._options.set_block_based_table_factory(tables)
        # Kafka is the write-ahead log. Without one of its own, RocksDB still never keeps part of a batch.
        self._writing = rocksdict.WriteOptions()
        self._writing.disable_wal = True  # type: ignore[method-assign, assignment]
        folder.mkdir(parents=True, exist_ok=True)
        self._open()

    def restore(self, settings: Settings, cluster: Cluster, tp: TopicPartition, is_revoked: Callable[[], bool]) -> None:
        """Catches up with the changelog, whose last writer must have been fenced."""
        start, end = cluster.start_offsets(tp[:1])[tp], cluster.end_offsets(tp[:1], committed=False)[tp]
        record = self.get(_ORIGIN_KEY)
        origin = decode_json(record, _Origin, f"the state in {self._folder}", _FORMAT) if record else None
        if origin and origin.topic_id == self._topic_id and origin.offset <= end:
            start = max(start, origin.offset)
        elif origin:
            log.info("The state in %s belongs to another pipeline. Rebuilding it from %s.", self._folder, tp[0])
            self.destroy()
            self._open()
        with Reader(settings) as reader:
            for records in reader.seek({tp: start}).until({tp: end}):
                if is_revoked():
                    raise KafkaTrouble("The partition was taken away while its state was being restored.")
                self.write({record.key() or b"": record.value() for record in records}, offset_of(records[-1]) + 1)

    def get(self, key: bytes) -> bytes | None:
        with self._watching_for_damage():
            value: bytes | None = self._db.get(key)
            return value

    def keys(self, start: bytes, end: bytes) -> Iterator[bytes]:
        with self._watching_for_damage():
            # With no bound, the last step would wade through the deleted keys of the next range.
            within = rocksdict.ReadOptions()
            within.set_iterate_upper_bound(end)
            cursor, found = self._db.iter(within), []
            try:
                cursor.seek(start)
                while cursor.valid() and (key := cursor.key()) < end:
                    found.append(key)
                    cursor.next()
                cursor.status()
            finally:
                # A traceback would keep the cursor, and the cursor the database's lock.
                del cursor
            return iter(found)

    def write(self, changes: Changes, next_offset: int) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(_ORIGIN_KEY, msgspec.json.encode(_Origin(_FORMAT, self._topic_id, next_offset)))
        with self._watching_for_damage():
            self._db.write(batch, self._writing)

    def close(self) -> None:
        # A failed flush loses nothing that the changelog does not have.
        with suppress(Exception):
            self._db.close()
        # When it fails, only dropping the database gives up its lock.
        vars(self).pop("_db", None)

    def _open(self) -> None:
        with self._watching_for_damage():
            self._db = rocksdict.Rdict(str(self._folder), self._options)

    def destroy(self) -> None:
        self.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def _watching_for_damage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing more specific
            if any(cause in str(error) for cause in _NOT_DAMAGE):
                self.close()
                raise OSError(f"{self._folder}: {error}") from None
            self.destroy()
            raise DamagedStore(f"The state in {self._folder} is damaged ({error}). Rebuilding it from Kafka.") from None
