"""Replays history from a program."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from datetime import date, datetime, timedelta
from pathlib import Path

import msgspec

from pipeline.api.errors import naming_files
from pipeline.api.settings import load_settings
from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.evaluation.comparison import compare
from pipeline.evaluation.event_sources import PastEvents
from pipeline.evaluation.model_selection import select_models
from pipeline.evaluation.replay import Replay
from pipeline.evaluation.saving import trained_on
from pipeline.evaluation.tuning import search
from pipeline.ingest.rejections import Reason
from pipeline.ingest.step import Selection
from pipeline.model.learner import ModelSpec
from pipeline.model.metrics import Quality
from pipeline.storage.atomic_file import replacing
from pipeline.storage.model_file import model_parts
from pipeline.storage.word_vectors import ready_to_learn
from pipeline.times import FOREVER, NEVER, Duration, parse_time
from pipeline.training.instance_filter import TimeRange
from pipeline.types.counts import summarise

Time = datetime | date | str | int
"""As `--since` takes it."""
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
        skipped = [_stretch(*ends) for ends in skip]
        warmup_ms = _duration_ms(warmup)
    except (TypeError, ValueError) as error:
        raise PctrError(f"since and until take times, skip a list of pairs, and warmup a duration: {error}.") from None
    choice = methods if methods is None or isinstance(methods, str) else ",".join(methods)
    settings, names = select_models(ready_to_learn(settings or load_settings()), choice)
    tune = methods is not None if tune is None else tune
    to_tune = [name for name in names if tune and search.open_settings(settings, name)]
    rejections: list[str] = []

    def note(place: str, reason: Reason) -> None:
        if len(rejections) < _MOST_REJECTIONS:
            rejections.append(f"{place}: {reason.text}")

    with naming_files(), ExitStack() as stack:
        # Opened first, so that a wrong path is said before the work and not after.
        model_out = stack.enter_context(replacing(Path(save_model))) if save_model else None
        run = stack.enter_context(closing(Replay(settings, Selection(since_ms, until_ms, sample_users), skipped)))
        PastEvents(None if folder is None else Path(folder), settings).feed(run, note)
        only = None if to_tune or model_out else [ModelSpec.of(settings, name) for name in names]
        history = run.history(warmup_ms, only=only)
        settings, tuned, _ = search.tune(history, settings, to_tune)
        models = {row.name: row.summary() for row in compare(history, settings, names, tuned).rows}
        if model_out:
            model_out.writelines(model_parts(trained_on(history, settings, names[0], skipped)))
    summary = summarise(history.counts, live=False) | {"models": models, "rejections": rejections}
    return msgspec.convert(summary, ReplayResult)


def _ms(time: Time) -> int:
    return parse_time(str(time))


def _stretch(start: Time, end: Time) -> TimeRange:
    start_ms, end_ms = _ms(start), _ms(end)
    if start_ms >= end_ms:
        raise ValueError(f"{start} is not before {end}")
    return start_ms, end_ms


def _duration_ms(duration: timedelta | str | None) -> int | None:
    if isinstance(duration, timedelta):
        duration = f"{duration.total_seconds():.3f}s"
    return None if duration is None else Duration.parse(str(duration))
