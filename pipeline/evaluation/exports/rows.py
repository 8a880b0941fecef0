"""Selects the instances to export, and yields them in small batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.config.targets import DEFAULT_TARGET
from pipeline.evaluation.exports.columns import Column, Escapes
from pipeline.evaluation.history import History
from pipeline.formats.container import take_rows
from pipeline.native.kernels import Array
from pipeline.types.ads import IDS, sizes_of, text_spans
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED, SESSION_PAIR, Instances

KIND_NAMES = Column.of([b"", b"single", b"single", b"session_pair", b"pseudo_pair"])
"""These are indexed by an instance's `kind`."""
_WORDS_AT_A_TIME = 1 << 17


class ExportOptions(NamedTuple):
    final_labels: bool = False
    """Exports one single instance for each shown ad, labelled by whether the ad was ever clicked."""
    pairs: bool = True


def select_instances(history: History, wanted: ExportOptions) -> Iterator[Instances]:
    """Yields the instances of the default model's target, in the order that they are learned."""
    done = 0
    for batch in history.batches():
        rows = take_rows(batch.rows, (batch.rows["kind"] != SERVED) & (batch.rows["target"] == DEFAULT_TARGET))
        rows = Instances(rows, batch.heap).in_learning_order().rows
        if not wanted.pairs:
            rows = take_rows(rows, ~is_pair(rows))
        if wanted.final_labels:
            rows = take_rows(rows, rows["kind"] != POSITIVE)
            shown = np.flatnonzero(rows["kind"] == NEGATIVE)
            rows["kind"][shown[history.labels()[done : done + len(shown)]]] = POSITIVE
            done += len(shown)
        words = sizes_of(batch.heap, rows["place"])
        words[is_pair(rows)] += sizes_of(batch.heap, rows["skipped_place"][is_pair(rows)])
        for part in np.split(rows, np.flatnonzero(np.diff(np.cumsum(words) // _WORDS_AT_A_TIME)) + 1):
            if len(part):
                yield Instances(part, batch.heap)


def is_pair(rows: Array) -> Array:
    paired: Array = rows["kind"] >= SESSION_PAIR
    return paired


def is_flipped(rows: Array) -> Array:
    """Flags half of the pairs, by a hash of both ads' ids and request times, so that every export agrees."""
    flipped: Array = is_pair(rows) & (rows["key"] >> 32 & 1 == 1)
    return flipped


def texts_of(heap: Array, places: Array, escape: Escapes, names: Sequence[str] = IDS) -> list[Column]:
    spans = zip(*text_spans(heap, places, names), strict=True)
    return [escape(Column(heap.view(np.uint8), starts, ends)) for starts, ends in spans]
