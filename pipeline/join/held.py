"""Events that wait for the clock, as sorted runs in the table, so that memory does not grow with a backlog."""

import numpy as np

from pipeline.events import EVENT
from pipeline.join.table import HELD, Table, make_key, numbers_in
from pipeline.kernels import Array
from pipeline.packing import Format, join_rows

_RUN_ROWS = 4096
_FORMAT = Format("a run of held events", b"PCHE", 1, (EVENT,))


class Held:
    """A stored run is never rewritten: of its rows, those at or before the clock have been released."""

    def __init__(self, table: Table, next_serial: int) -> None:
        self._table = table
        self.next_serial = next_serial
        # Serial, first time, last time and length, by serial.
        self._runs = sorted(tuple(numbers_in(key)) for key in table.committed_keys(HELD))
        self._unsaved: dict[int, Array] = {}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, rows: Array) -> None:
        """The rows must be in time order."""
        for start in range(0, len(rows), _RUN_ROWS):
            run = self._unsaved[self.next_serial] = rows[start : start + _RUN_ROWS]
            self._runs.append((self.next_serial, int(run["time"][0]), int(run["time"][-1]), len(run)))
            self.next_serial += 1

    def reach_within(self, rows: int, limit_ms: int) -> int:
        """How far the clock can go toward the limit, to release about that many rows."""
        for _, _, last_ms, length in sorted(self._runs, key=lambda run: run[2]):
            rows -= length
            if rows < 0:
                return min(last_ms, limit_ms)
        return limit_ms

    def release(self, after_ms: int, through_ms: int) -> Array:
        parts, waiting = [], []
        for run in self._runs:
            serial, first_ms, last_ms, _ = run
            if first_ms <= through_ms:
                rows = self._unsaved.get(serial)
                if rows is None:
                    (rows,) = _FORMAT.unpack(self._table[make_key(HELD, *run)])
                start, end = np.searchsorted(rows["time"], (after_ms, through_ms), side="right")
                parts.append(rows[start:end])
            if last_ms > through_ms:
                waiting.append(run)
            elif self._unsaved.pop(serial, None) is None:
                self._table.changes[make_key(HELD, *run)] = None
        self._runs = waiting
        return join_rows(parts, EVENT)

    def save(self) -> None:
        """Most events are released in the step that brings them, and never stored."""
        for run in self._runs[len(self._runs) - len(self._unsaved) :]:
            self._table.changes[make_key(HELD, *run)] = _FORMAT.pack(self._unsaved.pop(run[0]))
