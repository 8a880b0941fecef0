"""A time as a person gives it, to a command or to the Python API."""

from contextlib import suppress

from pipeline.times import Duration, now_ms, parse_instant


def parse_time(text: str) -> int:
    """As an event's timestamp is read. Also a date, or a duration, which means that long ago."""
    with suppress(ValueError):
        return now_ms() - Duration.parse(text)
    with suppress(ValueError):
        if "-" in text:
            return parse_instant(text)

        from pipeline.ingest.parse import parse_timestamp

        return parse_timestamp(text)
    raise ValueError(f'"{text}" is not a time. Use RFC 3339, a date, milliseconds since 1970, or an age such as "7d"')
