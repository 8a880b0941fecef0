"""Settings, for a program."""

from collections.abc import Mapping
from pathlib import Path

from pipeline.adapters import config
from pipeline.errors import PctrError
from pipeline.settings import Settings


def load_settings(file: str | Path | None = None, overrides: Mapping[str, object] | None = None) -> Settings:
    """As a command reads them: the file (by default `pctr.toml`, if there is one), and then the `PCTR_` variables.

    `overrides` come last, and are named as for `--set`: `{"join.label_window": "1h"}`.
    """
    try:
        return config.load_settings(Path(file) if file else None, overrides)
    except PctrError as error:
        raise PctrError(str(error).replace("the command line:", "overrides:", 1)) from None
