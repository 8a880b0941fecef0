"""The updates that `labels` schedules for the default learner."""

from pipeline.formats.container import record_type
from pipeline.types.instances import PSEUDO_PAIR

LATE_CLICK, COUNT = PSEUDO_PAIR + 1, PSEUDO_PAIR + 2
"""These add to the kinds of instances. Among updates, each ad has exactly one NEGATIVE or POSITIVE: its label.

A LATE_CLICK corrects an ad that was learned as a NEGATIVE. A COUNT only changes an ad's pending counts.
"""

BURST_GROUPS = 3

UPDATE = record_type(
    # When the ad was shown and when it was requested, on the model's clock.
    clock_ms="i8",
    requested_ms="i8",
    place="i4",
    skipped_place="i4",
    weight="f4",
    # The recent impressions and clicks of each group that `bursts` puts the ad in.
    group_shown=f"{BURST_GROUPS}f4",
    group_clicks=f"{BURST_GROUPS}f4",
    # The index of the `pending_clicks` counter to change, or 0, and the amounts to add to it.
    counter="u4",
    shown="i1",
    clicks="i1",
    new_users_clicks="i1",
    kind="i1",
    is_coarse="i8",
)
