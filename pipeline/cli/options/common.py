"""Options that several commands share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pipeline.config.loading import load_settings
from pipeline.times import Duration, parse_time

Command = Callable[..., None]

_FLAG_PREFIX = "setting__"


def setting_flag(flag: str, setting: str, **attributes: Any) -> Callable[[Command], Command]:
    """Adds a flag that overrides one setting. Put it above `with_settings`."""
    return click.option(flag, _FLAG_PREFIX + setting.replace(".", "__"), default=None, **attributes)


def with_settings(command: Command) -> Command:
    """Adds --config and --set, and passes the command its `settings`."""

    @click.option("--config", type=Path, metavar="FILE", help="Settings, as TOML. [default: pctr.toml, if it exists]")
    @click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Overrides one setting.")
    @functools.wraps(command)
    def load(config: Path | None, assignments: tuple[str, ...], **arguments: Any) -> None:
        flags: dict[str, Any] = {}
        for assignment in assignments:
            name, equals, value = assignment.partition("=")
            if not equals:
                raise click.UsageError("--set takes NAME=VALUE, such as join.label_window=1h.")
            flags[name.strip()] = value
        for name in [name for name in arguments if name.startswith(_FLAG_PREFIX)]:
            if (value := arguments.pop(name)) is not None:
                flags[name.removeprefix(_FLAG_PREFIX).replace("__", ".")] = value
        command(settings=load_settings(config, flags), **arguments)

    return load


def with_kafka_settings(command: Command) -> Command:
    """Adds `with_settings`, and the flags that say which cluster and which topics to use."""
    servers = setting_flag(
        "--bootstrap-servers", "bootstrap_servers", metavar="HOST:PORT", help="Kafka brokers. [default: 127.0.0.1:9092]"
    )
    prefix = setting_flag("--prefix", "prefix", metavar="TEXT", help="Goes before each topic's name. [default: pctr.]")
    return servers(prefix(with_settings(command)))


class NumberRange(click.FloatRange):
    """Refuses nan, which click's own range lets through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("nan is not a number.", param, ctx)
        return number


class _Parsed(click.ParamType):
    def __init__(self, name: str, parse: Callable[[str], int]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return self._parse(value) if isinstance(value, str) else int(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


DURATION = _Parsed("duration", Duration.parse)
TIME = _Parsed("time", parse_time)
