"""The catalogue of feature families.

A *family* is one kind of feature of one field, or of two. The default learner finds out how much each family matters,
which is what makes it safe to offer it ids and crosses that may be useless.
Each kind belongs to a *group*, a subcategory in the paper's sense, which a model can drop and an ablation can mask.
"""

from typing import NamedTuple

import numpy as np

from pipeline.hashing import hash_name
from pipeline.kernels import inline


class Kind(NamedTuple):
    group: str | None
    title: str
    """Names a family, given its fields. Its hash keys the weights, so changing it forgets them."""


KINDS: list[Kind] = []


def _kind(group: str | None, title: str) -> int:
    KINDS.append(Kind(group, title))
    return len(KINDS) - 1


BIAS = _kind(None, "bias")
POSITION = _kind("context:position", "position")

# Each is followed by the kind for the buckets of its numbers.
USER_PROFILE, _ = _kind("user:profile", "{0}"), _kind("user:profile", "size of {0}")
USER_META, _ = _kind("user:meta", "{0}"), _kind("user:meta", "size of {0}")
CONTEXT_META, _ = _kind("context:position", "{0}"), _kind("context:position", "size of {0}")
AD_PROFILE, _ = _kind("ad:profile", "{0}"), _kind("ad:profile", "size of {0}")
AD_META, _ = _kind("ad:meta", "{0}"), _kind("ad:meta", "size of {0}")

USER_HISTORY = _kind("user:history", "history of {0}")
USER_RECENT = _kind("user:history", "recent history of {0}")
USER_TOPIC_HISTORY = _kind("user:history", "history of {0} with {1}")
USER_TOPIC_RECENT = _kind("user:history", "recent history of {0} with {1}")
AD_HISTORY = _kind("ad:history", "history of {0}")
AD_RECENT = _kind("ad:history", "recent history of {0}")
AD_USER_HISTORY = _kind("ad_user:history", "history of {0} with {1}")

PROFILE_OVERLAP = _kind("ad_user:similarity", "overlap of {0} and {1}")
CROSS = _kind("ad_user:similarity", "{0} by {1}")
POSTS_OVERLAP = _kind("context:similarity", "overlap of {0} and {1}")
NAMED_CROSS = _kind("crosses:named", "{0} * {1}")
PROFILE_VECTORS = _kind("ad_user:similarity", "likeness in meaning of {0} and {1}")
POSTS_VECTORS = _kind("context:similarity", "likeness in meaning of {0} and {1}")

GROUPS = tuple(sorted({kind.group for kind in KINDS if kind.group}))
_TITLE_HASHES = np.array([hash_name(kind.title) for kind in KINDS])


class Family(NamedTuple):
    kind: int
    first: int
    second: int
    """The fields' keys, or 0."""
    hash: int
    """Only its high bits are well mixed."""


@inline
def family_of(kind: int, first: int, second: int) -> Family:
    spread = np.uint64(_TITLE_HASHES[kind] ^ first ^ second << 29) * np.uint64(0x9E3779B97F4A7C15)
    return Family(kind, first, second, int(np.int64(spread)))
