"""pctr predicts clicks on ads in a feed, and keeps learning while it serves.

The names here are its Python API. Each is imported when it is first used, since every command imports this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.api.replays import ReplayResult, replay
    from pipeline.api.scorer import Scorer, Scores
    from pipeline.api.sender import Sender
    from pipeline.api.settings import load_settings
    from pipeline.config.settings import Settings
    from pipeline.errors import KafkaTrouble, PctrError
else:
    _HOMES = {
        "load_settings": "api.settings",
        "ReplayResult": "api.replays",
        "replay": "api.replays",
        "Scorer": "api.scorer",
        "Scores": "api.scorer",
        "Sender": "api.sender",
        "KafkaTrouble": "errors",
        "PctrError": "errors",
        "Settings": "config.settings",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *_HOMES})


__all__ = [
    "KafkaTrouble",
    "PctrError",
    "ReplayResult",
    "Scorer",
    "Scores",
    "Sender",
    "Settings",
    "load_settings",
    "replay",
]
