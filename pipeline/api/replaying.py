"""Replays history from a program."""

from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from pipeline.adapters.replaying import PastEvents
from pipeline.adapters.vectors import ready_to_learn
from pipeline.api.configuring import load_settings
from pipeline.counts import summarise
from pipeline.errors import PctrError
from pipeline.evaluation import tuning
from pipeline.evaluation.comparison import compare
from pipeline.evaluation.lineup import line_up
from pipeline.evaluation.replay import Replay
from pipeline.features.reasons import Reason
from pipeline.model.learner import Recipe
from pipeline.model.metrics import Quality
from pipeline.settings import Settings
from pipeline.stages.ingest import Selection
from pipeline.times import FOREVER, NEVER, Duration, parse_instant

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
    """95%, by a bootstrap over users."""
    checksum: str | None
    """Of the final weights. The incumbent, whose predictions came with the events, has none."""


class ReplayResult(msgspec.Struct, frozen=True):
    events: dict[str, EventCounts]
    """By stream."""
    instances: dict[str, int]
    """By kind."""
    models: dict[str, ModelResult]
    rejections: list[str]
    """The place and the reason of the first hundred invalid events."""
    unclaimed_types: dict[str, int]
    """The records whose type no stream's mapping lists, by type."""


def replay(
    folder: str | Path | None = None,
    settings: Settings | None = None,
    *,
    methods: str | Sequence[str] | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    warmup: timedelta | str | None = None,
    sample_users: float = 1.0,
    tune: bool | None = None,
) -> ReplayResult:
    """Learns from an event folder, or else from the topics, as `pctr replay` does with the options of these names."""
    if not 0 < sample_users <= 1:
        raise PctrError(f"sample_users is {sample_users}. Give a share of the users, above 0 and at most 1.")
    try:
        selection = Selection(_instant_ms(since, NEVER), _instant_ms(until, FOREVER), sample_users)
        warmup_ms = _duration_ms(warmup)
    except ValueError as error:
        raise PctrError(f"since and until must be times, and warmup a duration: {error}.") from None
    choice = methods if methods is None or isinstance(methods, str) else ",".join(methods)
    settings, names = line_up(ready_to_learn(settings or load_settings()), choice)
    tune = methods is not None if tune is None else tune
    to_tune = [name for name in names if tune and tuning.open_settings(settings, name)]
    rejections: list[str] = []

    def note(place: str, reason: Reason) -> None:
        if len(rejections) < _MOST_REJECTIONS:
            rejections.append(f"{place}: {reason.text}")

    with closing(Replay(settings, selection)) as run:
        PastEvents(None if folder is None else Path(folder), settings).feed(run, note)
        history = run.history(warmup_ms, only=None if to_tune else [Recipe.of(settings, name) for name in names])
        settings, tuned, _ = tuning.tune(history, settings, to_tune)
        models = {row.name: row.summary() for row in compare(history, settings, names, tuned).rows}
    summary = summarise(history.counts, live=False) | {"models": models, "rejections": rejections}
    return msgspec.convert(summary, ReplayResult)


def _instant_ms(time: datetime | str | None, otherwise: int) -> int:
    return otherwise if time is None else parse_instant(str(time))


def _duration_ms(duration: timedelta | str | None) -> int | None:
    if isinstance(duration, timedelta):
        duration = f"{duration.total_seconds():.3f}s"
    return None if duration is None else Duration.parse(duration)
