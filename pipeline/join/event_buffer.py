"""Buffers events until the watermark passes them, as sorted runs in the table, so that a backlog takes no memory."""

from typing import NamedTuple

import numpy as np

from pipeline.formats.container import Format, join_rows
from pipeline.join.runs import runs_of
from pipeline.join.state_table import HELD, StateTable, make_key, numbers_in
from pipeline.native.kernels import Array
from pipeline.types.events import EVENT, in_time_order

_RUN_ROWS = 4096
_REMNANT_SHARE = 16
_FORMAT = Format("a run of held events", b"PCHE", 1, (EVENT,), compressed=True)


class _Run(NamedTuple):
    serial: int
    first_ms: int
    last_ms: int
    length: int


class EventBuffer:
    """A stored run is not rewritten as it is released: its rows up to the watermark are just passed over.

    Once only a remnant is left, it moves to a new run. Otherwise each event from a client whose clock is an hour fast
    would keep its whole batch for that hour.
    """

    def __init__(self, table: StateTable, next_serial: int) -> None:
        self._table = table
        self.next_serial = next_serial
        runs = (_Run(*numbers_in(key)) for key in table.committed_keys(HELD))
        # For each run, a time before which it has nothing to release.
        self._due_ms = {run: run.first_ms for run in runs}
        self._unsaved: Array = np.empty(0, EVENT)
        self._read: dict[_Run, Array] = {}

    @property
    def serial_sum(self) -> int:
        """A checksum that changes if the table lacks a run, or still has one that was deleted."""
        return sum(run.serial + 1 for run in self._due_ms)

    def __bool__(self) -> bool:
        return bool(self._due_ms or len(self._unsaved))

    def has_any_after(self, time_ms: int) -> bool:
        """Looks only at the events that have been saved."""
        return any(run.last_ms > time_ms for run in self._due_ms)

    def add(self, rows: Array) -> None:
        """The rows must be in time order."""
        self._unsaved = in_time_order(join_rows([self._unsaved, rows], EVENT)) if len(self._unsaved) else rows

    def reach_within(self, rows: int, limit_ms: int) -> int:
        """Returns how far the watermark can go toward the limit, if it is to release about that many rows."""
        ends = [(run.last_ms, run.length) for run in self._due_ms if run.last_ms < limit_ms]
        ends += [(time_ms, _RUN_ROWS) for time_ms in self._unsaved["time"][_RUN_ROWS - 1 :: _RUN_ROWS].tolist()]
        for last_ms, length in sorted(ends):
            rows -= length
            if rows < 0:
                return min(last_ms, limit_ms)
        return limit_ms

    def due(self, after_ms: int, through_ms: int) -> Array:
        """Returns the events between two times, in order. They stay in the buffer until `release`."""
        runs = [run for run, due_ms in self._due_ms.items() if due_ms <= through_ms]
        self._read = {run: _FORMAT.unpack(self._table[make_key(HELD, *run)])[0] for run in runs}
        parts = []
        for rows in self._unsaved, *self._read.values():
            start, end = np.searchsorted(rows["time"], (after_ms, through_ms), side="right")
            parts.append(rows[start:end])
        return in_time_order(join_rows(parts, EVENT))

    def release(self, through_ms: int) -> None:
        """Removes the events up to a time, which must be among those that `due` last returned."""
        self._unsaved, remnants = self._unsaved[np.searchsorted(self._unsaved["time"], through_ms, side="right") :], []
        for run, rows in self._read.items():
            end = np.searchsorted(rows["time"], through_ms, side="right")
            if run.length - end > _RUN_ROWS // _REMNANT_SHARE:
                self._due_ms[run] = int(rows["time"][end])
            else:
                remnants.append(rows[end:])
                del self._due_ms[run]
                self._table.changes[make_key(HELD, *run)] = None
        self._read = {}
        if any(map(len, remnants)):
            self.add(in_time_order(join_rows(remnants, EVENT)))

    def rewind(self, watermark_ms: int) -> None:
        """Rewrites the runs that are partly released, before the watermark goes back from this time."""
        for run in [run for run in self._due_ms if run.first_ms <= watermark_ms]:
            (rows,) = _FORMAT.unpack(self._table[make_key(HELD, *run)])
            self.add(rows[np.searchsorted(rows["time"], watermark_ms, side="right") :])
            del self._due_ms[run]
            self._table.changes[make_key(HELD, *run)] = None

    def save(self) -> None:
        """Most events are released in the step that brings them, and never stored."""
        for start, end in runs_of(self._unsaved, _RUN_ROWS):
            rows = self._unsaved[start:end]
            run = _Run(self.next_serial, int(rows["time"][0]), int(rows["time"][-1]), len(rows))
            self._table.changes[make_key(HELD, *run)], self._due_ms[run] = _FORMAT.pack(rows), run.first_ms
            self.next_serial += 1
        self._unsaved = np.empty(0, EVENT)
