"""Feeds a replay with the events of a folder, or of the topics."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import starmap
from pathlib import Path

from pipeline.config.settings import Settings
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.evaluation.replay import Replay
from pipeline.ingest.mapping import MappedRecords, Mapper
from pipeline.ingest.rejections import Reason
from pipeline.ingest.step import IngestedEvents
from pipeline.kafka.input_topics import InputTopics, TopicRecords
from pipeline.storage.event_folder import EventFolder, Lines
from pipeline.times import now_ms
from pipeline.types.counts import count_by_name, under
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords
from pipeline.wording import printable

_READ = [f"{stream}.read" for stream in STREAMS]


class NoEvents(PctrError):
    pass


class PastEvents:
    def __init__(self, folder: Path | None, settings: Settings) -> None:
        """With no folder, the input topics as they stand."""
        self._folder, self._events = folder, EventFolder(folder) if folder else InputTopics(settings)
        self.size, self.translator = self._events.size, Mapper(settings)

    def feed(
        self,
        replay: Replay,
        on_rejection: Callable[[str, Reason], None],
        on_requests: Callable[[RawRecords], None] = lambda _: None,
        advance: Callable[[float], None] = lambda _: None,
        on_ingested: Callable[[Lines | TopicRecords, MappedRecords, IngestedEvents], None] = lambda *_: None,
    ) -> None:
        """`on_rejection` is told the place of each invalid event. It is an error if no event is valid."""
        rejected, are_lines = 0, bool(self._folder)
        for part in self._events.read(advance):
            written_ms = now_ms() if isinstance(part, Lines) else part.written_ms
            shares, _, unclaimed_types = self.translator.translate(part.texts, part.stream)
            count_by_name(replay.counts, "unclaimed_types", Counter(unclaimed_types))
            for share in shares:
                times, see = share.times(written_ms), partial(on_ingested, part, share)
                rejections = replay.read(share.texts, share.stream, times, are_lines=are_lines, on_ingested=see)
                for number, reason in starmap(share.traced, rejections):
                    on_rejection(part.place(number), reason)
                rejected += len(rejections)
                if share.stream == REQUESTS:
                    on_requests(share.texts)
        if sum(count for name, count in replay.counts.items() if name in _READ) == rejected:
            cause = "all were rejected" if rejected else "there are none, or none in the stretch or sample asked for"
            if not rejected and (types := list(under(replay.counts, "unclaimed_types"))):
                cause += f", but for types that no stream's mapping lists, such as {printable(', '.join(types[:5]))}"
            raise NoEvents(f"No events to replay in {self._folder or 'the topics'}: {cause}.")
