"""The crosses that every model gets: user fields by ad fields."""

from pipeline.features.base import AD_FEATURES, ADVERTISER, TOPICS, USER, USER_ID, field_of, scope_of
from pipeline.features.coordinates import LASTING, Sink, put
from pipeline.features.families import CROSS, family_of
from pipeline.features.fields import Fields
from pipeline.hashing import combine
from pipeline.kernels import Array, inner

_MAX_CROSSES = 256


@inner
def put_crosses(features: Array, fields: Fields, sink: Sink, count: int) -> int:
    """When all would be too many, the ad's side is just its advertiser and topics."""
    users = ads = 0
    for word in features:
        users += scope_of(word) == USER
        ads += scope_of(word) == AD_FEATURES or field_of(word) in (ADVERTISER, TOPICS)
    narrow, limit = users * ads > _MAX_CROSSES, count + _MAX_CROSSES
    for index in range(users, len(features)):
        ad = fields.terms[index]
        wanted = ad.field in (ADVERTISER, TOPICS) or (not narrow and scope_of(features[index]) == AD_FEATURES)
        if wanted and count + users <= limit:
            for user in fields.terms[:users]:
                if user.field != USER_ID:
                    family = family_of(CROSS, user.field, ad.field)
                    count = put(sink, count, family, combine(ad.value, user.value), user.x * ad.x, LASTING)
    return count
