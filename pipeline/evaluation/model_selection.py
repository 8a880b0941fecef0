"""Decides which models a command runs."""

from msgspec.structs import replace

from pipeline.config.settings import DEFAULT_MODEL, METHOD_NAMES, Settings
from pipeline.errors import PctrError


def select_models(settings: Settings, choice: str | None) -> tuple[Settings, list[str]]:
    """Reads a choice such as "default,pseudo" or "all". Returns settings with a model for each name, and the names.

    A method that is not configured gets the default model's features and targets, so that only the method differs.
    """
    from pipeline.features.settings import FeatureSettings
    from pipeline.model.methods import PARAMETERS

    # This reports a mistake before a long log is read.
    for name in settings.models:
        FeatureSettings.of(settings, name)
    if choice is None:
        return settings, list(settings.models)
    known, names = list(dict.fromkeys([*METHOD_NAMES, *settings.models])), []
    for name in (part.strip().lower() for part in choice.split(",")):
        if name not in (*known, "all"):
            raise PctrError(f'--method: "{name}" is no method or configured model. Use {", ".join(known)} or all.')
        names += known if name == "all" else [name]
    plain = replace(settings.models[DEFAULT_MODEL], **dict.fromkeys(PARAMETERS), pairing=None)
    added = {name: replace(plain, method=name) for name in names if name not in settings.models}
    return replace(settings, models=settings.models | added), list(dict.fromkeys(names))
