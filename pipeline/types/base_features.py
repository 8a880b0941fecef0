"""Base features are the hashed values of a request's fields, before any model's settings apply.

Each is one 64-bit word, laid out so that sorting groups them by field and then by value:

    bits 61-62  scope        bits 34-60  a hash of the field's dotted name
    bits 32-33  type         bits 0-31   a hash, an int32 or a float32, by type
"""

from pipeline.native.hashing import hash_name
from pipeline.native.kernels import Array, shared

USER, CONTEXT, AD_FEATURES, AD = range(4)
"""A scope says where a field is: under `user`, `context` or an ad's `features`, or directly in the ad."""
CATEGORY, INTEGER, REAL, WORD = range(4)

VALUE_MASK = 0xFFFFFFFF


@shared
def field_key(scope: int, name_hash: int) -> int:
    return scope << 27 | (name_hash ^ name_hash >> 32) & (1 << 27) - 1


@shared
def feature(field: int, value_type: int, value: int) -> int:
    return field << 34 | value_type << 32 | value & VALUE_MASK


@shared
def hashed_feature(field: int, value_type: int, value_hash: int) -> int:
    return feature(field, value_type, value_hash ^ value_hash >> 32)


@shared
def field_of[T: (int, Array)](word: T) -> T:
    return word >> 34


@shared
def type_of[T: (int, Array)](word: T) -> T:
    return word >> 32 & 3


@shared
def scope_of[T: (int, Array)](word: T) -> T:
    return word >> 61


def _field(scope: int, name: str) -> int:
    return field_key(scope, hash_name(name))


# No member of `user` is likely to have this name.
USER_ID = _field(USER, "\0id")
INTERESTS = _field(USER, "interests")
POSTS = _field(CONTEXT, "posts")
AD_ID = _field(AD, "ad_id")
ADVERTISER = _field(AD, "advertiser_id")
TEXT = _field(AD, "text")
TOPICS = _field(AD, "topics")
KEYWORDS = _field(AD, "keywords")

PROSE_FIELDS = (TEXT, POSTS)
"""These are split into words."""
LABEL_FIELDS = (INTERESTS, TOPICS, KEYWORDS)
"""These hold labels, which are compared whole and in any letter case."""
