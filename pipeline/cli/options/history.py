"""Options that choose the events for the commands that learn from history."""

import functools
from pathlib import Path
from typing import Any

import click

from pipeline.cli.options.common import DURATION, TIME, Command, NumberRange, with_kafka_settings
from pipeline.evaluation.options import HistoryOptions
from pipeline.times import FOREVER, NEVER


class _TimeRange(click.ParamType):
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
    type=_TimeRange(),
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
