"""The window's index in memory: an entry for each ad, and for each callback that still waits for its ad.

Entries are found through chained hash tables, and through treaps that keep each user's skipped ads and clicked ads in
order of request time. So no step scans a user's history, however long a bot makes it. Most users click nothing, so a
skipped ad first goes on a list, and is inserted into its treap only when a click needs it.

Only the entries are stored. `link_all` rebuilds the rest.
"""

from typing import NamedTuple

import numpy as np

from pipeline.formats.container import record_type
from pipeline.native.intrinsics import prefetch
from pipeline.native.kernels import Array, Record, inline, inner, kernel

UNSHOWN, SKIPPED, CLICKED, EARLY_IMPRESSION, EARLY_ENGAGEMENT, MATCHED = range(6)
"""The states of an ad, and then of a callback."""

ENTRY = record_type(
    user="i8",
    request="i8",
    ad="i8",
    # The request's time, or the callback's.
    time="i8",
    # UNSHOWN: its earliest engagement. SKIPPED: when it was shown. CLICKED: when it was clicked.
    state_ms="i8",
    # Where the ad's features are stored. A callback has a negative serial number, so this names any entry.
    place="i8",
    # It expires when the horizon passes this: its time or, if it came late, the watermark when it came.
    kept_ms="i8",
    # Engagements that wait for the ad to be shown.
    waiting="i4",
    state="i2",
    unsaved="i2",
)

