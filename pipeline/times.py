"""Durations and instants as people write them. Inside pctr both are whole milliseconds."""

import re
import time
from datetime import UTC, datetime, timedelta

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

NEVER = -(2**62)
"""Before every event. Far enough from the limits of int64 to add or subtract any window."""
FOREVER = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_MS = {"w": 7 * DAY_MS, "d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": SECOND_MS, "ms": 1}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?)\s*(ms|[wdhms])\s*"
_LONGEST_MS = 36_500 * DAY_MS


class Duration(int):
    """Milliseconds, written like "90s" or "1h30m"."""

    @classmethod
    def parse(cls, text: str) -> Duration:
        if not re.fullmatch(f"(?:{_AMOUNT})+", text.strip()):
            raise ValueError(f'"{text}" is not a duration. Give a number and a unit, such as "500ms", "15m" or "8h"')
        total_ms = round(sum(float(amount) * _UNITS_MS[unit] for amount, unit in re.findall(_AMOUNT, text)))
        if total_ms > _LONGEST_MS:
            raise ValueError(f'"{text}" is longer than 100 years')
        return cls(total_ms)

    def __str__(self) -> str:
        whole = (f"{self // size}{unit}" for unit, size in _UNITS_MS.items() if self % size == 0)
        return next(whole) if self else "0s"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def format_instant(time_ms: int) -> str:
    """RFC 3339 in UTC, to the second."""
    return (_EPOCH + timedelta(milliseconds=int(time_ms))).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_instant(text: str) -> int:
    """RFC 3339, or a date alone. Without a zone it is UTC."""
    leap = text[16:19] == ":60"
    instant = datetime.fromisoformat((f"{text[:17]}59{text[19:]}" if leap else text).upper())
    since = instant.replace(tzinfo=instant.tzinfo or UTC) - _EPOCH
    return (since.days * 86_400 + since.seconds + leap) * SECOND_MS + (since.microseconds + 500) // 1000
