"""Feeds a replay with the events of a folder, or of the topics."""

from collections.abc import Callable
from pathlib import Path

from pipeline.adapters.folder import EventFolder, Lines
from pipeline.adapters.history import InputTopics
from pipeline.errors import PctrError
from pipeline.evaluation.replay import Replay
from pipeline.events import REQUESTS
from pipeline.features.parse import Texts
from pipeline.features.reasons import Reason
from pipeline.settings import Settings
from pipeline.times import now_ms


class PastEvents:
    def __init__(self, folder: Path | None, settings: Settings) -> None:
        """With no folder, the input topics as they stand."""
        self._folder, self._events = folder, EventFolder(folder) if folder else InputTopics(settings)
        self.size = self._events.size

    def feed(
        self,
        replay: Replay,
        on_rejection: Callable[[str, Reason], None],
        on_requests: Callable[[Texts], None] = lambda _: None,
        advance: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`on_rejection` is told the place of each invalid event. It is an error if no event is valid."""
        rejected = 0
        for part in self._events.read(advance):
            written_ms = now_ms() if isinstance(part, Lines) else part.written_ms
            for number, reason in replay.read(part.texts, part.stream, written_ms, are_lines=bool(self._folder)):
                on_rejection(part.place(number), reason)
                rejected += 1
            if part.stream == REQUESTS:
                on_requests(part.texts)
        if sum(count for name, count in replay.counts.items() if name.endswith(".read")) == rejected:
            cause = "all were rejected" if rejected else "there are none, or none in the stretch or sample asked for"
            raise PctrError(f"No events to replay in {self._folder or 'the topics'}: {cause}.")
