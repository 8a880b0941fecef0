"""Turns ads' base features into a model's coordinates. Training and scoring share it, so they cannot differ."""

from typing import NamedTuple

import numpy as np

from pipeline.config.limits import MAX_VALUES_PER_AD
from pipeline.features.click_history import put_history
from pipeline.features.coordinates import COORDINATE, LASTING, MAX_COORDINATES_PER_AD, ORIGIN, Sink, put
from pipeline.features.crosses import put_crosses
from pipeline.features.families import BIAS, POSITION, family_of
from pipeline.features.fields import Fields, find_fields, put_fields
from pipeline.features.named_crosses import MAX_NAMED_COORDINATES, put_named_crosses
from pipeline.features.overlaps import put_overlaps
from pipeline.features.plan import FeaturePlan
from pipeline.features.similarity import empty_sums, put_similarity
from pipeline.features.transforms import transform
from pipeline.native.kernels import Array, inner, kernel, view
from pipeline.types.ads import NO_AD, NO_POSITION, WORD, features_of, position_of

_RECENT_SLOTS = 4096
ROOM_PER_AD = MAX_COORDINATES_PER_AD + MAX_NAMED_COORDINATES


class Examples(NamedTuple):
    """A buffer for the coordinates of some ads. The part in use is small enough to stay in the processor's cache."""

    coordinates: Array
    origins: Array
    spans: Array
    """For each row, the start and end of its ad's coordinates, and then of its skipped ad's."""
    recent: Array
    """A hash table of the ads that are in the buffer already, with each one's place and span."""
    transformed: Array
    sums: Array
    """These two are scratch space for the ad that is being expanded."""

    @classmethod
    def empty(cls, *, with_origins: bool = False) -> Examples:
        room = 2 * ROOM_PER_AD + 49_152
        return cls(
            coordinates=np.empty(room, COORDINATE),
            origins=np.empty(room * with_origins, ORIGIN),
            spans=np.empty((2048, 2, 2), np.int64),
            recent=np.empty((_RECENT_SLOTS, 3), np.int64),
            transformed=np.empty(MAX_VALUES_PER_AD, WORD),
            sums=empty_sums(),
        )


@view
def coordinates_of(examples: Examples, row: int, which: int) -> Array:
    """Returns the coordinates of a row's ad if `which` is 0, or of its skipped ad if it is 1."""
    return examples.coordinates[examples.spans[row, which, 0] : examples.spans[row, which, 1]]


@kernel
def expand(heap: Array, places: Array, plan: FeaturePlan, fields: Fields, out: Examples) -> tuple[int, int]:
    """Expands as many rows of two places as fit. Returns how many rows that is, and how many coordinates."""
    sink = Sink(out.coordinates, out.origins, plan.bits, plan.kinds)
    for slot in range(_RECENT_SLOTS):
        out.recent[slot, 0] = NO_AD
    count = rows = 0
    while rows < min(len(places), len(out.spans)) and count + 2 * ROOM_PER_AD <= len(out.coordinates):
        for which in range(2):
            place, start, end = places[rows, which], 0, 0
            if place != NO_AD:
                seen = out.recent[place // 8 % _RECENT_SLOTS]
                if seen[0] != place:
                    seen[0], seen[1] = place, count
                    seen[2] = count = _expand_ad(heap, place, plan, fields, out, sink, count)
                start, end = seen[1], seen[2]
            out.spans[rows, which, 0], out.spans[rows, which, 1] = start, end
        rows += 1
    return rows, count


@inner
def _expand_ad(
    heap: Array, place: int, plan: FeaturePlan, fields: Fields, out: Examples, sink: Sink, count: int
) -> int:
    features, position = features_of(heap, place), position_of(heap, place)
    position = plan.default_position if position == NO_POSITION or not plan.reads_position else position
    if len(plan.transforms.rules):
        features = out.transformed[: transform(features, plan.transforms, out.transformed)]
    find_fields(features, fields)
    count = put(sink, count, family_of(BIAS, 0, 0), 0, 1.0, LASTING)
    count = put(sink, count, family_of(POSITION, 0, 0), position, 1.0, LASTING)
    count = put_fields(features, fields, sink, count)
    count = put_history(features, fields, sink, count)
    count = put_overlaps(features, fields, sink, count)
    if len(plan.word_hashes):
        count = put_similarity(features, fields, plan.word_hashes, plan.word_vectors, out.sums, sink, count)
    if len(plan.crosses):
        count = put_named_crosses(features, fields, position, plan.crosses, sink, count)
    return put_crosses(fields, sink, count)
