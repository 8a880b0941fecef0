"""The traffic of a fault run."""

import itertools
import threading
import time
from contextlib import contextmanager

from confluent_kafka import KafkaException

from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator import World, simulate
from pipeline.kafka.clients import producer
from pipeline.times import DAY_MS, MINUTE_MS

_REQUESTS_PER_DAY = 100_000
_SLICE_MS, _SLICE_S = 3 * MINUTE_MS, 0.25
_BAD_RECORD = b'{"user_id": "no other fields"}'


class Load:
    """Sends simulated events, and now and then a bad one, until it is closed.

    Each slice of time is one transaction, so that a broker's death cannot leave the topics a little out of step with
    each other. That would make a few events late, and late events are learned in another order than a replay's.
    """

    def __init__(self, settings, seed, folder):
        """The folder gets a copy of every event, since a fault may take some out of the topics."""
        self._settings, self.folder = settings, folder
        self._slices = simulate(
            60 * _REQUESTS_PER_DAY, seed, duration_ms=60 * DAY_MS, slice_ms=_SLICE_MS, world=World(users=500)
        )
        folder.mkdir()
        self._sending = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._producer = None
        self.events = self.time_ms = 0
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()

    @contextmanager
    def paused(self):
        with self._sending:
            yield
            # On several brokers, an old producer takes a minute to get over a topic that has been made again.
            self._producer = None

    def take(self, slices):
        """While it is paused: the next (stream, user, line)s, for the caller to `send`."""
        events = [event for part in itertools.islice(self._slices, slices) for event in part.events]
        self.time_ms = events[-1][0] if events else self.time_ms
        return [event[1:] for event in events]

    def send(self, records):
        self._send(records)
        self.events += len(records)
        for name in STREAMS:
            with (self.folder / f"{name}.jsonl").open("ab") as file:
                file.writelines(line.rstrip() + b"\n" for stream, _, line in records if stream == name)

    def _run(self):
        for number in itertools.count():
            if self._closing.wait(_SLICE_S):
                return
            with self._sending:
                self.send(self.take(1) + [(STREAMS[number // 10 % 3], b"", _BAD_RECORD)] * (number % 10 == 0))

    def _send(self, records):
        while True:
            try:
                if self._producer is None:
                    self._producer = producer(self._settings, **{"transactional.id": f"{self._settings.prefix}load"})
                    self._producer.init_transactions(30)
                self._producer.begin_transaction()
                for stream, user, line in records:
                    self._producer.produce(self._settings.prefix + stream, line, user)
                return self._commit()
            except KafkaException:
                self._producer.purge()
                self._producer = None
                time.sleep(0.5)

    def _commit(self):
        while True:
            try:
                return self._producer.commit_transaction(30)
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
