"""Sorts events by time in bounded memory, with an external merge sort."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.formats.container import Format
from pipeline.join.runs import runs_of
from pipeline.storage.spill import Extent, SpillFile
from pipeline.times import FOREVER, NEVER
from pipeline.types.ads import WORD
from pipeline.types.events import EVENT, Events

_FORMAT = Format("a page of sorted events", b"PCSP", 1, (EVENT, WORD), compressed=True)
_RUN_BYTES = 32 << 20
_BATCH_BYTES = 16 << 20
_PAGE_BYTES = 256 << 10


class _Page(NamedTuple):
    first_ms: int
    extent: Extent


class TimeSorter:
    """Writes sorted runs, cut into pages, and then reads the pages in order of their first times.

    At any moment each run has at most one page partly used, so memory is a page for every 128 written.
    """

    def __init__(self) -> None:
        self._file = SpillFile()
        self._pages: list[_Page] = []
        self._run: list[Events] = []
        self._run_bytes = 0
        self._last_ms, self.rows = NEVER, 0

    def close(self) -> None:
        self._file.close()

    def add(self, events: Events) -> None:
        self._run.append(events)
        self._run_bytes += events.rows.nbytes + events.heap.nbytes
        self.rows += len(events.rows)
        times = events.rows["time"]
        # Input that is already in order is written at once, while it is in the processor's cache.
        follows = len(self._run) == 1 and self._run_bytes >= _PAGE_BYTES and times.min(initial=FOREVER) >= self._last_ms
        if follows or self._run_bytes >= _RUN_BYTES:
            self._write_run()

    def in_order(self, batch_rows: int) -> Iterator[tuple[Events, int]]:
        """Yields batches with watermarks. The batches so far hold exactly the events up to the latest watermark."""
        self._write_run()
        pages = sorted(self._pages)
        loaded: list[Events] = []
        fresh = words = 0
        for page, following in zip(pages, [*pages[1:], None], strict=False):
            loaded.append(Events(*_FORMAT.unpack(self._file.read(page.extent).data)))
            fresh, words = fresh + len(loaded[-1].rows), words + len(loaded[-1].heap)
            if following and fresh < batch_rows and words * WORD.itemsize < _BATCH_BYTES:
                continue
            through_ms = following.first_ms - 1 if following else max(int(part.rows["time"][-1]) for part in loaded)
            cuts = [int(np.searchsorted(part.rows["time"], through_ms, side="right")) for part in loaded]
            parts = list(zip(loaded, cuts, strict=True))
            yield Events.of([part.between(0, cut) for part, cut in parts]), through_ms
            loaded = [part.between(cut, len(part.rows)) for part, cut in parts if cut < len(part.rows)]
            fresh = words = 0

    def _write_run(self) -> None:
        run = self._run[0] if len(self._run) == 1 else Events.of(self._run)
        self._run, self._run_bytes = [], 0
        run = run.take(np.argsort(run.rows["time"], kind="stable"))
        self._last_ms = int(run.rows["time"].max(initial=NEVER))
        page_rows = 1 + _PAGE_BYTES * len(run.rows) // (1 + run.rows.nbytes + run.heap.nbytes)
        for start, end in runs_of(run.rows, page_rows):
            page = run.between(start, end)
            self._pages.append(_Page(int(page.rows["time"][0]), self._file.append(*_FORMAT.parts(*page))))
