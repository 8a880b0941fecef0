"""What a validation can find, and the words and the test of significance that all its checks share."""

import json
import math
from typing import NamedTuple

from pipeline.evaluation.validation.sample import Ids, Sampled
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, format_instant
from pipeline.wording import printable

USUAL_LOSS = 0.05
"""Real traffic loses a few callbacks in a hundred, and delays or repeats others."""
_LOG_ODDS_AGAINST_CHANCE = 7


class Finding(NamedTuple):
    code: str
    stream: str
    is_problem: bool
    """Otherwise it is no more than real traffic has."""
    what: str
    advice: str
    example: str | None = None
    events: int | None = None
    """How many it concerns. Where it rests on a sample, an estimate."""


def beyond_chance(hits: int, trials: int, usual: float) -> bool:
    """Whether so many hits have less than one chance in a thousand at the usual rate, by Chernoff's bound."""
    if hits <= usual * trials:
        return False
    parts = (hits, usual), (trials - hits, 1 - usual)
    return sum(count * math.log(count / trials / rate) for count, rate in parts if count) > _LOG_ODDS_AGAINST_CHANCE


def too_many(hits: int, trials: int, usual: float = USUAL_LOSS) -> bool:
    return 2 * hits > trials or beyond_chance(hits, trials, usual)


def span(time_ms: float) -> str:
    """In the largest unit that it fills, as a setting could have it."""
    for unit, size in ("d", 2 * DAY_MS), ("h", HOUR_MS), ("m", MINUTE_MS), ("s", SECOND_MS):
        if abs(time_ms) >= size:
            return f"{time_ms / (DAY_MS if unit == 'd' else size):.1f}".removesuffix(".0") + unit
    return f"{time_ms:.0f}ms"


def span_to_allow(time_ms: int) -> str:
    """A round duration that is no shorter."""
    unit, size = ("h", HOUR_MS) if time_ms > HOUR_MS else ("m", MINUTE_MS) if time_ms > MINUTE_MS else ("s", SECOND_MS)
    return f"{math.ceil(time_ms / size)}{unit}"


def share(part: float, whole: float) -> str:
    return "under 0.1%" if 0 < part < whole / 2000 else f"{part / whole:.1%}"


def quoted(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))


def named(ids: Ids) -> str:
    return ", ".join(f"{field} {quoted(text)}" for field, text in ids._asdict().items() if text)


def cited(event: Sampled) -> str:
    return f"{event.place} has {named(event.ids)}, at {format_instant(event.time_ms)}"
