"""Chooses where to cut continuous fields into categories, from the splits of boosted trees fitted on history."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.config.targets import DEFAULT_TARGET
from pipeline.evaluation.history import History
from pipeline.evaluation.names import Names
from pipeline.features.field_names import CONTRACT_NAMES, is_name
from pipeline.native.kernels import Array
from pipeline.types.ads import base_features
from pipeline.types.base_features import INTEGER, REAL

_SAMPLE_OF_EACH_LABEL = 100_000
_MOST_FIELDS = 64
_FEWEST_VALUES = 20
"""A field with fewer distinct values is as good as a category already."""
_MOST_CUTS = 15
_ROUNDS = 60
_TREES = {
    "objective": "binary:logistic",
    "max_depth": 3,
    "learning_rate": 0.15,
    "min_child_weight": 3,
    # A gain is about a chi-squared statistic, and the best of a field's useless splits seldom reaches this.
    "min_split_loss": 25,
    "seed": 0,
    "nthread": 1,
    "verbosity": 0,
}


def fit_cuts(history: History, names: Names, target: int = DEFAULT_TARGET) -> dict[str, tuple[float, ...]]:
    """Returns each field's cuts, the most informative field first. A field that says nothing about clicks gets none.

    It learns from every shown ad, so for a fair test give it only the warm-up.
    """
    labels = history.labels(target)
    sampled = _sample(labels)
    columns = _continuous_columns(history, sampled, names)
    if not columns or labels.all() or not labels.any():
        return {}
    import xgboost

    fields, table = list(columns), np.column_stack(list(columns.values()))
    trees = xgboost.train(_TREES, xgboost.DMatrix(table, labels[sampled], nthread=1), _ROUNDS)
    gains: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(float))
    for tree in trees.get_dump(with_stats=True, dump_format="json"):
        for split in _splits(json.loads(tree)):
            field = fields[int(split["split"].removeprefix("f"))]
            above = columns[field][columns[field] >= np.float32(split["split_condition"])]
            # A split may separate only the ads that lack the field. Otherwise the cut is the first value past it.
            if len(above) and above.min() > np.nanmin(columns[field]):
                gains[field][float(str(above.min()))] += split["gain"]
    return {
        field: tuple(sorted(cut for cut, _ in Counter(gains[field]).most_common(_MOST_CUTS)))
        for field in sorted(gains, key=lambda field: -sum(gains[field].values()))
    }


def _sample(labels: Array) -> Array:
    """Samples each label separately. That moves every log odds alike, and so moves no cut."""
    random, sampled = np.random.default_rng(0), np.zeros(len(labels), np.bool_)
    for rows in np.flatnonzero(labels), np.flatnonzero(~labels):
        sampled[random.choice(rows, min(len(rows), _SAMPLE_OF_EACH_LABEL), replace=False)] = True
    return sampled


def _continuous_columns(history: History, sampled: Array, names: Names) -> dict[str, Array]:
    """Returns each sampled ad's number, or NaN, for the commonest continuous fields. A bag gives one of its numbers."""
    found, rows, passed, taken = [np.empty(0, np.int64)], [np.empty(0, np.int32)], 0, 0
    for heap, places in history.ads():
        chosen = places[sampled[passed : passed + len(places)]]
        features, ads = base_features(heap, chosen)
        is_number = np.isin(features >> 32 & 3, (INTEGER, REAL))
        found.append(features[is_number])
        rows.append((taken + ads[is_number]).astype(np.int32))
        passed, taken = passed + len(places), taken + len(chosen)
    features, row_of = np.concatenate(found), np.concatenate(rows)
    order = np.argsort(features >> 34, kind="stable")
    keys, starts, counts = np.unique(features[order] >> 34, return_index=True, return_counts=True)
    columns: dict[str, Array] = {}
    for index in np.argsort(-counts, kind="stable"):
        key, own = int(keys[index]), order[starts[index] :][: counts[index]]
        if key in CONTRACT_NAMES or not is_name(names.field(key)) or len(np.unique(features[own])) < _FEWEST_VALUES:
            continue
        bits, column = features[own].astype(np.int32), np.full(taken, np.nan, np.float32)
        column[row_of[own]] = np.where(features[own] >> 32 & 3 == INTEGER, bits.astype("f4"), bits.view("f4"))
        columns[names.field(key)] = column
        if len(columns) == _MOST_FIELDS:
            break
    return columns


def _splits(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "children" in node:
        yield node
        for child in node["children"]:
            yield from _splits(child)
