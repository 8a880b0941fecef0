"""What the commands that learn from history share: the options that choose the events, and reading them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from pipeline.cli.options.common import DURATION, TIME, Command, NumberRange, with_kafka_settings
from pipeline.cli.output.progress import progress
from pipeline.cli.output.rejections import RejectionReport
from pipeline.config.settings import Settings
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.times import FOREVER, NEVER
from pipeline.wording import printable

if TYPE_CHECKING:
    from pipeline.evaluation.history import History
    from pipeline.evaluation.replay import Replay
    from pipeline.evaluation.tuning.search import Tuning
    from pipeline.model.learner import ModelSpec
    from pipeline.types.raw_records import RawRecords


class HistoryOptions(NamedTuple):
    folder: Path | None
    """None for the topics."""
    since_ms: int = NEVER
    until_ms: int = FOREVER
    warmup_ms: int | None = None
    share_of_users: float = 1.0
    skipped: tuple[tuple[int, int], ...] = ()

    def require_apart(self, *outputs: Path | None) -> None:
        """Refuses outputs that would replace an input, or one another."""
        inputs = self.folder.glob("*.jsonl*") if self.folder else ()
        taken = {file.resolve() for file in inputs if file.name.partition(".")[0] in STREAMS}
        for file in filter(None, outputs):
            if file.resolve() in taken:
                raise PctrError(f"{file} is an input or another output of this command. Choose another name.")
            taken.add(file.resolve())


class _Stretch(click.ParamType):
    name = "from..to"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        first, dots, second = str(value).partition("..")
        if not (first and dots and second):
            self.fail("give two times with two dots between, as in 3h..2h or 2026-09-21..2026-09-22.", param, ctx)
        start, end = TIME.convert(first, param, ctx), TIME.convert(second, param, ctx)
        if start >= end:
            self.fail(f"{first} is not before {second}. Give the earlier time first.", param, ctx)
        return start, end


skip_option = click.option(
    "--skip",
    "skipped",
    type=_Stretch(),
    multiple=True,
    help="Leaves out the ads requested and the clicks made from one time up to another. May be repeated.",
)


def with_history_options(command: Command) -> Command:
    """Adds FOLDER, the options that narrow it and `with_kafka_settings`. Passes the command `source` and `settings`."""

    @click.argument("folder", type=Path, required=False)
    @click.option("--since", type=TIME, default=NEVER, help="Leaves out events before this time.")
    @click.option("--until", type=TIME, default=FOREVER, help="Leaves out events from this time on.")
    @skip_option
    @click.option(
        "--warmup",
        type=DURATION,
        help="How long after the earliest request ads are learned but not scored. "
        "[default: 1d, or a seventh of a log under a week]",
    )
    @click.option(
        "--sample-users",
        type=NumberRange(0, 1, min_open=True),
        default=1.0,
        metavar="FRACTION",
        help="Uses only this share of the users, chosen by hash.",
    )
    @with_kafka_settings
    @functools.wraps(command)
    def choose(
        folder: Path | None, since: int, until: int, warmup: int | None, sample_users: float, **arguments: Any
    ) -> None:
        from pipeline.storage.word_vectors import ready_to_learn

        arguments["settings"] = ready_to_learn(arguments["settings"])
        source = HistoryOptions(folder, since, until, warmup, sample_users, arguments.pop("skipped"))
        command(source=source, **arguments)

    return choose


@contextmanager
def read_history(
    source: HistoryOptions,
    settings: Settings,
    on_requests: Callable[[RawRecords], None] | None = None,
    only: Sequence[ModelSpec] | None = None,
) -> Iterator[History]:
    """`on_requests` sees each batch of requests as it was written, valid or not. For `only`, see `Replay.history`."""
    from pipeline.evaluation.replay import Replay
    from pipeline.ingest.step import Selection

    selection = Selection(source.since_ms, source.until_ms, source.share_of_users)
    with closing(Replay(settings, selection, source.skipped)) as replay:
        read_into(replay, source.folder, settings, on_requests)
        with progress("Learning" if only else "Joining", replay.rows) as advance:
            history = replay.history(source.warmup_ms, advance, only)
        yield history


def tune_models(history: History, settings: Settings, names: Sequence[str]) -> Tuning:
    """`tuning.tune`, with progress, and a warning for the models that it had to leave."""
    from pipeline.evaluation.tuning.search import FEWEST_CLICKS, tune

    with progress("Tuning", len(names)) as advance:
        tuning = tune(history, settings, names, advance)
    if tuning.untuned:
        click.echo(
            f"Not tuned: {', '.join(tuning.untuned)}. The scored part of the warm-up needs {FEWEST_CLICKS} clicks and "
            "an unclicked ad, so the defaults are used. A longer --warmup may help.",
            err=True,
        )
    return tuning


def read_into(
    replay: Replay, folder: Path | None, settings: Settings, on_requests: Callable[[RawRecords], None] | None
) -> None:
    from pipeline.evaluation.absent_fields import AbsentFields
    from pipeline.evaluation.event_sources import PastEvents

    events, report, absent = PastEvents(folder, settings), RejectionReport(), AbsentFields(settings)

    def see(texts: RawRecords) -> None:
        absent.see(texts)
        if on_requests:
            on_requests(texts)

    try:
        with progress("Reading", events.size) as advance:
            events.feed(replay, report.add, see, advance)
    finally:
        report.finish()
    absent.warn()
    for setting, path in events.translator.never_found():
        click.echo(printable(f"{setting} names {path}, but no record has a value there."), err=True)
