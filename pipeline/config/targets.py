"""A target is a set of engagement kinds that some model counts as positive. The join runs once for each target."""

import zlib
from typing import NamedTuple

from pipeline.config.settings import DEFAULT_MODEL, Settings

DEFAULT_TARGET = 0


class Target(NamedTuple):
    tag: int
    """Marks the target's instances, and its part of the join's window."""
    kinds: frozenset[str]
    teaches: bool
    """Whether some model learns from its instances."""
    counts: bool
    """Whether this target counts the engagements of its kinds. Each kind is counted by just one target."""


def target_tag(settings: Settings, name: str) -> int:
    """Returns a model's tag. The default model's is fixed, so that changing its kinds loses no ad in the window."""
    kinds = _kinds(settings, name)
    return DEFAULT_TARGET if kinds == _kinds(settings, DEFAULT_MODEL) else _tag(kinds)


def targets_of(settings: Settings) -> list[Target]:
    """Returns all the targets, with the default model's first."""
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
