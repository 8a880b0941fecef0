"""Scores in the caller's own process."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Self

import msgspec

from pipeline.api.encoding import Event, to_json
from pipeline.api.errors import Lifetime, naming_files
from pipeline.api.settings import load_settings
from pipeline.config.settings import DEFAULT_MODEL, Settings
from pipeline.errors import PctrError
from pipeline.kafka.clients import Cluster
from pipeline.kafka.topics import TopicNames
from pipeline.scoring.scores import score_one
from pipeline.serving.models import ModelFollower
from pipeline.storage.model_file import read_model
from pipeline.training.versions import LoadedModel


class ScoredAd(msgspec.Struct, frozen=True):
    ad_id: str
    pctr: float


class Scores(msgspec.Struct, frozen=True):
    model: str
    version: int
    ads: list[ScoredAd]
    """They are in the request's order."""


class Scorer:
    """Returns what `POST /v1/score` would. Make one with `follow` or `from_file`. Threads may share it."""

    def __init__(
        self,
        models: Callable[[], AbstractContextManager[Mapping[str, LoadedModel]]],
        close: Callable[[], None] = lambda: None,
        default_name: str = DEFAULT_MODEL,
    ) -> None:
        self._models, self._close, self._default_name = models, close, default_name

    @classmethod
    def follow(
        cls, settings: Settings | None = None, *, folder: str | Path | None = None, timeout_s: float = 120.0
    ) -> Self:
        """Loads the version that scorers serve, pinned or not, and moves to each new one until it is closed.

        With a folder of its own it keeps a copy there, and can start from that while Kafka is down.
        """
        settings, kept = settings or load_settings(), None if folder is None else Path(folder)
        if not (kept and any(kept.glob("*"))):
            # There is nothing to fall back on, so a mistyped address or prefix is reported at once.
            Cluster(settings).partition_counts([TopicNames.of(settings).models])
        follower = ModelFollower(settings, kept)
        if not follower.ready.wait(timeout_s):
            follower.close()
            raise PctrError(f"No version was loaded within {timeout_s:g} s. The log of `pipeline` says why.")
        lifetime = Lifetime("Scorer")

        def current() -> AbstractContextManager[Mapping[str, LoadedModel]]:
            lifetime.require_alive()
            return follower.current()

        def close() -> None:
            lifetime.end()
            follower.close()

        return cls(current, close)

    @classmethod
    def from_file(cls, file: str | Path) -> Self:
        """Loads one version, as `pctr model export` wrote it. It needs no Kafka and no settings."""
        with naming_files():
            loaded = read_model(Path(file))
        name = loaded.manifest.model if loaded.manifest else DEFAULT_MODEL
        return cls(lambda: nullcontext({DEFAULT_MODEL: loaded, name: loaded}), default_name=name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def version(self) -> int:
        with self._models() as models:
            return models[DEFAULT_MODEL].version

    def score(self, request: Event) -> Scores:
        """Predicts each ad. `request_id` and `timestamp` are optional, and `model` chooses a named model."""
        body = to_json(request)
        with self._models() as models:
            answer = score_one(models, body)
        if answer["model"] == DEFAULT_MODEL:
            answer["model"] = self._default_name
        return msgspec.convert(answer, Scores)

    def close(self) -> None:
        self._close()
