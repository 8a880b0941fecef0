"""Keeps a row in memory for each ad that may still be shown or clicked.

A fact is merged into its ad's row, and the first of each kind counts. So a repeat changes nothing, and it does not
matter whether the scorer's fact or the join's arrives first. That is why the monitor cannot use `Matcher`, which needs
its rows in learning order and matches them all at once.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pipeline.monitor.facts import FACT, LEAKED, NO_ADS, NO_ARM, OTHER_ARMS, REQUESTED, SCORED, Facts
from pipeline.native.kernels import Array, Record, inline, kernel

MOST_UNKNOWN_ARMS = 32
"""The limit on arms that are not in the settings, since a request may give any text as its arm."""
_NONE = -1
_LEAST_CAPACITY = 1024


class _Index(NamedTuple):
    by_key: Array
    by_request: Array
    """Both are hash tables of row numbers, at most half full. A request maps to its newest row."""
    siblings: Array
    """For each row, the previous row of the same request."""


class Change(NamedTuple):
    """Holds every row of the requests that some facts were about, grouped by request."""

    before: Facts
    after: Facts


class AdWindow:
    _size: int
    _index: _Index

    def __init__(self, models: list[str], known_arms: Iterable[str]) -> None:
        self._known_arms = [NO_ARM, OTHER_ARMS, *known_arms]
        self._table = Facts.blank(0, models, list(self._known_arms))
        self._rebuild(np.empty(0, np.int64), 0)

    def __len__(self) -> int:
        return self._size

    def arm_codes(self, codes: Array, names: list[str]) -> Array:
        """Turns positions in `names` into positions in the window's own list. They hold until `expire`."""
        arms, own = self._table.arms, np.zeros(len(names), FACT["arm"])
        places = {name: code for code, name in enumerate(arms)}
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            if names[code] not in places and len(arms) < len(self._known_arms) + MOST_UNKNOWN_ARMS:
                places[names[code]] = len(arms)
                arms.append(names[code])
            own[code] = places.get(names[code], places[OTHER_ARMS])
        return own.take(codes)

    def blank(self, count: int) -> Facts:
        return Facts.blank(count, self._table.models, self._table.arms)

    def adopt(self, facts: Facts) -> Facts:
        """Converts facts to the window's models and arms, as `apply` needs. It changes their rows in place."""
        facts.rows["arm"] = self.arm_codes(facts.rows["arm"], facts.arms)
        return facts.for_models(self._table.models)._replace(arms=self._table.arms)

    def apply(self, facts: Facts) -> Change:
        if self._size + len(facts.rows) > len(self._table.rows):
            self._rebuild(np.arange(self._size), len(facts.rows))
        table, numbers = self._table, np.empty(len(facts.rows), np.int64)
        self._size = _find_or_add(self._index, table.rows, self._size, facts.rows, numbers)
        related = np.empty(self._size, np.int64)
        related = related[: _list_requests(self._index, table.rows, np.unique(facts.rows["request"]), related)]
        before = table.take(related)
        _merge(table[:3], facts[:3], numbers)
        return Change(before, table.take(related))

    def expire(self, horizon_ms: int) -> None:
        self._rebuild(np.flatnonzero(self._table.rows["request_time"][: self._size] >= horizon_ms), 0)
        names, self._table = self._table.arms, self._table._replace(arms=list(self._known_arms))
        arms = self._table.rows["arm"][: self._size]
        arms[:] = self.arm_codes(arms, names)

    def _rebuild(self, kept: Array, room: int) -> None:
        old, self._size = self._table, len(kept)
        capacity = max(_LEAST_CAPACITY, (self._size + room) * 3 // 2)
        self._table = self.blank(capacity)
        for column, new in zip(old[:3], self._table[:3], strict=True):
            # With the default mode, numpy would fill a copy first.
            column.take(kept, 0, new[: self._size], "clip")
        slots = 1 << (2 * capacity - 1).bit_length()
        self._index = _Index(*(np.full(size, _NONE, np.int32) for size in (slots, slots, capacity)))
        _link_all(self._index, self._table.rows[: self._size])


@inline
def _slot(table: Array, column: Array, value: int) -> int:
    """Returns the slot of the row that has this value in the column, or the empty slot where it would go."""
    slot = value & len(table) - 1
    while table[slot] != _NONE and column[table[slot]] != value:
        slot = slot + 1 & len(table) - 1
    return slot


@inline
def _link(index: _Index, rows: Array, number: int) -> None:
    index.by_key[_slot(index.by_key, rows["key"], rows[number].key)] = number
    slot = _slot(index.by_request, rows["request"], rows[number].request)
    index.siblings[number], index.by_request[slot] = index.by_request[slot], number


@kernel
def _link_all(index: _Index, rows: Array) -> None:
    for number in range(len(rows)):
        _link(index, rows, number)


@kernel
def _find_or_add(index: _Index, rows: Array, size: int, facts: Array, numbers: Array) -> int:
    for at in range(len(facts)):
        fact = facts[at]
        numbers[at] = index.by_key[_slot(index.by_key, rows["key"], fact.key)]
        if numbers[at] == _NONE:
            row = rows[size]
            row.key, row.request, row.request_time = fact.key, fact.request, fact.request_time
            _link(index, rows, size)
            numbers[at], size = size, size + 1
    return size


@kernel
def _list_requests(index: _Index, rows: Array, requests: Array, listed: Array) -> int:
    count = 0
    for request in requests:
        number = index.by_request[_slot(index.by_request, rows["request"], request)]
        while number != _NONE:
            listed[count], count, number = number, count + 1, index.siblings[number]
    return count


@kernel
def _merge(table: tuple[Array, Array, Array], facts: tuple[Array, Array, Array], numbers: Array) -> None:
    (rows, pctr, clicked), (new_rows, new_pctr, new_clicked) = table, facts
    for at in range(len(new_rows)):
        fact, row, number = new_rows[at], rows[numbers[at]], numbers[at]
        new_flags = fact.flags & ~row.flags
        if new_flags & (REQUESTED | NO_ADS):
            row.arm, row.price, row.served_pctr = fact.arm, fact.price, fact.served_pctr
        if new_flags & (REQUESTED | SCORED) and not row.flags & (REQUESTED | SCORED):
            row.learn_ms, row.turn = fact.learn_ms, fact.turn
        elif (new_flags & REQUESTED and _has_reached(row, fact)) or (new_flags & SCORED and _has_reached(fact, row)):
            new_flags |= LEAKED
        row.flags |= new_flags
        for model in range(pctr.shape[1]):
            clicked[number, model] |= new_clicked[at, model]
            if new_flags & SCORED:
                pctr[number, model] = new_pctr[at, model]


@inline
def _has_reached(scored: Record, requested: Record) -> bool:
    """Detects a leak without the label, since no instance of an ad is learned before its request's place."""
    return bool((scored.learn_ms, scored.turn) >= (requested.learn_ms, requested.turn))
