"""Sends events from a program."""

import weakref
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Self

import numpy as np

from pipeline.api.encoding import Event, to_json
from pipeline.api.errors import Lifetime
from pipeline.api.settings import load_settings
from pipeline.config.settings import Settings
from pipeline.kafka.sender import EventSender
from pipeline.scoring.event_checks import check_events
from pipeline.times import now_ms
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS


class Sender:
    """Writes events to the input topics, in the background. Use it in a `with` block, whose end waits for Kafka.

    Each method takes one event or many. If any is invalid it raises `PctrError`, and sends none of them.
    An event with no timestamp is given the present time.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self._sender, self._lifetime = EventSender(settings or load_settings()), Lifetime("Sender")
        # It also runs at exit, so a program that forgets to close loses nothing.
        self._finish = weakref.finalize(self, _finish, self._sender, self._lifetime)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def requests(self, events: Event | Iterable[Event]) -> None:
        self._send(REQUESTS, events)

    def impressions(self, events: Event | Iterable[Event]) -> None:
        self._send(IMPRESSIONS, events)

    def engagements(self, events: Event | Iterable[Event]) -> None:
        self._send(ENGAGEMENTS, events)

    def flush(self) -> None:
        """Returns once Kafka has every event so far, and raises `KafkaTrouble` if it has not taken one."""
        self._lifetime.require_alive()
        self._sender.flush()

    def close(self) -> None:
        """Flushes, and then closes the sender."""
        self._finish()

    def _send(self, stream: int, events: Event | Iterable[Event]) -> None:
        self._lifetime.require_alive()
        if isinstance(events, Mapping | str | bytes | bytearray) or not isinstance(events, Iterable):
            lines, users = check_events([to_json(events)], stream, now_ms(), listed=False)
        else:
            texts = [to_json(event, f"item {index}") for index, event in enumerate(events)]
            lines, users = check_events(texts, stream, now_ms(), listed=True)
        self._sender.send(np.full(len(lines), stream), users, lines)


def _finish(sender: EventSender, lifetime: Lifetime) -> None:
    lifetime.end()
    if not lifetime.is_forked:
        with closing(sender):
            sender.flush()
