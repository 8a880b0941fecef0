"""Cuts a history's scored ads into the slices that a report shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.comparison import Row
from pipeline.evaluation.history import History
from pipeline.evaluation.names import Names
from pipeline.evaluation.slices import Curve, Part, ScoredRows, by_number, by_time, by_value, count_earlier
from pipeline.features.field_names import POSITION_FIELD, full_name, key_of
from pipeline.native.kernels import Array
from pipeline.types.ads import NO_POSITION, WORD, base_features, positions
from pipeline.types.base_features import AD_ID, ADVERTISER, INTEGER, REAL, VALUE_MASK

NEW_AD_IMPRESSIONS = 50


class Slicing(NamedTuple):
    title: str
    parts: list[Part]


class _Column(NamedTuple):
    """Shown ad `ads[i]` has base feature `features[i]`. Positions stand in as integer features."""

    ads: Array
    features: Array


def curve_of(history: History, rows: Sequence[Row]) -> Curve:
    """Returns quality over time, including the warm-up, where most learning happens. The rows share a target."""
    return by_time(_scored(history, rows, slice(None)), history.shown["request_time"])


def slicings_of(
    history: History, rows: Sequence[Row], names: Names, fields: Sequence[str], ids: Sequence[str] = ()
) -> list[Slicing]:
    """Returns the usual slicings, and one for each field. The rows share a target. Fields in `ids` are categories."""
    usual = {POSITION_FIELD: "Position", ADVERTISER: "Advertiser"}
    asked = {key_of(field): full_name(field) for field in fields if key_of(field) not in usual}
    columns, scored = _columns(history, {AD_ID, *usual, *asked}), _scored(history, rows, history.scored)
    among_scored = np.cumsum(history.scored) - 1

    def by_field(key: int, title: str) -> Slicing:
        ads, features = columns[key]
        kept = history.scored[ads]
        ads, features = among_scored[ads[kept]], features[kept]
        if key not in map(key_of, ids) and (numbers := _numbers(features)) is not None:
            return Slicing(title, by_number(scored, ads, numbers))
        return Slicing(title, by_value(scored, ads, features, names.value))

    def by_novelty(title: str, keys: Array, limit: int) -> Slicing:
        is_new = (count_earlier(keys, history.shown["request_time"]) < limit)[history.scored]
        groups = {"new": is_new, "known": ~is_new}
        return Slicing(title, [scored.part(label, ads) for label, ads in groups.items() if ads.any()])

    return [
        *(by_field(key, title) for key, title in usual.items() if len(columns[key].ads)),
        by_novelty("New and known ads", columns[AD_ID].features, NEW_AD_IMPRESSIONS),
        by_novelty("New and known users", history.shown["user"], 1),
        *(by_field(key, title) for key, title in asked.items()),
    ]


def _scored(history: History, rows: Sequence[Row], ads: Array | slice) -> ScoredRows:
    predictions = {row.name: row.pctr[ads] for row in rows}
    return ScoredRows(history.labels(rows[0].target)[ads], history.shown["request"][ads], predictions)


def _columns(history: History, keys: set[int]) -> dict[int, _Column]:
    found = {key: [_Column(np.empty(0, np.int64), np.empty(0, WORD))] for key in keys}
    done = 0
    for heap, places in history.ads():
        features, ads = base_features(heap, places)
        position = positions(heap, places)
        placed = np.flatnonzero(position != NO_POSITION)
        features = np.append(features, POSITION_FIELD << 34 | INTEGER << 32 | position[placed])
        ads, fields = np.append(ads, placed), features >> 34
        for key, pieces in found.items():
            pieces.append(_Column(done + ads[fields == key], features[fields == key]))
        done += len(places)
    return {key: _Column(*map(np.concatenate, zip(*pieces, strict=True))) for key, pieces in found.items()}


def _numbers(features: Array) -> Array | None:
    """Returns the features' values if all are numbers, or else None."""
    types, bits = features >> 32 & 3, (features & VALUE_MASK).astype(np.uint32)
    if not np.isin(types, (INTEGER, REAL)).all():
        return None
    return np.where(types == REAL, bits.view(np.float32), bits.view(np.int32))
