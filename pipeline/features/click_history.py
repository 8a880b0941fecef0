"""Represents click history as weights that are keyed by ids, so that scoring needs no store of counts."""

import math

from pipeline.features.coordinates import AD_FADING, LASTING, TOPIC_FADING, USER_FADING, Sink, put
from pipeline.features.families import (
    AD_HISTORY,
    AD_RECENT,
    USER_ADVERTISER_HISTORY,
    USER_HISTORY,
    USER_RECENT,
    USER_TOPIC_HISTORY,
    USER_TOPIC_RECENT,
    family_of,
)
from pipeline.features.fields import Fields, values_of
from pipeline.native.hashing import combine
from pipeline.native.kernels import Array, inner
from pipeline.types.base_features import AD_ID, ADVERTISER, TOPICS, USER_ID


@inner
def put_history(features: Array, fields: Fields, sink: Sink, count: int) -> int:
    """Puts at most two coordinates for each value."""
    for ad in values_of(features, fields, AD_ID)[:1]:
        count = put(sink, count, family_of(AD_HISTORY, AD_ID, 0), ad, 1.0, LASTING)
        count = put(sink, count, family_of(AD_RECENT, AD_ID, 0), ad, 1.0, AD_FADING)
    for user in values_of(features, fields, USER_ID)[:1]:
        count = put(sink, count, family_of(USER_HISTORY, USER_ID, 0), user, 1.0, LASTING)
        count = put(sink, count, family_of(USER_RECENT, USER_ID, 0), user, 1.0, USER_FADING)
        for advertiser in values_of(features, fields, ADVERTISER):
            family = family_of(USER_ADVERTISER_HISTORY, USER_ID, ADVERTISER)
            count = put(sink, count, family, combine(user, advertiser), 1.0, LASTING)
        topics = values_of(features, fields, TOPICS)
        for topic in topics:
            both, x = combine(user, topic), 1 / math.sqrt(len(topics))
            count = put(sink, count, family_of(USER_TOPIC_HISTORY, USER_ID, TOPICS), both, x, LASTING)
            count = put(sink, count, family_of(USER_TOPIC_RECENT, USER_ID, TOPICS), both, x, TOPIC_FADING)
    return count
