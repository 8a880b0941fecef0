"""Formats instances as a table with a column for each field. Rows are written as JSON, for DuckDB to convert."""

from typing import NamedTuple

import numpy as np

from pipeline.errors import PctrError
from pipeline.evaluation.exports.columns import Column, amounts, joined, numbers, where
from pipeline.evaluation.exports.records import IN_JSON, ad_ids
from pipeline.evaluation.exports.rows import KIND_NAMES, ExportOptions, is_flipped, is_pair, select_instances, texts_of
from pipeline.evaluation.exports.vocabulary import Vocabulary, are_numbers, numbers_of
from pipeline.evaluation.history import History
from pipeline.evaluation.names import Names
from pipeline.formats.container import take_rows
from pipeline.native.kernels import Array
from pipeline.types.ads import AMOUNTS, NO_POSITION, amounts_of, base_features, positions
from pipeline.types.base_features import (
    AD_ID,
    CATEGORY,
    INTEGER,
    LABEL_FIELDS,
    PROSE_FIELDS,
    REAL,
    USER_ID,
    WORD,
    field_of,
    type_of,
)
from pipeline.types.instances import NEGATIVE, Instances
from pipeline.wording import printable

MOST_FIELDS = 1000
_INSTANCE_COLUMNS = {
    "kind": "VARCHAR",
    "label": "TINYINT",
    "weight": "DOUBLE",
    "timestamp": "BIGINT",
    "user_id": "VARCHAR",
}
_AD_COLUMNS = {
    **dict.fromkeys(["request_id", "ad_id"], "VARCHAR"),
    **{"request_timestamp": "BIGINT", "position": "INTEGER", "arm": "VARCHAR"},
    **dict.fromkeys(AMOUNTS, "DOUBLE"),
}
_SKIPPED = "skipped."


class Heading(NamedTuple):
    key: str
    """The key in the intermediate JSON, which is never a user's text."""
    name: str
    type: str
    """The DuckDB type."""


class WideTable:
    def __init__(self, history: History, names: Names, wanted: ExportOptions) -> None:
        """Reads through the shown ads once, to find which fields there are and what each holds."""
        slots, lists, reals = _survey(history)
        self._slots, self._vocabulary = slots, Vocabulary(names, IN_JSON)
        self._is_list = np.isin(slots, lists) | np.isin(slots >> 2, PROSE_FIELDS + LABEL_FIELDS)
        types = np.where(slots & 3 != INTEGER, "VARCHAR", np.where(np.isin(slots, reals), "DOUBLE", "INTEGER"))
        fields = [
            Heading(f"f{index}", name, f"{types[index]}{'[]' if self._is_list[index] else ''}")
            for index, name in enumerate(_column_names(slots, names))
        ]
        self._openings = {
            prefix: Column.of([f',"{prefix}{key}":{"[" * kind.endswith("]")}'.encode() for key, _, kind in fields])
            for prefix in ("", _SKIPPED)
        }
        ad_headings = [*plain_headings(_AD_COLUMNS), *sorted(fields, key=lambda heading: heading.name)]
        self.headings = [*plain_headings(_INSTANCE_COLUMNS), *ad_headings]
        if wanted.pairs:
            self.headings += plain_headings({"flipped": "BOOLEAN"})
            self.headings += [Heading(_SKIPPED + key, _SKIPPED + name, kind) for key, name, kind in ad_headings]

    def lines(self, instances: Instances) -> Array:
        rows, heap = instances
        paired = is_pair(rows)
        pairs = take_rows(rows, paired)
        (user,) = texts_of(heap, rows["place"], IN_JSON, ["user_id"])
        skipped = joined(
            *(b',"flipped":', Column.of([b"false", b"true"]).take(is_flipped(pairs).astype(int)), b","),
            self._ads(heap, pairs["skipped_place"], pairs["skipped_request_time"], _SKIPPED),
        )
        return joined(
            *(b'{"kind":"', KIND_NAMES.take(rows["kind"]), b'"'),
            *(where(~paired, b',"label":'), numbers(rows["kind"][~paired] - NEGATIVE).spread(~paired)),
            *(b',"weight":', numbers(np.where(paired, rows["weight"], 1.0)), b',"timestamp":', numbers(rows["time"])),
            *(b',"user_id":"', user, b'",', self._ads(heap, rows["place"], rows["request_time"], "")),
            *(skipped.spread(paired), b"}\n"),
        ).data

    def _ads(self, heap: Array, places: Array, request_ms: Array, prefix: str) -> Column:
        places, firsts, repeats = np.unique(places, return_index=True, return_inverse=True)
        request, ad, arm = texts_of(heap, places, IN_JSON, ["request_id", "ad_id", "arm"])
        position, has_arm = positions(heap, places), arm.ends > arm.starts
        placed = position != NO_POSITION

        def key(name: str) -> bytes:
            return f',"{prefix}{name}":'.encode()

        return joined(
            *(*ad_ids(request, ad, prefix.encode()), key("request_timestamp"), numbers(request_ms[firsts])),
            *(where(placed, key("position")), numbers(position[placed]).spread(placed)),
            *(where(has_arm, key("arm") + b'"'), arm, where(has_arm, b'"')),
            *(part for name in AMOUNTS for part in (key(name), numbers(amounts_of(heap, places, name)))),
            self._fields(heap, places, prefix),
        ).take(repeats)

    def _fields(self, heap: Array, places: Array, prefix: str) -> Column:
        features, ads, slots, opens = _by_slot(heap, places)
        columns, numeric = np.searchsorted(self._slots, slots), are_numbers(features)
        return joined(
            *(self._openings[prefix].take(columns[opens]).spread(opens), where(~opens, b",")),
            amounts(numbers_of(features[numeric])).spread(numeric),
            joined(b'"', self._vocabulary.texts_of(features[~numeric]), b'"').spread(~numeric),
            where(self._is_list[columns] & np.roll(opens, -1), b"]"),
        ).grouped(ads, len(places))