NONE = -1
BY_AD, BY_REQUEST, CLICKED_BY_REQUEST, EARLY = range(4)
"""Hash tables. An entry that is in EARLY is in no other, so three links serve all four."""
_LINKS = 3
_LEFT, _RIGHT = 0, 1
_PER_BUCKET, _DEFERRED = 3, 2
LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class Index(NamedTuple):
    entries: Array
    heads: Array
    """The newest entry of each chain, by table and bucket. BY_REQUEST is in order of time, not of arrival."""
    links: Array
    """The next older entry in a chain, by entry and `table % _LINKS`."""
    tree: Array
    """Each entry's two children, then two roots and a list for each bucket of users. A `slot` indexes this."""

    @classmethod
    def with_room(cls, capacity: int) -> Index:
        buckets = 1 << (capacity // 2).bit_length()
        return cls(
            entries=np.zeros(capacity, ENTRY),
            heads=np.full((4, buckets), NONE, np.int32),
            links=np.empty((capacity, _LINKS), np.int32),
            tree=np.full(2 * capacity + _PER_BUCKET * buckets, NONE, np.int32),
        )


@kernel
def link_all(index: Index, count: int) -> None:
    for number in range(count):
        link(index, number)
        if index.entries[number].state == SKIPPED:
            defer_insert(index, number)
        elif index.entries[number].state == CLICKED:
            tree_insert(index, number)


@inline
def bucket_of(index: Index, fingerprint: int) -> int:
    # The low bits are no use here: they choose the user's partition, so all entries share them.
    return int(fingerprint >> 32 & index.heads.shape[1] - 1)


@inline
def link(index: Index, number: int) -> None:
    entry = index.entries[number]
    if entry.state >= EARLY_IMPRESSION:
        _push(index, EARLY, entry.ad, number)
    else:
        _push(index, BY_AD, entry.ad, number)
        _insert_by_time(index, BY_REQUEST, number)


@inline
def _push(index: Index, table: int, fingerprint: int, number: int) -> None:
    bucket = bucket_of(index, fingerprint)
    index.links[number, table % _LINKS], index.heads[table, bucket] = index.heads[table, bucket], number


@inline
def _insert_by_time(index: Index, table: int, number: int) -> None:
    entry = index.entries[number]
    newer, older = NONE, first_in(index, table, entry.request)
    while older != NONE and index.entries[older].time > entry.time:
        newer, older = older, next_in(index, table, older)
    if newer == NONE:
        _push(index, table, entry.request, number)
    else:
        index.links[number, table], index.links[newer, table] = older, number


@inline
def first_in(index: Index, table: int, fingerprint: int) -> int:
    return int(index.heads[table, bucket_of(index, fingerprint)])


@inline
def next_in(index: Index, table: int, number: int) -> int:
    return int(index.links[number, table % _LINKS])


@inline
def unlink(index: Index, table: int, newer: int, number: int) -> None:
    """`newer` is the entry before it in its chain, or NONE."""
    if newer == NONE:
        index.heads[table, bucket_of(index, index.entries[number].ad)] = next_in(index, table, number)
    else:
        index.links[newer, table % _LINKS] = next_in(index, table, number)


@inline
def root_slot(index: Index, user: int, state: int) -> int:
    return 2 * len(index.entries) + _PER_BUCKET * bucket_of(index, user) + (state == CLICKED)


@inline
def defer_insert(index: Index, number: int) -> None:
    slot = root_slot(index, index.entries[number].user, SKIPPED) + _DEFERRED
    index.tree[2 * number], index.tree[slot] = index.tree[slot], number


@inner
def insert_deferred(index: Index, user: int) -> None:
    slot = root_slot(index, user, SKIPPED) + _DEFERRED
    while index.tree[slot] != NONE:
        number = index.tree[slot]
        index.tree[slot] = index.tree[2 * number]
        tree_insert(index, number)


@inline
def prefetch_for(index: Index, later: Record, sooner: Record) -> None:
    """Prefetches the buckets of the `later` event, and the entries in the buckets of the `sooner` one."""
    prefetch(index.heads[BY_AD], bucket_of(index, later.ad))
    prefetch(index.heads[EARLY], bucket_of(index, later.ad))
    prefetch(index.heads[BY_REQUEST], bucket_of(index, later.request))
    prefetch(index.tree, root_slot(index, later.user, SKIPPED))
    prefetch(index.entries, first_in(index, BY_AD, sooner.ad))
    prefetch(index.links, _LINKS * first_in(index, BY_AD, sooner.ad))
    prefetch(index.entries, first_in(index, BY_REQUEST, sooner.request))


@inline
def _precedes(entry: Record, user: int, time: int, request: int, ad: int) -> bool:
    if entry.user != user:
        return bool(entry.user < user)
    if entry.time != time:
        return bool(entry.time < time)
    return bool(entry.request < request if entry.request != request else entry.ad < ad)


@inline
def _branch_of(other: Record, entry: Record) -> int:
    return _RIGHT if _precedes(other, entry.user, entry.time, entry.request, entry.ad) else _LEFT


@inner
def tree_insert(index: Index, number: int) -> None:
    """Adds an ad to its user's tree for its state. Its fingerprint is its priority, which keeps the tree shallow."""
    entries, tree = index.entries, index.tree
    entry = entries[number]
    if entry.state == CLICKED:
        _insert_by_time(index, CLICKED_BY_REQUEST, number)
    slot = root_slot(index, entry.user, entry.state)
    while tree[slot] != NONE and _priority(entries[tree[slot]]) > _priority(entry):
        slot = 2 * tree[slot] + _branch_of(entries[tree[slot]], entry)
    below, tree[slot] = tree[slot], number
    left, right = 2 * number + _LEFT, 2 * number + _RIGHT
    while below != NONE:
        if _branch_of(entries[below], entry) == _RIGHT:
            tree[left], left = below, 2 * below + _RIGHT
            below = tree[left]
        else:
            tree[right], right = below, 2 * below + _LEFT
            below = tree[right]
    tree[left] = tree[right] = NONE


@inner
def tree_remove(index: Index, number: int) -> None:
    entries, tree = index.entries, index.tree
    entry = entries[number]
    slot = root_slot(index, entry.user, entry.state)
    while tree[slot] != number:
        slot = 2 * tree[slot] + _branch_of(entries[tree[slot]], entry)
    left, right = tree[2 * number + _LEFT], tree[2 * number + _RIGHT]
    while left != NONE and right != NONE:
        if _priority(entries[left]) > _priority(entries[right]):
            tree[slot], slot = left, 2 * left + _RIGHT
            left = tree[slot]
        else:
            tree[slot], slot = right, 2 * right + _LEFT
            right = tree[slot]
    tree[slot] = left if left != NONE else right


@inline
def _priority(entry: Record) -> int:
    return int(entry.ad)


@inner
def seek_before(index: Index, path: Array, state: int, user: int, time: int, request: int, ad: int) -> int:
    """Starts a walk back through the tree of a user's ads in that state, from just before (time, request, ad).

    Returns a depth. The walk is at `path[depth - 1]`, and is over at 0. It goes on into other users' ads.
    """
    depth, number = 0, index.tree[root_slot(index, user, state)]
    while number != NONE:
        branch = _RIGHT if _precedes(index.entries[number], user, time, request, ad) else _LEFT
        path[depth] = number
        depth, number = depth + branch, index.tree[2 * number + branch]
    return depth


@inline
def step_back(index: Index, path: Array, depth: int) -> int:
    depth, number = depth - 1, index.tree[2 * path[depth - 1] + _LEFT]
    while number != NONE:
        path[depth] = number
        depth, number = depth + 1, index.tree[2 * number + _RIGHT]
    return depth
