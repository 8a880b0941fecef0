"""Replays history from a program."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from datetime import date, datetime, timedelta
from pathlib import Path

import msgspec

from pipeline.api.errors import naming_files
from pipeline.api.settings import load_settings
from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.evaluation.options import HistoryOptions, Observer, Outputs
from pipeline.evaluation.run import evaluate
from pipeline.ingest.rejections import Reason
from pipeline.model.metrics import Quality
from pipeline.storage.word_vectors import ready_to_learn
from pipeline.times import FOREVER, NEVER, Duration, parse_time
from pipeline.training.instance_filter import TimeRange

Time = datetime | date | str | int
"""A time, in any form that `--since` takes."""
_MOST_REJECTIONS = 100


class EventCounts(msgspec.Struct, frozen=True):
    """Each event that was read is in one of the other counts."""

    read: int
    used: int
    duplicate: int
    unmatched: int
    ignored: int
    rejected: int


class ModelResult(Quality, frozen=True, kw_only=True):
    nrig_interval: tuple[float, float] | None
    """The 95% interval, from a bootstrap over users."""
    checksum: str | None
    """The checksum of the final weights. The incumbent, whose predictions came with the events, has none."""


class ReplayResult(msgspec.Struct, frozen=True):
    events: dict[str, EventCounts]
    """The counts of each stream."""
    instances: dict[str, int]
    """How many instances there are of each kind."""
    models: dict[str, ModelResult]
    rejections: list[str]
    """The place and the reason of the first hundred invalid events."""
    unclaimed_types: dict[str, int]
    """How many records there are of each type that no stream's mapping lists."""


def replay(
    folder: str | Path | None = None,
    settings: Settings | None = None,
    *,
    methods: str | Sequence[str] | None = None,
    since: Time | None = None,
    until: Time | None = None,
    skip: Iterable[tuple[Time, Time]] = (),
    warmup: timedelta | str | None = None,
    sample_users: float = 1.0,
    tune: bool | None = None,
    save_model: str | Path | None = None,
) -> ReplayResult:
    """Learns from an event folder, or else from the topics, as `pctr replay` does with the options of these names."""
    if not 0 < sample_users <= 1:
        raise PctrError(f"sample_users is {sample_users}. Give a share of the users, above 0 and at most 1.")
    try:
        since_ms, until_ms = NEVER if since is None else _ms(since), FOREVER if until is None else _ms(until)
        skipped = tuple(_time_range(*ends) for ends in skip)
        warmup_ms = _duration_ms(warmup)
    except (TypeError, ValueError) as error:
        raise PctrError(f"since and until take times, skip a list of pairs, and warmup a duration: {error}.") from None
    choice = methods if methods is None or isinstance(methods, str) else ",".join(methods)
    source = HistoryOptions(
        None if folder is None else Path(folder), since_ms, until_ms, warmup_ms, sample_users, skipped
    )
    settings = ready_to_learn(settings or load_settings())
    rejections: list[str] = []

    def note(place: str, reason: Reason) -> None:
        if len(rejections) < _MOST_REJECTIONS:
            rejections.append(f"{place}: {reason.text}")

    observer = Observer(rejections=lambda: nullcontext(note))
    outputs = Outputs(model=Path(save_model) if save_model else None)
    with naming_files():
        summary = evaluate(source, settings, choice, tune, observer, outputs).summary
    return msgspec.convert(summary | {"rejections": rejections}, ReplayResult)


def _ms(time: Time) -> int:
    return parse_time(str(time))


def _time_range(start: Time, end: Time) -> TimeRange:
    start_ms, end_ms = _ms(start), _ms(end)
    if start_ms >= end_ms:
        raise ValueError(f"{start} is not before {end}")
    return start_ms, end_ms


def _duration_ms(duration: timedelta | str | None) -> int | None:
    if isinstance(duration, timedelta):
        duration = f"{duration.total_seconds():.3f}s"
    return None if duration is None else Duration.parse(str(duration))
