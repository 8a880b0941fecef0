"""Sends events from a program."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Self

import numpy as np

from pipeline.adapters.sending import EventSender
from pipeline.api.configuring import load_settings
from pipeline.api.spelling import Event, spelled
from pipeline.errors import PctrError
from pipeline.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from pipeline.settings import Settings
from pipeline.stages.intake import check_events
from pipeline.times import now_ms


class Sender:
    """Writes events to the input topics, in the background. Use it in a `with` block, whose end waits for Kafka.

    Each method takes one event or many. If any is invalid it raises `PctrError`, and sends none of them.
    An event with no timestamp is given the present time.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self._sender, self._is_closed = EventSender(settings or load_settings()), False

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
        self._sender.flush()

    def close(self) -> None:
        """Flushes first."""
        self._is_closed = True
        with closing(self._sender):
            self.flush()

    def _send(self, stream: int, events: Event | Iterable[Event]) -> None:
        if self._is_closed:
            raise PctrError("This Sender is closed, so nothing would wait for the events to be delivered.")
        if isinstance(events, Mapping | str | bytes):
            lines, users = check_events([spelled(events)], stream, now_ms(), listed=False)
        else:
            lines, users = check_events([spelled(event) for event in events], stream, now_ms(), listed=True)
        self._sender.send(np.full(len(lines), stream), users, lines)
