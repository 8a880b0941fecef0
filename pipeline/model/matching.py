"""Matches what was predicted for each ad with whether the ad was then shown and clicked.

The join emits up to three rows about an ad, all with the same `key`: SERVED at its request, which is when a learner
predicts it, NEGATIVE at its impression, and POSITIVE at its click. A `Matcher` collects them and joins them on that
key. The trainer's scoreboard and an experiment's ledger keep its tables in memory, and a replay keeps them on disk.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pipeline.config.targets import DEFAULT_TARGET
from pipeline.formats.container import join_rows, record_type, take_rows
from pipeline.native.kernels import Array
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED

_IMPRESSION, _CLICK = record_type(key="i8"), record_type(key="i8", target="i4")


class Table(Protocol):
    """Holds rows in the order that they were added. It may split them into shards by the hash of their request."""

    row_type: np.dtype[Any]

    def add(self, rows: Array, requests: Array) -> None: ...

    def __getitem__(self, shard: int) -> Array: ...


class MemoryTable:
    """A `Table` with a single shard."""

    def __init__(self, row_type: np.dtype[Any]) -> None:
        self.row_type, self.parts = row_type, list[Array]()

    def add(self, rows: Array, requests: Array) -> None:
        self.parts.append(rows)

    def __getitem__(self, shard: int) -> Array:
        if len(self.parts) != 1:
            self.parts = [join_rows(self.parts, self.row_type)]
        return self.parts[0]


class Matcher[T: Table]:
    def __init__(self, new_table: Callable[[np.dtype[Any]], T], served_type: np.dtype[Any]) -> None:
        """`served_type` has a `key`, and whatever else the caller wants to keep about each served ad."""
        self.served, self.impressions, self.clicks = map(new_table, (served_type, _IMPRESSION, _CLICK))

    def add(self, instances: Array, **served_columns: Array) -> None:
        """Records the instances. A column of `served` that is not given is copied from the SERVED rows."""
        kinds = np.ascontiguousarray(instances["kind"])
        for kind, table in (SERVED, self.served), (NEGATIVE, self.impressions), (POSITIVE, self.clicks):
            chosen = np.flatnonzero(kinds == kind)
            rows = np.empty(len(chosen), table.row_type)
            for name in table.row_type.names or ():
                rows[name] = served_columns[name] if name in served_columns else instances[name][chosen]
            table.add(rows, instances["request"][chosen])

    def shown(self, shard: int = 0) -> Array:
        """Returns the indices in `served[shard]` of the ads that were shown, in the order that they were shown."""
        return _find(self.served[shard]["key"], self.impressions[shard]["key"])

    def clicked(self, shard: int = 0, target: int | None = None) -> Array:
        """Returns whether each ad of `served[shard]` was clicked. If there are several targets, name one."""
        keys, clicks = self.served[shard]["key"], self.clicks[shard]
        clicked = np.zeros(len(keys), np.bool_)
        clicked[_find(keys, clicks["key"] if target is None else clicks["key"][clicks["target"] == target])] = True
        return clicked


def outcome_rows(instances: Array) -> Array:
    """Returns the rows that say what became of ads. The join repeats SERVED and NEGATIVE rows for each target."""
    kinds = instances["kind"]
    return take_rows(instances, (kinds == POSITIVE) | (kinds <= NEGATIVE) & (instances["target"] == DEFAULT_TARGET))


def _find(keys: Array, wanted: Array) -> Array:
    """Returns the index in `keys` of each wanted key, leaving out those that are absent."""
    if not len(keys):
        return np.empty(0, np.int64)
    # Looking them up in order is several times quicker, since it reads memory in order too.
    order, wanted_order = np.argsort(keys), np.argsort(wanted)
    found = np.empty(len(wanted), np.int64)
    found[wanted_order] = order[np.searchsorted(keys[order], wanted[wanted_order]).clip(max=len(keys) - 1)]
    matches: Array = found[keys[found] == wanted]
    return matches
