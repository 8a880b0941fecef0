"""What `labels` tells the default learner to do, in order."""

from pipeline.formats.container import record_type
from pipeline.types.instances import PSEUDO_PAIR

LATE_CLICK, COUNT = PSEUDO_PAIR + 1, PSEUDO_PAIR + 2
"""Kinds beside those of instances. Here NEGATIVE and POSITIVE are an ad's label, and each ad has just one of them.

A LATE_CLICK is of an ad that has been learned as a NEGATIVE. A COUNT only changes an ad's pending counts.
"""

BURST_GROUPS = 3

UPDATE = record_type(
    # On the model's clock: when the ad was shown, and when it was requested.
    clock_ms="i8",
    requested_ms="i8",
    place="i4",
    skipped_place="i4",
    weight="f4",
    # For each group that `bursts` puts the ad in, its recent impressions and clicks.
    group_shown=f"{BURST_GROUPS}f4",
    group_clicks=f"{BURST_GROUPS}f4",
    # The cell of `pending_clicks` to change, or 0; and by how much.
    counts_cell="u4",
    shown="i1",
    clicks="i1",
    new_users_clicks="i1",
    kind="i1",
    is_coarse="i8",
)
