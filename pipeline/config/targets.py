"""Which kinds of engagement each model counts as positive. The join rules run once for each distinct set of them."""

import zlib
from typing import NamedTuple

from pipeline.config.settings import DEFAULT_MODEL, Settings

DEFAULT_TARGET = 0


class Target(NamedTuple):
    tag: int
    """Marks its instances, and its part of the window."""
    kinds: frozenset[str]
    teaches: bool
    """Some model learns from its instances."""
    counts: bool
    """Its kinds' events are counted here. Each kind is counted in just one place."""


def target_tag(settings: Settings, name: str) -> int:
    """The default model's is always the same, so that a change to its kinds loses no ad that is in the window."""
    kinds = _kinds(settings, name)
    return DEFAULT_TARGET if kinds == _kinds(settings, DEFAULT_MODEL) else _tag(kinds)


def targets_of(settings: Settings) -> list[Target]:
    """The default model's comes first."""
    counted = _kinds(settings, DEFAULT_MODEL)
    targets = {counted: Target(DEFAULT_TARGET, counted, teaches=True, counts=True)}
    taught = sorted({_kinds(settings, name) for name in settings.models}, key=lambda kinds: (len(kinds), sorted(kinds)))
    for kinds in taught:
        targets.setdefault(kinds, Target(_tag(kinds), kinds, teaches=True, counts=False))
        if fresh := kinds - counted:
            targets[fresh] = Target(_tag(fresh), fresh, teaches=fresh in taught, counts=True)
            counted |= fresh
    return list(targets.values())


def all_kinds(settings: Settings) -> list[str]:
    return sorted({kind for name in settings.models for kind in _kinds(settings, name)})


def _kinds(settings: Settings, name: str) -> frozenset[str]:
    return frozenset(kind.lower() for kind in settings.models[name].targets)


def _tag(kinds: frozenset[str]) -> int:
    return zlib.crc32("\n".join(sorted(kinds)).encode()) >> 1 | 1
