"""A model's feature settings, and the form of them that kernels read."""

from typing import Annotated, NamedTuple

import msgspec

from pipeline.features.families import KINDS
from pipeline.limits import MAX_POSITION
from pipeline.settings import Model, Settings


class Features(msgspec.Struct, frozen=True):
    """Every version carries these, so a score depends on no config."""

    bits: Annotated[int, msgspec.Meta(ge=10, le=28)]
    default_position: Annotated[int, msgspec.Meta(ge=0, le=MAX_POSITION)]
    drop: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Settings, model: Model) -> "Features":
        return cls(model.bits, settings.slots[0], model.drop)


class Plan(NamedTuple):
    bits: int
    kinds: int
    """A bit for each kind of family that is in use."""
    default_position: int

    @classmethod
    def of(cls, features: Features) -> "Plan":
        def is_dropped(group: str | None) -> bool:
            return group is not None and (group in features.drop or f"{group.partition(':')[0]}:*" in features.drop)

        kinds = sum(1 << number for number, kind in enumerate(KINDS) if not is_dropped(kind.group))
        return cls(features.bits, kinds, features.default_position)
