"""Loads settings for a program."""

from collections.abc import Mapping
from pathlib import Path

from pipeline.config import loading
from pipeline.config.settings import Settings
from pipeline.errors import PctrError


def load_settings(file: str | Path | None = None, overrides: Mapping[str, object] | None = None) -> Settings:
    """Reads settings as a command does: from the file (by default `pctr.toml`, if any), then `PCTR_` variables.

    `overrides` come last, and are named as for `--set`: `{"join.label_window": "1h"}`.
    """
    try:
        return loading.load_settings(Path(file) if file else None, overrides)
    except PctrError as error:
        raise PctrError(str(error).replace("the command line:", "overrides:", 1)) from None
