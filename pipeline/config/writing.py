"""Writes the settings that differ from the defaults as a config file. Secrets are never written."""

from collections.abc import Iterator
from typing import Any

import tomli_w
from msgspec.structs import asdict

from pipeline.config.settings import Secret, Section, Settings
from pipeline.times import Duration


def as_toml(settings: Settings) -> str:
    models = {name: _changed(model) for name, model in settings.models.items()}
    arms = {"arms": {name: _changed(arm) for name, arm in settings.arms.items()}} if settings.arms else {}
    return tomli_w.dumps(_changed(settings) | {"models": models} | arms)


def secrets_in(section: Section, path: str = "") -> Iterator[str]:
    """Yields the dotted names of the secrets that are set."""
    for name, value in asdict(section).items():
        if isinstance(value, Section):
            yield from secrets_in(value, f"{path}{name}.")
        elif isinstance(value, Secret):
            yield path + name


def _changed(section: Section) -> dict[str, Any]:
    defaults, table = asdict(type(section)()), {}
    for name, value in asdict(section).items():
        if value != defaults[name] and not isinstance(value, Secret):
            table[name] = _changed(value) if isinstance(value, Section) else value
    return {name: str(value) if isinstance(value, Duration) else value for name, value in table.items() if value != {}}
