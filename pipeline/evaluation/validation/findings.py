"""The type of a finding, and the formatting and significance test that all the checks share."""

import math
from typing import NamedTuple

from pipeline.config.limits import MAX_ID_BYTES
from pipeline.evaluation.validation.sample import Ids, SampledEvent
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, format_instant
from pipeline.wording import quoted

USUAL_LOSS = 0.05
"""Real traffic loses a few callbacks in a hundred, and delays or repeats others."""
_LOG_ODDS_AGAINST_CHANCE = 7


class Finding(NamedTuple):
    code: str
    stream: str
    is_problem: bool
    """If not, it is a note about something that real traffic usually has."""
    what: str
    advice: str
    example: str | None = None
    events: int | None = None
    """How many events it concerns. This is an estimate if it rests on a sample."""


def beyond_chance(hits: int, trials: int, usual: float) -> bool:
    """Tests whether so many hits have less than one chance in a thousand at the usual rate, by Chernoff's bound."""
    if hits <= usual * trials:
        return False
    parts = (hits, usual), (trials - hits, 1 - usual)
    return sum(count * math.log(count / trials / rate) for count, rate in parts if count) > _LOG_ODDS_AGAINST_CHANCE


def too_many(hits: int, trials: int, usual: float = USUAL_LOSS) -> bool:
    return 2 * hits > trials or beyond_chance(hits, trials, usual)


def format_duration(time_ms: float) -> str:
    """Formats a duration in the largest unit that it fills, as in "1.5h"."""
    for unit, size in ("d", 2 * DAY_MS), ("h", HOUR_MS), ("m", MINUTE_MS), ("s", SECOND_MS):
        if abs(time_ms) >= size:
            return f"{time_ms / (DAY_MS if unit == 'd' else size):.1f}".removesuffix(".0") + unit
    return f"{time_ms:.0f}ms"


def round_up_duration(time_ms: int) -> str:
    """Rounds a duration up, to a value that can be suggested for a setting."""
    unit, size = ("h", HOUR_MS) if time_ms > HOUR_MS else ("m", MINUTE_MS) if time_ms > MINUTE_MS else ("s", SECOND_MS)
    return f"{math.ceil(time_ms / size)}{unit}"


def percentage(part: float, whole: float) -> str:
    return "under 0.1%" if 0 < part < whole / 2000 else f"{part / whole:.1%}"


def portion(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {whole:,} {noun} ({percentage(part, whole)})"


def quoted_id(text: str) -> str:
    """An id is never shortened, since its end may be what differs."""
    return quoted(text, MAX_ID_BYTES)


def describe_ids(ids: Ids) -> str:
    return ", ".join(f"{field} {quoted_id(text)}" for field, text in ids._asdict().items() if text)


def describe_event(event: SampledEvent) -> str:
    return f"{event.place} has {describe_ids(event.ids)}, at {format_instant(event.time_ms)}"
