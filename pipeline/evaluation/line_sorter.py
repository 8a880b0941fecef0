"""Sorts the lines of an event folder by time, for `pctr produce`."""

from collections.abc import Iterator

import numpy as np

from pipeline.config.settings import Settings
from pipeline.evaluation.sorting import TimeSorter
from pipeline.formats.container import take_rows
from pipeline.ingest.mapping import Mapper
from pipeline.ingest.parse import parse
from pipeline.ingest.rejections import Reason, explain
from pipeline.ingest.validation import EMPTY, TOO_LONG, VALID
from pipeline.native.kernels import Array
from pipeline.storage.event_folder import Lines
from pipeline.storage.spill import SpillFile
from pipeline.times import now_ms
from pipeline.types.ads import NO_AD, WORD
from pipeline.types.events import EVENT, Events

_BATCH_LINES = 8192


class LineSorter:
    """Sorts in bounded memory. Invalid lines have no time, and come first."""

    def __init__(self, settings: Settings) -> None:
        self._mapper, self._text, self._sorter = Mapper(settings), SpillFile(on_disk=True), TimeSorter()

    def close(self) -> None:
        self._text.close()
        self._sorter.close()

    @property
    def lines(self) -> int:
        return self._sorter.rows

    def add(self, lines: Lines) -> Iterator[tuple[int, Reason, bool]]:
        """Yields each invalid line's number and reason, and whether it is kept. A line too long for Kafka is not."""
        texts = lines.texts
        # To the sorter each line is a callback, whose `request` and `ad` say where its text starts and ends.
        rows, is_kept = np.zeros(len(texts.starts), EVENT), np.ones(len(texts.starts), np.bool_)
        rows["request"], rows["ad"] = texts.starts + self._text.size, texts.ends + self._text.size
        rows["place"], rows["stream"] = NO_AD, lines.stream
        for mapped in self._mapper.translate(texts, lines.stream).by_stream:
            verdicts = np.concatenate([parsed.verdicts for parsed in parse(mapped.texts, mapped.stream, now_ms())])
            faults, numbers = verdicts["fault"], mapped.numbers
            rows["time"][numbers] = np.maximum(rows["time"][numbers], verdicts["time"] * (faults == VALID))
            rows["user"][numbers] = verdicts["user"]
            is_kept[numbers] &= (faults != EMPTY) & (faults != TOO_LONG)
            for index in np.flatnonzero(faults > EMPTY).tolist():
                number, reason = mapped.trace_back(index, explain(verdicts[index], mapped.texts.record(index)))
                yield number, reason, faults[index] != TOO_LONG
        self._sorter.add(Events(take_rows(rows, is_kept), np.empty(0, WORD)))
        self._text.append(texts.data)

    def in_order(self) -> Iterator[tuple[Array, Array, list[bytes]]]:
        """Yields batches of lines, with the stream and the user of each."""
        for events, _ in self._sorter.in_order(_BATCH_LINES):
            rows = take_rows(events.rows, np.argsort(events.rows["time"], kind="stable"))
            extents = zip(rows["request"].tolist(), rows["ad"].tolist(), strict=True)
            yield rows["stream"], rows["user"], self._text.read_each(extents)