def plain_headings(types: dict[str, str]) -> list[Heading]:
    return [Heading(name, name, kind) for name, kind in types.items()]


def _by_slot(heap: Array, places: Array) -> tuple[Array, Array, Array, Array]:
    """Returns the features other than ids, and for each its ad, its slot and whether it opens that slot in that ad.

    A slot identifies a column. It is `field << 2 | type`, with the type INTEGER for any number.
    """
    features, ads = base_features(heap, places)
    wanted = (field_of(features) != USER_ID) & (field_of(features) != AD_ID)
    features, ads = features[wanted], ads[wanted]
    slots = features >> 32
    slots -= (slots & 3 == REAL) * (REAL - INTEGER)
    return features, ads, slots, (np.diff(slots, prepend=-1) != 0) | (np.diff(ads, prepend=-1) != 0)


def _survey(history: History) -> tuple[Array, Array, Array]:
    """Returns all the slots, those in which some ad has several values, and those that hold a float."""
    seen = lists = reals = np.empty(0, np.int64)
    for rows, heap in select_instances(history, ExportOptions(final_labels=True, pairs=False)):
        features, _, slots, opens = _by_slot(heap, rows["place"])
        seen, lists = np.union1d(seen, slots[opens]), np.union1d(lists, slots[~opens])
        reals = np.union1d(reals, slots[type_of(features) == REAL])
        if len(np.unique(seen >> 2)) > MOST_FIELDS:
            raise PctrError(f"The ads have over {MOST_FIELDS:,} fields, too many for a column each. Export to .vw.")
    return seen, lists, reals


def _column_names(slots: Array, names: Names) -> list[str]:
    """Names each slot. A field with several types gets suffixes, and no two names differ only in letter case."""
    found: dict[int, str] = {}
    taken: set[str] = set()
    for value_type, suffix in (WORD, ""), (INTEGER, "#number"), (CATEGORY, "#text"):
        for slot in slots[slots & 3 == value_type].tolist():
            name = printable(names.field(slot >> 2))
            if any(slot & ~3 | other in found for other in (WORD, INTEGER)):
                name += suffix
            while name.lower() in taken:
                name += f"#{slot >> 2:08x}"
            found[slot] = name
            taken.add(name.lower())
    return [found[slot] for slot in slots.tolist()]
