"""Counts what became of events, and how many instances they gave."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.config.streams import STREAMS

STREAM_OUTCOMES = ("used", "duplicate", "unmatched", "ignored", "rejected")
INSTANCE_KINDS = ("negative", "positive", "session_pair", "pseudo_pair")
_MOST_NAMES = 100
_LONGEST_NAME = 64

Counts = Counter[str]
"""The keys are like "requests.read" and "ignored_kinds.dismiss". The counts of several tasks add up."""


def total(parts: Iterable[dict[str, int]]) -> Counts:
    counts: Counts = Counter()
    for part in parts:
        counts.update(part)
    return counts


def under(counts: Counts, group: str) -> dict[str, int]:
    """Returns the counts whose keys start with "<group>.", by the rest of the key."""
    start = f"{group}."
    return {name.removeprefix(start): count for name, count in sorted(counts.items()) if name.startswith(start)}


def count_by_name(counts: Counts, group: str, totals: Mapping[str, int]) -> None:
    """Adds totals to a group. Their names come from events, so only the first hundred are counted separately."""
    names = set(under(counts, group)) if totals else set()
    for whole_name, count in totals.items():
        name = whole_name[:_LONGEST_NAME]
        if len(names) < _MOST_NAMES:
            names.add(name)
        counts[f"{group}.{name if name in names else '(others)'}"] += count


def summarise(counts: Counts, *, live: bool) -> dict[str, Any]:
    """Returns the counts as `pctr replay --json` shows them or, if `live`, as `pctr status --json` does."""
    events = {}
    for stream in STREAMS:
        ended = {outcome: counts[f"{stream}.{outcome}"] for outcome in STREAM_OUTCOMES}
        events[stream] = {"read": counts[f"{stream}.read"], **ended}
        if live:
            events[stream]["pending"] = counts[f"{stream}.read"] - sum(ended.values())
            events[stream] |= {timing: counts[f"{stream}.{timing}"] for timing in ("late", "ahead")}
    return {
        "events": events,
        "instances": {kind: counts[f"instances.{kind}"] for kind in INSTANCE_KINDS},
        "ignored_kinds": under(counts, "ignored_kinds"),
        "unclaimed_types": under(counts, "unclaimed_types"),
    }
