"""Training instances in columns, the order in which they are learned, and their format in the `instances` topic."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.config.limits import MAX_TIME_MS
from pipeline.config.targets import DEFAULT_TARGET
from pipeline.formats.container import Format, join_rows, record_type, take_rows
from pipeline.native.kernels import Array, Record, inline, kernel
from pipeline.native.sorting import sort_order
from pipeline.times import NEVER
from pipeline.types.ads import NO_AD, WORD, gather, holds_ads_at, ids_of
from pipeline.types.counts import INSTANCE_KINDS

# At one instant, the kinds are learned in this order. A SERVED row is not learned from: it tells the learner when an ad
# was requested, which is when progressive validation predicts it.
SERVED, NEGATIVE, POSITIVE, SESSION_PAIR, PSEUDO_PAIR = range(5)

INSTANCE = record_type(
    # The watermark at which it is learned.
    learn_ms="i8",
    turn="i8",
    time="i8",
    # A hash of the ad's ids and request time, or of both ads' in a pair.
    key="i8",
    # The request key of the ad, or of the clicked ad in a pair.
    request="i8",
    request_time="i8",
    skipped_request_time="i8",
    weight="f8",
    # Where the ads lie in the heap.
    place="i4",
    skipped_place="i4",
    # Which set of engagement kinds it counts as positive.
    target="i4",
    # How many pseudo-pairs its callback formed before it, with later requests.
    rank="i2",
    kind="i1",
    formed_by_click="i1",
)


class Watermark(NamedTuple):
    """A point in the learning order.

    An instance that is on time is learned at (its time, 0). A late one is learned at (the watermark, a turn). The
    turn is a sequence number that rises with the join's input, so a late instance sorts after every watermark that the
    join has already sent. When the time goes back, a new epoch begins, which sorts after the whole of the last one.
    """

    time_ms: int
    turn: int
    epoch: int = 0

    @property
    def order(self) -> tuple[int, int, int]:
        """The key by which watermarks are compared."""
        return self.epoch, self.time_ms, self.turn


START = Watermark(NEVER, 0)


class Instances(NamedTuple):
    rows: Array
    heap: Array

    @classmethod
    def of(cls, parts: Sequence[Instances]) -> Instances:
        if len(parts) == 1:
            return parts[0]
        rows = join_rows([part.rows for part in parts], INSTANCE)
        start = base = 0
        for part in parts:
            moved = rows[start : start + len(part.rows)]
            moved["place"] += base
            moved["skipped_place"] += base * (moved["skipped_place"] != NO_AD)
            start, base = start + len(part.rows), base + len(part.heap)
        return cls(rows, join_rows([part.heap for part in parts], WORD))

    def take(self, which: Array) -> Instances:
        """Returns those rows, with a heap that holds only their ads."""
        rows = take_rows(self.rows, which)
        heap, places = gather(self.heap, places_of(rows))
        rows["place"], rows["skipped_place"] = places.T
        return Instances(rows, heap)

    def in_learning_order(self) -> Instances:
        order = sort_order(self.rows, "learn_ms", "turn", "time", "kind", "key")
        return Instances(take_rows(self.rows, order), self.heap)

    def exported(self) -> Iterator[dict[str, Any]]:
        """Yields the instances of the default model's target, as `--instances` and `pctr tail` show them."""
        rows = take_rows(self.rows, (self.rows["kind"] != SERVED) & (self.rows["target"] == DEFAULT_TARGET))
        _, *skipped_ids = ids_of(self.heap, rows["skipped_place"][rows["kind"] >= SESSION_PAIR])
        skipped = zip(*skipped_ids, strict=True)
        columns = (rows[name].tolist() for name in ("kind", "time", "weight"))
        for kind, time, weight, user, request, ad in zip(*columns, *ids_of(self.heap, rows["place"]), strict=True):
            if kind < SESSION_PAIR:
                yield {
                    "kind": "single",
                    "label": kind - NEGATIVE,
                    "timestamp": time,
                    "user_id": user,
                    "request_id": request,
                    "ad_id": ad,
                }
            else:
                skipped_request, skipped_ad = next(skipped)
                yield {
                    "kind": "session_pair" if kind == SESSION_PAIR else "pseudo_pair",
                    "weight": weight,
                    "timestamp": time,
                    "user_id": user,
                    "clicked": {"request_id": request, "ad_id": ad},
                    "skipped": {"request_id": skipped_request, "ad_id": skipped_ad},
                }


def places_of(rows: Array) -> Array:
    """Returns a row for each instance, with the places of its ad and its skipped ad."""
    return np.column_stack([rows["place"], rows["skipped_place"]]).astype(np.int64)


def count_kinds(rows: Array, target: int) -> dict[str, int]:
    counts = np.zeros(PSEUDO_PAIR + 1, np.int64)
    _count_kinds(rows, target, counts)
    return dict(zip(INSTANCE_KINDS, counts[NEGATIVE:].tolist(), strict=True))


@kernel
def _count_kinds(rows: Array, target: int, counts: Array) -> None:
    for row in rows:
        counts[row.kind] += row.target == target


@kernel
def move_places(rows: Array, new_places: Array) -> None:
    for row in rows:
        row.place = new_places[row.place]
        if row.skipped_place != NO_AD:
            row.skipped_place = new_places[row.skipped_place]


@inline
def pseudo_pair_weight(gap_ms: int, window_ms: int) -> float:
    """How far to trust a preference between two requests: fully up to window / e, not at all from the window on."""
    return math.log(window_ms / gap_ms) if gap_ms * math.e > window_ms else 1.0


@inline
def weight_within(pair: Record, window_ms: int) -> float:
    """Returns a pseudo-pair's weight under a window no longer than the join's, or 0 if it would not be a pair."""
    gap_ms = abs(pair.request_time - pair.skipped_request_time)
    is_pair = 0 <= gap_ms <= pair.time - min(pair.request_time, pair.skipped_request_time) < window_ms
    return pseudo_pair_weight(gap_ms, window_ms) if is_pair else 0.0


_FORMAT = Format("a batch of instances", b"PCIN", 2, (WORD, INSTANCE, WORD), compressed=True)


class InstanceBatch(NamedTuple):
    """A record of the `instances` topic.

    Its partition will hold no more instances to learn at or before `through`. All its instances are of that epoch.
    """

    through: Watermark
    instances: Instances
    horizon_ms: int = NEVER
    """The join has expired the ads that were requested before this time."""

    def pack(self) -> bytes:
        return _FORMAT.pack(np.array([*self.through, self.horizon_ms], WORD), *self.instances)

    @classmethod
    def unpack(cls, packed: bytes | memoryview) -> InstanceBatch:
        times, rows, heap = _FORMAT.unpack(packed)
        kinds, weights, paired = rows["kind"], rows["weight"], rows["skipped_place"] != NO_AD
        _FORMAT.require(
            len(times) == len(START) + 1
            and ((kinds >= SERVED) & (kinds <= PSEUDO_PAIR) & (weights >= 0) & (weights <= 1)).all()
            and all(((rows[name] >= 0) & (rows[name] <= MAX_TIME_MS)).all() for name in ("time", "request_time"))
            and (paired == (kinds >= SESSION_PAIR)).all()
            and holds_ads_at(heap, np.concatenate([rows["place"], rows["skipped_place"][paired]]))
        )
        return cls(Watermark(*times[:-1].tolist()), Instances(rows, heap), int(times[-1]))
