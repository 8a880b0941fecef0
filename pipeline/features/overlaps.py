"""How alike the ad is to the user's interests and to the posts around it, by the words and labels that they share."""

from pipeline.features.base import INTERESTS, KEYWORDS, POSTS, TEXT, TOPICS, VALUE_MASK
from pipeline.features.coordinates import LASTING, Sink, put
from pipeline.features.families import POSTS_OVERLAP, PROFILE_OVERLAP, family_of
from pipeline.features.fields import Fields, values_of
from pipeline.kernels import Array, inner

_MOST_SHARED = 6


@inner
def put_overlaps(features: Array, fields: Fields, sink: Sink, count: int) -> int:
    for kind, first in ((PROFILE_OVERLAP, INTERESTS), (POSTS_OVERLAP, POSTS)):
        for second in (TOPICS, KEYWORDS, TEXT):
            ours, theirs = values_of(features, fields, first), values_of(features, fields, second)
            if len(ours) and len(theirs):
                shared = min(_shared_values(ours, theirs), _MOST_SHARED)
                count = put(sink, count, family_of(kind, first, second), shared, 1.0, LASTING)
    return count


@inner
def _shared_values(ours: Array, theirs: Array) -> int:
    both = left = right = 0
    while left < len(ours) and right < len(theirs):
        our, their = ours[left] & VALUE_MASK, theirs[right] & VALUE_MASK
        both += our == their
        left += our <= their
        right += our >= their
    return both
