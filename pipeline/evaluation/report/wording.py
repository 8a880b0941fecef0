"""Formats numbers for the report."""

from pipeline.evaluation.significance import Interval
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

_UNDEFINED = "n/a"
_UNITS_MS = {"day": DAY_MS, "hour": HOUR_MS, "minute": MINUTE_MS, "second": SECOND_MS}
_SMALLEST_P = 0.001


def number(value: float | None, style: str = ".4f") -> str:
    """Uses a minus sign that is as wide as a plus, so that columns line up."""
    sign, digits = ("+", style[1:]) if style.startswith("+") else ("", style)
    return _UNDEFINED if value is None else f"{value:{sign}z{digits}}".replace("-", "−")


def span(interval: Interval | None, style: str = ".4f") -> str:
    return _UNDEFINED if interval is None else " to ".join(number(end, style) for end in interval)


def length(time_ms: int) -> str:
    unit = next((unit for unit, size_ms in _UNITS_MS.items() if time_ms >= 0.99 * size_ms), "second")
    amount = f"{time_ms / _UNITS_MS[unit]:.1f}".removesuffix(".0")
    return f"{amount} {unit}{'s' * (amount != '1')}"


def p_value(p: float | None) -> str:
    return f"< {_SMALLEST_P}" if p is not None and p < _SMALLEST_P else number(p, ".3f")


def side_of_zero(interval: Interval | None) -> int:
    """Returns 1 if the whole interval is above zero, -1 if it is below, and otherwise 0."""
    return 0 if interval is None else (interval[0] > 0) - (interval[1] < 0)
