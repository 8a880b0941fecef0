"""Feeds a replay with the events of a folder, or of the topics."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import starmap
from pathlib import Path

from pipeline.config.settings import Settings
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.evaluation.absent_fields import AbsentFields
from pipeline.evaluation.history import History
from pipeline.evaluation.options import HistoryOptions, Observer, OnRejection
from pipeline.evaluation.replay import Replay
from pipeline.ingest.mapping import MappedRecords, Mapper
from pipeline.ingest.step import IngestedEvents, Selection
from pipeline.kafka.input_topics import InputTopics, TopicRecords
from pipeline.model.learner import ModelSpec
from pipeline.storage.event_folder import EventFolder, Lines
from pipeline.system.progress import Advance, ignore
from pipeline.times import now_ms
from pipeline.types.counts import count_by_name, under
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords
from pipeline.wording import printable

type OnRequests = Callable[[RawRecords], None]
"""A reader calls this with each batch of requests as it was written, valid or not."""

_READ = [f"{stream}.read" for stream in STREAMS]


class NoEvents(PctrError):
    pass


class PastEvents:
    def __init__(self, folder: Path | None, settings: Settings) -> None:
        """Reads the folder or, with no folder, the input topics up to their present end."""
        self._folder, self._events = folder, EventFolder(folder) if folder else InputTopics(settings)
        self.size, self.mapper = self._events.size, Mapper(settings)

    def feed(
        self,
        replay: Replay,
        on_rejection: OnRejection,
        on_requests: Sequence[OnRequests] = (),
        advance: Advance = ignore,
        on_ingested: Callable[[Lines | TopicRecords, MappedRecords, IngestedEvents], None] = ignore,
    ) -> None:
        """Reads every event into the replay. Raises `NoEvents` if none is valid."""
        rejected, are_lines = 0, bool(self._folder)
        for part in self._events.read(advance):
            written_ms = now_ms() if isinstance(part, Lines) else part.written_ms
            by_stream, _, unclaimed_types = self.mapper.translate(part.texts, part.stream)
            count_by_name(replay.counts, "unclaimed_types", Counter(unclaimed_types))
            for mapped in by_stream:
                times, see = mapped.times(written_ms), partial(on_ingested, part, mapped)
                rejections = replay.read(mapped.texts, mapped.stream, times, are_lines=are_lines, on_ingested=see)
                for number, reason in starmap(mapped.trace_back, rejections):
                    on_rejection(part.place(number), reason)
                rejected += len(rejections)
                for see_requests in on_requests if mapped.stream == REQUESTS else ():
                    see_requests(mapped.texts)
        if sum(count for name, count in replay.counts.items() if name in _READ) == rejected:
            cause = "all were rejected" if rejected else "there are none, or none in the time range or sample asked for"
            if not rejected and (types := list(under(replay.counts, "unclaimed_types"))):
                cause += f", but for types that no stream's mapping lists, such as {printable(', '.join(types[:5]))}"
            raise NoEvents(f"No events to replay in {self._folder or 'the topics'}: {cause}.")


def selection_of(source: HistoryOptions) -> Selection:
    return Selection(source.since_ms, source.until_ms, source.share_of_users)


def read_into(
    replay: Replay, folder: Path | None, settings: Settings, observer: Observer, *on_requests: OnRequests
) -> None:
    """Feeds the replay, and warns of each field or path that the settings name but no event has."""
    events, absent = PastEvents(folder, settings), AbsentFields(settings)
    with observer.rejections() as reject, observer.progress("Reading", events.size) as advance:
        events.feed(replay, reject, [absent.see, *on_requests], advance)
    for warning in absent.warnings():
        observer.say(warning)
    for setting, path in events.mapper.never_found():
        observer.say(f"{setting} names {path}, but no record has a value there.")


@contextmanager
def read_history(
    source: HistoryOptions,
    settings: Settings,
    observer: Observer,
    *on_requests: OnRequests,
    only: Sequence[ModelSpec] | None = None,
) -> Iterator[History]:
    """Reads and joins the events. For `only`, see `Replay.history`."""
    with closing(Replay(settings, selection_of(source), source.skipped)) as replay:
        read_into(replay, source.folder, settings, observer, *on_requests)
        with observer.progress("Learning" if only else "Joining", replay.rows) as advance:
            history = replay.history(source.warmup_ms, advance, only)
        yield history
