"""The catalogue of feature families.

A *family* is one kind of feature of one field, or of two. The default learner finds out how much each family matters,
which makes it safe to offer it ids and crosses that may be useless. Each kind belongs to a *group*, a subcategory in
the paper's sense, which a model can drop and an ablation can mask.

docs/contributing.md says how to add one.
"""

from typing import NamedTuple

import numpy as np

from pipeline.native.hashing import hash_name, spread
from pipeline.native.kernels import inline


class FamilyKind(NamedTuple):
    group: str | None
    hash_key: str
    """This text is hashed into the index of each of the kind's weights. Changing it would lose them all."""
    label: str
    """The name that `pctr explain` shows, with {0} and {1} for the fields. It may change freely."""
    variance: float
    """The prior variance of its weights, until the default learner finds a better one for each family."""


_FAINT, _WEAK, _USUAL, _LIKELY, _STRONG = 0.001, 0.005, 0.02, 0.06, 0.15

KINDS: list[FamilyKind] = []
_MOST_KINDS = 63
"""Kernels get the kinds in use as the bits of one integer."""


def _kind(group: str | None, hash_key: str, variance: float = _USUAL, label: str = "") -> int:
    assert len(KINDS) < _MOST_KINDS
    KINDS.append(FamilyKind(group, hash_key, label or hash_key, variance))
    return len(KINDS) - 1


def _field_kinds(group: str) -> int:
    """Returns the kind for a field's categories. The kinds for its numbers come `BUCKETS` and `LEVELS` after it."""
    categories = _kind(group, "{0}")
    _kind(group, "size of {0}", _WEAK)
    _kind(group, "level of {0}")
    return categories


BUCKETS, LEVELS = 1, 2

BIAS = _kind(None, "bias", 2.0)
POSITION = _kind("context:position", "position")

USER_PROFILE = _field_kinds("user:profile")
USER_META = _field_kinds("user:meta")
CONTEXT_META = _field_kinds("context:position")
AD_PROFILE = _field_kinds("ad:profile")
AD_META = _field_kinds("ad:meta")

USER_HISTORY = _kind("user:history", "history of {0}", _STRONG)
USER_RECENT = _kind("user:history", "recent history of {0}")
USER_TOPIC_HISTORY = _kind("user:history", "history of {0} with {1}", _LIKELY)
USER_TOPIC_RECENT = _kind("user:history", "recent history of {0} with {1}")
AD_HISTORY = _kind("ad:history", "history of {0}", _LIKELY)
AD_RECENT = _kind("ad:history", "recent history of {0}", _STRONG)
USER_ADVERTISER_HISTORY = _kind("ad_user:history", "history of {0} with {1}")

PROFILE_OVERLAP = _kind("ad_user:similarity", "overlap of {0} and {1}", _WEAK)
CROSS = _kind("ad_user:similarity", "{0} by {1}", _FAINT)
SIZE_CROSS = _kind("ad_user:similarity", "{0} by {1}, in sizes", _FAINT)
CONTEXT_CROSS = _kind("context:position", "{0} by {1}", _FAINT)
AD_CROSS = _kind("ad:meta", "{0} by {1}", _FAINT)
USER_MATCH = _kind("ad_user:similarity", "match of {0} and {1}", _STRONG)
CONTEXT_MATCH = _kind("context:similarity", "match of {0} and {1}", _STRONG)
POSTS_OVERLAP = _kind("context:similarity", "overlap of {0} and {1}", _WEAK)
NAMED_CROSS = _kind("crosses:named", "{0} * {1}")
_COSINE_KEY, _COSINE_LABEL = "likeness in meaning of {0} and {1}", "cosine similarity of {0} and {1}"
PROFILE_VECTORS = _kind("ad_user:similarity", _COSINE_KEY, _STRONG, _COSINE_LABEL)
POSTS_VECTORS = _kind("context:similarity", _COSINE_KEY, _STRONG, _COSINE_LABEL)

GROUPS = tuple(sorted({kind.group for kind in KINDS if kind.group}))
_KEY_HASHES = np.array([hash_name(kind.hash_key) for kind in KINDS])


class Family(NamedTuple):
    kind: int
    first: int
    second: int
    """The fields' keys, or 0."""
    hash: int
    """Only its high bits are well mixed."""


@inline
def family_of(kind: int, first: int, second: int) -> Family:
    return Family(kind, first, second, int(np.int64(spread(_KEY_HASHES[kind] ^ first ^ second << 29))))
