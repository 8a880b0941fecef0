"""A model's feature settings, checked and with every name spelled in full."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Annotated

import msgspec
import numpy as np

from pipeline.config.limits import MAX_POSITION
from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.features.families import GROUPS, KINDS
from pipeline.features.field_names import CONTRACT_NAMES, full_name, key_of

MAX_CROSSES = 64
MAX_CUTS = 255
MAX_BYTES = 32 << 10
"""This limits the feature settings as JSON, since a manifest repeats them twice a second."""

_GROUP_NAMES = (*GROUPS, *dict.fromkeys(f"{group.partition(':')[0]}:*" for group in GROUPS))
_LARGEST_CUT = float(np.finfo(np.float32).max)


class BadSetting(PctrError, ValueError):
    """As a ValueError, it also makes msgspec refuse a manifest."""


class FeatureSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """Every version carries these, so a score depends on no config."""

    bits: Annotated[int, msgspec.Meta(ge=10, le=28)]
    default_position: Annotated[int, msgspec.Meta(ge=0, le=MAX_POSITION)]
    drop: tuple[str, ...] = ()
    crosses: tuple[tuple[str, str], ...] = ()
    ids: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    cuts: tuple[tuple[str, tuple[float, ...]], ...] = ()
    vectors: Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{16})?\Z")] = ""
    """The digest of its word vectors, which travel in snapshots."""
    kinds: Annotated[int, msgspec.Meta(ge=1)] = 35
    """How many kinds of family the version knows. The default is the number that the first release had."""

    @classmethod
    def of(cls, settings: Settings, name: str, vectors: str = "") -> FeatureSettings:
        model = settings.models[name]
        with _about(f"models.{name}."):
            with _about("drop: "):
                drop = {dropped if is_group(dropped) else full_name(dropped) for dropped in model.drop}
            with _about("crosses: "):
                crosses = set(map(_pair_of, model.crosses))
            with _about("ids: "):
                ids = set(map(full_name, model.ids))
            with _about("numbers: "):
                numbers = set(map(full_name, model.numbers))
            with _about("cuts: "):
                cuts = [(full_name(field), tuple(sorted({*map(float, at)}))) for field, at in model.cuts.items()]
            return cls(
                bits=model.bits,
                default_position=settings.slots[0],
                drop=tuple(sorted(drop)),
                crosses=tuple(sorted(crosses)),
                ids=tuple(sorted(ids)),
                numbers=tuple(sorted(numbers)),
                cuts=tuple(sorted(cuts)),
                vectors=vectors,
                kinds=len(KINDS),
            )

    def __post_init__(self) -> None:
        if self.kinds > len(KINDS):
            raise BadSetting("it uses features that this release lacks. Use the release that wrote it")
        with _about("drop: "):
            for dropped in self.drop:
                check = _check_group if is_group(dropped) else key_of
                check(dropped)
        with _about("crosses: "):
            _check_crosses(self.crosses)
        with _about("ids: "):
            ids = set(map(_free_form_key, self.ids))
        for setting, names in ("numbers", self.numbers), ("cuts", [name for name, _ in self.cuts]):
            with _about(f"{setting}: "):
                if both := [name for name in names if _free_form_key(name) in ids]:
                    raise BadSetting(f"{both[0]!r} is also under ids. Choose one.")
        with _about("cuts: "):
            _check_cuts(self.cuts)
        if len(msgspec.json.encode(self)) > MAX_BYTES:
            longest = max(("drop", "crosses", "ids", "numbers", "cuts"), key=lambda name: len(str(getattr(self, name))))
            raise BadSetting(f"{longest}: the feature settings take over {MAX_BYTES >> 10} KiB. Shorten this one.")

    @property
    def fields(self) -> list[str]:
        """The fields that these settings name."""
        named = *self.drop, *chain(*self.crosses), *self.ids, *self.numbers, *dict(self.cuts)
        return [name for name in dict.fromkeys(named) if not is_group(name)]

    @property
    def dropped_fields(self) -> set[int]:
        return {key_of(dropped) for dropped in self.drop if not is_group(dropped)}

    def drops_group(self, group: str) -> bool:
        return group in self.drop or f"{group.partition(':')[0]}:*" in self.drop


def is_group(name: str) -> bool:
    """Tells a group's name from a field's, which may hold a colon too, but only after a dot."""
    return ":" in name.partition(".")[0]


@contextmanager
def _about(place: str) -> Iterator[None]:
    try:
        yield
    except PctrError as error:
        raise BadSetting(f"{place}{error}") from None


def _pair_of(cross: str) -> tuple[str, str]:
    names = re.split(r"\s*\*\s*", cross.strip())
    if len(names) != 2 or not all(names):
        raise BadSetting(f'{cross[:80]!r} is not two fields and a star, as in "context.device * ad.topics".')
    first, second = sorted(map(full_name, names))
    return first, second


def _check_group(name: str) -> None:
    if name not in _GROUP_NAMES:
        (nearest,) = difflib.get_close_matches(name[:80], _GROUP_NAMES, 1, 0)
        raise BadSetting(f"{name[:80]!r} is not a group of features. Did you mean {nearest!r}?")


def _check_crosses(crosses: tuple[tuple[str, str], ...]) -> None:
    if len(crosses) > MAX_CROSSES:
        raise BadSetting(f"there are {len(crosses)}, and the limit is {MAX_CROSSES}.")
    for first, second in crosses:
        if key_of(first) == key_of(second):
            raise BadSetting(f"{first!r} is crossed with itself. Name two fields.")


def _free_form_key(name: str) -> int:
    if (key := key_of(name)) in CONTRACT_NAMES:
        raise BadSetting(f"{name!r} is never read as an amount. Leave it out.")
    return key


def _check_cuts(cuts: tuple[tuple[str, tuple[float, ...]], ...]) -> None:
    keys = [key_of(name) for name, _ in cuts]
    for (name, at), key in zip(cuts, keys, strict=True):
        if keys.count(key) > 1:
            raise BadSetting(f"{name!r} is there twice, under two of its names.")
        if not 0 < len(at) <= MAX_CUTS:
            raise BadSetting(f"{name!r} has {len(at)}. Give it 1 to {MAX_CUTS}.")
        if not all(abs(cut) <= _LARGEST_CUT for cut in at) or any(low >= high for low, high in pairwise(at)):
            raise BadSetting(f"those of {name!r} must be finite numbers that rise, within 3.4e38 of 0.")
