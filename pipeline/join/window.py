"""The window: applies the rules to the index, saves the entries that they change, and expires old ones."""

from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.config.settings import Join
from pipeline.config.streams import STREAMS
from pipeline.formats.container import Format, join_rows, take_rows
from pipeline.join.blocks import first_place_in
from pipeline.join.index import EARLY_ENGAGEMENT, EARLY_IMPRESSION, ENTRY, MATCHED, Index, link_all
from pipeline.join.rules import CURSOR, OUTCOMES, RULES, TRANSITION, RulePass, apply_rules
from pipeline.join.state_table import ENTRIES, StateTable, make_key, numbers_in
from pipeline.native.kernels import Array
from pipeline.native.sorting import sort_order
from pipeline.times import NEVER
from pipeline.types.counts import Counts
from pipeline.types.instances import INSTANCE, Watermark

_SEGMENT_ROWS = 8192
_ROWS_PER_EVENT, _SPARE_ROWS = 20, 1024
_FORMAT = Format("a segment of the window", b"PCWE", 2, (ENTRY,), compressed=True)


class Emitted(NamedTuple):
    instances: Array
    places: Array
    """Where the ads are stored. Each `place` of an instance is an index into this."""
    events: int
    """How many events were joined."""


class Cutoff(NamedTuple):
    """A horizon that was given up when the watermark went back. It still holds for the entries that there were."""

    horizon_ms: int
    next_block: int
    serial: int

    def has_passed(self, entries: Array) -> Array:
        is_older = (entries["place"] >= -self.serial) & (entries["place"] < first_place_in(self.next_block))
        passed: Array = is_older & (entries["kept_ms"] < self.horizon_ms)
        return passed


class Expiry(msgspec.Struct):
    """What has left the window."""

    horizon_ms: int = NEVER
    cutoffs: list[Cutoff] = []
    ranges: list[tuple[int, int]] = []
    """The first and last request times of the ads that have gone."""


class Window:
    """Each step appends the entries that it changed, whole, as a segment. On a restart an entry's last copy counts."""

    def __init__(self, settings: Join, table: StateTable, target: int, expiry: Expiry, serial: int) -> None:
        self._table, self._target = table, target
        self.counts: Counts = Counter()
        """What has become of events since these were last cleared."""
        self._rules = np.zeros(1, RULES)
        self._rules[0] = (
            settings.label_window,
            settings.session_window,
            settings.pseudo_window,
            settings.max_pseudo_pairs,
            settings.pairing == "both",
            target,
            expiry.horizon_ms,
            0,
            serial,
        )
        keys = sorted(table.committed_keys(ENTRIES), key=lambda key: numbers_in(key)[1], reverse=True)
        keys = [key for key in keys if numbers_in(key)[2] == target]
        saved = join_rows([_FORMAT.unpack(table[key])[0] for key in keys], ENTRY)
        saved = take_rows(saved, np.unique(saved["place"], return_index=True)[1])
        for cutoff in expiry.cutoffs:
            saved = take_rows(saved, ~cutoff.has_passed(saved))
        self._rebuild(take_rows(saved, sort_order(saved, "time", "place")), 0)

    @property
    def horizon_ms(self) -> int:
        return int(self._rules["horizon_ms"][0])

    @property
    def serial(self) -> int:
        return int(self._rules["serial"][0])

    def apply(self, events: Array, learn_at: Watermark, enough: int, watermark_ms: int, expired: Array) -> Emitted:
        """Joins events, and stops between timestamps once they have given `enough` instances."""
        if len(self._entries) + len(events) > len(self._index.entries):
            self._rebuild(self._entries, len(events))
        # Memory that is never written costs nothing, so these are as long as they could need to be.
        most_entries = len(self._entries) + len(events)
        run = RulePass(
            rules=self._rules,
            cursor=np.zeros(1, CURSOR),
            transitions=np.empty(3 * len(events), TRANSITION),
            changed=np.empty(most_entries, np.int32),
            outcomes=np.zeros((len(STREAMS), len(OUTCOMES)), np.int64),
            instances=np.empty(min(enough + _SPARE_ROWS, _ROWS_PER_EVENT * len(events) + _SPARE_ROWS), INSTANCE),
            listed=np.empty(most_entries, np.int32),
            positions=np.empty(most_entries, np.int32),
            path=np.empty(most_entries + 1, np.int32),
            expired=expired,
        )
        run.cursor["learn_ms"], run.cursor["turn"], _ = learn_at
        run.cursor["watermark_ms"] = watermark_ms
        while not apply_rules(self._index, run, events, enough):
            run = run._replace(instances=join_rows([run.instances] * 2, INSTANCE))
        for stream, counts in zip(STREAMS, run.outcomes.tolist(), strict=True):
            self.counts.update({f"{stream}.{name}": count for name, count in zip(OUTCOMES, counts, strict=True)})
        (cursor,) = run.cursor
        self._save(run.changed[: cursor["changed"]])
        places = self._index.entries["place"][run.listed[: cursor["listed"]]]
        return Emitted(run.instances[: cursor["emitted"]], places, int(cursor["event"]))

    def expire(self, horizon_ms: int) -> Array:
        """Moves the horizon, and returns the times of the expired ads that had come on time.

        What has found no match by now never will. The entries stay in the index until it needs the room.
        """
        times = self._entries["kept_ms"]
        gone = take_rows(self._entries, (times >= self.horizon_ms) & (times < horizon_ms))
        self.counts["impressions.unmatched"] += int((gone["state"] == EARLY_IMPRESSION).sum())
        self.counts["engagements.unmatched"] += int((gone["state"] == EARLY_ENGAGEMENT).sum() + gone["waiting"].sum())
        self._rules["horizon_ms"] = horizon_ms
        return take_rows(gone["time"], (gone["state"] < EARLY_IMPRESSION) & (gone["time"] == gone["kept_ms"]))

    def reopen(self, serial: int) -> None:
        """Drops what has expired, and removes the horizon."""
        self._rebuild(self._entries, 0)
        self._rules["horizon_ms"], self._rules["serial"] = NEVER, serial

    @property
    def _entries(self) -> Array:
        return self._index.entries[: self._rules["entries"][0]]

    def _save(self, changed: Array) -> None:
        self._index.entries["unsaved"][changed] = False
        for start in range(0, len(changed), _SEGMENT_ROWS):
            rows = take_rows(self._index.entries, changed[start : start + _SEGMENT_ROWS])
            self._rules["serial"] += 1
            key = make_key(ENTRIES, int(rows["kept_ms"].max()), self.serial, self._target)
            self._table.changes[key] = _FORMAT.pack(rows)

    def _rebuild(self, entries: Array, coming: int) -> None:
        alive = np.flatnonzero((entries["kept_ms"] >= self.horizon_ms) & (entries["state"] != MATCHED))
        self._index = Index.with_room(len(alive) * 3 // 2 + 2 * coming + 64)
        entries.take(alive, out=self._index.entries[: len(alive)], mode="clip")
        self._rules["entries"] = len(alive)
        link_all(self._index, len(alive))
