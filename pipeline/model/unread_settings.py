"""Refuses a model's setting that its method does not read.

It needs the learners, which are slow to import. So it is checked before learning, and not whenever settings are loaded.
"""

from pipeline.config.settings import MethodName, Model, Settings
from pipeline.errors import PctrError
from pipeline.model.methods import METHODS
from pipeline.types.instances import PSEUDO_PAIR, SESSION_PAIR


def settings_read_by(method: MethodName) -> set[str]:
    """Returns the names of all model settings, except those that only other methods read."""
    return set(Model.__struct_fields__).difference(*map(_own_settings, METHODS)) | _own_settings(method)


def require_all_read(settings: Settings) -> None:
    for name, model in settings.models.items():
        method = settings.method_of(name)
        for key in sorted(set(Model.__struct_fields__) - settings_read_by(method)):
            if getattr(model, key) is not None:
                readers = ", ".join(other for other in METHODS if key in _own_settings(other))
                raise PctrError(
                    f'models.{name}.{key} would have no effect: the method "{method}" does not read it. '
                    f"Remove it, or set it for a model with one of these methods: {readers}."
                )


def _own_settings(method: MethodName) -> set[str]:
    kinds, own = METHODS[method].learns_from, set(METHODS[method].defaults)
    if PSEUDO_PAIR in kinds:
        own.add("pseudo_window")
    if PSEUDO_PAIR in kinds or SESSION_PAIR in kinds:
        own.add("pairing")
    return own
