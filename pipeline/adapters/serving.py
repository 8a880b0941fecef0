"""Keeps the newest good version of each model in memory, for those who score."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

from pipeline.adapters.kafka import Cluster
from pipeline.adapters.published import WeightsReader, newest_manifests, newest_of
from pipeline.adapters.reading import Reader
from pipeline.adapters.topics import TopicNames
from pipeline.errors import FormatError, PctrError
from pipeline.model.learner import Recipe
from pipeline.model.versions import Chain, Loaded, Manifest
from pipeline.settings import DEFAULT_MODEL, Settings
from pipeline.stages.score import score_one

log = logging.getLogger(__name__)

_RETRY_S = 1.0
_WARM_UP_REQUEST = b'{"user_id": "u", "ads": [{"ad_id": "a"}]}'


class Serving:
    """A thread follows `models`. A reader never sees part of a version, and readers never wait for each other."""

    def __init__(self, settings: Settings) -> None:
        self.ready = threading.Event()
        self._settings = settings
        self._models = {name: Loaded(Recipe.for_prior(settings, name)) for name in settings.models}
        self._damaged: dict[str, Chain] = {}
        # Taken in this order, so that HTTP does not wait while the writer waits for a long batch.
        self._locks = {"stream": threading.Lock(), "http": threading.Lock()}
        threading.Thread(target=self._run, name="models", daemon=True).start()

    @property
    def version(self) -> int:
        return self._models[DEFAULT_MODEL].version

    @contextmanager
    def held_by(self, reader: str) -> Iterator[Mapping[str, Loaded]]:
        with self._locks[reader]:
            yield self._models

    def _run(self) -> None:
        for name in self._models:
            score_one({DEFAULT_MODEL: self._models[name]}, _WARM_UP_REQUEST)
        said = None
        while True:
            try:
                self._follow()
            except PctrError as error:
                if str(error) != said:
                    log.error("%s %s", said := str(error), self._what_is_served(DEFAULT_MODEL))
                time.sleep(_RETRY_S)

    def _follow(self) -> None:
        cluster, topic = Cluster(self._settings), TopicNames.of(self._settings).models
        newest, offset = newest_manifests(self._settings, cluster)
        with ExitStack() as stack:
            reader = stack.enter_context(Reader(self._settings)).seek({(topic, 0): offset})
            weights: dict[str, WeightsReader] = {}
            while True:
                for name, record in newest.items():
                    if not (in_step := name in weights):
                        weights[name] = stack.enter_context(closing(WeightsReader(self._settings, cluster, name)))
                    self._move_to(Manifest.decode(record), weights[name], in_step=in_step)
                if DEFAULT_MODEL in self._models:
                    self.ready.set()
                newest = newest_of(reader.poll(_RETRY_S))

    def _move_to(self, manifest: Manifest, weights: WeightsReader, *, in_step: bool) -> None:
        name, loaded = manifest.model, self._models.get(manifest.model)
        current = loaded.manifest if loaded and in_step else None
        if manifest.weights == self._damaged.get(name) or manifest == current:
            return
        try:
            if loaded and current and current.weights == manifest.weights and current.version < manifest.version:
                for version in weights.versions(current.version + 1, manifest):
                    digest = loaded.verify(version)
                    with self._all_locks():
                        loaded.apply(version, digest)
            else:
                self._models = self._models | {name: weights.load(manifest)}
        except FormatError as error:
            self._damaged[name] = manifest.weights
            # The prior is no answer for a model that has been trained.
            if loaded and not loaded.version and not self.ready.is_set():
                self._models = {other: kept for other, kept in self._models.items() if other != name}
            log.error("%s %s", error, self._what_is_served(name))

    @contextmanager
    def _all_locks(self) -> Iterator[None]:
        with ExitStack() as stack:
            for lock in self._locks.values():
                stack.enter_context(lock)
            yield

    def _what_is_served(self, name: str) -> str:
        loaded = self._models.get(name) if self.ready.is_set() else None
        return f"Still serving version {loaded.version}." if loaded else f"Not ready to score with {name}."
