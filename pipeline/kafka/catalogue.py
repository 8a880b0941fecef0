"""Reads `topics/topics.toml`, the one description of every topic."""

from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec


class TopicSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: Literal["input", "output", "internal"]
    holds: str
    key: str
    partitioning: Literal["any", "by-user", "single"]
    config: dict[str, str | int | float]
    schema: str | None = None

    @property
    def attribute(self) -> str:
        """Returns its name in the settings and in `TopicNames`."""
        return self.name.replace("-", "_")

    @property
    def compacted(self) -> bool:
        return self.config["cleanup.policy"] == "compact"


class Catalogue(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    default_partitions: int
    topics: tuple[TopicSpec, ...]


@cache
def catalogue() -> Catalogue:
    return msgspec.toml.decode(files("pctr_topics").joinpath("topics.toml").read_bytes(), type=Catalogue)
