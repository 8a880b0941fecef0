"""The stretch at the start of a log that trains a model but is not scored."""

from pipeline.times import DAY_MS


def default_warmup_ms(span_ms: int) -> int:
    """One day, or the first seventh of a log under a week. `span_ms` runs from the earliest request to the latest."""
    return min(DAY_MS, span_ms // 7)
