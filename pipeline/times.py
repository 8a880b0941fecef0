"""The rules for reading times and durations, for events, tables and commands alike.

Inside pctr, both are whole milliseconds.
"""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

NEVER = -(2**62)
"""A time before every event. It is far enough from the limits of int64 to add or subtract any window."""
FOREVER = 2**62

SECONDS_DIGITS, MILLISECONDS_DIGITS, MICROSECONDS_DIGITS = 11, 14, 17
"""The unit of a time since 1970 follows from its size. These are the most digits in each, and more is nanoseconds."""
QUOTED_EPOCH_DIGITS = (10, 13, 16, 19)
"""Many encoders put a 64-bit integer in quotes, but text with another number of digits may be a date, as 202601050930
is. An hour such as 2026010509 has ten digits, and an event with it is refused as far in the future."""

_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_NUMBER = re.compile(r"\d{1,19}(\.\d+)?([eE]\+?1?\d)?", re.ASCII)
_DATE_IN_DIGITS = re.compile(r"[1-9]\d{0,7}|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d(\d\d){0,2}")
"""A person who types 2026, 260105 or 2026010509 does not mean seconds since 1970."""
# `datetime` takes more than this, such as a week's number, and what it takes differs from one Python to the next.
_RFC_3339 = re.compile(
    _DATE.pattern + r"[Tt ]([01]\d|2[0-3]):\d\d(:\d\d([.,]\d+)?)?([Zz]|[+-]\d\d(:?[0-5]\d)?)?", re.ASCII
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_MS = {"w": 7 * DAY_MS, "d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": SECOND_MS, "ms": 1}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?)\s*(ms|[wdhms])\s*"
_LONGEST_MS = 36_500 * DAY_MS


class Duration(int):
    """A number of milliseconds, which is written like "90s" or "1h30m"."""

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
    """Formats a time as RFC 3339 in UTC, to the second."""
    return (_EPOCH + timedelta(milliseconds=int(time_ms))).strftime("%Y-%m-%dT%H:%M:%SZ")


def exponent_to_ms(digits: int) -> int:
    """Returns the power of ten that turns a time since 1970 into milliseconds, given its digits before the point."""
    if digits <= MILLISECONDS_DIGITS:
        return 3 if digits <= SECONDS_DIGITS else 0
    return -3 if digits <= MICROSECONDS_DIGITS else -6


def parse_rfc_3339(text: str) -> int | None:
    """Returns the time in milliseconds, or None if the text is not RFC 3339. A time without a zone is in UTC."""
    if not _RFC_3339.fullmatch(text):
        return None
    leap = text[16:19] == ":60"
    try:
        instant = datetime.fromisoformat((f"{text[:17]}59{text[19:]}" if leap else text).upper())
    except ValueError:
        return None
    since = instant.replace(tzinfo=instant.tzinfo or UTC) - _EPOCH
    return (since.days * 86_400 + since.seconds + leap) * SECOND_MS + (since.microseconds + 500) // 1000


def parse_time(text: str) -> int:
    """Reads a time that a person gives: an event's timestamp, a date, or a duration, which means that long ago."""
    with suppress(ValueError):
        return now_ms() - Duration.parse(text)
    if _NUMBER.fullmatch(text) and not _DATE_IN_DIGITS.fullmatch(text):
        number = Decimal(text)
        return int(number.scaleb(exponent_to_ms(number.adjusted() + 1)).to_integral_value(ROUND_HALF_UP))
    if (time_ms := parse_rfc_3339(f"{text}T00:00" if _DATE.fullmatch(text) else text)) is None:
        raise ValueError(
            f'"{text}" is not a time. Use RFC 3339, a date such as 2026-01-05, milliseconds since 1970, '
            'or an age such as "7d"'
        )
    return time_ms
