"""Writes the events of HTTP calls to the input topics, and tells each call when Kafka has them."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.config.settings import Settings
from pipeline.config.streams import STREAMS
from pipeline.errors import KafkaTrouble, PctrError
from pipeline.kafka.clients import producer
from pipeline.kafka.errors import connection_error, failure
from pipeline.kafka.topics import TopicNames, refusal_to_write
from pipeline.serving.metrics import EVENTS_WRITTEN, WRITE_FAILURES
from pipeline.system.background import Background

log = logging.getLogger(__name__)

WRITE_WITHIN_S = 3.0
_PROBE_S = 2.0
_POLL_S = 1.0
_CONFIG = {
    # A lone call is sent at once. Calls that come while a batch is on its way share the next.
    "linger.ms": 0,
    "socket.nagle.disable": True,
    "message.max.bytes": 2 * MAX_EVENT_BYTES,
    "batch.size": 500_000,
    "queue.buffering.max.messages": 100_000,
    "queue.buffering.max.kbytes": 32_768,
    "delivery.timeout.ms": int(WRITE_WITHIN_S * 1000),
}


class TopicNotWritable(PctrError):
    """The topic belongs to someone else, or is read through a mapping."""


class EventWriter:
    """Serves one event loop. A thread collects Kafka's acknowledgements, and probes Kafka during an outage.

    Records have no key, so they go to a partition that has a leader, and those of one moment go together.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._loop = settings, asyncio.get_running_loop()
        self._topics = TopicNames.of(settings).inputs
        self._refusals = [refusal_to_write(settings, stream) for stream in STREAMS]
        self._meters = [(EVENTS_WRITTEN.labels(stream), WRITE_FAILURES.labels(stream)) for stream in STREAMS]
        self._waiting: set[asyncio.Future[str | None]] = set()
        self._errors: deque[KafkaError] = deque(maxlen=20)
        self._outage: str | None = None
        self._needs_probe = True
        self._producer = self._connect()
        self._thread = Background("event log", self._run)
        self._thread.start()

    async def write(self, stream: int, lines: Sequence[bytes]) -> None:
        """Returns once every replica in sync has them. After `KafkaTrouble`, any of them may yet be written."""
        if refusal := self._refusals[stream]:
            raise TopicNotWritable(refusal)
        written, failures = self._meters[stream]
        if lines and (cause := self._outage or await self._produce(self._topics[stream], lines)):
            failures.inc()
            raise KafkaTrouble(cause)
        written.inc(len(lines))

    def close(self) -> None:
        self._thread.close()

    async def _produce(self, topic: str, lines: Sequence[bytes]) -> str | None:
        """Produces the lines and waits. Returns the cause of a failure, or None."""
        outcome: asyncio.Future[str | None] = self._loop.create_future()
        left = len(lines)

        def on_delivery(error: KafkaError | None, _: Message) -> None:
            nonlocal left
            left -= 1
            if (error or not left) and not outcome.done():
                self._in_loop(_settle, outcome, self._cause(topic, error) if error else None)

        try:
            for line in lines:
                self._producer.produce(topic, line, on_delivery=on_delivery)
        except BufferError:
            return "Too many events are waiting for Kafka."
        except KafkaException as error:
            return self._cause(topic, error.args[0])
        # librdkafka looks at its own deadlines only once a second.
        deadline = self._loop.call_later(WRITE_WITHIN_S, self._give_up, outcome)
        self._waiting.add(outcome)
        try:
            return await outcome
        finally:
            self._waiting.discard(outcome)
            deadline.cancel()

    def _cause(self, topic: str, error: KafkaError) -> str:
        self._needs_probe |= error.code() == KafkaError._MSG_TIMED_OUT
        return str(failure(self._settings, f"write to {topic}", error))

    def _give_up(self, outcome: asyncio.Future[str | None]) -> None:
        self._needs_probe = True
        _settle(outcome, f"Kafka at {self._settings.bootstrap_servers} did not answer within {WRITE_WITHIN_S:g} s.")

    def _in_loop(self, action: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(action, *arguments)

    def _fail_all(self, cause: str) -> None:
        for outcome in self._waiting:
            _settle(outcome, cause)

    def _connect(self) -> Producer:
        return producer(self._settings, **_CONFIG, error_cb=self._on_error)

    def _on_error(self, error: KafkaError) -> None:
        self._errors.append(error)
        self._needs_probe |= error.code() == KafkaError._ALL_BROKERS_DOWN

    def _run(self) -> None:
        while not self._thread.closing.is_set():
            try:
                if self._needs_probe:
                    self._probe()
                self._producer.poll(0 if self._outage else _POLL_S)
                self._thread.succeeded()
            except KafkaException as error:
                # Only a fatal error is raised, and an idempotent producer never writes again after one.
                log.warning("%s Connecting afresh.", failure(self._settings, "write events", error.args[0]))
                broken, self._producer, self._needs_probe = self._producer, self._connect(), True
                broken.purge()

    def _probe(self) -> None:
        """Decides whether there is an outage, and not just a dropped connection. In one, calls are refused at once."""
        try:
            for topic in self._topics:
                self._producer.list_topics(topic, timeout=_PROBE_S)
        except KafkaException:
            self._producer.poll(_POLL_S / 10)
            cause = str(connection_error(self._settings, list(self._errors)))
            if not self._outage:
                log.warning("%s Auctions and callbacks are refused until it is back.", cause)
            self._outage = cause
            if self._waiting:
                self._in_loop(self._fail_all, cause)
            return
        if self._outage:
            log.info("Kafka is back, and events are being written again.")
        self._outage, self._needs_probe = None, False
        self._errors.clear()


def _settle(outcome: asyncio.Future[str | None], cause: str | None) -> None:
    if not outcome.done():
        outcome.set_result(cause)
