"""Opens what earlier releases stored. Readers come here only when they meet an old version of a format.

JSON records need nothing: their new fields have defaults. The layouts here are frozen, so they repeat no live type.
A field is copied to the live field of the same name, so one that is renamed there must be renamed here.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pipeline.native.kernels import Array
from pipeline.times import FOREVER

Types = tuple[np.dtype[Any], ...]


class Migration(NamedTuple):
    old_types: dict[int, np.dtype[Any]]
    """The types that differed from today's, by their position among the format's arrays."""
    arrays: int
    """How many arrays there were. Today's further ones are empty."""
    finish: Callable[[list[Array], list[Array]], None]
    """Takes the old arrays and their copies in today's types, and fills in the new fields."""

    def types(self, present: Types) -> Types:
        return tuple(self.old_types.get(number, each) for number, each in enumerate(present[: self.arrays]))

    def upgrade(self, old: list[Array], present: Types) -> list[Array]:
        new = [*old, *(np.empty(0, each) for each in present[self.arrays :])]
        for number, old_type in self.old_types.items():
            new[number] = np.zeros(len(old[number]), present[number])
            for name in set(old_type.names or ()) & set(present[number].names or ()):
                new[number][name] = old[number][name]
        self.finish(old, new)
        return new


def _record(*runs: tuple[str, str]) -> np.dtype[Any]:
    return np.dtype([(name, f"<{code}") for code, names in runs for name in names.split()])


_SOURCE_1 = _record(("i4", "stream partition"), ("i8", "offset progress_ms reach_ms low_ms read_ms quiet_ms"))
_ENTRY_1 = _record(("i8", "user request ad time state_ms place"), ("i4", "waiting"), ("i2", "state unsaved"))
_TOTALS_1 = _record(
    ("i8", "time_ms singles families"),
    ("f8", "centre curvature served_sum learned_sum"),
    ("16i8", "outage_from_ms outage_to_ms"),
    ("i8", "outages doubted first_ms shown_ms clicked_ms pause_ms paused_ms"),
    ("f8", "recent_clicks recent_shown recent_ms lasting_clicks lasting_shown allowance unclicked"),
    ("f8", "usual_rate delay_ms worst_owed"),
    ("i8", "drought_ms lull_ms"),
    ("f8", "drought_shown drought_clicks drought_owed owed comeback alarm"),
)


def _finish_events(old: list[Array], new: list[Array]) -> None:
    new[1]["hold_ms"], new[1]["latest_ms"] = FOREVER, old[1]["reach_ms"]


def _finish_instances(old: list[Array], new: list[Array]) -> None:
    """The watermark gains its epoch."""
    new[0] = np.insert(old[0], min(2, len(old[0])), 0)


def _finish_entries(old: list[Array], new: list[Array]) -> None:
    new[0]["kept_ms"] = old[0]["time"]


def _finish_weights(old: list[Array], new: list[Array]) -> None:
    for before, totals in zip(old[5], new[5], strict=True):
        # The served odds were scaled by a running ratio. As a constant, it keeps the model's scores as they were.
        learned, served = (max(0.0, before[name]) + 5 for name in ("learned_sum", "served_sum"))
        totals["offset"] = math.log(learned) - math.log(served)
        totals["clock_ms"] = totals["faded_ms"] = totals["latest_ms"] = before["time_ms"]
        totals["unlearned"] = before["doubted"]
        totals["usual_clicks"], totals["usual_shown"] = before["lasting_clicks"], before["lasting_shown"]
        if before["outage_to_ms"][0] == FOREVER:
            totals["is_out"], totals["deficit"], totals["outage_clock_ms"] = True, before["owed"], before["time_ms"]
            totals["outage_to_ms"][0] = before["shown_ms"] + 1


MIGRATIONS = {
    (b"PCEV", 1): Migration({1: _SOURCE_1}, 4, _finish_events),
    (b"PCIN", 1): Migration({}, 3, _finish_instances),
    (b"PCWE", 1): Migration({0: _ENTRY_1}, 1, _finish_entries),
    (b"PCWT", 1): Migration({5: _TOTALS_1}, 8, _finish_weights),
}
"""The keys are a binary format's tag and its old version."""


def first_digest_of(indices: Array, rows: Array, bits: int) -> int:
    """Returns what these rows add to a checksum of kind 1, which covered only weights and their stamps."""
    weights = rows["weight"].view(np.int32).astype(np.int64).view(np.uint64)
    terms = _mix(_mix(indices.astype(np.uint64) << np.uint64(32) | rows["stamp"]) ^ weights)
    return int(terms[(rows["weight"] != 0) & (indices < 9 << bits - 3)].sum())


def _mix(words: Array) -> Array:
    for factor in 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53, 1:
        words = (words ^ words >> np.uint64(33)) * np.uint64(factor)
    return words
